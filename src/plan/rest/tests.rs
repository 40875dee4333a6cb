use std::sync::Arc;

use serde_json::{Value, from_value, json};

use super::*;
use crate::api::names;
use crate::plan::kustomization::KustomizationState;
use crate::plan::source::{GeneratorState, SourceState};

/// It has one source, which has had the commits 1 to 3.
struct Fleet(Arc<SourceState>, Vec<Arc<KustomizationState>>);

impl Flux for Fleet {
    fn kustomization(&self, id: &ObjectId) -> Option<Arc<KustomizationState>> {
        self.1.iter().find(|it| it.id == *id).cloned()
    }

    fn waiting_kustomizations(&self) -> Vec<Arc<KustomizationState>> {
        self.1.clone()
    }

    fn source(&self, _: &ObjectId) -> Option<Arc<SourceState>> {
        Some(self.0.clone())
    }

    fn generator(&self, _: &ObjectId) -> Option<Arc<GeneratorState>> {
        None
    }
}

fn id(kind: &str, name: &str) -> ObjectId {
    ObjectId::new(kind, "apps", name)
}

fn at(commit: &str) -> Value {
    json!({"lastAppliedRevision": commit, "lastAttemptedRevision": commit, "conditions": [{"type": "Ready", "status": "True"}]})
}

/// It has applied commit 1, and is at a step of another.
fn busy(step: &str, commit: &str) -> Value {
    let progress = json!({"type": "Reconciling", "message": format!("{step} for revision {commit} with a timeout")});
    json!({"lastAppliedRevision": "1", "lastAttemptedRevision": commit, "conditions": [progress]})
}

/// The Kustomization `app` applies the release and waits for it, and `config` applies an input.
fn judged(
    app: Value,
    config: Value,
    depends: bool,
    edit: impl FnOnce(&mut WriterFacts, Instant),
) -> Rest {
    let now = Instant::now() + LONGEST_WAIT_UNDER_CHECK;
    let source = ["1", "2", "3"].into_iter().fold(None, |previous: Option<SourceState>, commit| {
        let source = json!({"metadata": {"name": "git"}, "spec": {}, "status": {"artifact": {"revision": commit, "digest": commit}}});
        Some(SourceState::new(from_value(source).unwrap(), previous.as_ref(), now))
    });
    let kustomization = |name: &str, mut spec: Value, status: Value| {
        spec["sourceRef"] = json!({"kind": "GitRepository", "name": "git"});
        let parent = json!({"kustomize.toolkit.fluxcd.io/name": status["parent"], "kustomize.toolkit.fluxcd.io/namespace": "apps"});
        let labels = if status["parent"].is_null() { json!({}) } else { parent };
        let object = json!({"metadata": {"name": name, "namespace": "apps", "labels": labels}, "spec": spec, "status": status});
        Arc::new(KustomizationState::new(from_value(object).unwrap(), None, now))
    };
    let dependencies = Vec::from_iter(depends.then(|| json!({"name": "app"})));
    let writers = vec![
        kustomization("app", json!({"wait": true}), app),
        kustomization("config", json!({"dependsOn": dependencies}), config),
    ];
    let fleet = Fleet(Arc::new(source.unwrap()), writers);

    let (app, newest) = (id(names::KUSTOMIZATION, "app"), fleet.0.recent[0].artifact.clone());
    let mut writer_facts = WriterFacts {
        sources: vec![ReadSource {
            id: id("GitRepository", "git"),
            newest,
            published: Vec::new(),
            late: Vec::new(),
        }],
        downstream: vec![(id(names::HELM_RELEASE, "web"), Some(app.clone()))],
        appliers: vec![app],
        ..WriterFacts::default()
    };
    fleet.1.iter().for_each(|it| writer_facts.add_object(Some(it.id.clone()), None));
    edit(&mut writer_facts, now);
    rest(&fleet, &writer_facts, &mut EditCommits::default(), now)
}

