//! One release beside Flux's real controllers. The audit log leaves those out, so watches give the times.

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::check::Against::{Nothing, Peer};
use crate::check::Check;
use crate::check::Size::Any;
use crate::figures::Measure::{Seconds, Writes};
use crate::figures::{VALFOLD, median};
use crate::harness::flux::Layout;
use crate::harness::{annotation, block_on, deadline};
use crate::load::MERGE_PATCH;
use crate::run::{Group, Run};

/// From the artifact to Helm's revision, for values in a repository that no Kustomization reads.
const OWN_REPOSITORY: &str = "flux-own-repo";
/// From the Kustomization's apply to the signal, where the values are in its repository.
const SIGNAL: &str = "flux-signal";
/// The most writes that such a commit took, and that one to no file in use took.
const VALUES_COMMIT: &str = "flux-values-commit";
const UNRELATED_COMMIT: &str = "flux-unrelated";
/// What the webhook adds to the 99th percentile of a HelmRelease's writes.
const WEBHOOK: &str = "flux-webhook";

const INLINE: &str = "inline values";
const COMMITS: usize = 9;
const WRITES: usize = 1000;
/// helm-controller takes up to a second more after its last write.
const QUIET: Duration = Duration::from_millis(1200);
const SIGNAL_ANNOTATION: &str = "signal.valfold.dev/secret.web-values";

/// The folder has 200 objects.
const WITH_STACK: &str = "
    apps/ConfigMap/other*198: {}
    apps/HelmRelease/web: {version: 1.0.0}
    apps/ValueStack/web: {layers: [values/web.yaml]}
    values/web.yaml: {replicas: 0}";

pub const GROUP: Group = Group {
    sizes: &[],
    measure,
    checks: &[
        Check::new(OWN_REPOSITORY, Seconds, Peer(INLINE), &[(Any, 1.0 / 3.0)]),
        Check::new(SIGNAL, Seconds, Nothing, &[(Any, 0.1)]),
        Check::new(VALUES_COMMIT, Writes, Nothing, &[(Any, 3.0)]),
        Check::new(UNRELATED_COMMIT, Writes, Nothing, &[(Any, 0.0)]),
        Check::new(WEBHOOK, Seconds, Nothing, &[(Any, 0.005)]),
    ],
};

fn measure(run: &mut Run, _: usize) {
    if std::env::var_os("FLUX_BIN_DIR").is_none() {
        return eprintln!("The flux-* rows are not measured: set FLUX_BIN_DIR.");
    }
    if run.wants(OWN_REPOSITORY) {
        own_repository(run);
    }
    let wants_commits = [SIGNAL, VALUES_COMMIT, UNRELATED_COMMIT].iter().any(|row| run.wants(row));
    if wants_commits || run.wants(WEBHOOK) {
        let layout = Layout::new(&format!("{WITH_STACK}\n    Kustomization/apps: {{}}"));
        until_quiet(&layout, 0);
        if wants_commits {
            same_repository(run, &layout);
        }
        if run.wants(WEBHOOK) {
            webhook(run, &layout);
        }
    }
}

fn own_repository(run: &mut Run) {
    let in_release = |replicas: usize| {
        let spec = json!({"version": "1.0.0", "valuesFrom": [], "values": {"replicas": replicas}});
        format!("apps/HelmRelease/web: {spec}")
    };
    let others = "apps/ConfigMap/other*199: {}\nKustomization/apps: {}";
    let inline = Layout::new(&format!("{others}\n{}", in_release(0)));
    inline.ns.webhook().delete();
    // Another branch is as much another repository to Flux and to valfold.
    let stacked = Layout::new(WITH_STACK);
    stacked.git(&["branch", "manifests"]);
    stacked.commit(
        "
        GitRepository/manifests: {ref: {branch: manifests}}
        Kustomization/apps: {sourceRef: {kind: GitRepository, name: manifests}}",
    );
    until_quiet(&stacked, 0);

    let to_helm = |layout: &Layout, commit: &str, replicas: usize| {
        let [sources, secrets] = ["GitRepository", "Secret"].map(|kind| Watch::new(layout, kind));
        let revision = layout.commit(commit);
        let artifact = sources.first(|it| it["status"]["artifact"]["revision"] == revision);
        let stored = secrets.first(|it| it["metadata"]["labels"]["status"] == "pending-upgrade");
        until_quiet(layout, replicas);
        stored.duration_since(artifact).as_secs_f64()
    };
    let turn = |n| (to_helm(&stacked, &in_file(n), n), to_helm(&inline, &in_release(n), n));
    let (ours, theirs): (Vec<_>, Vec<_>) = (1..=COMMITS).map(turn).unzip();
    run.figures.record(OWN_REPOSITORY, 0, VALFOLD, &[(Seconds, median(ours))]);
    run.figures.record(OWN_REPOSITORY, 0, INLINE, &[(Seconds, median(theirs))]);
}

