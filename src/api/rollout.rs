//! The kind `RolloutPolicy`.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::schedule::Window;
use super::syntax::{NAMESPACE_PATTERN, check_namespace, require};
use super::{Duration, LabelSelector, Meta, Object, ObjectId, StatusHeader, names};

/// This wave takes the stacks that no wave of the spec selects.
pub const LAST_WAVE: &str = "others";
const ALL_NAMESPACES: &str = "*";

pub type RolloutPolicy = Object<PolicySpec, PolicyStatus>;

/// Makes a change that alters several stacks go in waves, and stop at the first harm.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct PolicySpec {
    /// The namespaces of the stacks, or * for all. Default: the policy's own. Only a policy in the
    /// controller's namespace may name others.
    #[schemars(length(max = 1024))]
    pub namespaces: Vec<String>,
    /// The stacks that the policy covers. Default: all.
    pub selector: LabelSelector,
    /// A stack is in the first wave that selects it. One more wave takes the rest.
    #[schemars(length(max = 32))]
    pub waves: Vec<Wave>,
    /// A change halts when more stacks than this have failed on it. Default: 0.
    pub max_failures: u32,
    /// Holds every change of the stacks.
    pub suspend: bool,
    /// Whether the annotation valfold.dev/force takes a stack out of turn. Default: true.
    pub allow_force: Option<bool>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Wave {
    /// What approvals and the status call the wave.
    #[schemars(length(max = 40), pattern(NAMESPACE_PATTERN))]
    pub name: String,
    /// The stacks of the wave. Default: all that are in no earlier one.
    #[serde(default)]
    pub selector: LabelSelector,
    /// How long its stacks must have been healthy on a change before later waves get it.
    pub soak: Option<Duration>,
    /// How many of its stacks may be written and not yet healthy: a number, or a share such as 20%.
    pub max_in_flight: Option<Amount>,
    /// Whether its stacks wait for valfold rollout approve.
    #[serde(default)]
    pub approval: bool,
    /// Its stacks are written only while one of these windows is open. Default: at any time.
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub schedule: Vec<Window>,
}

impl Wave {
    pub fn soak(&self) -> std::time::Duration {
        self.soak.map(|it| it.0).unwrap_or_default()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Amount {
    Count(i64),
    Share(String),
}

impl Amount {
    /// A share is rounded down, but never to nothing. An invalid amount is `None`.
    pub fn of(&self, total: usize) -> Option<usize> {
        match self {
            Self::Count(count) => usize::try_from(*count).ok().filter(|it| *it > 0),
            Self::Share(text) => {
                let percent: usize = text.strip_suffix('%')?.parse().ok()?;
                (1..=100).contains(&percent).then(|| (total * percent / 100).max(1))
            }
        }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => count.fmt(f),
            Self::Share(text) => text.fmt(f),
        }
    }
}

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true, "minimum": 1, "pattern": "^(100|[1-9][0-9]?)%$",
        })
    }
}

impl PolicySpec {
    /// Gives the waves of the spec, and the one for the rest if any can be left.
    pub fn all_waves(&self) -> Cow<'_, [Wave]> {
        if self.waves.last().is_some_and(|it| it.selector == LabelSelector::default()) {
            return Cow::Borrowed(&self.waves);
        }
        let rest = Wave { name: LAST_WAVE.to_owned(), ..Wave::default() };
        self.waves.iter().cloned().chain([rest]).collect()
    }

    pub fn validate(&self) -> Result<(), String> {
        let at = |place: &str| {
            let place = format!("spec.{place}");
            move |problem: String| format!("{place}: {problem}")
        };
        let mut named = self.namespaces.iter().filter(|it| *it != ALL_NAMESPACES);
        named.try_for_each(|it| check_namespace(it)).map_err(at("namespaces"))?;
        self.selector.validate().map_err(at("selector"))?;
        let mut taken = HashSet::from([LAST_WAVE]);
        if matches!(self.all_waves(), Cow::Borrowed(_)) {
            taken.clear();
        }
        for (index, wave) in self.waves.iter().enumerate() {
            let is_limited = wave.max_in_flight.as_ref().is_none_or(|it| it.of(1).is_some());
            require(taken.insert(&wave.name), || format!("another wave is called {}", wave.name))
                .and_then(|()| wave.selector.validate())
                .and_then(|()| require(is_limited, || "maxInFlight is at least 1, or 1% to 100%"))
                .and_then(|()| wave.schedule.iter().try_for_each(Window::validate))
                .map_err(at(&format!("waves[{index}]")))?;
        }
        Ok(())
    }
}

impl RolloutPolicy {
    pub fn id(&self) -> ObjectId {
        self.metadata.id(names::ROLLOUT_POLICY)
    }

    pub fn names_other_namespaces(&self) -> bool {
        self.spec.namespaces.iter().any(|it| *it != self.metadata.namespace)
    }

