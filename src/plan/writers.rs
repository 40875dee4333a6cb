//! Finds the writers of some releases: everything through which a commit can change what Helm gets.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use super::Flux;
use super::kustomization::KustomizationState;
use super::source::{self, Commit, Record, Version};
use crate::api::ObjectId;

/// An object of a release, and the Kustomization that applies it.
#[derive(Debug, Clone, PartialEq)]
pub struct Applied {
    pub by: ObjectId,
    /// The object was seen to change then, and Helm has not had that change.
    pub edited_at: Option<Instant>,
    /// The object holds no values and no chart, so a stuck Kustomization need not be waited for.
    pub is_incidental: bool,
}

/// A set, a stack or a HelmChart that turns commits into an input of the releases.
#[derive(Debug, Clone, PartialEq)]
pub struct Producer {
    pub id: ObjectId,
    /// What it has made is right for these revisions. One is empty if it is right for none.
    pub revisions: Vec<(ObjectId, String)>,
    pub edited_at: Option<Instant>,
}

pub struct Writer {
    pub id: ObjectId,
    pub kustomization: Option<Arc<KustomizationState>>,
    pub edited_at: Option<Instant>,
    /// It has applied these commits. There are several if they leave its artifact the same.
    pub current: Vec<Commit>,
    /// It has applied these commits, or later ones.
    reached: HashSet<Commit>,
    repositories: HashSet<u64>,
    /// Its source has an artifact that it has not applied.
    pub has_more: bool,
    /// It has just applied an artifact whose commit no watch has shown yet.
    pub is_untraced: bool,
}

impl Writer {
    pub fn follows(&self, commit: &Commit) -> bool {
        self.repositories.contains(&commit.repository)
    }

    /// A commit of a repository that it does not follow counts as reached.
    pub fn has_reached(&self, commit: &Commit) -> bool {
        !self.follows(commit) || (self.reached.contains(commit) && !self.has_new_spec())
    }

    /// Unlike [`Self::has_reached`], this counts a run with an earlier spec.
    pub fn has_applied(&self, commit: &Commit) -> bool {
        !self.follows(commit) || self.reached.contains(commit)
    }

    pub fn has_new_spec(&self) -> bool {
        self.kustomization.as_ref().is_some_and(|it| it.has_new_spec())
    }

    pub fn is_applying(&self) -> bool {
        self.kustomization.as_ref().is_some_and(|it| it.is_applying())
    }

    fn new(id: &ObjectId, edited_at: Option<Instant>) -> Self {
        let (current, reached, repositories) = Default::default();
        Self {
            id: id.clone(),
            kustomization: None,
            edited_at,
            current,
            reached,
            repositories,
            has_more: false,
            is_untraced: false,
        }
    }

    pub fn of_kustomization(
        flux: &impl Flux,
        state: &Arc<KustomizationState>,
        edited_at: Option<Instant>,
    ) -> Self {
        let mut writer =
            Self { kustomization: Some(state.clone()), ..Self::new(&state.id, edited_at) };
        writer.add(flux, &state.source(), &state.applied, Some(state));
        writer
    }

    fn of_producer(flux: &impl Flux, producer: &Producer) -> Self {
        let mut writer = Self::new(&producer.id, producer.edited_at);
        producer
            .revisions
            .iter()
            .for_each(|(source, revision)| writer.add(flux, source, revision, None));
        writer
    }

    /// A status names a revision and no digest. Of several artifacts with that revision, the one
    /// that was applied is the newest that was there when the run began.
    fn add(
        &mut self,
        flux: &impl Flux,
        id: &ObjectId,
        revision: &str,
        run: Option<&KustomizationState>,
    ) {
        let versions = source::versions(flux, id);
        // After a restart only Flux's own clock tells that an included repository has moved on since.
        let is_later = |it: &Record| {
            !it.parents.is_empty()
                && run.is_some_and(|run| run.was_idle_since(&it.artifact.last_update_time))
        };
        let named =
            versions.iter().map(|it| &it.record).filter(|it| it.artifact.revision == revision);
        let mut earlier = named.clone().filter(|it| !is_later(it));
        let applied =
            (earlier.clone().find(|it| run.is_none_or(|run| it.arrived_at <= run.started_at)))
                .or(earlier.next_back());
        let is_applied = |it: &&Version| {
            applied.is_some_and(|applied| source::is_same(&it.record.artifact, &applied.artifact))
        };
        let has_moved = run.is_some_and(|run| !run.earlier.is_empty() && !revision.is_empty());
        self.is_untraced |= has_moved && !versions.is_empty() && named.clone().next().is_none();
        let current: Vec<_> = match applied {
            // A revert brings an artifact back, and its edits belong to the later commits alone.
            Some(_) => {
                let latest =
                    versions.iter().skip_while(|it| !is_applied(it)).take_while(is_applied);
                latest.flat_map(|it| it.commits.clone()).collect()
            }
            None if named.count() > 0 => Vec::new(),
            None => source::commits_at(id, &versions, revision),
        };
        self.reached.extend(
            versions
                .iter()
                .skip_while(|it| !is_applied(it))
                .flat_map(|it| &it.commits)
                .chain(&current),
        );
        self.current.extend(current);
        self.repositories
            .extend(versions.iter().take(1).flat_map(|it| &it.commits).map(|it| it.repository));
        self.has_more |= versions.first().is_some_and(|newest| !is_applied(&newest));
    }
}

