//! `render` and `diff` of a whole Flux repository, beside flux-local listing its releases, and `migrate`.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::command_line::{time, time_to_status};
use super::review::commit_all;
use crate::check::Against::{Nothing, Peer, PerStackAt};
use crate::check::Check;
use crate::check::Size::{Any, At};
use crate::figures::Measure::{CpuSeconds, Seconds};
use crate::figures::VALFOLD;
use crate::harness::{self, Scratch, isolated, tool, valfold_binary};
use crate::run::{Group, Run};

/// Every release's values, and the diff of an edit of one release.
const ROWS: [&str; 2] = ["repo-render", "repo-diff"];
/// The same, on the checkout of onedr0p/home-ops that `HOME_OPS_DIR` names.
const HOME_OPS_ROWS: [&str; 2] = ["home-ops-render", "home-ops-diff"];

/// `migrate` with its proof, on the generated repository and on hmcts/sds-flux-config.
const MIGRATE_ROWS: [&str; 2] = ["migrate", "sds-migrate"];

const FLUX_LOCAL: &str = "flux-local";
/// home-ops has this many releases.
const SMALL: usize = 68;
const ROOT: &str = "kubernetes/flux/cluster";
const RUNS: usize = 5;

pub const GENERATED: Group = Group {
    sizes: &[SMALL, 10 * SMALL],
    measure: |run, size| {
        measure(run, ROWS, size, &generate(size), "kubernetes/apps/team0/app0/app/helmrelease.yaml")
    },
    checks: &[
        Check::new(ROWS[0], CpuSeconds, Peer(FLUX_LOCAL), &[(At(SMALL), 1.0 / 10.0)]),
        Check::new(ROWS[0], CpuSeconds, PerStackAt(SMALL), &[(Any, 1.2)]),
        Check::new(ROWS[1], CpuSeconds, Peer(FLUX_LOCAL), &[(At(SMALL), 1.0 / 30.0)]),
        Check::new(ROWS[1], CpuSeconds, PerStackAt(SMALL), &[(Any, 1.2)]),
    ],
};

pub const HOME_OPS: Group = Group {
    sizes: &[],
    measure: |run, size| {
        let Some(checkout) = std::env::var_os("HOME_OPS_DIR") else {
            return eprintln!(
                "home-ops is not measured: HOME_OPS_DIR does not name a checkout of it"
            );
        };
        let folder = Scratch::with(&[]);
        harness::run(tool("git").args(["clone", "-q"]).arg(checkout).arg(folder.path()), "").ok();
        measure(
            run,
            HOME_OPS_ROWS,
            size,
            &folder,
            "kubernetes/apps/default/plex/app/helmrelease.yaml",
        );
    },
    checks: &[
        Check::new(HOME_OPS_ROWS[0], CpuSeconds, Peer(FLUX_LOCAL), &[(Any, 1.0 / 10.0)]),
        Check::new(HOME_OPS_ROWS[1], CpuSeconds, Peer(FLUX_LOCAL), &[(Any, 1.0 / 30.0)]),
    ],
};

pub const MIGRATION: Group = Group {
    sizes: &[SMALL, 10 * SMALL],
    measure: |run, size| {
        let named = (0..size).map(|number| format!("--helmrelease=app{number}"));
        let folder = generate(size);
        let seconds = time(migrate(folder.path()).args(named), 1);
        run.figures.record(MIGRATE_ROWS[0], size, VALFOLD, &[(Seconds, seconds)]);
    },
    checks: &[Check::new(MIGRATE_ROWS[0], Seconds, PerStackAt(SMALL), &[(Any, 1.2)])],
};

pub const REAL_MIGRATION: Group = Group {
    sizes: &[],
    measure: |run, size| {
        let Some(checkout) = std::env::var_os("SDS_FLUX_CONFIG_DIR") else {
            return eprintln!(
                "sds-flux-config is not measured: SDS_FLUX_CONFIG_DIR does not name a checkout of it"
            );
        };
        let seconds = time(&mut migrate(Path::new(&checkout)), 1);
        run.figures.record(MIGRATE_ROWS[1], size, VALFOLD, &[(Seconds, seconds)]);
    },
    checks: &[Check::new(MIGRATE_ROWS[1], Seconds, Nothing, &[(Any, 60.0)])],
};

fn migrate(checkout: &Path) -> Command {
    let mut command = isolated(&valfold_binary());
    command.current_dir(checkout).args(["migrate", "--repo=.", "--dry-run"]);
    command
}

