//! A stack gets the source and the variables with which its Kustomization last ran.
//!
//! Flux fills an edited variable into the manifests only at the next run. If a stack took it sooner,
//! its release would be upgraded twice, and first with half of the change.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Reader;
use crate::api::flux::{self, Applier};
use crate::api::{Failure, ObjectId, Reason, ValueStack, names};
use crate::controller::index::{Interest, Topic};
use crate::controller::queue::Wake;
use crate::controller::runner::Interrupt;
use crate::plan::Hold;
use crate::plan::kustomization::KustomizationState;
use crate::render::{Answer, Need, Source};

/// A run may end between a look at it and the subscription to its progress.
const POLL: Duration = Duration::from_secs(2);

/// What a Kustomization gives one stack.
pub struct KustomizationInputs {
    applier: Applier,
    /// These are the objects of its `substituteFrom`, if the stack has a use for variables.
    objects: Vec<(ObjectId, Result<Option<Source>, Failure>)>,
}

impl KustomizationInputs {
    pub(super) fn answer(given: Option<&Self>, need: &Need) -> Result<Answer, Failure> {
        let Need::Variables(id) = need else {
            return Ok(Answer::Objects(Vec::from_iter(
                given.map(|it| serde_json::json!(it.applier)),
            )));
        };
        let found = given.and_then(|it| it.objects.iter().find(|(own, _)| own == id));
        Ok(Answer::Sources(Vec::from_iter(found.map_or(Ok(None), |(_, it)| it.clone())?)))
    }

    /// These objects may hold an edit that the Kustomization has not run with.
    fn unapplied_edits(&self, state: &KustomizationState) -> Vec<ObjectId> {
        let objects = self.objects.iter().filter_map(|(_, it)| it.as_ref().ok()?.as_ref());
        let is_new =
            |it: &&Source| it.meta.written_at.as_ref().is_some_and(|at| state.may_predate(at));
        let own = (state.object.spec.suspend || state.has_new_spec()).then(|| state.id.clone());
        objects.filter(is_new).map(|it| it.id.clone()).chain(own).collect()
    }

    /// Flux's runs have no say in who may read what, so a wall that comes or goes counts at once.
    fn may_stand_for(&self, newer: &Self) -> bool {
        let is_walled_alike = |(id, old): &(ObjectId, Result<_, _>)| {
            newer.objects.iter().all(|(other, new)| other != id || old.is_ok() == new.is_ok())
        };
        self.applier.id == newer.applier.id && self.objects.iter().all(is_walled_alike)
    }
}

impl PartialEq for KustomizationInputs {
    fn eq(&self, other: &Self) -> bool {
        let contents = |it: &Self| {
            let keys = |it: &Source| {
                Vec::from_iter(it.files.iter().map(|(key, it)| (key.to_owned(), it.hash)))
            };
            Vec::from_iter(
                it.objects.iter().map(|(_, it)| it.clone().map(|it| it.as_ref().map(keys))),
            )
        };
        self.applier == other.applier && contents(self) == contents(other)
    }
}

#[derive(Default)]
pub struct ApplierInputs {
    /// The Kustomization's last whole run had this, as far as is known.
    applied: Option<Arc<KustomizationInputs>>,
    /// The cluster has had this other since then.
    edited: Option<(Arc<KustomizationInputs>, Instant)>,
    unapplied: Option<UnappliedEdits>,
    in_use: Option<Arc<KustomizationInputs>>,
    published: Option<Arc<KustomizationInputs>>,
}

/// After a restart, what the last run had is unknown if these objects have changed since.
struct UnappliedEdits {
    objects: Vec<ObjectId>,
    since: Instant,
    has_run_begun: bool,
}

impl ApplierInputs {
    pub fn in_use(&self) -> Option<&KustomizationInputs> {
        self.in_use.as_deref()
    }

    pub fn note_publish(&mut self) {
        self.published.clone_from(&self.in_use);
        if self.unapplied.take().is_some() {
            self.applied.clone_from(&self.in_use);
        }
    }

    /// After a restart only the status tells, by the inputs that have `changed`.
    pub fn has_changed(&self, changed: &[ObjectId]) -> bool {
        match &self.published {
            Some(_) => self.published != self.in_use,
            // The status has no fingerprint of a secret variable.
            None => {
                self.in_use().is_some_and(|it| changed.contains(&it.applier.id))
                    || self
                        .unapplied
                        .iter()
                        .flat_map(|it| &it.objects)
                        .any(|it| it.kind == names::SECRET)
            }
        }
    }

    /// valfold cannot render with variables that it never saw, so a new result waits for the next run.
    pub fn hold(&self, changed: &[ObjectId]) -> Option<Hold> {
        let edited = self.unapplied.as_ref().filter(|it| !it.has_run_begun)?.objects.first()?;
        let applier = &self.in_use()?.applier.id;
        self.has_changed(changed).then(|| Hold {
            reason: "WaitingForKustomization",
            message: format!(
                "waiting for {applier} to run with the variables that {edited} has now"
            ),
        })
    }