    /// Gives the stack's wave, if the policy covers it. The controller runs in the namespace `home`.
    pub fn wave_of(&self, stack: &Meta, home: &str) -> Option<usize> {
        let PolicySpec { namespaces, selector, waves, .. } = &self.spec;
        let is_own = stack.namespace == self.metadata.namespace;
        let is_named = namespaces.iter().any(|it| it == ALL_NAMESPACES || *it == stack.namespace);
        let is_seen = match namespaces.is_empty() {
            true => is_own,
            false => is_named && (is_own || self.metadata.namespace == home),
        };
        let wave = || waves.iter().position(|it| it.selector.matches(&stack.labels));
        (is_seen && selector.matches(&stack.labels)).then(|| wave().unwrap_or(waves.len()))
    }
}

/// Gives the annotation of a policy that holds a wave's approval.
pub fn approval_annotation(wave: &str) -> String {
    format!("{}{wave}", names::APPROVED_PREFIX)
}

/// How the latest rollout stands.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PolicyStatus {
    #[serde(flatten)]
    pub header: StatusHeader,
    /// Idle, Progressing, AwaitingApproval, Suspended or Halted.
    pub phase: Phase,
    /// When the first change of the latest rollout came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<String>,
    /// The first of the commits and edited objects that it carries.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
    /// Each wave, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waves: Vec<WaveStatus>,
    /// The first of the stacks that have failed on it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<FailedStack>,
    /// The first of the stacks whose health is not waited for, each with the reason.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<String>,
    /// The first of the stacks that did not wait: they were forced, or changed with their release.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub out_of_turn: Vec<String>,
    /// Tells the next leader which unhealthy stacks no change waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<String>,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Phase {
    #[default]
    Idle,
    Progressing,
    AwaitingApproval,
    Suspended,
    Halted,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct WaveStatus {
    /// The name of the wave.
    pub name: String,
    /// It has this many stacks, altered or not.
    pub stacks: u32,
    /// This many have a change that is not written.
    pub waiting: u32,
    /// This many are written and not yet healthy.
    pub in_flight: u32,
    /// This many are written and have failed.
    pub failed: u32,
    /// This many are written and healthy, or skipped.
    pub done: u32,
    /// What the wave waits for.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When that wait ends, if a soak or a schedule says so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
    /// Names the changes that wait, while any lacks approval. To approve them, copy it to the
    /// annotation valfold.dev/approved.<wave>.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FailedStack {
    /// The stack, as namespace/name.
    pub stack: String,
    /// The kind of what failed: a release, a workload or the stack itself.
    pub kind: String,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its reason. The message stays with the object, since it can quote values.
    pub reason: String,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn policy(namespace: &str, spec: Value) -> RolloutPolicy {
        let metadata = json!({"name": "fleet", "namespace": namespace});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    #[test]
    fn only_a_policy_beside_the_controller_reaches_other_namespaces() {
        let waves = json!([{"name": "canary", "selector": {"matchLabels": {"tier": "canary"}}}]);
        let wave = |of: &str, namespaces: Value, at: &str, tier: &str| {
            let stack = json!({"name": "web", "namespace": at, "labels": {"tier": tier}});
            policy(of, json!({"namespaces": namespaces, "waves": waves}))
                .wave_of(&serde_json::from_value(stack).unwrap(), "flux-system")
        };
        assert_eq!(wave("flux-system", json!(["*"]), "shop", "canary"), Some(0));
        assert_eq!(wave("flux-system", json!(["shop"]), "shop", "prod"), Some(1));
        assert_eq!(wave("flux-system", json!([]), "shop", "canary"), None);
        assert_eq!(wave("mail", json!(["*"]), "shop", "canary"), None);
        assert_eq!(wave("mail", json!(["*"]), "mail", "canary"), Some(0));
    }

    #[test]
    fn a_bad_spec_is_refused_with_its_place() {
        let window = |cron, zone| json!([{"cron": cron, "timeZone": zone, "window": "1h"}]);
        for (wave, expected) in [
            (json!({"name": "a"}), "another wave is called a"),
            (json!({"name": "b", "maxInFlight": 0}), "maxInFlight"),
            (json!({"name": "b", "maxInFlight": "101%"}), "maxInFlight"),
            (json!({"name": "b", "schedule": window("0 9 * *", "UTC")}), "cron"),
            (json!({"name": "b", "schedule": window("0 9 * * *", "Berlin")}), "time zone"),
        ] {
            let spec = policy("a", json!({"waves": [{"name": "a"}, wave]})).spec;
            let problem = spec.validate().unwrap_err();
            assert!(
                problem.starts_with("spec.waves[1]: ") && problem.contains(expected),
                "{problem}"
            );
        }
        assert_eq!([3, 10, 14].map(|of| Amount::Share("20%".into()).of(of).unwrap()), [1, 2, 2]);
    }
}
