//! Only a new value of the annotation replaces a value.

use super::*;

const GENERATED_FOR: &str = "valfold.dev/generated-for";

/// The object as a backup holds it.
fn backup(object: &Object) -> Value {
    let mut saved = object.get();
    let metadata = saved["metadata"].take();
    saved["metadata"] = json!({"name": metadata["name"], "annotations": metadata["annotations"]});
    saved.as_object_mut().unwrap().remove("status");
    saved
}

#[test]
fn no_edit_restart_or_re_creation_changes_a_value() {
    let ns = Cluster::shared().namespace();
    let mut controller = ns.controller(&[]);
    for (kind, edit, field) in [
        (PASSWORD, "length: 20", "length"),
        (KEY_PAIR, "algorithm: ECDSA", "algorithm"),
        (CERTIFICATE, "duration: 24h", "duration"),
    ] {
        let name = kind.to_lowercase();
        let it = Credential::ready(&ns, kind, &name, "{}");
        let first = it.value();
        it.rotate("1");
        let value = it.value();
        assert!(value.as_object().unwrap().iter().all(|(key, new)| first[key] != *new));

        let version = it.secret.get();
        controller.restart();
        it.object.reconcile();
        it.object.patch(json!({"metadata": {"annotations": {ROTATE: null}}}));
        it.object.reconcile();
        it.object.annotate(ROTATE, "1");
        it.object.reconcile();
        Credential::apply(&ns, kind, &name, edit).until_outdated(field);
        assert_eq!(it.secret.get(), version);

        let mut from_git = manifest(kind, &name, edit);
        from_git["metadata"]["annotations"] = json!({ROTATE: "older"});
        for again in [backup(&it.object), from_git] {
            it.object.delete();
            ns.apply_json(again).until_ready();
            assert_eq!(it.value(), value);
        }

        it.rotate("2");
        assert_ne!(it.value(), value);
        assert!(condition(&it.object.get(), "Outdated").is_null());
    }
}

#[test]
fn a_lost_secret_is_reported_until_it_is_restored_or_rotated() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    let it = Credential::ready(&ns, PASSWORD, "db", "{}");
    let (value, secret, object) = (it.value(), backup(&it.secret), backup(&it.object));
    it.secret.delete();
    assert_contains(&it.object.until_failed("SecretLost"), &["Secret/db", ROTATE]);

    // A restore that brings the object first, and without its status.
    it.object.delete();
    ns.apply_json(object).until_failed("SecretLost");
    assert!(!it.secret.exists());
    ns.apply_json(secret.clone());
    it.object.until_ready();
    assert_eq!(it.value(), value);

    it.secret.patch(json!({"data": {"password": null}}));
    assert_contains(&it.object.until_failed("SecretLost"), &["no key password"]);
    it.secret.delete();
    it.rotate("1");
    assert_ne!(it.value(), value);

    // Going back to the Secret from before the rotation is no new request.
    let mut earlier = secret;
    earlier["metadata"]["annotations"]["valfold.dev/generator-uid"] =
        it.object.get()["metadata"]["uid"].take();
    ns.apply_json(earlier);
    it.object.reconcile();
    assert_eq!(it.value(), value);
}

#[test]
fn a_crash_or_a_lost_answer_after_any_write_makes_no_second_value() {
    let ns = Cluster::shared().namespace();
    let proxy = Proxy::start(ns.api());
    let mut controller = proxy.controller(&ns, &[]);
    // The Secret, the annotation and the status.
    for (last, kill) in (1..=3).flat_map(|last| [(last, true), (last, false)]) {
        let (kind, name) = ([PASSWORD, KEY_PAIR, CERTIFICATE][last - 1], ns.cluster.unique("it"));
        let it = Credential::at(&ns, kind, &name);
        for request in ["", "1"] {
            let before = controller.barrier().len();
            proxy.cut_off(&mut controller, last, kill, || match request {
                "" => _ = Credential::apply(&ns, kind, &name, "{}"),
                _ => it.object.annotate(ROTATE, request),
            });
            it.object.until("the value", |it| it["status"]["lastHandledRotate"] == request);
            assert_eq!(annotation(&it.object.reconcile(), GENERATED_FOR), Some(request));
            let writes = controller.barrier().split_off(before);
            let secrets = writes.iter().filter(|write| write.resource == "secrets");
            assert_eq!(secrets.count(), 1, "after write {last}, kill: {kill}; {writes:#?}");
        }
    }
}

#[test]
fn two_controllers_at_once_write_each_value_once() {
    let ns = Cluster::shared().namespace();
    // Different selectors mean different leases, so both act.
    let overlapping = format!("--watch-label-selector={SHARD_LABEL} in ({})", ns.shard);
    let controllers = [ns.controller(&[]), ns.controller(&[&overlapping])];
    let all: Vec<_> =
        (0..5).map(|n| Credential::apply(&ns, PASSWORD, &format!("p{n}"), "{}")).collect();
    for it in &all {
        it.object.until_ready();
        it.rotate("1");
        it.object.reconcile();
    }
    let writes = controllers.iter().flat_map(Controller::writes);
    let done = writes.filter(|write| write.resource == "secrets" && write.code < Some(300));
    assert_eq!(done.count(), 2 * all.len());
}

#[test]
fn a_secret_that_valfold_did_not_make_is_left_alone_unless_handed_over() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    let theirs = ns.secret("db", &[("password", "chosen-by-a-person")]).get();
    let it = Credential::apply(&ns, PASSWORD, "db", "{}");
    assert_contains(
        &it.object.until_failed("OutputConflict"),
        &["valfold.dev/generated-by: GeneratedPassword/db"],
    );
    it.object.annotate(ROTATE, "1");
    it.object.reconcile();
    assert_eq!(it.secret.get(), theirs);

    it.secret.annotate("valfold.dev/generated-by", "GeneratedPassword/db");
    it.until_outdated("length and characters");
    Credential::apply(&ns, KEY_PAIR, "db", "{}").object.until_failed("OutputConflict");
    assert_eq!(it.value(), theirs["data"]);
}

#[test]
fn the_secret_is_written_first_and_each_write_is_made_once() {
    let ns = Cluster::shared().namespace();
    let controller = ns.controller(&[]);
    let it = Credential::at(&ns, PASSWORD, "db");
    let then = ["patch generatedpasswords db", "patch generatedpasswords/status db"];
    let writes = controller.writes_during(|| _ = Credential::ready(&ns, PASSWORD, "db", "{}"));
    assert_eq!(writes, ["create secrets db", then[0], then[1]]);
    assert_eq!(controller.writes_during(|| it.rotate("1")), ["patch secrets db", then[0], then[1]]);
    controller.assert_quiet(|| it.secret.annotate("valfold.dev/share-with", "*"));
}

#[test]
fn a_request_that_the_secret_has_answered_never_rotates_it_again() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    let it = Credential::ready(&ns, PASSWORD, "db", "{}");
    it.rotate("1");
    let earlier = backup(&it.object);
    it.rotate("2");
    let value = it.value();

    it.object.delete();
    ns.apply_json(earlier).until_ready();
    for request in ["2", "1", "2"] {
        it.rotate(request);
        assert_eq!(it.value(), value, "{request}");
    }
    it.rotate("3");
    assert_ne!(it.value(), value);
}