    pub async fn observe(
        &mut self,
        reader: &Reader<'_>,
        stack: &ValueStack,
        is_forced: bool,
    ) -> Result<(), Interrupt> {
        let Some(id) = flux::applied_by(&stack.metadata).filter(|_| stack.reads_applier()) else {
            *self = Self::default();
            return Ok(());
        };
        let Reader { cx, who, .. } = *reader;
        let (state, current) = reader.given_by(&id, stack).await?;
        let waits = stack.spec.waits_for_kustomization() && !is_forced;
        let applied = self
            .applied
            .clone()
            .filter(|it| waits && it.may_stand_for(&current) && **it != current);
        let awaited_run = self.unapplied.as_ref().is_some_and(|it| !it.has_run_begun);
        let unapplied = self.unapplied.take().filter(|_| waits);
        let in_use = match applied {
            None if waits && self.applied.is_none() => {
                let since = unapplied.map(|it| it.since).or(state.applying_since());
                let since = since.unwrap_or_else(Instant::now);
                let objects = current.unapplied_edits(&state);
                let run = (!objects.is_empty())
                    .then(|| progress(&reader.follow_runs(state), since, false));
                match run {
                    None | Some(Run::Finished) => self.settle(Arc::new(current)),
                    Some(run) => {
                        let has_run_begun = matches!(run, Run::Applying);
                        self.unapplied = Some(UnappliedEdits { objects, since, has_run_begun });
                        Arc::new(current)
                    }
                }
            }
            None => self.settle(Arc::new(current)),
            Some(applied) => {
                let state = reader.follow_runs(state);
                let first_edit =
                    cx.index.queue(&who.kind).wakes(who).and_then(|it| it.unsettled.first_edit());
                let (edited, since) = (self.edited.take().filter(|(it, _)| **it == current))
                    .unwrap_or_else(|| (Arc::new(current), first_edit.unwrap_or(reader.as_of)));
                self.edited = Some((edited.clone(), since));
                match progress(&state, since, applied.applier != edited.applier) {
                    Run::Finished => self.settle(edited),
                    Run::Applying => edited,
                    Run::NotYet => applied,
                }
            }
        };
        // To the writers this is an edit of the stack, which the Kustomization makes in this run.
        let run_begins = awaited_run && self.unapplied.as_ref().is_none_or(|it| it.has_run_begun);
        let earlier = self.in_use.replace(in_use.clone());
        if earlier.is_some_and(|earlier| earlier != in_use) || run_begins {
            cx.index.wake(who, Wake::Edit);
        }
        Ok(())
    }

    fn settle(&mut self, given: Arc<KustomizationInputs>) -> Arc<KustomizationInputs> {
        (self.applied, self.edited) = (Some(given.clone()), None);
        given
    }
}

/// How far a Kustomization has got with an edit of its spec or its variables.
enum Run {
    NotYet,
    Applying,
    Finished,
}

fn progress(state: &KustomizationState, edited_at: Instant, is_in_spec: bool) -> Run {
    if state.object.spec.suspend {
        Run::NotYet
    } else if !state.has_new_spec() && (is_in_spec || state.built_at >= Some(edited_at)) {
        Run::Finished
    } else if state.is_applying()
        && !state.runs_earlier_spec()
        && (is_in_spec || !state.was_built_before(edited_at))
    {
        Run::Applying
    } else {
        Run::NotYet
    }
}

impl Reader<'_> {
    /// The Kustomization may have moved on just before the subscription, so this gives its newest state.
    fn follow_runs(&self, state: Arc<KustomizationState>) -> Arc<KustomizationState> {
        self.cx.index.subscribe(self.who, Topic::Run(state.id.clone()), Interest::Beside);
        self.cx.watches.kustomizations.get(&state.id).unwrap_or(state)
    }

    async fn given_by(
        &self,
        id: &ObjectId,
        stack: &ValueStack,
    ) -> Result<(Arc<KustomizationState>, KustomizationInputs), Interrupt> {
        let Self { cx, who, as_of, .. } = *self;
        let substitutes = stack.substitutes();
        let is_foreign = id.namespace != who.namespace;
        let denied = || {
            let message = format!(
                "{id} is absent or does not apply this stack; let Flux apply it, or remove Flux's labels"
            );
            Failure::new(
                if is_foreign { Reason::AccessDenied } else { Reason::SourceNotFound },
                message,
            )
        };
        if !cx.sees(&id.namespace) {
            let message =
                format!("this controller cannot read {id}; set sourceRef, and use no substitute");
            return Err(Failure::new(Reason::AccessDenied, message).into());
        }
        cx.index.subscribe(who, id, Interest::Beside);
        let state = cx.watches.kustomizations.read(id, as_of).await;
        let state =
            state.map_err(|error| error.failure(format_args!("read {id}")))?.ok_or_else(denied)?;
        // Anyone can write Flux's labels, so the inventory must confirm them before variables cross a wall.
        let status = &state.object.status;
        if substitutes && is_foreign && status.stacks.binary_search(who).is_err() {
            cx.index.subscribe(who, Topic::Run(id.clone()), Interest::Beside);
            let is_behind = status.last_attempted_revision != status.last_applied_revision;
            let may_come =
                state.is_applying() || state.is_checking() || is_behind && !state.is_stuck();
            return Err(if may_come {
                Interrupt::Wait(Some(Instant::now() + POLL))
            } else {
                denied().into()
            });
        }
        let mut applier = Applier::new(id, &state.object.spec);
        if !substitutes {
            applier.post_build = Default::default();
        }
        let mut objects = Vec::new();
        for (id, _) in applier.variable_objects() {
            match self.object(&id, Interest::Beside).await {
                Err(failure) if failure.reason == Reason::ApiFailed => return Err(failure.into()),
                found => objects.push((id, found)),
            }
        }
        Ok((state, KustomizationInputs { applier, objects }))
    }
}
