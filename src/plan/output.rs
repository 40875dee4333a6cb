//! What the output object should hold, and the least write that gets it there.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::{DeletionPolicy, Meta, OutputKind, Pairs, ValueStack, flux, names};
use crate::render::Rendered;

/// The first two are removed from any output, and the others only where valfold set them.
const TRACE_LABELS: [&str; 4] =
    [flux::KUSTOMIZATION_NAME, flux::KUSTOMIZATION_NAMESPACE, flux::PRUNE, names::OUTPUT];

/// The output as it is in the cluster.
#[derive(Debug, Clone)]
pub struct LiveOutput {
    pub meta: Arc<Meta>,
    /// Each data key with the digest of its bytes.
    pub digests: Vec<(String, String)>,
}

/// Which bytes belong under which key.
#[derive(Debug, Clone, PartialEq)]
pub struct Content {
    pub key: String,
    pub digest: String,
    /// See [`Rendered::secret_keys`].
    pub secret_keys: bool,
}

impl Content {
    pub fn new(stack: &ValueStack, rendered: &Rendered) -> Self {
        let Rendered { digest, secret_keys, .. } = rendered;
        let key = stack.spec.output.key().to_owned();
        Self { key, digest: digest.clone(), secret_keys: *secret_keys }
    }

    pub fn has_bytes_of(&self, other: &Self) -> bool {
        self.key == other.key && self.digest == other.digest
    }
}

impl LiveOutput {
    pub fn digest(&self, key: &str) -> Option<&str> {
        self.digests.iter().find(|held| held.0 == key).map(|held| held.1.as_str())
    }

    pub fn token(&self) -> Option<&str> {
        self.meta.annotation(names::TOKEN)
    }

    pub fn owner(&self) -> Option<&str> {
        self.meta.annotation(names::STACK)
    }

    /// What its annotations say that valfold last wrote.
    pub fn claimed(&self) -> Option<Content> {
        let key = Managed::of(&self.meta).keys.into_iter().next()?;
        let digest = self.meta.annotation(names::DIGEST)?.to_owned();
        Some(Content {
            key,
            digest,
            secret_keys: self.meta.annotation(names::SECRET_KEYS).is_some(),
        })
    }

    pub fn holds(&self, content: &Content) -> bool {
        self.digest(&content.key) == Some(&content.digest)
            && self.meta.annotation(names::DIGEST) == Some(&content.digest)
            && self.token().is_some()
    }
}

/// The annotation [`names::MANAGED`]. valfold removes only what this lists.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Managed {
    /// The current key, then earlier ones that a release still names.
    keys: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    labels: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    annotations: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub orphan: bool,
}

impl Managed {
    pub fn of(meta: &Meta) -> Self {
        let parsed = meta.annotation(names::MANAGED).map(serde_json::from_str);
        parsed.and_then(Result::ok).unwrap_or_default()
    }
}

/// New bytes for the output, and the token that announces them.
pub struct Data<'a> {
    pub text: &'a str,
    pub token: Option<&'a str>,
}

/// The object that a first publish creates, without its random token.
pub fn manifest(stack: &ValueStack, rendered: &Rendered) -> Value {
    let content = Content::new(stack, rendered);
    object(stack, &content, Data { text: &rendered.text, token: None })
}

pub fn object(stack: &ValueStack, content: &Content, data: Data<'_>) -> Value {
    let id = stack.output_id();
    let nothing = LiveOutput { meta: Arc::default(), digests: Vec::new() };
    let mut object = patch(stack, &nothing, content, Some(data), &[]).unwrap_or_default();
    object["apiVersion"] = "v1".into();
    object["kind"] = id.kind.as_str().into();
    object["metadata"]["name"] = id.name.as_str().into();
    object["metadata"]["namespace"] = id.namespace.as_str().into();
    object
}