/// Gives the commit to use, and whether edits are blocked and the release is ahead of that commit.
fn summary(rest: &Rest) -> (&str, bool, bool) {
    let commit =
        rest.pins.as_ref().map_or("none", |it| it.first().map_or("3", |it| &it.1.revision));
    (commit, rest.blocked.is_some(), rest.lagging.is_some())
}

#[test]
fn the_newest_commit_that_all_writers_have_applied_is_used() {
    type Edit = fn(&mut WriterFacts, Instant);
    let (nothing, edited): (Edit, Edit) =
        (|_, _| {}, |it, now| it.objects[1].edited_at = Some(now));
    let late: Edit = |it, _| it.sources[0].late.push("3".into());
    let published: Edit = |it, _| it.sources[0].published = vec![it.sources[0].newest.clone()];
    for (case, app, config, edit, expected) in [
        ("both have the newest", at("3"), at("3"), nothing, ("3", false, false)),
        ("both are behind", at("2"), at("2"), nothing, ("2", false, false)),
        ("the release is ahead", at("3"), at("2"), nothing, ("2", false, true)),
        ("the release is behind", at("1"), at("3"), nothing, ("1", false, false)),
        ("a commit is too old to know", at("0"), at("3"), nothing, ("none", false, true)),
        ("checks count", busy("Running health checks", "3"), at("3"), nothing, ("3", false, false)),
        ("applying does not", busy("Detecting drift", "3"), at("3"), nothing, ("1", false, false)),
        ("an edit has its commit", at("2"), at("2"), edited, ("2", false, false)),
        ("an edit is ahead", at("2"), at("3"), edited, ("2", true, false)),
        ("an edit may be half", at("1"), busy("Detecting drift", "2"), edited, ("1", true, false)),
        ("a download is late", at("3"), at("3"), late, ("2", false, true)),
        ("there is no going back", at("3"), at("2"), published, ("3", true, true)),
    ] {
        assert_eq!(summary(&judged(app, config, false, edit)), expected, "{case}");
    }
}

#[test]
fn a_writer_that_depends_on_the_release_is_not_waited_for() {
    let rest = judged(at("3"), at("1"), true, |_, _| {});
    assert_eq!(summary(&rest), ("3", false, false));
    assert_eq!(rest.dependents, [id(names::KUSTOMIZATION, "config")]);
    assert_eq!((rest.dependents_behind.len(), rest.applied_sources.len()), (1, 0));
}

#[test]
fn under_a_health_check_only_a_writer_that_has_started_is_waited_for_long() {
    let long = LONGEST_WAIT_UNDER_CHECK;
    for (config, waited, may_be_skipped, expected) in [
        (at("1"), long / 2, false, ("1", false)),
        (at("1"), long, false, ("2", true)),
        (at("1"), long, true, ("1", false)),
        (busy("Building manifests", "2"), long, false, ("1", false)),
    ] {
        let rest = judged(busy("Running health checks", "2"), config, false, |it, now| {
            it.check = Some(Check { started_at: now - waited, may_be_skipped })
        });
        assert_eq!((summary(&rest).0, rest.given_up.is_some()), expected);
        assert_eq!(rest.due.is_some(), waited < long);
    }
}

#[test]
fn a_parents_edit_for_a_later_commit_does_not_outlast_a_health_check() {
    for (parent, expected) in [(json!("config"), true), (Value::Null, false)] {
        let mut app = busy("Running health checks", "2");
        app["parent"] = parent;
        let rest = judged(app, at("3"), false, |it, now| {
            it.objects[1].edited_at = Some(now);
            let started_at = now - LONGEST_WAIT_UNDER_CHECK;
            it.check = Some(Check { started_at, may_be_skipped: false })
        });
        // Another writer's edit is in the values, and nobody knows what they were before it.
        assert_eq!((summary(&rest).0, rest.is_clean()), ("2", expected));
    }
}
