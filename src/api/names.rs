//! The names of kinds, annotations and conditions that users and other controllers see.

pub const GROUP: &str = "valfold.dev";
pub const VERSION: &str = "v1alpha1";
pub const API_VERSION: &str = "valfold.dev/v1alpha1";

pub const VALUE_STACK: &str = "ValueStack";
pub const VALUE_STACK_SET: &str = "ValueStackSet";
pub const VALUE_LAYER: &str = "ValueLayer";
pub const ROLLOUT_POLICY: &str = "RolloutPolicy";
pub const SECRET: &str = "Secret";
pub const CONFIG_MAP: &str = "ConfigMap";
pub const HELM_RELEASE: &str = "HelmRelease";
pub const KUSTOMIZATION: &str = "Kustomization";
pub const ARTIFACT_GENERATOR: &str = "ArtifactGenerator";

/// On an output: the stack that may write it.
pub const STACK: &str = "valfold.dev/stack";
/// On an output: the hash of the bytes under its key.
pub const DIGEST: &str = "valfold.dev/digest";
/// On an output: a random value, new with every change of its bytes.
pub const TOKEN: &str = "valfold.dev/token";
/// On an output: the keys, labels and annotations that valfold put there, and its deletion policy.
pub const MANAGED: &str = "valfold.dev/managed";
/// On an output: a secret's value decided which keys it has, so they are not to be shown.
pub const SECRET_KEYS: &str = "valfold.dev/secret-keys";
/// A label on an output: its Kustomization's labels are copies, and Flux did not apply it.
pub const OUTPUT: &str = "valfold.dev/output";
/// On a consumer, followed by the output's name: the token that it was last told of.
pub const SIGNAL_PREFIX: &str = "signal.valfold.dev/";
/// On an output that was written under a policy: when, and what tells a revert of that write.
pub const ROLLOUT: &str = "valfold.dev/rollout";
/// On a policy, followed by a wave's name: the changes that are approved.
pub const APPROVED_PREFIX: &str = "valfold.dev/approved.";
pub const SHARE_WITH: &str = "valfold.dev/share-with";
pub const ORDER: &str = "valfold.dev/order";
pub const FORCE: &str = "valfold.dev/force";
/// kubectl keeps a copy of the whole object in this annotation.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// No release has this name, so one whose `dependsOn` lists it is paused.
pub const PAUSE_ENTRY: &str = "valfold-pause";
/// On a release: `disabled` keeps valfold from pausing it.
pub const PAUSE: &str = "valfold.dev/pause";
/// On a paused release: the shard that paused it, and its generation if nothing else was edited.
pub const PAUSED: &str = "valfold.dev/paused";
/// On a release: the field managers that are still to get `dependsOn` back.
pub const EARLIER_MANAGERS: &str = "valfold.dev/depends-on-managers";
pub const ROTATE: &str = "valfold.dev/rotate";
/// On a generated Secret: the kind and name of the object that may write it.
pub const GENERATED_BY: &str = "valfold.dev/generated-by";
/// On a generated Secret: the uid of that object, which tells a re-created one from a request.
pub const GENERATOR_UID: &str = "valfold.dev/generator-uid";
/// On a generated Secret and on its object: the last value of [`ROTATE`] that was handled.
pub const GENERATED_FOR: &str = "valfold.dev/generated-for";
/// On a generated Secret: a hash of each earlier value of [`ROTATE`] that it has answered.
pub const ANSWERED: &str = "valfold.dev/answered";
/// On the webhook's configuration: the address to which a standby forwards reviews.
pub const WEBHOOK_LEADER: &str = "valfold.dev/leader";
/// On the webhook's configuration: `true` or `false`, by the leader's last probe.
pub const WEBHOOK_REACHABLE: &str = "valfold.dev/reachable";
/// On a Lease: the version of the controller that holds it.
pub const CONTROLLER_VERSION: &str = "valfold.dev/version";
pub const REQUESTED_AT: &str = "reconcile.fluxcd.io/requestedAt";

pub const READY: &str = "Ready";
pub const RECONCILING: &str = "Reconciling";
pub const STALLED: &str = "Stalled";
pub const HELD: &str = "Held";
pub const OUTDATED: &str = "Outdated";
pub const SOURCE_STALE: &str = "SourceStale";

/// These are the reasons of a `Ready` condition that is true, and of one that is unknown.
pub const SUCCEEDED: &str = "Succeeded";
pub const PROGRESSING: &str = "Progressing";

pub const DEFAULT_KEY: &str = "values.yaml";

/// Gives the name of a kind's resource.
pub fn plural(kind: &str) -> String {
    let singular = kind.to_lowercase();
    singular.strip_suffix('y').map_or_else(|| format!("{singular}s"), |stem| format!("{stem}ies"))
}
