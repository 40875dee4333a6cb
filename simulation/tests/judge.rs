//! The promises. They are judged from the commits and from what Helm got, with no help from `plan`.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::controller::number;
use crate::flux::Installed;
use crate::plan::group::{self, Checks, Observed};
use crate::plan::release::Release;
use crate::scenario::{BROKEN, Chart, PASSWORD, Place, SHARED, Scenario, Source};
use crate::world::World;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// Helm got a chart and values that no commit has, or went back to an earlier commit's.
    Mix,
    Order,
    /// A health check passed on an earlier commit's values.
    Dishonest,
    StaysPaused,
    RotationLost,
    /// A release never got the last commit.
    Behind,
    Restless,
}

/// Why a broken promise is not counted as a fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Excuse {
    /// valfold said that it stopped waiting under a health check.
    GivenUp,
    /// A writer depends on the release's health, so that plain Flux would take two steps too.
    DependentWriter,
    /// The webhook had no leader to ask for some of a run, or its two seconds ran out.
    Unjudged,
    /// valfold decided before a watch, a source or a download had brought it the commit.
    Unseen,
    /// An included repository or the spec changed just as a run began or ended, and no status says which that run had read.
    Overtaken,
    /// A stuck writer keeps back an edit that another has applied to the same stack.
    HalfApplied,
    /// valfold started while a generator was behind, at an artifact that no status names any more.
    Untraced,
    /// Another Kustomization had yet to edit the stack, so that nothing showed a change to come.
    OtherWriter,
    /// The check was for a commit or a spec that had been replaced.
    Outdated,
    /// A chart in Git moved on while a Kustomization could not build, as it does in plain Flux.
    BrokenWriter,
    /// valfold restarted while a writer was stuck at a commit whose artifact is gone.
    ArtifactLost,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub fault: Option<Fault>,
    pub excused: BTreeSet<(Fault, Excuse)>,
    pub has_given_up: bool,
    pub revisions: usize,
    pub crashes: usize,
}

pub struct Judge {
    pub outcome: Outcome,
    /// Each release has had this commit, or a later one.
    reached: Vec<usize>,
    /// Each release has been healthy on what this commit has.
    proven: Vec<usize>,
    given_up: Vec<bool>,
    awaited_edit: Vec<bool>,
    overtook_source: Vec<bool>,
    pub unjudged: Vec<bool>,
    pub unjudged_chart: Vec<bool>,
    /// A new chart came while valfold saw a health check of an earlier commit.
    chart_met_check: Vec<bool>,
    pub unseen: Vec<bool>,
    pub is_overtaken: bool,
    pub is_untraced: bool,
}

impl Judge {
    pub fn new(scenario: &Scenario) -> Self {
        let count = scenario.releases.len();
        let last_alike = |at| {
            (0..scenario.commits.len())
                .rfind(|it| scenario.values(*it, at) == scenario.values(0, at))
        };
        Self {
            outcome: Outcome::default(),
            reached: vec![0; count],
            proven: (0..count).filter_map(last_alike).collect(),
            given_up: vec![false; count],
            awaited_edit: vec![false; count],
            overtook_source: vec![false; count],
            unjudged: vec![false; scenario.kustomizations.len()],
            unjudged_chart: vec![false; count],
            chart_met_check: vec![false; count],
            unseen: vec![false; scenario.kustomizations.len()],
            is_overtaken: false,
            is_untraced: false,
        }
    }
}

