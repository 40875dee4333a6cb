//! The peer: Flux's real source-watcher, making the same merges with ArtifactGenerators.
//!
//! Its clock stops at an ExternalArtifact's status, a step before anything reaches a HelmRelease.
//! Every configuration is tried, and the report takes its best figure row by row.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use crate::figures::Measure::{CpuSeconds, GaveUpAfterSeconds, Mebibytes, Seconds};
use crate::harness::{Cluster, Process, Request, Scratch, free_port, isolated};
use crate::load::{self, CONCURRENCY};
use crate::meter::{self, Phase, peak_memory};
use crate::rows::{CHANGE_ALL, CHANGE_NONE, CHANGE_ONE, COLD_START, MEMORY};
use crate::run::Run;
use crate::workload::{App, Fleet, REPOSITORIES};

pub const NAME: &str = "source-watcher";

/// An ArtifactGenerator holds at most this many artifacts, and larger fleets would take the peer many minutes.
const LARGEST_FLEET: usize = 1000;
const ITS_CONCURRENCY: usize = 10;
const ONE_PER_APP: usize = usize::MAX;
const LIMIT: Duration = Duration::from_secs(90);

/// Numbers of generators and of workers, likely winners first.
const CONFIGURATIONS: [(usize, usize); 5] = [
    (4, ITS_CONCURRENCY),
    (1, ITS_CONCURRENCY),
    (CONCURRENCY, CONCURRENCY),
    (ONE_PER_APP, ITS_CONCURRENCY),
    (ONE_PER_APP, CONCURRENCY),
];

pub fn measure(run: &mut Run, size: usize) {
    let rows = [COLD_START, CHANGE_ALL, CHANGE_ONE, CHANGE_NONE, MEMORY];
    if !run.wants_peers() || size > LARGEST_FLEET || !rows.iter().any(|row| run.wants(row)) {
        return;
    }
    let program = std::env::var_os("FLUX_BIN_DIR").map(|folder| PathBuf::from(folder).join(NAME));
    let Some(program) = program.filter(|program| program.is_file()) else {
        return eprintln!(
            "{NAME} is not measured: FLUX_BIN_DIR does not name a folder that holds it"
        );
    };
    let cluster = meter::cluster();
    let token = account(&cluster);
    let mut fastest = LIMIT;
    for (generators, workers) in CONFIGURATIONS {
        let fleet = Fleet::new(&cluster, &run.corpus, size);
        let count = generators.min(size);
        load::create(
            &fleet.ns,
            (0..count).map(|first| generator(first, fleet.apps.iter().skip(first).step_by(count))),
        );
        let plural = if count == 1 { "" } else { "s" };
        let trial = Trial {
            subject: format!("{NAME} ({count} generator{plural}, {workers} workers)"),
            fleet,
        };
        // A generator per app repeats all of a cold start's work at every commit: far behind there, it wins no row.
        let limit = if generators == ONE_PER_APP {
            LIMIT.min(fastest * 3 / 2 + Duration::from_secs(2))
        } else {
            LIMIT
        };
        let seconds = trial
            .measure(run, limit, |folder| start(&program, &trial.fleet, &token, workers, folder));
        fastest = fastest.min(seconds.map_or(LIMIT, Duration::from_secs_f64));
    }
}

type Commit = fn(&Fleet, &Process) -> Phase;

struct Trial {
    subject: String,
    fleet: Fleet,
}

impl Trial {
    /// Returns the seconds of the cold start, or `None` if the trial was cut off.
    fn measure(
        &self,
        run: &mut Run,
        limit: Duration,
        start: impl FnOnce(&Scratch) -> Process,
    ) -> Option<f64> {
        let (fleet, folder) = (&self.fleet, Scratch::with(&[]));
        let phase = Phase::begin(&fleet.ns.cluster);
        let process = start(&folder);
        let cold_start = self.follow(run, COLD_START, &phase, &process, limit)?;
        let commits: [(&str, Commit); 3] = [
            (CHANGE_ALL, Fleet::change_all),
            (CHANGE_ONE, Fleet::change_one),
            (CHANGE_NONE, Fleet::change_none),
        ];
        for (row, commit) in commits {
            if run.wants(row) || run.wants(MEMORY) {
                self.follow(run, row, &commit(fleet, &process), &process, LIMIT)?;
            }
        }
        if run.wants(MEMORY) {
            run.figures.record(
                MEMORY,
                fleet.apps.len(),
                &self.subject,
                &[(Mebibytes, peak_memory(&process))],
            );
        }
        Some(cold_start)
    }

