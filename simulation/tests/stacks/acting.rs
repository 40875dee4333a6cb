//! A pass plans, and then makes its writes one by one.

use super::*;

impl World<'_> {
    pub(super) fn plan(&mut self, mut pass: Pass) -> Option<Pass> {
        let (rest, releases, has_edits) = match pass.releases.is_empty() {
            true => (Rest::without_writers(), Vec::new(), false),
            false => self.ask_writers(&pass),
        };
        let stacks = pass.members.iter_mut().map(|it| self.stack_facts(it, &rest)).collect();
        let observed =
            Observed { as_of: pass.as_of, stacks, releases, rest, has_edits, webhook_works: true };
        let mut timers: Vec<_> =
            pass.members.iter().map(|it| self.controller.stacks[it.at].timers.clone()).collect();
        let plan = group::plan(&observed, &mut timers, self.tick());
        pass.members
            .iter()
            .zip(timers)
            .for_each(|(it, timers)| self.controller.stacks[it.at].timers = timers);
        self.trace(|| {
            let stacks = Vec::from_iter(
                observed.stacks.iter().map(|it| (&it.id.name, &it.newest, &it.pinned)),
            );
            format!(
                "pass of s{}: {plan:?}\n\t{stacks:?}\n\t{:?}\n\t{:?}",
                pass.own, observed.releases, observed.rest
            )
        });
        let actions = match plan {
            Plan::Wait(due) => return self.wait_until(pass.own, due),
            Plan::Reread => {
                self.wake(pass.own, Wake::Input);
                return None;
            }
            Plan::Act(actions) => actions,
        };
        let planned = &actions.releases;
        let with = |action| (0..planned.len()).filter(move |at| planned[*at] == action);
        pass.writes.extend(
            with(ReleaseAction::Pause)
                .filter(|at| !pass.releases[*at].is_paused())
                .map(Write::Pause),
        );
        pass.writes.extend((0..pass.members.len()).map(Write::Output));
        pass.writes.extend(with(ReleaseAction::Signal).map(Write::Signal));
        self.judge_plan(&pass.releases, &observed);
        Some(Pass { planned: Some((observed, actions)), ..pass })
    }

    pub(super) fn act(&mut self, mut pass: Pass) -> Option<Pass> {
        let (observed, actions) = pass.planned.as_ref()?;
        match pass.writes.pop_front() {
            Some(Write::Pause(at)) => self.patch(&pass.releases[at], |it| {
                (it.is_paused, it.mark) = (true, Some(it.generation + 1))
            }),
            Some(Write::Output(at)) => self.publish(
                &pass.members[at],
                &actions.stacks[at],
                &observed.stacks[at],
                &observed.rest,
            ),
            Some(Write::Signal(at)) => self.signal(&pass.releases[at], &pass.members),
            None => return self.conclude(&pass, actions),
        }
        Some(pass)
    }

    /// A patch of `dependsOn` is not sent if the release has been edited since it was seen.
    fn patch(&mut self, seen: &Release, edit: impl FnOnce(&mut ReleaseObject)) {
        let at = number(&seen.id);
        let mut object = self.releases[at];
        if object.generation == seen.generation {
            edit(&mut object);
            object.generation += 1;
            self.write(Change::Release(at, object));
        }
        self.confirm((Kind::Release, at), self.now);
    }

    fn signal(&mut self, seen: &Release, members: &[Member]) {
        let at = number(&seen.id);
        let mut told = self.releases[at].told;
        for (stack, token) in self.scenario.releases[at].stacks.iter().zip(&mut told) {
            if members.iter().any(|it| it.at == *stack) {
                *token = self.outputs[*stack].token;
            }
        }
        let requested = told.iter().sum();
        if seen.is_paused() {
            self.patch(seen, |it| {
                *it = ReleaseObject { told, requested, is_paused: false, mark: None, ..*it }
            });
        } else if told != self.releases[at].told {
            self.write(Change::Release(at, ReleaseObject { told, requested, ..self.releases[at] }));
            self.confirm((Kind::Release, at), self.now);
        }
    }

    fn publish(&mut self, member: &Member, action: &StackAction, facts: &StackFacts, rest: &Rest) {
        let at = member.at;
        if let StackAction::Publish(which, _) = action {
            let reading = member
                .pinned
                .as_ref()
                .filter(|_| *which == Which::Pinned)
                .unwrap_or(&member.newest);
            let (inputs, last) = (reading.inputs, self.statuses[at]);
            if reading.candidate.changes || reading.objects.iter().any(|it| it.edited_at.is_some())
            {
                self.controller.stacks[at].published = Some(reading.record.clone());
            }
            if reading.candidate.changes {
                self.outputs[at] =
                    Output { values: inputs.values(), token: self.outputs[at].token + 1 };
                self.trace(|| format!("output {at}: {:?}", self.outputs[at]));
                self.judge_output(at);
                self.maybe_reconcile(2);
            }
            self.statuses[at] = Published {
                commit: if inputs.files == last.files { last.commit } else { inputs.commit },
                ..inputs
            };
        }
        let source = self.manifests.id((Kind::Source, self.scenario.stacks[at].source));
        let revisions = vec![(source, member.newest.record.artifact.revision.clone())];
        let newest =
            Progress { revisions, objects: member.newest.objects.clone(), ..Progress::default() };
        let progress = Some(Arc::new(Progress::after(action, facts, rest, newest)));
        if std::mem::replace(&mut self.controller.stacks[at].progress, progress.clone()) != progress
        {
            self.wake_followers((Kind::Stack, at));
        }
    }

    fn conclude(&mut self, pass: &Pass, actions: &Actions) -> Option<Pass> {
        let is_done = actions.stacks.iter().all(|it| matches!(it, StackAction::Publish(_, None)))
            && actions.releases.iter().all(|it| *it == ReleaseAction::Signal);
        if is_done {
            self.controller.stacks[pass.own].followed.clear();
        }
        let concerned =
            pass.members.iter().filter(|it| it.at == pass.own || it.newest.candidate.changes);
        let others: Vec<_> =
            concerned.clone().map(|it| it.at).filter(|at| *at != pass.own).collect();
        let waiters = if is_done { Vec::new() } else { others.clone() };
        let earlier = std::mem::replace(&mut self.controller.stacks[pass.own].waiters, waiters);
        earlier
            .into_iter()
            .filter(|at| !others.contains(at))
            .for_each(|at| self.wake(at, Wake::Input));
        for member in concerned {
            let unsignalled = self.unsignalled(member.at);
            let stack = &mut self.controller.stacks[member.at];
            stack.decision = Some((member.changed_at, unsignalled));
            stack.is_outstanding = stack.changed_at > member.changed_at;
            stack.unsettled.clear_until(member.changed_at);
            std::mem::take(&mut stack.awaited)
                .into_iter()
                .for_each(|other| self.wake(other, Wake::Input));
            self.wait_until::<()>(member.at, actions.due);
        }
        None
    }
}