/// A merge patch from `live` to what the stack wants; `None` if nothing differs.
/// `named_keys` are the data keys that releases read.
pub fn patch(
    stack: &ValueStack,
    live: &LiveOutput,
    content: &Content,
    data: Option<Data<'_>>,
    named_keys: &[&str],
) -> Option<Value> {
    let output = &stack.spec.output;
    // A spec could otherwise forge the note by which a rollout knows a revert.
    let given = || pairs(&output.annotations).filter(|(key, _)| *key != names::ROLLOUT);
    let before = Managed::of(&live.meta);
    let earlier_keys = before.keys.into_iter().filter(|key| *key != content.key);
    let (kept, dropped): (Vec<_>, Vec<_>) =
        earlier_keys.partition(|key| named_keys.contains(&key.as_str()));
    let managed = json!(Managed {
        keys: [vec![content.key.clone()], kept].concat(),
        labels: output.labels.keys().cloned().collect(),
        annotations: given().map(|(key, _)| key.to_owned()).collect(),
        orphan: output.deletion_policy == DeletionPolicy::Orphan,
    })
    .to_string();

    let is_traced = live.meta.labels.get(names::OUTPUT).is_some();
    let unwanted = &TRACE_LABELS[..if is_traced { TRACE_LABELS.len() } else { 2 }];
    let unwanted = before.labels.iter().map(String::as_str).chain(unwanted.iter().copied());
    let wanted = pairs(&output.labels).chain(trace_labels(&stack.metadata));
    let labels = differences(&live.meta.labels, wanted, unwanted);
    // Labels that only help `flux trace` wait for the next write, so an upgrade writes nothing.
    let may_wait = |key: &&str| {
        TRACE_LABELS.contains(key) && live.meta.labels.get(flux::KUSTOMIZATION_NAME).is_none()
    };

    let token = data.as_ref().and_then(|data| data.token).map(|token| (names::TOKEN, token));
    let ours = [
        (names::STACK, stack.metadata.name.as_str()),
        (names::DIGEST, content.digest.as_str()),
        (names::MANAGED, managed.as_str()),
    ];
    let wanted = given().chain(ours).chain(token);
    let wanted = wanted.chain(content.secret_keys.then_some((names::SECRET_KEYS, "true")));
    let unwanted = before.annotations.iter().map(String::as_str).chain([names::SECRET_KEYS]);
    let annotations = differences(&live.meta.annotations, wanted, unwanted);

    let mut entries: serde_json::Map<_, _> =
        dropped.into_iter().map(|key| (key, Value::Null)).collect();
    if let Some(Data { text, .. }) = data {
        let encoded = match output.kind {
            OutputKind::Secret => BASE64_STANDARD.encode(text),
            OutputKind::ConfigMap => text.to_owned(),
        };
        entries.insert(content.key.clone(), encoded.into());
    }
    if labels.keys().all(may_wait) && annotations.is_empty() && entries.is_empty() {
        return None;
    }

    let mut patch = json!({"metadata": {"annotations": annotations}});
    patch["data"] = entries.into();
    if !labels.is_empty() {
        patch["metadata"]["labels"] = json!(labels);
    }
    if !live.meta.resource_version.is_empty() {
        patch["metadata"]["resourceVersion"] = live.meta.resource_version.as_str().into();
        patch["metadata"]["ownerReferences"] = Value::Null;
        patch["metadata"]["annotations"][names::LAST_APPLIED] = Value::Null;
    }
    Some(patch)
}

/// `flux trace` finds the stack's Kustomization by its labels. Flux prunes what has them and is in
/// its inventory, as a Secret that was handed over may be, so they never go without `prune: disabled`.
fn trace_labels(stack: &Meta) -> impl Iterator<Item = (&str, &str)> {
    let label = |key| stack.labels.get(key).map(String::as_str);
    let applier = label(flux::KUSTOMIZATION_NAME).zip(label(flux::KUSTOMIZATION_NAMESPACE));
    let values = applier.map(|(name, namespace)| [name, namespace, "disabled", "true"]);
    TRACE_LABELS.into_iter().zip(values.into_iter().flatten())
}

fn pairs(map: &BTreeMap<String, String>) -> impl Iterator<Item = (&str, &str)> {
    map.iter().map(|(key, value)| (key.as_str(), value.as_str()))
}

