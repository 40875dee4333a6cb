//! Crashes between two writes, lost answers, and watches that lag or skip.

use crate::harness::*;

/// A controller behind a proxy.
struct Bench {
    ns: Namespace,
    proxy: Proxy,
    controller: Controller,
}

impl Bench {
    fn start() -> Self {
        let ns = Cluster::shared().namespace();
        let proxy = Proxy::start(ns.api());
        Self { controller: proxy.controller(&ns, &[]), ns, proxy }
    }

    /// The stack `web`, published from the GitRepository `repo` and the ConfigMaps `a` and `b`.
    fn app(&self) -> (Source, Object) {
        let git = self.ns.git("repo", &[("values.yaml", "git: 1")]);
        self.set("a", 1);
        self.set("b", 1);
        let stack = self.ns.stack(
            "web",
            "
            settle: 0s
            layers:
              - {sourceRef: {kind: GitRepository, name: repo}, optional: true}
              - {sourceRef: {kind: ConfigMap, name: a}}
              - {sourceRef: {kind: ConfigMap, name: b}}
            ",
        );
        stack.until_values(json!({"git": 1, "a": 1, "b": 1}));
        self.controller.barrier();
        (git, stack)
    }

    fn set(&self, name: &str, value: u32) {
        self.ns.config_map(name, &[("values.yaml", &format!("{name}: {value}"))]);
    }
}

fn inline_stack(ns: &Namespace, name: &str, replicas: u32) -> Object {
    ns.stack(name, &format!("{{settle: 0s, layers: [{{values: {{replicas: {replicas}}}}}]}}"))
}

/// For each write that `cause` leads to, cuts the controller off right after it: once with a kill,
/// and once with a lost answer. It must end on two replicas, with each write made exactly once.
fn interrupt_each_write(prepare: fn(&Namespace, &str), cause: fn(&Namespace, &str)) {
    let mut bench = Bench::start();
    // The output, its two releases and the status.
    for (last, kill) in (1..=4).flat_map(|last| [(last, true), (last, false)]) {
        let name = bench.ns.cluster.unique("web");
        let releases = ["a", "b"]
            .map(|it| bench.ns.helm_release(&format!("{name}-{it}"), &format!("{name}-values")));
        prepare(&bench.ns, &name);
        let before = bench.controller.barrier().len();
        bench.proxy.cut_off(&mut bench.controller, last, kill, || cause(&bench.ns, &name));

        let stack = bench.ns.object("ValueStack", &name);
        stack.until_values(json!({"replicas": 2}));
        let token = stack.until_signalled(&releases[0]);
        assert_eq!(stack.until_signalled(&releases[1]), token);
        let writes = bench.controller.barrier().split_off(before);
        let count = |resource| writes.iter().filter(|write| write.resource == resource).count();
        let story = format!("cut off after write {last}, kill: {kill}; {writes:#?}");
        assert_eq!(count("secrets"), 1, "{story}");
        // A signal whose answer is lost may be sent again, which changes nothing.
        assert!(count("helmreleases") == 2 || !kill, "{story}");
        for signal in writes.iter().filter(|write| write.resource == "helmreleases") {
            assert_eq!(annotation(&signal.body, REQUESTED_AT), Some(&*token), "{story}");
        }
        assert_eq!(stack.status()["digest"], digest(stack.output_text().as_bytes()));
        stack.delete();
    }
}

#[test]
fn a_first_publish_survives_a_crash_after_any_write() {
    interrupt_each_write(|_, _| {}, |ns, name| _ = inline_stack(ns, name, 2));
}

#[test]
fn a_change_survives_a_crash_after_any_write() {
    interrupt_each_write(
        |ns, name| _ = inline_stack(ns, name, 1).until_ready(),
        |ns, name| _ = inline_stack(ns, name, 2),
    );
}

#[test]
fn a_repair_survives_a_crash_after_any_write() {
    interrupt_each_write(
        |ns, name| _ = inline_stack(ns, name, 2).until_ready(),
        |ns, name| {
            let output = ns.object("ValueStack", name).output();
            output.patch(json!({"stringData": {"values.yaml": "replicas: 9"}}));
        },
    );
}

#[test]
fn an_adoption_survives_a_crash_after_any_write() {
    interrupt_each_write(
        |ns, name| {
            ns.secret(&format!("{name}-values"), &[("values.yaml", "replicas: 1")]);
            inline_stack(ns, name, 2).until_failed("OutputConflict");
        },
        |ns, name| ns.object("ValueStack", name).output().annotate("valfold.dev/stack", name),
    );
}