fn same_repository(run: &mut Run, layout: &Layout) {
    let writes_since = |before: usize| {
        let writes = layout.controller.writes().split_off(before);
        Vec::from_iter(writes.iter().map(ToString::to_string))
    };
    let values_commit = |replicas| {
        let before = layout.controller.writes().len();
        let told = layout.object("HelmRelease/web").annotation(SIGNAL_ANNOTATION);
        let [appliers, releases] =
            ["Kustomization", "HelmRelease"].map(|it| Watch::new(layout, it));
        let revision = layout.commit(&in_file(replicas));
        let applied = appliers.first(|it| it["status"]["lastAppliedRevision"] == revision);
        let signalled = releases.first(|it| annotation(it, SIGNAL_ANNOTATION) != told.as_deref());
        until_quiet(layout, replicas);
        (signalled.duration_since(applied).as_secs_f64(), writes_since(before))
    };
    let (seconds, for_values): (Vec<_>, Vec<_>) = (1..=COMMITS).map(values_commit).unzip();
    run.figures.record(SIGNAL, 0, VALFOLD, &[(Seconds, median(seconds))]);

    let unrelated_commit = |count| {
        let before = layout.controller.writes().len();
        layout.commit(&format!("README.md: edit {count}"));
        until_quiet(layout, COMMITS);
        writes_since(before)
    };
    let for_nothing = (0..3).map(unrelated_commit).collect();
    for (row, commits) in [(VALUES_COMMIT, for_values), (UNRELATED_COMMIT, for_nothing)] {
        let most = commits.into_iter().max_by_key(Vec::len).unwrap();
        run.figures.record(row, 0, VALFOLD, &[(Writes, most.len() as f64)]);
        most.iter().for_each(|write| eprintln!("    {write}"));
    }
}

/// The API server calls the webhook for Flux's field manager only, so the same writes under another are the floor.
fn webhook(run: &mut Run, layout: &Layout) {
    let release = layout.object("HelmRelease/web");
    let write = |manager: &str, count: usize| {
        let path = format!("{}?fieldManager={manager}", release.path);
        let patch = json!({"metadata": {"annotations": {"bench": format!("{manager} {count}")}}});
        let start = Instant::now();
        assert!(layout.ns.api().send("PATCH", &path, MERGE_PATCH, &patch).is_ok());
        start.elapsed().as_secs_f64()
    };
    let turn = |count| (write("kustomize-controller", count), write("bench", count));
    let (with, without): (Vec<_>, Vec<_>) = (0..WRITES).map(turn).unzip();
    assert!(layout.ns.webhook_answers());
    let [with, without] = [with, without].map(|mut seconds| {
        seconds.sort_by(f64::total_cmp);
        seconds[WRITES * 99 / 100]
    });
    run.figures.record(WEBHOOK, 0, "a write without it", &[(Seconds, without)]);
    run.figures.record(WEBHOOK, 0, VALFOLD, &[(Seconds, (with - without).max(0.0))]);
}

fn in_file(replicas: usize) -> String {
    format!("values/web.yaml: {{replicas: {replicas}}}")
}

fn until_quiet(layout: &Layout, replicas: usize) {
    let expected = json!(["1.0.0", {"replicas": replicas}]);
    layout.until("the upgrade", || layout.check_runs("web", &expected));
    layout.until_at_rest();
    std::thread::sleep(QUIET);
}

/// A watch notes when each new version of an object of one kind arrives.
struct Watch(Receiver<(Instant, Value)>);

impl Watch {
    fn new(layout: &Layout, kind: &str) -> Self {
        let api = layout.ns.api();
        let collection = api.collection(kind, &layout.ns.name);
        let version = api.get(&collection).json()["metadata"]["resourceVersion"].take();
        let path = format!("{collection}?watch=1&resourceVersion={}", version.as_str().unwrap());
        let mut response = block_on(async { api.request("GET", &path).send().await }).unwrap();
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            let mut unread = Vec::new();
            while let Ok(Some(chunk)) = block_on(response.chunk()) {
                let arrived = Instant::now();
                unread.extend(chunk);
                while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
                    let mut event: Value = serde_json::from_slice(&unread[..end]).unwrap();
                    unread.drain(..=end);
                    if sender.send((arrived, event["object"].take())).is_err() {
                        return;
                    }
                }
            }
        });
        Self(receiver)
    }

    fn first(&self, holds: impl Fn(&Value) -> bool) -> Instant {
        let mut seen = std::iter::from_fn(|| self.0.recv_timeout(deadline()).ok());
        seen.find(|(_, object)| holds(object)).expect("the change arrives").0
    }
}
