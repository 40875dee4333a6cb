//! The CustomResourceDefinitions, derived from the types.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use super::credential::{self, CertificateSpec, KeyPairSpec, PasswordSpec};
use super::rollout::{PolicySpec, PolicyStatus};
use super::{SetSpec, SetStatus, StackSpec, StackStatus, ValueLayerSpec, names};

/// Every kind's definition.
pub fn all() -> Vec<Value> {
    let stack_columns = [
        column("Output", "string", ".status.output.name"),
        condition_column("Held", names::HELD, "reason"),
    ];
    let set_columns = [
        column("Rows", "integer", ".status.rows"),
        condition_column("Held", names::HELD, "reason"),
    ];
    vec![
        definition(
            names::VALUE_STACK_SET,
            schema::<SetSpec>(),
            Some(schema::<SetStatus>()),
            &set_columns,
        ),
        definition(
            names::VALUE_STACK,
            schema::<StackSpec>(),
            Some(schema::<StackStatus>()),
            &stack_columns,
        ),
        definition(
            names::ROLLOUT_POLICY,
            schema::<PolicySpec>(),
            Some(schema::<PolicyStatus>()),
            &[column("Phase", "string", ".status.phase")],
        ),
        definition(names::VALUE_LAYER, schema::<ValueLayerSpec>(), None, &[]),
        credential_definition(
            credential::PASSWORD.name,
            schema::<PasswordSpec>(),
            &[("length", PasswordSpec::default().length.into())],
            &["length"],
            &[column("Length", "integer", ".spec.length")],
        ),
        credential_definition(
            credential::KEY_PAIR.name,
            schema::<KeyPairSpec>(),
            &[("algorithm", "Ed25519".into()), ("format", "PEM".into())],
            &["algorithm", "format"],
            &[
                column("Algorithm", "string", ".spec.algorithm"),
                column("Format", "string", ".spec.format"),
            ],
        ),
        credential_definition(
            credential::CERTIFICATE.name,
            schema::<CertificateSpec>(),
            &[("isCA", false.into())],
            &["isCA", "issuerRef.name"],
            &[
                column("CA", "boolean", ".spec.isCA"),
                column("Issuer", "string", ".spec.issuerRef.name"),
                // kubectl shows a `date` in the future as invalid.
                column("Expires", "string", ".status.notAfter"),
            ],
        ),
    ]
}

/// `defaults` are stored, unlike those of other kinds, so that columns and field selectors see them.
fn credential_definition(
    kind: &str,
    mut spec: Value,
    defaults: &[(&str, Value)],
    selectable: &[&str],
    columns: &[Value],
) -> Value {
    for (field, default) in defaults {
        spec["properties"][field]["default"] = default.clone();
    }
    let shared = [condition_column("Outdated", names::OUTDATED, "status")];
    let status = Some(schema::<credential::Status>());
    let mut definition = definition(kind, spec, status, &[columns, &shared].concat());
    definition["spec"]["names"]["categories"] = json!(["valfold", "credentials"]);
    definition["spec"]["versions"][0]["selectableFields"] =
        selectable.iter().map(|field| json!({"jsonPath": format!(".spec.{field}")})).collect();
    definition
}

fn column(name: &str, kind: &str, json_path: &str) -> Value {
    json!({"name": name, "type": kind, "jsonPath": json_path})
}

fn condition_column(name: &str, condition: &str, field: &str) -> Value {
    column(name, "string", &format!(".status.conditions[?(@.type==\"{condition}\")].{field}"))
}

fn definition(kind: &str, spec: Value, status: Option<Value>, columns: &[Value]) -> Value {
    let singular = kind.to_lowercase();
    let plural = names::plural(kind);
    let mut all_columns = vec![column("Age", "date", ".metadata.creationTimestamp")];
    all_columns.extend_from_slice(columns);
    if status.is_some() {
        all_columns.push(condition_column("Ready", names::READY, "status"));
        all_columns.push(condition_column("Status", names::READY, "message"));
    }
    let mut version = json!({
        "name": names::VERSION,
        "served": true,
        "storage": true,
        "additionalPrinterColumns": all_columns,
        "schema": {"openAPIV3Schema": {
            "type": "object",
            "description": spec["description"],
            "required": ["spec"],
            "properties": {
                "apiVersion": {"type": "string"},
                "kind": {"type": "string"},
                "metadata": {"type": "object"},
                "spec": spec,
            },
        }},
    });
    if let Some(mut status) = status {
        // Flux takes an object with no status for healthy.
        status["default"] = json!({"observedGeneration": -1});
        version["schema"]["openAPIV3Schema"]["properties"]["status"] = status;
        version["subresources"] = json!({"status": {}});
    }
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{plural}.{}", names::GROUP),
            "annotations": {"kustomize.toolkit.fluxcd.io/substitute": "disabled"},
        },
        "spec": {
            "group": names::GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": kind,
                "listKind": format!("{kind}List"),
                "plural": plural,
                "singular": singular,
                "categories": ["valfold"],
            },
            "versions": [version],
        },
    })
}

/// A type's schema in the structural form that Kubernetes demands.
fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3()
        .with(|settings| settings.inline_subschemas = true)
        .with_transform(RecursiveTransform(make_structural));
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

fn make_structural(schema: &mut Schema) {
    // Defaults stay in the code, so that stored objects hold only what users wrote.
    for keyword in ["$schema", "title", "default", "nullable"] {
        schema.remove(keyword);
    }
    if schema.get("additionalProperties") == Some(&Value::Bool(false)) {
        schema.remove("additionalProperties");
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}
