//! A Receiver wakes a stack that it names as the operations page does.

use super::*;
use crate::project::docs::assert_quotes;

const ENTRY: &str = "resources:
  - apiVersion: valfold.dev/v1alpha1
    kind: ValueStack
    name: web
";

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_call_to_a_receiver_reconciles_the_stack_that_it_names() {
    assert_quotes("docs/operations.md", [ENTRY.to_owned()]);
    let tenant = Tenant::new();
    let stack = tenant.ns.stack("web", "layers: [{values: {a: 1}}]");
    // The component `notifications` makes this edit, and another test tries that.
    let crd =
        tenant.ns.object("CustomResourceDefinition", "receivers.notification.toolkit.fluxcd.io");
    let kinds = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/resources/items/properties/kind/enum/-";
    let patch = json!([{"op": "add", "path": kinds, "value": "ValueStack"}]);
    tenant.ns.api().send("PATCH", &crd.path, "application/json-patch+json", &patch).json();

    let resources =
        json!([{"kind": "GitRepository", "name": "fleet"}, yaml(ENTRY)["resources"][0]]);
    let (receiver, edit) =
        (tenant.ns.object("Receiver", "fleet"), json!({"spec": {"resources": resources}}));
    until("the CRD to take the kind", || {
        tenant.ns.api().merge_patch(&receiver.path, &edit).is_ok()
    });
    receiver
        .until("the edit", |it| it["status"]["observedGeneration"] == it["metadata"]["generation"]);
    tenant.push(&[("README.md", "hello")]);
    stack.until("the request", |it| it["status"]["lastHandledReconcileAt"].is_string());
}
