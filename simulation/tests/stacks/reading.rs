//! A pass reads its group, and asks how far the writers have got.

use super::*;

impl World<'_> {
    pub(super) fn records(&self, source: usize) -> &VecDeque<Arc<Record>> {
        &self.controller.sources[&(Kind::Source, source)].recent
    }

    pub(super) fn commit_in(&self, source: usize, record: &Record) -> usize {
        self.manifests.commit_of(source, &record.artifact.digest).unwrap()
    }

    pub fn has_held_edit(&self, at: usize) -> bool {
        (self.stacks[at], self.inputs[at]) != (self.statuses[at].spec, self.statuses[at].object)
    }

    pub(super) fn unsignalled(&self, stack: usize) -> Vec<ObjectId> {
        let unsignalled = self.scenario.readers(stack).filter(|it| self.is_unsignalled(*it, stack));
        unsignalled.map(|it| self.controller.releases[&it].0.id.clone()).collect()
    }

    pub(super) fn begin_pass(&mut self) -> Option<Pass> {
        let queued: Vec<_> =
            (0..self.stacks.len()).filter(|at| self.controller.stacks[*at].is_queued).collect();
        let own = self.rng.choice(queued)?;
        let unsignalled = self.unsignalled(own);
        let stack = &mut self.controller.stacks[own];
        stack.is_queued = false;
        let is_due = stack.due.is_some_and(|due| due <= self.now);
        let stands = |(at, known): &(Instant, Vec<_>)| {
            *at == stack.changed_at && unsignalled.iter().all(|it| known.contains(it))
        };
        if !is_due && stack.decision.as_ref().is_some_and(stands) {
            return None;
        }
        let mut as_of =
            if is_due && stack.decision.is_some() { self.now } else { stack.changed_at };
        (stack.decision, stack.due) = (None, None);
        stack.followed.clear();
        let mut wanted = BTreeSet::from([own]);
        loop {
            as_of = wanted
                .iter()
                .map(|at| self.controller.stacks[*at].changed_at)
                .fold(as_of, Instant::max);
            let members = wanted
                .iter()
                .map(|at| self.read_newest(*at, as_of, own))
                .collect::<Option<Vec<_>>>()?;
            let changing = members.iter().filter(|it| it.newest.candidate.changes);
            let leads = |release: usize| {
                let readers = |stack: &usize| self.scenario.readers(*stack).count();
                self.scenario.releases[release].stacks.iter().all(|it| readers(it) >= readers(&own))
            };
            let waiting = self.scenario.readers(own).filter(|it| {
                let release = &self.controller.releases[it].0;
                self.is_unsignalled(*it, own)
                    || ((release.is_paused() || chart_moves(&self.view(), release)) && leads(*it))
            });
            let releases: BTreeSet<_> =
                changing.flat_map(|it| self.scenario.readers(it.at)).chain(waiting).collect();
            if self.manifests.blind != Some(Blind::OtherStacks) {
                wanted.extend(releases.iter().flat_map(|it| &self.scenario.releases[*it].stacks));
            }
            if wanted.len() == members.len() {
                let releases =
                    releases.iter().map(|it| self.controller.releases[it].0.clone()).collect();
                return Some(Pass {
                    own,
                    as_of,
                    members,
                    releases,
                    planned: None,
                    writes: VecDeque::new(),
                });
            }
        }
    }

    fn read_newest(&mut self, at: usize, as_of: Instant, own: usize) -> Option<Member> {
        let (source, changed_at) =
            (self.scenario.stacks[at].source, self.controller.stacks[at].changed_at);
        for key in
            [(Kind::Source, source), (Kind::Stack, at), (Kind::Input, at), (Kind::Password, 0)]
        {
            self.confirm(key, as_of);
        }
        let records = self.records(source);
        let (newest, published) = (records[0].clone(), &self.controller.stacks[at].published);
        let floor = records
            .iter()
            .position(|it| published.as_ref().is_some_and(|old| Arc::ptr_eq(it, old)));
        let mut usable = records.iter().take(floor.map_or(usize::MAX, |at| at + 1));
        let record = usable.find(|it| self.has_files(source, self.commit_in(source, it))).cloned();
        let is_late = !record.as_ref().is_some_and(|it| Arc::ptr_eq(it, &newest));
        let wait = &mut self.controller.stacks[at].download_wait_ends;
        *wait = is_late.then(|| wait.unwrap_or(self.now + LONGEST_DOWNLOAD_WAIT));
        let due = wait.filter(|due| *due > self.now);
        let Some(record) = record.filter(|_| due.is_none()) else {
            self.controller.stacks[at].awaited.insert(own);
            return self.wait_until(own, due);
        };
        let seen = &self.controller;
        let inputs = Published::new(
            self.manifests,
            at,
            seen.specs[&at],
            seen.inputs[&at],
            seen.password,
            self.commit_in(source, &record),
        );
        self.controller.stacks[at].newest = Some(inputs);
        let download_hold =
            is_late.then(|| rest::download_hold("the source", &newest.artifact.revision));
        Some(Member {
            at,
            changed_at,
            newest: self.reading(at, inputs, record),
            pinned: None,
            download_hold,
        })
    }

    fn reading(&self, at: usize, inputs: Published, record: Arc<Record>) -> Reading {
        let (layout, last, manifests) =
            (&self.scenario.stacks[at], &self.statuses[at], self.manifests);
        let edited_at = self.controller.stacks[at].edited_at;
        let has_new_files = inputs.files != last.files || inputs.spec.file != last.spec.file;
        let differences = [
            ((Kind::Source, layout.source), has_new_files),
            ((Kind::Input, at), inputs.object != last.object),
            ((Kind::Password, 0), inputs.password != last.password),
        ];
        let label = (manifests.blind != Some(Blind::Labels)).then_some(layout.object_applier);
        let applied = [
            (manifests.meta((Kind::Stack, at), 1, Some(layout.applier)), inputs.spec != last.spec),
            (manifests.meta((Kind::Input, at), 1, label), inputs.object != last.object),
        ];
        let describe = |(meta, is_edited): &(_, bool)| {
            Applied::input(&self.view(), meta, is_edited.then_some(edited_at))
        };
        let objects: Vec<_> = applied.iter().filter_map(describe).collect();
        let is_gone = last.files.0.is_some()
            && inputs.files.0.is_none()
            && inputs.spec.file == last.spec.file;
        let gone = || {
            Gone::File(
                InputSource::new(&manifests.id((Kind::Source, layout.source)), HOME),
                last.spec.file.to_string(),
            )
        };
        let candidate = Candidate {
            changes: inputs.values() != self.outputs[at].values,
            is_newest: true,
            is_by_hand: !has_new_files && objects.iter().all(|it| it.edited_at.is_none()),
            gone: Vec::from_iter(is_gone.then(gone)),
        };
        let changed = differences.iter().filter(|it| it.1).map(|it| manifests.id(it.0)).collect();
        Reading { inputs, record, candidate, objects, changed }
    }

    fn writer_facts(
        &self,
        view: &View<'_>,
        pass: &Pass,
    ) -> (WriterFacts, Vec<group::ReleaseFacts>) {
        let (mut writer_facts, mut stack_changes) =
            (WriterFacts { home: HOME.into(), ..WriterFacts::default() }, Vec::new());
        for Member { at, newest, download_hold, .. } in &pass.members {
            let (source, stack) = (self.scenario.stacks[*at].source, &self.controller.stacks[*at]);
            let late = self.records(source).iter().filter(|it| {
                download_hold.is_some() && !self.has_files(source, self.commit_in(source, it))
            });
            let read = ReadSource {
                id: self.manifests.id((Kind::Source, source)),
                newest: newest.record.artifact.clone(),
                published: Vec::new(),
                late: late.map(|it| it.artifact.digest.clone()).collect(),
            };
            let recorded = newest
                .candidate
                .changes
                .then(|| &*self.manifests.artifacts[source][self.statuses[*at].commit].revision);
            writer_facts.objects.extend(newest.objects.iter().cloned());
            writer_facts.add_source(
                view,
                read,
                &newest.record,
                stack.published.as_deref(),
                recorded,
            );
            let has_commit = newest.candidate.changes && !newest.candidate.is_by_hand;
            stack_changes.push(StackChange {
                id: &stack.id,
                output: &stack.output,
                changed: &newest.changed,
                has_commit,
                unsignalled: self.unsignalled(*at),
            });
        }
        let releases = facts::releases(view, &stack_changes, &pass.releases, &mut writer_facts);
        (writer_facts, releases)
    }

    /// The Kustomizations are confirmed last, and those of edits as of now.
    pub(super) fn ask_writers(&mut self, pass: &Pass) -> (Rest, Vec<group::ReleaseFacts>, bool) {
        let (first, started) = (pass.members[0].at, self.tick());
        let view = self.view();
        let (writer_facts, releases) = self.writer_facts(&view, pass);
        let (mut followed, awaited) = (view.followed.take(), view.awaited.take());
        awaited.iter().for_each(|at| _ = self.controller.stacks[*at].awaited.insert(pass.own));
        loop {
            let (now, mut commits) =
                (self.tick(), self.controller.stacks[first].edit_commits.clone());
            let view = self.view();
            let rest = rest::rest(&view, &writer_facts, &mut commits, now);
            followed.extend(view.followed.take());
            self.controller.stacks[pass.own].followed.extend(&followed);
            let mut has_news = false;
            for key in followed.iter().filter(|it| it.0 == Kind::Kustomization) {
                let is_editor = writer_facts
                    .objects
                    .iter()
                    .any(|it| number(&it.by) == key.1 && it.edited_at.is_some());
                has_news |= self.confirm(*key, if is_editor { started } else { pass.as_of });
            }
            if !has_news {
                self.controller.stacks[first].edit_commits = commits;
                return (rest, releases, writer_facts.has_edits());
            }
        }
    }

    pub(super) fn stack_facts(&self, member: &mut Member, rest: &Rest) -> StackFacts {
        let (source, stack) =
            (self.scenario.stacks[member.at].source, &self.controller.stacks[member.at]);
        let mut pinned = rest.pins.as_ref().map(|_| member.newest.candidate.clone());
        if let Some((_, artifact)) = rest.pins.iter().flatten().find(|(id, _)| number(id) == source)
        {
            let record = self.records(source).iter().find(|it| it.artifact == *artifact);
            let Published { spec, object, password, .. } = member.newest.inputs;
            member.pinned = record
                .filter(|_| self.manifests.blind != Some(Blind::EarlierArtifacts))
                .map(|record| {
                    let inputs = Published::new(
                        self.manifests,
                        member.at,
                        spec,
                        object,
                        password,
                        self.commit_in(source, record),
                    );
                    self.reading(member.at, inputs, record.clone())
                });
            let is_newest = |it: &Reading| it.inputs.values() == member.newest.inputs.values();
            pinned = member
                .pinned
                .as_ref()
                .map(|it| Candidate { is_newest: is_newest(it), ..it.candidate.clone() });
        }
        StackFacts {
            unsettled: stack.unsettled,
            download_hold: member.download_hold.clone(),
            pinned: pinned.map(Ok),
            ..StackFacts::of(stack.id.clone(), member.newest.candidate.clone())
        }
    }
}