#[derive(Default)]
pub struct Writers {
    /// The release waits for these.
    pub awaited: Vec<Writer>,
    /// These depend on the releases' health, and so cannot go first.
    pub dependent: Vec<Writer>,
    /// These only apply incidental objects, and are stuck.
    pub stuck: Vec<Writer>,
}

/// `downstream` are the objects whose health may need the change, each with the Kustomization that applies it.
pub fn find(
    flux: &impl Flux,
    objects: &[Applied],
    producers: &[Producer],
    downstream: &[(ObjectId, Option<ObjectId>)],
) -> Writers {
    let mut found: HashMap<ObjectId, (Arc<KustomizationState>, Applied)> = HashMap::new();
    let mut unvisited = objects.to_vec();
    while let Some(object) = unvisited.pop() {
        if let Some((_, known)) = found.get_mut(&object.by) {
            known.edited_at = known.edited_at.max(object.edited_at);
            known.is_incidental &= object.is_incidental;
        } else if let Some(state) = flux.kustomization(&object.by) {
            unvisited.extend(state.parent().map(|by| Applied {
                by,
                edited_at: None,
                is_incidental: true,
            }));
            found.insert(object.by.clone(), (state, object));
        }
    }
    // An edit that came with a parent's new variables belongs to that parent's commit too.
    let editors = found.values().filter(|(_, object)| object.edited_at.is_some());
    for (parent, at) in
        Vec::from_iter(editors.filter_map(|(it, _)| Some((it.parent()?, it.edited_at))))
    {
        found.entry(parent).and_modify(|(_, known)| known.edited_at = known.edited_at.max(at));
    }
    // An edit of any Kustomization on the way can change who depends on the releases, so each is followed.
    for (state, _) in found.values().filter(|(state, _)| state.awaits_dependency()) {
        for it in checked_before(flux, state).iter().chain([state]) {
            it.object
                .spec
                .depends_on
                .iter()
                .for_each(|next| _ = flux.kustomization(&next.id(&it.id.namespace)));
        }
    }
    let has_dependencies =
        found.values().any(|(state, _)| !state.object.spec.depends_on.is_empty());
    let dependent = if has_dependencies { dependents(flux, downstream) } else { HashSet::new() };
    let mut found: Vec<_> = found.into_values().collect();
    found.sort_by(|a, b| a.0.id.cmp(&b.0.id));
    let mut writers = Writers::default();
    for (state, object) in found {
        let list = if dependent.contains(&state.id) {
            &mut writers.dependent
        } else if object.is_incidental && object.edited_at.is_none() && state.is_stuck() {
            &mut writers.stuck
        } else {
            &mut writers.awaited
        };
        list.push(Writer::of_kustomization(flux, &state, object.edited_at));
    }
    writers.awaited.extend(producers.iter().map(|producer| Writer::of_producer(flux, producer)));
    writers
}

/// Gives the Kustomizations that apply nothing until the `downstream` objects are healthy.
fn dependents(flux: &impl Flux, downstream: &[(ObjectId, Option<ObjectId>)]) -> HashSet<ObjectId> {
    let all = flux.waiting_kustomizations();
    let (mut unready, mut dependent, mut unvisited) =
        (HashSet::new(), HashSet::new(), downstream.to_vec());
    while let Some((id, applied_by)) = unvisited.pop() {
        for state in &all {
            let mut dependencies = state.object.spec.depends_on.iter();
            let depends =
                dependencies.any(|it| it.name == id.name && it.id(&state.id.namespace) == id);
            if depends {
                dependent.insert(state.id.clone());
            }
            if (depends || state.checks(&id, applied_by.as_ref()))
                && unready.insert(state.id.clone())
            {
                unvisited.push((state.id.clone(), state.parent()));
            }
        }
    }
    dependent
}

/// Gives the Kustomizations whose health checks must pass before this one applies anything.
pub fn checked_before(
    flux: &impl Flux,
    state: &KustomizationState,
) -> Vec<Arc<KustomizationState>> {
    let dependencies = |it: &KustomizationState| {
        Vec::from_iter(it.object.spec.depends_on.iter().map(|next| next.id(&it.id.namespace)))
    };
    let mut unvisited = dependencies(state);
    let mut others = if unvisited.is_empty() { Vec::new() } else { flux.waiting_kustomizations() };
    others.retain(|it| it.id != state.id);
    let mut found = Vec::new();
    while let Some(id) = unvisited.pop() {
        let Some(at) = others.iter().position(|it| it.id == id) else { continue };
        let next = others.swap_remove(at);
        unvisited.extend(dependencies(&next));
        unvisited.extend(
            others
                .iter()
                .filter(|it| next.checks(&it.id, it.parent().as_ref()))
                .map(|it| it.id.clone()),
        );
        found.push(next);
    }
    found
}

/// Gives the Kustomizations whose health checks cover a release.
pub fn checkers(
    flux: &impl Flux,
    release: &ObjectId,
    applied_by: Option<&ObjectId>,
) -> Vec<Arc<KustomizationState>> {
    let all = flux.waiting_kustomizations().into_iter();
    all.filter(|it| it.checks(release, applied_by))
        .filter_map(|it| flux.kustomization(&it.id))
        .collect()
}
