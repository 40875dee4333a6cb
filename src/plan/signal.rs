//! How consumers are told of a change, and how they can defeat it.

use serde_json::{Value, json};

use crate::api::flux::ReleaseSpec;
use crate::api::{ObjectId, TriggerKind, names};

const LONGEST_NAME: usize = 63;
const HASH_DIGITS: usize = 16;

/// The annotation under which a consumer records the last token of this output.
pub fn annotation(output: &ObjectId) -> String {
    let mut name = format!("{}.{}", output.kind.to_lowercase(), output.name);
    if name.len() > LONGEST_NAME {
        let hash = blake3::hash(name.as_bytes()).to_hex();
        name.truncate(name.floor_char_boundary(LONGEST_NAME - HASH_DIGITS - 1));
        name = format!("{name}_{}", &hash[..HASH_DIGITS]);
    }
    format!("{}{name}", names::SIGNAL_PREFIX)
}

/// Gives the annotations that wake a HelmRelease and record each output's token, in one write.
/// Sending them twice changes nothing more.
pub fn release_annotations(unsignalled: &[(String, String)]) -> Vec<(&str, &str)> {
    let request = unsignalled.last().map(|(_, token)| (names::REQUESTED_AT, token.as_str()));
    unsignalled
        .iter()
        .map(|(annotation, token)| (annotation.as_str(), token.as_str()))
        .chain(request)
        .collect()
}

pub fn trigger_patch(kind: TriggerKind, annotation: &str, token: &str) -> Value {
    match kind {
        // Only a hard refresh runs the plugin again.
        TriggerKind::Application => json!({"metadata": {"annotations": {
            "argocd.argoproj.io/refresh": "hard", annotation: token,
        }}}),
        TriggerKind::Deployment | TriggerKind::StatefulSet | TriggerKind::DaemonSet => {
            json!({"spec": {"template": {"metadata": {"annotations": {annotation: token}}}}})
        }
    }
}

/// What in a release's spec keeps the output from taking effect as published.
pub fn warnings(release: &ReleaseSpec, output: &ObjectId, key: &str) -> Vec<String> {
    let name = &output.name;
    let ours = || release.values_from.iter().filter(|reference| reference.names(output));
    [
        ours().any(|reference| reference.optional).then(|| {
            format!("has optional: true on {name}, so Helm upgrades without these values whenever it is absent; remove it")
        }),
        ours().any(|reference| reference.target_path.is_some() && !reference.literal).then(|| {
            format!("has targetPath on {name}, so Flux reads it as one --set value; set targetPath on the stack's layers instead")
        }),
        ours().all(|reference| reference.key() != key).then(|| {
            format!("does not read the key {key} of {name}; set valuesKey to it")
        }),
        release.upgrade.preserve_values.then(|| {
            "has upgrade.preserveValues, so keys removed from the stack stay in the release; remove it".to_owned()
        }),
    ]
    .into_iter()
    .flatten()
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::syntax::check_label_key;

    #[test]
    fn every_output_has_a_valid_annotation_of_its_own() {
        let of = |name: &str| annotation(&ObjectId::new("Secret", "apps", name));
        assert_eq!(of("web-values"), "signal.valfold.dev/secret.web-values");
        let long = "a".repeat(252);
        assert_ne!(of(&format!("{long}a")), of(&format!("{long}b")));
        assert_eq!(check_label_key(&of(&long)), Ok(()));
    }
}
