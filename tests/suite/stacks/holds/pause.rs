//! A release that Flux edits is paused until its values are there, and never for longer.

use super::*;

/// The Kustomization `apps` applies the stack `web` and its release, and has applied the first commit.
struct Site {
    ns: Namespace,
    git: Source,
    apps: Kustomization,
    stack: Object,
    release: Object,
}

impl Site {
    fn new(ns: &Namespace) -> Self {
        let git = ns.git("repo", &[("values.yaml", "replicas: 1")]);
        let apps = ns.kustomization("apps", "repo");
        apps.finish(&git.revision());
        let stack = ns.stack("web", "layers: [{sourceRef: {kind: GitRepository, name: repo}}]");
        apps.adopt(&stack);
        let site =
            Self { ns: ns.clone(), git, apps, stack, release: ns.object("HelmRelease", "web") };
        site.apply_release(1, true);
        site.stack.until_values(json!({"replicas": 1}));
        site.stack.until_signalled(&site.release);
        site.until_resumed();
        site
    }

    fn with_webhook() -> (Self, Controller) {
        let ns = Cluster::shared().namespace();
        let controller = ns.controller_with_webhook(&[]);
        (Self::new(&ns), controller)
    }

    fn release_manifest(&self, edit: u32, has_dependency: bool) -> Value {
        let mut release =
            self.ns.helm_release_manifest("web", json!([{"kind": "Secret", "name": "web-values"}]));
        release["spec"]["values"] = json!({"edit": edit});
        if has_dependency {
            release["spec"]["dependsOn"] = json!([{"name": "db"}]);
        }
        release
    }

    fn apply_release(&self, edit: u32, has_dependency: bool) -> Value {
        self.apps.apply(self.release_manifest(edit, has_dependency), false)
    }

    /// Flux is in the middle of a commit that changes the values and edits the release.
    fn begin(&self, number: u32) -> Value {
        self.git.commit(&[("values.yaml", &format!("replicas: {number}"))]);
        self.apps.attempt(&self.git.revision());
        self.apply_release(number, true)
    }

    #[track_caller]
    fn until_resumed(&self) -> Value {
        self.release.until("no trace of a pause", |it| {
            let marks = ["valfold.dev/paused", "valfold.dev/depends-on-managers"];
            !is_paused(it) && marks.iter().all(|mark| annotation(it, mark).is_none())
        })
    }
}

fn is_paused(release: &Value) -> bool {
    release["spec"]["dependsOn"].to_string().contains("valfold-pause")
}

#[test]
fn an_edit_waits_for_its_values_and_the_signal_resumes_it() {
    let (site, controller) = Site::with_webhook();
    assert!(is_paused(&site.begin(2)));
    until_held(&site.stack, "WaitingForKustomization", &["HelmRelease/web is paused"]);
    assert_contains(text(&site.ns.until_event("web", "Paused")["message"]), &["apps"]);
    assert!(is_paused(&site.apply_release(2, true)));
    let before = controller.writes().len();

    site.apps.finish(&site.git.revision());

    site.stack.until_values(json!({"replicas": 2}));
    let token = site.stack.until_signalled(&site.release);
    assert_eq!(site.until_resumed()["spec"]["dependsOn"], json!([{"name": "db"}]));
    let writes = controller.writes().split_off(before);
    assert_eq!(writes[0].resource, "secrets");
    assert_contains(&writes[1].body.to_string(), &[&token, "dependsOn"]);
    assert!(
        site.apply_release(2, false)["spec"]["dependsOn"].to_string().contains("valfold-pause")
    );
    assert!(site.until_resumed()["spec"]["dependsOn"].is_null());
}

#[test]
fn no_crash_leaves_a_release_paused_or_its_dependencies_out_of_gits_reach() {
    let ns = Cluster::shared().namespace();
    let proxy = Proxy::start(ns.api());
    let mut controller = proxy.spawn(ns.launch(&[]).with_webhook());
    ns.until_webhook_answers();
    let site = Site::new(&ns);
    // The writes are the output, the resume, the managers and the status.
    for (number, (last, kill)) in (2..).zip((1..=4).flat_map(|last| [(last, true), (last, false)]))
    {
        ns.until_webhook_answers();
        assert!(is_paused(&site.begin(number)));
        until_held(&site.stack, "WaitingForKustomization", &[&site.git.revision()]);

        proxy.cut_off(&mut controller, last, kill, || site.apps.finish(&site.git.revision()));

        site.stack.until_values(json!({"replicas": number}));
        site.stack.until_signalled(&site.release);
        let release = site.until_resumed();
        let managers = release["metadata"]["managedFields"].as_array().unwrap().iter();
        let owners = managers.filter(|it| it["fieldsV1"]["f:spec"]["f:dependsOn"].is_object());
        assert_eq!(Vec::from_iter(owners.map(|it| text(&it["manager"]))), ["kustomize-controller"]);
        until_released(&site.stack, json!({"replicas": number}));
    }
}

#[test]
fn force_suspension_deletion_and_uninstalling_each_end_a_pause() {
    let ends: [fn(&Site); 5] = [
        |site| site.stack.annotate(FORCE, "now"),
        |site| site.stack.patch(json!({"spec": {"suspend": true}})),
        |site| site.release.annotate("valfold.dev/pause", "disabled"),
        |site| site.stack.delete(),
        |site| site.ns.webhook().delete(),
    ];
    for end in ends {
        let (site, _controller) = Site::with_webhook();
        assert!(is_paused(&site.begin(2)));
        end(&site);
        site.until_resumed();
    }
}

