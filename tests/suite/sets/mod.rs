//! `ValueStackSet`.

mod applying;
mod in_step;
mod jobs;
mod offline;
mod pruning;

use crate::harness::*;

const EVERY_VERB: &str = "[get, list, watch, create, patch, delete]";

/// A ConfigMap for each item of the axis `app`, which is a map.
const CONFIG_MAPS: &str = r#"
resources:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: "<< app.name >>"}, data: {size: "<< app.size | string >>"}}
"#;

fn manifest(name: &str, spec: &str) -> Value {
    json!({"apiVersion": "valfold.dev/v1alpha1", "kind": "ValueStackSet", "metadata": {"name": name}, "spec": yaml(spec)})
}

/// It does not wait for edits to settle.
fn set(ns: &Namespace, name: &str, spec: &str) -> Object {
    let mut manifest = manifest(name, spec);
    manifest["spec"]["settle"] = json!("0s");
    ns.apply_json(manifest)
}

fn listing(apps: &str, more: &str) -> String {
    format!("matrix: [{{name: app, list: {apps}}}]\n{more}{CONFIG_MAPS}")
}

/// Replaces what the namespace's default account may do.
pub fn allow(ns: &Namespace, rules: &str) {
    ns.apply(&format!(
        "{{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {{name: sets}}, rules: [{rules}]}}\n---\n\
         {{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {{name: sets}}, \
         roleRef: {{kind: Role, name: sets}}, subjects: [{{kind: ServiceAccount, name: default}}]}}"
    ));
}

/// A namespace whose default account may do anything in it.
fn open_namespace() -> Namespace {
    let ns = Cluster::shared().namespace();
    allow(&ns, &format!("{{apiGroups: ['*'], resources: ['*'], verbs: {EVERY_VERB}}}"));
    ns
}

/// Installs a kind that takes any fields, and returns its CRD.
fn install_kind(cluster: &Cluster, group: &str, kind: &str) -> Object {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    cluster.install(std::slice::from_ref(&crd));
    Object::at(cluster.api(), cluster.api().path_of("", &crd))
}

/// What the controller wrote as an account during `action` and a whole pass of `set` after it.
fn account_writes(controller: &Controller, set: &Object, action: impl FnOnce()) -> Vec<String> {
    set.reconcile();
    let before = controller.writes().len();
    action();
    set.reconcile();
    let writes = controller.writes().split_off(before);
    writes.iter().filter(|write| !write.impersonated.is_empty()).map(Request::to_string).collect()
}

#[track_caller]
fn until_data(object: &Object, key: &str, expected: &str) {
    object.until(expected, |found| data(found, key).as_deref() == Some(expected));
}