fn measure(run: &mut Run, rows: [&str; 2], size: usize, folder: &Scratch, release: &str) {
    let (text, out) = (std::fs::read_to_string(folder.join(release)).unwrap(), Scratch::with(&[]));
    folder.write(
        release,
        text.replacen("\n  values:\n", "\n  values:\n    edited: true\n", 1).as_bytes(),
    );
    let render =
        ["render", "--secrets=mask", "--out-dir", &out.join("")].map(String::from).to_vec();
    let diff = ["diff", "--base=HEAD"].map(String::from).to_vec();
    let theirs = (run.wants_peers() && size <= SMALL).then(|| flux_local(folder.path())).flatten();
    for (row, (arguments, status)) in rows.into_iter().zip([(render, 0), (diff, 1)]) {
        if run.wants(row) {
            let mut command = isolated(&valfold_binary());
            command.current_dir(folder.path()).args(arguments).args(["--repo=.", "--missing=skip"]);
            run.figures.record(
                row,
                size,
                VALFOLD,
                &[(CpuSeconds, cpu(&mut command, RUNS, status))],
            );
            theirs
                .iter()
                .for_each(|it| run.figures.record(row, size, FLUX_LOCAL, &[(CpuSeconds, *it)]));
        }
    }
}

fn flux_local(checkout: &Path) -> Option<f64> {
    if Command::new(FLUX_LOCAL).arg("--help").output().is_err() {
        eprintln!("{FLUX_LOCAL} is not measured: it is not on PATH");
        return None;
    }
    let arguments = ["get", "helmreleases", "--all-namespaces", "--path", ROOT];
    Some(cpu(tool(FLUX_LOCAL).current_dir(checkout).args(arguments), 1, 0))
}

/// The mean seconds of CPU that the command takes, with all that it starts.
fn cpu(command: &mut Command, runs: usize, status: i32) -> f64 {
    let of_children = || {
        let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
        let user_and_system = stat.rsplit(") ").next().unwrap().split(' ').skip(13).take(2);
        user_and_system.map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum::<f64>()
    };
    let start = of_children();
    time_to_status(command, runs, status);
    (of_children() - start) / runs as f64
}

/// As in home-ops, each app has a Kustomization with a variable, and all get a patch from the root.
fn generate(size: usize) -> Scratch {
    const TEAM: usize = 8;
    let folder = Scratch::with(&[]);
    let write = |path: &str, json: Value| {
        folder.write(path, serde_saphyr::to_string(&json).unwrap().as_bytes())
    };
    let object = |version: &str, kind: &str, name: &str, spec: Value| json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
    let kustomization = |name: &str, path: &str, mut spec: Value| {
        (spec["path"], spec["interval"], spec["prune"]) = (path.into(), "1h".into(), true.into());
        spec["sourceRef"] =
            json!({"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"});
        object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, spec)
    };
    let release = |name: &str, spec| object("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, spec);
    let patches = |kind: &str, patch: Value| json!({"patches": [{"target": {"kind": kind}, "patch": patch.to_string()}]});
    let defaults =
        patches("HelmRelease", release("any", json!({"install": {"crds": "CreateReplace"}})));
    let defaults = object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "any", defaults);
    let mut root = kustomization("apps", "./kubernetes/apps", patches("Kustomization", defaults));
    root["metadata"]["namespace"] = "flux-system".into();
    write(&format!("{ROOT}/ks.yaml"), root);

    for (team, numbers) in Vec::from_iter(0..size).chunks(TEAM).enumerate() {
        let (team, names) =
            (format!("team{team}"), numbers.iter().map(|number| format!("app{number}")));
        let resources = Vec::from_iter(names.clone().map(|name| format!("./{name}/ks.yaml")));
        write(
            &format!("kubernetes/apps/{team}/kustomization.yaml"),
            json!({"namespace": team, "resources": resources}),
        );
        for name in names {
            let home = format!("kubernetes/apps/{team}/{name}");
            let spec = json!({"targetNamespace": team, "postBuild": {"substitute": {"APP": name}}});
            write(&format!("{home}/ks.yaml"), kustomization(&name, &format!("./{home}/app"), spec));
            write(
                &format!("{home}/app/kustomization.yaml"),
                json!({"resources": ["helmrelease.yaml", "chart.yaml"]}),
            );
            let chart = json!({"interval": "1h", "url": "oci://charts.example.com/app", "ref": {"tag": "1.0.0"}});
            write(
                &format!("{home}/app/chart.yaml"),
                object("source.toolkit.fluxcd.io/v1", "OCIRepository", &name, chart),
            );
            let part = |number| {
                (
                    format!("part{number}"),
                    json!({"host": "${APP}.example.com", "ports": [80], "enabled": true}),
                )
            };
            let values = Value::from_iter((0..12).map(part));
            let spec = json!({"interval": "1h", "chartRef": {"kind": "OCIRepository", "name": name}, "values": values});
            write(&format!("{home}/app/helmrelease.yaml"), release(&name, spec));
        }
    }
    commit_all(&folder);
    folder
}
