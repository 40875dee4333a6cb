//! A change would go out in these waves of the rollout policies.

use std::collections::BTreeMap;

use serde::Serialize;

use super::text::Line;
use crate::api::ObjectId;
use crate::api::rollout::Wave;
use crate::cli::manifests::address;
use crate::cli::streams;
use crate::cli::style::count;
use crate::plan::changes::first_few;
use crate::workspace::local::Local;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    cluster: Option<String>,
    policy: String,
    suspended: bool,
    /// These are the waves that the change alters, in order.
    waves: Vec<AlteredWave>,
    /// The change edits a release of these stacks too.
    out_of_turn: Vec<String>,
}

#[derive(Serialize)]
struct AlteredWave {
    name: String,
    stacks: Vec<String>,
    /// These say what the wave waits for, and makes later ones wait for.
    terms: Vec<String>,
}

/// The outputs of these stacks differ. A first output does not wait.
pub fn altered<'a>(now: &'a Local, before: &'a Local) -> impl Iterator<Item = &'a ObjectId> {
    now.stack_ids().filter(move |id| {
        let digests =
            [now, before].map(|it| it.has_stack(id).then(|| it.render(id).ok()).flatten());
        matches!(digests, [Some(now), Some(before)] if now.digest != before.digest)
    })
}

pub fn of<'a>(
    cluster: Option<&str>,
    [now, before]: [&Local; 2],
    altered: impl Iterator<Item = &'a ObjectId>,
) -> Vec<Rollout> {
    let (mut policies, mut rollouts) = (Vec::new(), Vec::new());
    for policy in now.policies() {
        policies.extend(policy.inspect_err(|failure| streams::warn(&failure.message)));
    }
    if policies.is_empty() {
        return rollouts;
    }
    let stacks = Vec::from_iter(altered.filter_map(|id| now.stack(id).ok()));
    for policy in policies {
        if let Err(problem) = policy.spec.validate() {
            streams::warn(format_args!("{} would hold all its stacks: {problem}", policy.id()));
            continue;
        }
        let (mut by_wave, mut out_of_turn) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for stack in &stacks {
            // Nothing here tells where the controller runs, so a policy is taken at its word.
            let Some(wave) = policy.wave_of(&stack.metadata, &policy.metadata.namespace) else {
                continue;
            };
            let [is, was] =
                [now, before].map(|it| it.releases(&stack.output_id()).unwrap_or_default());
            let is_edited = is.iter().any(|release| {
                let same =
                    was.iter().find(|it| it["metadata"]["name"] == release["metadata"]["name"]);
                same.is_some_and(|it| it["spec"] != release["spec"])
            });
            let list = if is_edited { &mut out_of_turn } else { by_wave.entry(wave).or_default() };
            list.push(address(&stack.id()));
        }
        let all = policy.spec.all_waves();
        let wave = |(at, stacks): (usize, _)| AlteredWave {
            name: all[at].name.clone(),
            stacks,
            terms: terms(&all[at]),
        };
        if !by_wave.is_empty() || !out_of_turn.is_empty() {
            rollouts.push(Rollout {
                cluster: cluster.map(str::to_owned),
                policy: policy.id().to_string(),
                suspended: policy.spec.suspend,
                waves: by_wave.into_iter().map(wave).collect(),
                out_of_turn,
            });
        }
    }
    rollouts
}

fn terms(wave: &Wave) -> Vec<String> {
    let terms = [
        wave.approval.then(|| "after approval".to_owned()),
        (!wave.schedule.is_empty()).then(|| "within its schedule".to_owned()),
        wave.max_in_flight.as_ref().map(|it| format!("{it} at a time")),
        wave.soak.map(|it| format!("with a soak of {it}")),
    ];
    terms.into_iter().flatten().collect()
}

impl Rollout {
    pub fn lines(&self) -> Vec<Line> {
        let cluster = self.cluster.as_ref().map(|it| format!(" in {it}")).unwrap_or_default();
        let state = if self.suspended { ", which is suspended" } else { "" };
        let mut lines = vec![Line::new(' ', format!("{}{cluster}{state}", self.policy))];
        for (AlteredWave { name, stacks, terms }, place) in self.waves.iter().zip(1..) {
            let terms = String::from_iter(terms.iter().map(|it| format!(", {it}")));
            let stacks = count(stacks.len(), "stack");
            lines.push(Line::new(' ', format!("  {place}. {name}: {stacks}{terms}")));
        }
        if !self.out_of_turn.is_empty() {
            let stacks = first_few(self.out_of_turn.iter()).join(", ");
            lines.push(Line::new(
                '!',
                format!("  out of turn, since their releases change too: {stacks}"),
            ));
        }
        lines
    }
}