    /// Whatever changed, it builds every artifact again and writes its status.
    fn follow(
        &self,
        run: &mut Run,
        row: &str,
        phase: &Phase,
        process: &Process,
        limit: Duration,
    ) -> Option<f64> {
        let size = self.fleet.apps.len();
        let is_artifact = |write: &Request| write.resource == "externalartifacts/status";
        let Some(all) = phase.until(size, limit, is_artifact) else {
            process.assert_running();
            run.figures.record(
                row,
                size,
                &self.subject,
                &[(GaveUpAfterSeconds, limit.as_secs_f64())],
            );
            return None;
        };
        let changed = &self.fleet.middle_app().name;
        let seconds = if row == CHANGE_ONE {
            phase.until(1, limit, |write| is_artifact(write) && write.name == *changed)?
        } else {
            all
        };
        let figures = [(Seconds, seconds), (CpuSeconds, phase.until_idle(process))];
        run.figures.record(row, size, &self.subject, &figures);
        Some(seconds)
    }
}

/// Like valfold, it runs as a ServiceAccount, so that the API server queues and audits both alike.
fn account(cluster: &Cluster) -> String {
    cluster.namespace_named("flux-system").apply(
        "
        {apiVersion: v1, kind: ServiceAccount, metadata: {name: source-watcher}}
        ---
        apiVersion: rbac.authorization.k8s.io/v1
        kind: ClusterRoleBinding
        metadata: {name: source-watcher}
        roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
        subjects: [{kind: ServiceAccount, name: source-watcher, namespace: flux-system}]",
    );
    cluster.token("flux-system", NAME)
}

fn start(program: &Path, fleet: &Fleet, token: &str, workers: usize, folder: &Scratch) -> Process {
    let cluster = &fleet.ns.cluster;
    let [storage, metrics, health] = [(); 3].map(|()| format!("127.0.0.1:{}", free_port()));
    let mut command = isolated(program);
    command.env("KUBECONFIG", cluster.kubeconfig_for(cluster.server(), token));
    command.env("RUNTIME_NAMESPACE", &fleet.ns.name).env("TMPDIR", folder.path());
    command.args([
        format!("--concurrent={workers}"),
        format!("--storage-path={}", folder.path().display()),
        format!("--storage-addr={storage}"),
        format!("--storage-adv-addr={storage}"),
        format!("--metrics-addr={metrics}"),
        format!("--health-addr={health}"),
        "--watch-all-namespaces=false".into(),
    ]);
    Process::spawn(&mut command, folder.join("source-watcher.log").as_ref())
}

fn generator<'a>(number: usize, apps: impl Iterator<Item = &'a App>) -> Value {
    let artifact = |app: &App| {
        let files = REPOSITORIES
            .iter()
            .zip(&app.files)
            .flat_map(|(name, files)| files.iter().map(move |file| format!("@{name}/{file}")));
        let copy = |(index, from): (usize, String)| json!({"from": from, "to": "@artifact/values.yaml", "strategy": if index == 0 { "Overwrite" } else { "Merge" }});
        json!({"name": app.name, "copy": files.enumerate().map(copy).collect::<Vec<_>>()})
    };
    json!({
        "apiVersion": "source.extensions.fluxcd.io/v1beta1",
        "kind": "ArtifactGenerator",
        "metadata": {"name": format!("generator-{number:05}")},
        "spec": {
            "sources": REPOSITORIES.map(|name| json!({"alias": name, "kind": "GitRepository", "name": name})),
            "artifacts": apps.map(artifact).collect::<Vec<_>>(),
        },
    })
}