/// `None` removes an entry.
fn differences<'a>(
    live: &Pairs,
    wanted: impl Iterator<Item = (&'a str, &'a str)>,
    unwanted: impl Iterator<Item = &'a str>,
) -> BTreeMap<&'a str, Option<&'a str>> {
    let mut target: BTreeMap<_, _> = unwanted.map(|key| (key, None)).collect();
    target.extend(wanted.map(|(key, value)| (key, Some(value))));
    target.retain(|key, value| live.get(*key).map(String::as_str) != *value);
    target
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stack(output: Value) -> ValueStack {
        let spec = json!({"layers": [], "output": output});
        serde_json::from_value(
            json!({"metadata": {"name": "web", "namespace": "apps"}, "spec": spec}),
        )
        .unwrap()
    }

    fn published(stack: &ValueStack, content: &Content) -> LiveOutput {
        let object = object(stack, content, Data { text: "a: 1\n", token: Some("t") });
        let meta = serde_json::from_value(object["metadata"].clone()).unwrap();
        LiveOutput { meta, digests: vec![(content.key.clone(), content.digest.clone())] }
    }

    fn content(key: &str) -> Content {
        Content { key: key.to_owned(), digest: "sha256:1".to_owned(), secret_keys: false }
    }

    /// Outputs in users' clusters hold exactly this; another spelling would rewrite them all.
    #[test]
    fn the_stored_form_is_fixed_and_needs_no_write() {
        let stack = stack(json!({"labels": {"team": "a"}, "deletionPolicy": "Orphan"}));
        let live = published(&stack, &content("values.yaml"));
        let expected = json!({
            "valfold.dev/digest": "sha256:1",
            "valfold.dev/managed": r#"{"keys":["values.yaml"],"labels":["team"],"orphan":true}"#,
            "valfold.dev/stack": "web",
            "valfold.dev/token": "t",
        });
        assert_eq!(json!(live.meta.annotations), expected);
        assert_eq!(patch(&stack, &live, &content("values.yaml"), None, &[]), None);
    }

    #[test]
    fn the_labels_for_flux_trace_cause_no_write_until_they_are_wrong() {
        let (plain, content) = (stack(json!({})), content("values.yaml"));
        let applied = |name: &str| {
            let labels =
                json!({flux::KUSTOMIZATION_NAME: name, flux::KUSTOMIZATION_NAMESPACE: "ns"});
            let mut stack = stack(json!({}));
            stack.metadata.labels = serde_json::from_value(labels).unwrap();
            stack
        };
        assert_eq!(patch(&applied("a"), &published(&plain, &content), &content, None, &[]), None);

        let live = published(&applied("a"), &content);
        assert_eq!(flux::applied_by(&live.meta), None);
        let labels =
            |stack| Some(patch(&stack, &live, &content, None, &[])?["metadata"]["labels"].take());
        assert_eq!(labels(applied("a")), None);
        assert_eq!(labels(applied("b")), Some(json!({flux::KUSTOMIZATION_NAME: "b"})));
        assert_eq!(labels(plain), Some(Value::from_iter(TRACE_LABELS.map(|key| (key, ())))));
    }

    #[test]
    fn a_spec_cannot_set_the_note_of_a_rollout() {
        let live = published(&stack(json!({"annotations": {names::ROLLOUT: "{}"}})), &content("a"));
        assert!(!json!(live.meta.annotations).to_string().contains(names::ROLLOUT));
    }

    #[test]
    fn an_earlier_key_stays_while_a_release_names_it() {
        let stack = stack(json!({}));
        let live = published(&stack, &content("v1.yaml"));
        let data = |named| {
            let data = Data { text: "", token: Some("u") };
            patch(&stack, &live, &content("v2.yaml"), Some(data), named).unwrap()["data"].clone()
        };
        assert_eq!(data(&["v1.yaml"]), json!({"v2.yaml": ""}));
        assert_eq!(data(&[]), json!({"v1.yaml": null, "v2.yaml": ""}));
    }
}
