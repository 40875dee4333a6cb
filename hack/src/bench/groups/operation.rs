//! A fleet as it is run: read from a laptop, applied by a Kustomization, and rolling workloads.

use serde_json::{Value, json};

use super::command_line::time_to_status;
use super::fleet::unused_commit;
use super::sets::ACCOUNT;
use crate::check::Against::Baseline;
use crate::check::Check;
use crate::check::Size::Any;
use crate::figures::Measure::{CpuSeconds, Seconds};
use crate::figures::{VALFOLD, median};
use crate::harness::{Controller, Scratch, isolated, tool, valfold_binary};
use crate::load;
use crate::meter::{self, Phase};
use crate::run::{Group, Run};
use crate::workload::{App, Fleet};

/// `valfold get`, and `valfold render --out-dir`, of every stack in the cluster.
const GET: &str = "live-get";
const RENDER: &str = "live-render";
/// `valfold check` beside them.
const CHECK: &str = "live-check";
/// A commit that changes no file in use, while every stack finds its files by a glob that starts with `**`.
const GLOBS: &str = "globs";
/// A commit that changes every stack and is held, from when its Kustomization has applied it.
const HELD: &str = "held-fleet";
/// A commit that changes every stack, each of which rolls a Deployment too.
const TRIGGERS: &str = "triggers";

const KUBECTL: &str = "kubectl get -o json";
const PLAIN: &str = "plain fleet";
const REPEATS: usize = 3;

pub const GROUP: Group = Group {
    sizes: &[1000],
    measure,
    checks: &[
        Check::new(GET, Seconds, Baseline(KUBECTL), &[(Any, 1.0)]),
        Check::new(RENDER, Seconds, Baseline(KUBECTL), &[(Any, 2.0)]),
        Check::new(CHECK, Seconds, Baseline(KUBECTL), &[(Any, 1.0)]),
        Check::new(GLOBS, CpuSeconds, Baseline(PLAIN), &[(Any, 2.0)]),
        Check::new(HELD, Seconds, Baseline(PLAIN), &[(Any, 1.2)]),
        Check::new(TRIGGERS, Seconds, Baseline(PLAIN), &[]),
    ],
};

fn measure(run: &mut Run, size: usize) {
    let fleet = Fleet::new(&meter::cluster(), &run.corpus, size);
    let (controller, phase, _) = fleet.cold_start();
    phase.until_idle(&controller);
    if [GET, RENDER, CHECK].into_iter().any(|row| run.wants(row)) {
        read_from_outside(run, &fleet);
    }
    if run.wants(GLOBS) {
        find_by_globs(run, &fleet, &controller);
    }
    if !run.wants(HELD) && !run.wants(TRIGGERS) {
        return;
    }
    let publish = |start: &dyn Fn() -> Phase| {
        median((0..REPEATS).map(|_| {
            let phase = start();
            let seconds = phase.until_published(size);
            phase.until_idle(&controller);
            seconds
        }))
    };
    // A status grows with its history, which must be full for all three.
    publish(&|| fleet.change_all(&controller));
    let plain = publish(&|| fleet.change_all(&controller));

    let applier = fleet.ns.kustomization("apps", "clusters");
    applier.finish(&fleet.sources[2].revision());
    edit_stacks(&fleet, &controller, |_| json!({"metadata": {"labels": applier.labels()}}));
    let held = publish(&|| {
        fleet.change_all(&controller).until_idle(&controller);
        let phase = Phase::begin(&fleet.ns.cluster);
        applier.finish(&fleet.sources[2].revision());
        phase
    });

    fleet.ns.apply(ACCOUNT);
    load::create(&fleet.ns, fleet.apps.iter().map(|app| deployment(&app.name)));
    edit_stacks(&fleet, &controller, |app| {
        let triggers = json!([{"kind": "Deployment", "name": app.name}]);
        json!({"spec": {"waitForKustomization": false, "triggers": triggers}})
    });
    let rolled = publish(&|| fleet.change_all(&controller));

    for (row, seconds) in [(HELD, held), (TRIGGERS, rolled)] {
        run.figures.record(row, size, PLAIN, &[(Seconds, plain)]);
        run.figures.record(row, size, VALFOLD, &[(Seconds, seconds)]);
    }
}

fn read_from_outside(run: &mut Run, fleet: &Fleet) {
    let (ns, size, folder) = (&fleet.ns, fleet.apps.len(), Scratch::with(&[]));
    let seconds = |mut command: std::process::Command, arguments: &str, status| {
        command.env("KUBECONFIG", ns.cluster.kubeconfig()).current_dir(folder.path());
        time_to_status(command.args(arguments.split(' ')).args(["-n", &ns.name]), 5, status)
    };
    let theirs = seconds(tool("kubectl"), "get valuestacks -o json --cache-dir=cache", 0);
    let render = "render --artifact-hosts=127.0.0.1 --out-dir=out";
    // The benchmark's controller holds no Lease, so one check fails.
    let check = "check --artifact-hosts=127.0.0.1";
    for (row, arguments, status) in [(GET, "get", 0), (RENDER, render, 0), (CHECK, check, 1)] {
        let ours = seconds(isolated(&valfold_binary()), arguments, status);
        run.figures.record(row, size, VALFOLD, &[(Seconds, ours)]);
        run.figures.record(row, size, KUBECTL, &[(Seconds, theirs)]);
    }
    assert_eq!(std::fs::read_dir(folder.path().join("out").join(&ns.name)).unwrap().count(), size);
}

fn find_by_globs(run: &mut Run, fleet: &Fleet, controller: &Controller) {
    for subject in [VALFOLD, PLAIN] {
        edit_stacks(fleet, controller, |app| {
            let mut spec = fleet.stack(app)["spec"].take();
            if subject == VALFOLD && !app.files[1].is_empty() {
                spec["layers"][1]["valuesFiles"] = json!([format!("**/{}/*.yaml", app.name)]);
            }
            json!({"spec": spec})
        });
        let cpu = median((0..5).map(|_| unused_commit(fleet, controller).until_idle(controller)));
        run.figures.record(GLOBS, fleet.apps.len(), subject, &[(CpuSeconds, cpu)]);
    }
}

fn edit_stacks(fleet: &Fleet, controller: &Controller, patch: impl Fn(&App) -> Value) {
    let (ns, phase) = (&fleet.ns, Phase::begin(&fleet.ns.cluster));
    let edits = fleet.apps.iter().map(|app| {
        let path = ns.object("ValueStack", &app.name).path;
        vec![load::write(ns.api(), "PATCH", &path, load::MERGE_PATCH, &patch(app))]
    });
    load::send(edits.collect::<Vec<_>>().into_iter());
    ns.object("ValueStack", &fleet.middle_app().name).reconcile();
    phase.until_idle(controller);
}

fn deployment(name: &str) -> Value {
    let (labels, containers) = (json!({"app": name}), json!([{"name": "app", "image": "app"}]));
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    })
}
