//! Keeps back the results that a rollout does not permit yet.

use super::{Candidate, Draft, StackAction, Which};
use crate::plan::Hold;

/// What the rollout policies allow a stack now.
#[derive(Debug, Clone)]
pub struct Gate {
    pub hold: Hold,
    /// It may write any of these results.
    pub admits: Vec<Which>,
    /// What it may write is only a rotation, which the other stacks of its releases need not match.
    pub is_rotation: bool,
    pub yields_to_force: bool,
    /// One commit has changed its values and edited a release, which is paused for them.
    pub goes_with_release: bool,
}

impl Draft<'_> {
    /// This comes after every other rule for stacks, so a stack that it keeps back is in step with
    /// Flux, and its releases need no pause.
    pub(super) fn keep_waves(&mut self) {
        let stacks = &self.observed.stacks;
        let gates = || stacks.iter().flat_map(|it| &it.gate);
        if gates().next().is_none() || gates().any(|it| it.goes_with_release) {
            return;
        }
        let offers: Vec<_> = (0..stacks.len()).map(|at| self.offer(at)).collect();
        let refusal = |at: usize| {
            let (gate, (which, _)) = (stacks[at].gate.as_ref()?, offers[at]?);
            (!gate.admits.contains(&which) && !(self.is_forced && gate.yields_to_force))
                .then_some(gate)
        };
        let refusals: Vec<_> = (0..stacks.len()).map(refusal).collect();
        let shared = refusals.iter().flatten().next();
        for (at, offer) in offers.into_iter().enumerate() {
            let Some((which, is_by_hand)) = offer else { continue };
            let is_apart = is_by_hand || stacks[at].gate.as_ref().is_some_and(|it| it.is_rotation);
            match refusals[at].or(shared.copied().filter(|_| !is_apart)) {
                Some(gate) if refusals[at].is_some() && gate.admits.contains(&Which::Earlier) => {
                    self.stacks[at] = StackAction::Publish(Which::Earlier, Some(gate.hold.clone()));
                }
                Some(gate) => self.stacks[at] = StackAction::Queue(which, gate.hold.clone()),
                None => {}
            }
        }
    }

    /// Gives the result that would change a running release, and whether it is by hand.
    fn offer(&self, at: usize) -> Option<(Which, bool)> {
        let (stack, StackAction::Publish(which, _)) = (&self.observed.stacks[at], &self.stacks[at])
        else {
            return None;
        };
        let Candidate { changes, is_by_hand, .. } = stack.result(*which)?;
        (*changes && stack.has_earlier_output).then_some((*which, *is_by_hand))
    }
}
