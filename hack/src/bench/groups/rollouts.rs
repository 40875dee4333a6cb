//! A commit that changes every stack, in four waves and with no policy. Each release is healthy at once.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use crate::check::Against::{Baseline, Nothing};
use crate::check::Check;
use crate::check::Size::{Any, At};
use crate::figures::Measure::Seconds;
use crate::figures::{VALFOLD, median};
use crate::harness::{Controller, Request, block_on, text, upgraded};
use crate::load::{self, MERGE_PATCH};
use crate::meter;
use crate::run::{Group, Run};
use crate::workload::{App, Fleet};

const WAVES_ROW: &str = "rollout";
/// From a wave's last healthy release to the next wave's first write.
const HANDOVER_ROW: &str = "rollout-handover";
const NO_POLICY: &str = "valfold with no policy";
const WAVES: usize = 4;
const HELM_ACCOUNT: &str = "
    {apiVersion: v1, kind: ServiceAccount, metadata: {name: helm}}
    ---
    apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata: {name: helm}
    rules: [{apiGroups: [helm.toolkit.fluxcd.io], resources: [helmreleases/status], verbs: [patch]}]
    ---
    apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: helm}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: helm}
    subjects: [{kind: ServiceAccount, name: helm, namespace: $NAMESPACE}]";

pub const GROUP: Group = Group {
    sizes: &[1000],
    measure,
    checks: &[
        Check::new(WAVES_ROW, Seconds, Baseline(NO_POLICY), &[(At(1000), 1.3)]),
        Check::new(HANDOVER_ROW, Seconds, Nothing, &[(Any, 0.1)]),
    ],
};

fn measure(run: &mut Run, size: usize) {
    let fleet = Fleet::new(&meter::cluster(), &run.corpus, size);
    let (controller, phase, _) = fleet.cold_start();
    let label = |app: &App| {
        let labels = json!({"metadata": {"labels": {"wave": wave_of(&app.name).to_string()}}});
        let path = fleet.ns.object("ValueStack", &app.name).path;
        vec![load::write(fleet.ns.api(), "PATCH", &path, MERGE_PATCH, &labels)]
    };
    load::send(Vec::from_iter(fleet.apps.iter().map(label)).into_iter());
    let wave = |at| json!({"name": format!("wave-{at}"), "selector": {"matchLabels": {"wave": format!("{at}")}}});
    let spec = json!({"waves": Vec::from_iter((0..WAVES).map(wave))});
    let policy = json!({"apiVersion": "valfold.dev/v1alpha1", "kind": "RolloutPolicy", "metadata": {"name": "fleet"}, "spec": spec});

    // The audit log leaves out the administrator's writes, so the stand-in for Helm has an account.
    fleet.ns.apply(HELM_ACCOUNT);
    let (mut plain, mut staged, mut handovers) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..meter::repeats(size).min(5) {
        phase.until_idle(&controller);
        plain.push(change_all(&fleet, &controller).0);
        let policy = fleet.ns.apply_json(policy.clone());
        policy.until_ready();
        phase.until_idle(&controller);
        let (seconds, writes) = change_all(&fleet, &controller);
        staged.push(seconds);
        handovers.extend((1..WAVES.min(size)).map(|wave| handover(&writes, wave)));
        policy.delete();
    }
    run.figures.record(WAVES_ROW, size, VALFOLD, &[(Seconds, median(staged))]);
    run.figures.record(WAVES_ROW, size, NO_POLICY, &[(Seconds, median(plain))]);
    run.figures.record(HANDOVER_ROW, size, VALFOLD, &[(Seconds, median(handovers))]);
}

/// The app's number stands between the first two dashes of its objects' names.
fn wave_of(name: &str) -> usize {
    name.split('-').nth(1).unwrap().parse::<usize>().unwrap() % WAVES
}

/// Gives the seconds until every stack is published, and the writes that took.
fn change_all(fleet: &Fleet, controller: &Controller) -> (f64, Vec<Request>) {
    let (first, is_over) = (fleet.ns.cluster.request_count(), AtomicBool::new(false));
    let seconds = std::thread::scope(|scope| {
        scope.spawn(|| play_helm(fleet, &is_over));
        let phase = fleet.change_all(controller);
        let seconds = phase.until_published(fleet.apps.len());
        phase.until_idle(controller);
        is_over.store(true, Ordering::Relaxed);
        seconds
    });
    (seconds, fleet.ns.cluster.requests_after(first))
}

/// Answers each signal as soon as a watch shows it.
fn play_helm(fleet: &Fleet, is_over: &AtomicBool) {
    let (api, collection) =
        (fleet.ns.api(), fleet.ns.api().collection("HelmRelease", &fleet.ns.name));
    let helm = api.with_token(&fleet.ns.cluster.token(&fleet.ns.name, "helm"));
    let version =
        api.get(&format!("{collection}?limit=1")).json()["metadata"]["resourceVersion"].take();
    let watch =
        api.request("GET", &format!("{collection}?watch=1&resourceVersion={}", text(&version)));
    block_on(async {
        let (mut events, mut unread) =
            (watch.timeout(meter::PATIENCE).send().await.unwrap(), Vec::new());
        while !is_over.load(Ordering::Relaxed) {
            let chunk = tokio::time::timeout(Duration::from_millis(100), events.chunk()).await;
            unread.extend(chunk.into_iter().flat_map(|it| it.unwrap().unwrap()));
            while let Some(end) = unread.iter().position(|it| *it == b'\n') {
                let event: serde_json::Value =
                    serde_json::from_slice(unread.drain(..=end).as_slice()).unwrap();
                let (release, status) = (&event["object"], upgraded(&event["object"], None));
                if release["status"]["lastHandledReconcileAt"] != status["lastHandledReconcileAt"] {
                    let path =
                        format!("{collection}/{}/status", text(&release["metadata"]["name"]));
                    tokio::spawn(
                        load::write(&helm, "PATCH", &path, MERGE_PATCH, &json!({"status": status}))
                            .send(),
                    );
                }
            }
        }
    });
}

fn handover(writes: &[Request], wave: usize) -> f64 {
    let times = |resource: &'static str, wave: usize| {
        let found =
            writes.iter().filter(move |it| it.resource == resource && wave_of(&it.name) == wave);
        found.map(|it| it.time.parse::<Timestamp>().unwrap())
    };
    let healthy =
        times("helmreleases/status", wave - 1).max().expect("the audit log has the statuses");
    times("secrets", wave).min().unwrap().duration_since(healthy).as_secs_f64()
}