impl World<'_> {
    /// Gives the commits whose values the release has.
    fn commits_of(&self, at: usize) -> impl DoubleEndedIterator<Item = usize> {
        let values = self.helm.0[at].values;
        (0..self.scenario.commits.len())
            .filter(move |it| self.scenario.values(*it, at)[..PASSWORD] == values[..PASSWORD])
    }

    fn has_dependent_writer(&self, at: usize) -> bool {
        let (scenario, release) = (self.scenario, &self.scenario.releases[at]);
        let stacks = || release.stacks.iter().map(|it| &scenario.stacks[*it]);
        let mut writers = stacks().flat_map(|it| [it.applier, it.object_applier]);
        let is_neighbour = |other: usize| {
            release.stacks.iter().any(|it| scenario.releases[other].stacks.contains(it))
        };
        let chain = |other| {
            std::iter::successors(Some(other), |it: &usize| scenario.releases[*it].depends_on)
        };
        let neighbours = || (0..scenario.releases.len()).filter(|it| chain(*it).any(is_neighbour));
        writers.any(|writer| {
            scenario
                .dependencies(writer)
                .any(|checker| neighbours().any(|it| scenario.checks(checker, it)))
        })
    }

    fn report(&mut self, fault: Fault, at: usize, excuses: &[(Excuse, bool)]) {
        let general = [
            (Excuse::DependentWriter, self.has_dependent_writer(at)),
            (Excuse::GivenUp, self.judge.given_up[at]),
            (Excuse::Overtaken, self.judge.is_overtaken),
            (Excuse::Untraced, self.judge.is_untraced),
        ];
        let general = general
            .iter()
            .filter(|_| matches!(fault, Fault::Mix | Fault::Order | Fault::Dishonest));
        let excuse = excuses.iter().chain(general).find(|it| it.1).map(|it| it.0);
        self.trace(|| format!("{fault:?} at release {at}, excused by {excuse:?}"));
        match excuse {
            Some(excuse) => _ = self.judge.outcome.excused.insert((fault, excuse)),
            None => _ = self.judge.outcome.fault.get_or_insert(fault),
        }
    }

    pub fn judge_plan(&mut self, releases: &[Arc<Release>], observed: &Observed) {
        self.judge.outcome.has_given_up |= observed.rest.given_up.is_some();
        for (release, facts) in releases.iter().zip(&observed.releases) {
            self.judge.chart_met_check[number(&release.id)] |=
                facts.chart != group::Chart::Same && facts.checks == Checks::Outdated;
            self.judge.given_up[number(&release.id)] |= observed.rest.given_up.is_some();
        }
    }

    /// Notes which releases still lack an edit of their stacks when a Kustomization's checks begin.
    pub fn judge_apply(&mut self, checker: usize, commit: usize) {
        let scenario = self.scenario;
        let lacks_edit = |at: &usize| {
            (self.stacks[*at].inline, self.inputs[*at])
                != (
                    scenario.layer(commit, Place::Stack(*at)),
                    scenario.layer(commit, Place::Object(*at)),
                )
        };
        for (at, release) in
            scenario.releases.iter().enumerate().filter(|(_, it)| it.applier == checker)
        {
            self.judge.awaited_edit[at] = release.stacks.iter().any(lacks_edit);
        }
    }

    /// Notes whether an output is written before the files of the releases that come first are there.
    pub fn judge_output(&mut self, stack: usize) {
        for at in self.scenario.readers(stack) {
            let is_behind = |stack: &usize| {
                let source = self.scenario.stacks[*stack].source;
                let digest = &self.manifests.artifacts[source][self.head].digest;
                !self
                    .manifests
                    .commit_of(source, digest)
                    .is_some_and(|it| self.has_files(source, it))
            };
            let is_early = self
                .comes_after(at)
                .flat_map(|it| &self.scenario.releases[it].stacks)
                .any(is_behind);
            self.judge.overtook_source[at] |= is_early;
        }
    }

    pub fn judge_revision(&mut self, at: usize, before: Installed) {
        let (scenario, Installed { chart, values, .. }) = (self.scenario, self.helm.0[at]);
        self.trace(|| format!("Helm upgrades release {at} to chart {chart} with {values:?}"));
        self.judge.outcome.revisions += 1;
        let has_new_values = values[..PASSWORD] != before.values[..PASSWORD];
        let later = || self.commits_of(at).filter(|it| *it >= self.judge.reached[at]);
        let (alike, exact) =
            (later().next(), later().find(|it| scenario.commits[*it].charts[at] == chart));
        let is_outside = scenario.releases[at].chart != Chart::Inline;
        if exact.is_none() {
            let is_broken = scenario.commits[..=self.head].iter().any(|it| it.broken.is_some());
            let is_from_git = scenario.releases[at].chart == Chart::InRepository && alike.is_some();
            let excuses = [
                (Excuse::Unjudged, is_outside && self.judge.unjudged_chart[at]),
                (Excuse::Outdated, is_from_git && self.judge.chart_met_check[at]),
                (Excuse::BrokenWriter, is_from_git && is_broken),
            ];
            self.report(Fault::Mix, at, &excuses);
        }
        let Some(commit) = alike else { return };
        self.judge.reached[at] = commit;
        if has_new_values
            && self.comes_after(at).any(|it| {
                self.judge.proven[it] < commit
                    && !self.judge.given_up[it]
                    && !self.has_dependent_writer(it)
            })
        {
            // Flux lets a Kustomization follow one whose check has passed too early.
            let has_passed_early =
                self.judge.outcome.excused.contains(&(Fault::Dishonest, Excuse::Unjudged));
            let excuses = [
                (Excuse::Unseen, self.judge.overtook_source[at]),
                (Excuse::Unjudged, has_passed_early),
            ];
            self.report(Fault::Order, at, &excuses);
        }
    }

    /// Gives the releases that plain Flux would bring to a commit before this one.
    fn comes_after(&self, at: usize) -> impl Iterator<Item = usize> {
        let (scenario, release) = (self.scenario, &self.scenario.releases[at]);
        let source = scenario.kustomizations[release.applier].source;
        // Flux compares revisions, and only those of one source object.
        let is_compared = move |it: &usize| {
            scenario.kustomizations[*it].source == source
                && matches!(scenario.sources[source], Source::Git | Source::Twin)
        };
        (0..at).filter(move |other| {
            let applier = scenario.releases[*other].applier;
            let mut earlier = scenario.dependencies(release.applier).take_while(is_compared);
            (release.depends_on == Some(*other) && applier == release.applier)
                || earlier.any(|it| it == applier && scenario.checks(it, *other))
        })
    }

    pub fn judge_upgraded(&mut self, at: usize) {
        let latest = self.commits_of(at).next_back();
        if let Some(latest) = latest.filter(|_| self.helm.0[at].values[SHARED] != BROKEN) {
            self.judge.proven[at] = latest.max(self.judge.proven[at]);
        }
    }

    pub fn judge_checks(&mut self, checker: usize, commit: usize, generation: i64) {
        let is_outdated = commit != self.sources[self.scenario.kustomizations[checker].source]
            || generation != self.kustomizations[checker].generation;
        let excuses = [
            (Excuse::Unjudged, self.judge.unjudged[checker]),
            (Excuse::Outdated, is_outdated),
            (Excuse::Unseen, self.judge.unseen[checker]),
        ];
        for at in
            (0..self.releases.len()).filter(|it| self.scenario.releases[*it].applier == checker)
        {
            if self.scenario.checks(checker, at) && self.judge.proven[at] < commit {
                let other = (Excuse::OtherWriter, self.judge.awaited_edit[at]);
                self.report(Fault::Dishonest, at, &[&excuses[..], &[other]].concat());
            }
        }
    }

    pub fn judge_end(&mut self, is_at_rest: bool) {
        let (scenario, last) = (self.scenario, &self.scenario.commits[self.head]);
        let is_sound = last.broken.is_none() && last.shared != BROKEN;
        for (at, layout) in scenario.releases.iter().enumerate() {
            let (installed, object) = (self.helm.0[at], self.releases[at]);
            let is_current =
                installed.chart == last.charts[at] && self.commits_of(at).any(|it| it == self.head);
            // An edited release waits for a broken writer, and nothing passes a failed dependency.
            let comes_later = layout.depends_on.is_some()
                || scenario.kustomizations[layout.applier].depends_on.is_some();
            let may_wait = !is_sound
                && (object.mark.is_none()
                    || last.shared == BROKEN
                    || layout.chart != Chart::Inline
                    || layout.stacks.len() > 1
                    || comes_later);
            let is_stopped = object.is_paused
                || last.shared == BROKEN
                || installed.values[SHARED] == BROKEN
                || (!is_sound && comes_later);
            if !is_at_rest {
                self.report(Fault::Restless, at, &[]);
            } else if object.is_paused && !may_wait {
                // It waits for an interval, which the run does not play.
                self.report(
                    Fault::StaysPaused,
                    at,
                    &[(Excuse::Overtaken, self.judge.is_overtaken)],
                );
            } else if is_sound && !is_current {
                self.report(Fault::Behind, at, &[]);
            } else if installed.values[PASSWORD] != self.password && !is_stopped {
                self.report(
                    Fault::RotationLost,
                    at,
                    &[
                        (
                            Excuse::HalfApplied,
                            !is_sound && layout.stacks.iter().any(|it| self.has_held_edit(*it)),
                        ),
                        (Excuse::ArtifactLost, !is_sound && scenario.crashes > 0),
                    ],
                );
            }
        }
    }
}