#[test]
fn a_stack_that_is_deleted_while_valfold_is_down_leaves_no_pause() {
    let (site, mut controller) = Site::with_webhook();
    assert!(is_paused(&site.begin(2)));
    controller.kill();
    site.stack.delete();
    controller.restart();
    site.until_resumed();
}

#[test]
fn only_what_flux_edits_and_valfold_will_resume_is_paused() {
    let (site, mut controller) = Site::with_webhook();
    site.git.commit(&[("values.yaml", "replicas: 2")]);
    site.apps.attempt(&site.git.revision());
    assert!(!is_paused(&site.apply_release(1, true)));
    site.release.patch(json!({"spec": {"timeout": "1m"}}));
    until_held(&site.stack, "WaitingForKustomization", &[]);
    controller.restart();
    site.stack.reconcile();
    site.ns.until_webhook_answers();
    assert!(!is_paused(&site.release.get()));

    let other_shards = site.ns.secret("elsewhere", &[]);
    other_shards.annotate("valfold.dev/stack", "elsewhere");
    controller.pass_marker();
    let exceptions: [fn(&mut Value); 4] = [
        |it| it["metadata"]["annotations"] = json!({"valfold.dev/pause": "disabled"}),
        |it| it["spec"]["valuesFrom"][0]["name"] = json!("no-stacks-output"),
        |it| it["spec"]["chartRef"]["name"] = json!("valfold"),
        |it| {
            it["spec"]["valuesFrom"]
                .as_array_mut()
                .unwrap()
                .push(json!({"kind": "Secret", "name": "elsewhere"}))
        },
    ];
    assert!(is_paused(&site.apps.apply(site.release_manifest(2, true), true)));
    for except in exceptions {
        let mut release = site.release_manifest(2, true);
        except(&mut release);
        assert!(!is_paused(&site.apps.apply(release.clone(), true)), "{release}");
    }
}

#[test]
fn a_health_check_waits_for_values_that_a_file_or_an_edit_changes() {
    let (site, _controller) = Site::with_webhook();
    site.apps.patch(json!({"spec": {"wait": true}}));
    let dry_run = |files| {
        site.git.commit(files);
        site.apps.attempt(&site.git.revision());
        is_paused(&site.apps.apply(site.release_manifest(1, true), true))
    };
    assert!(!dry_run(&[("README.md", "hello")]));
    assert!(dry_run(&[("values.yaml", "replicas: 2")]));
    assert!(is_paused(&site.apply_release(1, true)));
    site.apps.check_health(&site.git.revision());
    site.stack.until_values(json!({"replicas": 2}));
    let generation = site.until_resumed()["metadata"]["generation"].as_i64();
    site.apps.finish(&site.git.revision());

    assert!(!dry_run(&[("README.md", "again")]));
    site.stack.patch(json!({"spec": {"layers": [{"values": {"replicas": 3}}]}}));
    site.apps.check_health(&site.git.revision());
    assert!(site.release.get()["metadata"]["generation"].as_i64() > generation);
    site.stack.until_values(json!({"replicas": 3}));
    site.until_resumed();
}

#[test]
fn without_the_webhook_valfold_pauses_ahead_of_flux_but_not_for_long() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    let site = Site::new(&ns);

    site.git.commit(&[("values.yaml", "replicas: 2")]);

    site.release.until("the pause", is_paused);
    site.until_resumed();
    assert_stays_held(&site.stack, json!({"replicas": 1}));
}

#[test]
fn a_commit_of_values_under_no_health_check_takes_three_writes() {
    let (site, controller) = Site::with_webhook();
    let writes = controller.writes_during(|| {
        site.git.commit(&[("values.yaml", "replicas: 2")]);
        site.apps.attempt(&site.git.revision());
        site.apply_release(1, true);
        site.apps.finish(&site.git.revision());
        until_released(&site.stack, json!({"replicas": 2}));
    });
    // A slow machine can take long enough for the hold to be reported.
    assert_eq!(writes[writes.len() - 3..], App::PUBLISH);
    assert!(writes.len() <= 4, "{writes:?}");
}

#[test]
fn a_check_gets_a_layer_as_it_was_at_its_commit_although_a_later_one_has_edited_it() {
    let (site, _controller) = Site::with_webhook();
    site.apps.patch(json!({"spec": {"wait": true}}));
    let objects = site.ns.kustomization("objects", "repo");
    let apply_layer = |number: u32| {
        objects.attempt(&site.git.revision());
        let data = json!({"values.yaml": format!("layer: {number}")});
        objects.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "layer"}, "data": data}), false);
        site.stack.reconcile();
        objects.finish(&site.git.revision());
        site.stack.reconcile();
    };
    apply_layer(1);
    let layers = yaml(
        "[{sourceRef: {kind: GitRepository, name: repo}}, {sourceRef: {kind: ConfigMap, name: layer}}]",
    );
    site.stack.patch(json!({"spec": {"layers": layers}}));
    site.stack.until_values(json!({"replicas": 1, "layer": 1}));
    site.begin(2);
    let second = site.git.revision();
    apply_layer(2);
    site.git.commit(&[("values.yaml", "replicas: 3")]);
    apply_layer(3);

    site.apps.check_health(&second);

    site.stack.until_values(json!({"replicas": 2, "layer": 2}));
    site.until_resumed();
    site.apps.finish(&site.git.revision());
    until_released(&site.stack, json!({"replicas": 3, "layer": 3}));
}