#[test]
fn a_stale_watch_does_not_pair_a_new_commit_with_an_old_config_map() {
    let bench = Bench::start();
    let (git, stack) = bench.app();
    let recording = bench.ns.record_secrets();
    bench.proxy.stall_watches(&["configmaps", "secrets"]);

    bench.set("a", 2);
    git.commit(&[("values.yaml", "git: 2")]);
    stack.until_values(json!({"git": 2, "a": 2, "b": 1}));
    bench.proxy.stall_watches(&[]);

    bench.controller.barrier();
    assert_eq!(recording.finish().of("web-values"), [json!({"git": 2, "a": 2, "b": 1})]);
}

#[test]
fn two_reads_with_edits_between_them_make_no_result() {
    let bench = Bench::start();
    let (git, stack) = bench.app();
    let recording = bench.ns.record_secrets();
    bench.proxy.stall_watches(&["configmaps"]);
    let reads = |call: &Call, name: &str| call.0.contains(&format!("/configmaps/{name}"));
    bench.proxy.treat(move |call| if reads(call, "b") { Treatment::Park } else { Treatment::Pass });
    git.commit(&[("values.yaml", "git: 2")]);
    until("a to be read", || bench.proxy.carried_out().iter().any(|call| reads(call, "a")));

    bench.set("a", 2);
    bench.set("b", 2);
    bench.proxy.treat(|_| Treatment::Pass);

    stack.until_values(json!({"git": 2, "a": 2, "b": 2}));
    assert_eq!(recording.finish().of("web-values"), [json!({"git": 2, "a": 2, "b": 2})]);
}

#[test]
fn a_stale_watch_hides_neither_a_suspension_nor_a_commits_edit_of_the_stack() {
    let bench = Bench::start();
    let (git, stack) = bench.app();
    let apps = bench.ns.kustomization("apps", "repo");
    apps.finish(&git.revision());
    apps.adopt(&stack);
    stack.reconcile();
    let recording = bench.ns.record_secrets();
    bench.proxy.stall_watches(&["valuestacks"]);

    git.stage("renamed.yaml", b"git: 2");
    git.remove(&["values.yaml"]);
    apps.attempt(&git.revision());
    let mut spec = stack.get()["spec"].take();
    spec["layers"][0]["valuesFiles"] = json!(["renamed.yaml"]);
    stack.patch(json!({"spec": spec}));
    apps.finish(&git.revision());
    stack.until_values(json!({"git": 2, "a": 1, "b": 1}));

    stack.patch(json!({"spec": {"suspend": true}}));
    bench.set("a", 2);
    stack.until("the suspension", |it| {
        it["status"]["observedGeneration"] == it["metadata"]["generation"]
    });
    assert_eq!(recording.finish().of("web-values"), [json!({"git": 2, "a": 1, "b": 1})]);
}

#[test]
fn a_stale_watch_does_not_hide_that_the_output_has_a_new_owner() {
    let bench = Bench::start();
    let (git, stack) = bench.app();
    bench.proxy.stall_watches(&["secrets"]);
    stack.output().delete();
    let foreign = bench.ns.secret("web-values", &[("values.yaml", "mine: true")]).get();

    git.commit(&[("values.yaml", "git: 2")]);

    stack.until_failed("OutputConflict");
    assert_eq!(stack.output().get(), foreign);
}

#[test]
fn nothing_that_falls_into_a_gap_of_the_watches_is_missed() {
    let bench = Bench::start();
    let (git, stack) = bench.app();
    let in_a_gap = |action: &dyn Fn()| {
        bench.controller.barrier();
        bench.proxy.stall_watches(&WATCHED);
        action();
        bench.proxy.expire_watches();
    };

    in_a_gap(&|| git.commit(&[("values.yaml", "git: 2")]));
    stack.until_values(json!({"git": 2, "a": 1, "b": 1}));
    in_a_gap(&|| bench.set("a", 2));
    stack.until_values(json!({"git": 2, "a": 2, "b": 1}));
    in_a_gap(&|| stack.output().delete());
    stack.until_values(json!({"git": 2, "a": 2, "b": 1}));
    in_a_gap(&|| _ = bench.ns.helm_release("late", "web-values"));
    stack.until_signalled(&bench.ns.object("HelmRelease", "late"));
    bench.controller.assert_quiet(|| in_a_gap(&|| {}));
    in_a_gap(&|| bench.ns.object("ConfigMap", "b").delete());
    stack.until_failed("SourceNotFound");
}

#[test]
fn a_failed_repair_of_secret_values_during_a_failure_is_tried_again() {
    let bench = Bench::start();
    let input = bench.ns.secret("credentials", &[("values.yaml", "password: a")]);
    let stack = bench.ns.stack("web", "layers: [{sourceRef: {kind: Secret, name: credentials}}]");
    stack.until_ready();
    input.delete();
    stack.until_failed("SourceNotFound");
    let mut first = true;
    bench.proxy.treat(move |call| {
        if call.is_write() && std::mem::take(&mut first) {
            Treatment::Fail
        } else {
            Treatment::Pass
        }
    });

    stack.output().delete();

    stack.output().until_exists();
    assert_eq!(stack.values(), json!({"password": "a"}));
}
