//! Sets that Flux applies, and the releases that they make.

use super::*;

const ACCOUNT: &str = "{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: sets}, \
    roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: ServiceAccount, name: default}]}";

/// A set whose templates are in `templates.yaml`.
fn set(items: Value) -> String {
    let from = json!({"sourceRef": {"kind": "GitRepository", "name": "fleet"}, "files": ["templates.yaml"]});
    let spec = json!({"matrix": [{"name": "item", "list": items}], "resourcesFrom": from, "removalDelay": "0s"});
    json!({"apiVersion": "valfold.dev/v1alpha1", "kind": "ValueStackSet", "metadata": {"name": "web"}, "spec": spec})
        .to_string()
}

fn templates(optional_file: &str) -> String {
    format!("{}\n---\n{}", stack(optional_file, "web-values"), release("1.0.0", "web-values"))
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_commit_to_a_set_its_templates_and_its_values_is_one_upgrade() {
    let tenant = Tenant::new();
    tenant.ns.apply(ACCOUNT);
    let revision = tenant.push(&[
        ("apps/set.yaml", &set(json!(["one"]))),
        ("templates.yaml", &templates("<< item >>.yaml")),
        ("base.yaml", "replicas: 1"),
        ("one.yaml", "zone: a"),
    ]);
    let apps = tenant.kustomization("apps", json!({"wait": true}));
    until_applied(&apps, &revision);
    let first = json!(["1.0.0", {"replicas": 1, "zone": "a"}]);
    assert_revisions(&tenant, std::slice::from_ref(&first));

    let revision = tenant.push(&[
        ("apps/set.yaml", &set(json!(["two"]))),
        ("templates.yaml", &templates("zones/<< item >>.yaml")),
        ("base.yaml", "replicas: 2"),
        ("zones/two.yaml", "zone: b"),
    ]);
    until_applied(&apps, &revision);
    assert_revisions(&tenant, &[first, json!(["1.0.0", {"replicas": 2, "zone": "b"}])]);
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_push_through_the_receiver_upgrades_a_preview_and_closing_it_uninstalls() {
    let tenant = Tenant::new();
    tenant.ns.apply(ACCOUNT);
    let by_label = json!({"kind": "GitRepository", "name": "*", "matchLabels": {"preview": "web"}});
    let resources = json!([{"kind": "GitRepository", "name": "fleet"}, by_label]);
    tenant.ns.object("Receiver", "fleet").patch(json!({"spec": {"resources": resources}}));
    let branch = json!({
        "apiVersion": "source.toolkit.fluxcd.io/v1",
        "kind": "GitRepository",
        "metadata": {"name": "pr-<< item >>", "labels": {"preview": "web"}},
        "spec": tenant.ns.object("GitRepository", "fleet").get()["spec"],
    });
    let own = templates("none.yaml").replace("\"fleet\"", "\"pr-<< item >>\"");
    tenant.push(&[
        ("templates.yaml", &format!("{branch}\n---\n{own}")),
        ("base.yaml", "replicas: 1"),
    ]);
    tenant.ns.apply(&set(json!([7])));
    let mut expected = vec![json!(["1.0.0", {"replicas": 1}])];
    assert_revisions(&tenant, &expected);

    tenant.push(&[("base.yaml", "replicas: 2")]);
    expected.push(json!(["1.0.0", {"replicas": 2}]));
    assert_revisions(&tenant, &expected);

    tenant.ns.apply(&set(json!([])));
    tenant.ns.object("HelmRelease", "web").until_gone();
    tenant.ns.object("GitRepository", "pr-7").until_gone();
    assert_eq!(tenant.helm_revisions("web"), json!([]));
}
