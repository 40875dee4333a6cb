//! Rollout policies in the running controller. The tests play helm-controller themselves.

mod command_line;
mod faults;
mod indirect;
mod limits;
mod tenants;
mod waves;

use crate::harness::*;

const HELD: &str = "WaitingForRollout";
const CANARY: &str = "{name: canary, selector: {matchLabels: {tier: canary}}}";

/// Each app has a stack and a release. The stack reads `shared.yaml`, `<app>.yaml` and the Secret
/// `password`, and its label `tier` is the app's name up to a dash.
struct Fleet {
    ns: Namespace,
    controller: Controller,
    git: Source,
    policy: Object,
}

impl Fleet {
    #[track_caller]
    fn new(apps: &[&str], policy: &str) -> Self {
        Self::start(apps, policy, |ns| ns.controller(&[]))
    }

    /// `$CANARY` in the policy's spec stands for a wave of the canaries, with nothing else set.
    #[track_caller]
    fn start(apps: &[&str], policy: &str, start: impl FnOnce(&Namespace) -> Controller) -> Self {
        let ns = Cluster::shared().namespace();
        let git = ns.git("repo", &[("shared.yaml", "shared: 1")]);
        ns.secret("password", &[("values.yaml", "password: first-hunter2")]);
        let controller = start(&ns);
        let fleet = Self { policy: ns.object("RolloutPolicy", "fleet"), ns, controller, git };
        for app in apps {
            fleet.add(app, "repo");
        }
        fleet.set_policy(policy);
        fleet.policy.until("a status", |it| it["status"]["observedGeneration"] == 1);
        fleet
    }

    #[track_caller]
    fn add(&self, app: &str, source: &str) {
        let source = json!({"kind": "GitRepository", "name": source});
        let layers = json!([
            {"sourceRef": source, "valuesFiles": ["shared.yaml"]},
            {"sourceRef": source, "valuesFiles": [format!("{app}.yaml")], "optional": true},
            {"sourceRef": {"kind": "Secret", "name": "password"}},
        ]);
        let mut stack =
            self.ns.stack_manifest(app, json!({"layers": layers, "removalDelay": "0s"}));
        stack["metadata"]["labels"]["tier"] = json!(app.split('-').next());
        self.ns.helm_release(app, &format!("{app}-values"));
        self.ns.apply_json(stack).until_ready();
        self.finish(app, None);
    }

    #[track_caller]
    fn set_policy(&self, spec: &str) {
        self.ns.apply_json(policy("fleet", spec));
    }

    fn stack(&self, app: &str) -> Object {
        self.ns.object("ValueStack", app)
    }

    fn release(&self, app: &str) -> Object {
        self.ns.object("HelmRelease", app)
    }

    #[track_caller]
    fn share(&self, value: u32) {
        self.git.commit(&[("shared.yaml", &format!("shared: {value}"))]);
    }

    #[track_caller]
    fn shared(&self, app: &str) -> Value {
        self.stack(app).values()["shared"].take()
    }

    #[track_caller]
    fn until_has(&self, app: &str, key: &str, value: impl Into<Value>) {
        let value = value.into();
        eventually(&format!("{app} to have {key}: {value}"), || {
            let is_there = self.stack(app).values()[key] == value;
            is_there.then_some(()).ok_or_else(|| {
                format!("{}\n{}", self.stack(app).status(), json!(self.policy.try_get()))
            })
        });
    }

    /// Ends the upgrade to the output as it is now.
    #[track_caller]
    fn finish(&self, app: &str, error: Option<&str>) {
        self.stack(app).until_signalled(&self.release(app));
        self.release(app).finish_upgrade(error);
    }

    /// Waits until the app has the shared value, and then lets its upgrade succeed.
    #[track_caller]
    fn upgrade(&self, app: &str, shared: u32) {
        self.until_has(app, "shared", shared);
        self.finish(app, None);
    }

    /// Waits until a wave's status says `part`, and returns that status.
    #[track_caller]
    fn until_wave(&self, wave: usize, part: &str) -> Value {
        let says = |it: &Value| {
            it["status"]["waves"][wave]["message"].as_str().is_some_and(|it| it.contains(part))
        };
        self.policy.until(part, says)["status"]["waves"][wave].take()
    }

    #[track_caller]
    fn until_phase(&self, phase: &str) -> Value {
        self.policy.until(phase, |it| it["status"]["phase"] == phase)["status"].take()
    }

    /// Has a pass look at the stack, after which it must be ready, held and still at this shared value.
    #[track_caller]
    fn assert_held(&self, app: &str, shared: u32) {
        let stack = self.stack(app).reconcile();
        assert!(is_ready(&stack) && condition(&stack, "Held")["reason"] == HELD, "{stack}");
        assert_eq!(self.shared(app), shared);
    }
}

fn policy(name: &str, spec: &str) -> Value {
    let spec = yaml(&spec.replace("$CANARY", CANARY));
    json!({"apiVersion": "valfold.dev/v1alpha1", "kind": "RolloutPolicy", "metadata": {"name": name}, "spec": spec})
}
