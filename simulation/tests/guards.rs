//! Each commit here is safe, and the simulation finds the harm once one guard is taken out.

use fastrand::Rng;

use crate::judge::{Excuse, Fault};
use crate::scenario::{
    BROKEN, Chart, Commit, Kustomization, Place, Release, Scenario, Source, Stack,
};
use crate::world::{self, Blind};

const RUNS: u64 = 200;

#[track_caller]
fn needs(guard: Blind, fault: Fault, scenario: Scenario) {
    let play = |blind, seed| world::run(&scenario, blind, Rng::with_seed(seed), false);
    for seed in 0..RUNS {
        let outcome = play(None, seed);
        assert_eq!(outcome.fault, None, "seed {seed}");
        assert!(
            outcome.excused.iter().all(
                |it| it.0 != Fault::Mix || matches!(it.1, Excuse::Overtaken | Excuse::Unjudged)
            ),
            "seed {seed}"
        );
    }
    assert!((0..RUNS).any(|seed| play(Some(guard), seed).fault == Some(fault)));
}

/// One Kustomization applies one release and its stack, unless `edit` says otherwise.
fn layout(edit: impl FnOnce(&mut Scenario)) -> Scenario {
    let mut scenario = Scenario {
        sources: vec![Source::Git],
        kustomizations: vec![Kustomization::default()],
        stacks: vec![Stack { reads_common: true, ..Stack::default() }],
        releases: vec![Release { stacks: vec![0], ..Release::default() }],
        ..Scenario::default()
    };
    edit(&mut scenario);
    scenario.begin()
}

fn moved(mut scenario: Scenario, from: Place, to: Place) -> Scenario {
    scenario.commits[0].keys[0][0].0 = from;
    scenario.commit(|it| it.keys[0][0].0 = to)
}

fn bump_and_edit(commit: &mut Commit) {
    (commit.charts[0], commit.keys[0][0].1) = (2, 2);
}

/// The Kustomization reads this source, and the stack the first.
fn beside(source: Source) -> Scenario {
    layout(|it| {
        it.sources.push(source);
        it.kustomizations[0].source = 1;
    })
}

/// A second release has its own stack, and its Kustomization depends on the first, which waits.
fn add_follower(it: &mut Scenario) {
    it.kustomizations[0].wait = true;
    it.kustomizations.push(Kustomization { depends_on: Some(0), ..Kustomization::default() });
    it.stacks.push(Stack { applier: 1, object_applier: 1, reads_common: true, ..Stack::default() });
    it.releases.push(Release { applier: 1, stacks: vec![1], ..Release::default() });
}

#[test]
fn a_key_moves_from_the_release_to_a_file() {
    needs(Blind::Edits, Fault::Mix, moved(layout(|_| {}), Place::Release, Place::File(0)));
}

#[test]
fn the_chart_and_a_file_change() {
    needs(Blind::Edits, Fault::Mix, layout(|_| {}).commit(bump_and_edit));
}

#[test]
fn the_chart_and_inline_values_change() {
    let mut scenario = layout(|_| {});
    scenario.commits[0].keys[0][0].0 = Place::Stack(0);
    needs(Blind::Edits, Fault::Mix, scenario.commit(bump_and_edit));
}

#[test]
fn the_kustomization_reads_a_cut_of_the_stacks_source() {
    needs(Blind::Families, Fault::Mix, beside(Source::Cut).commit(bump_and_edit));
}

#[test]
fn a_shared_value_breaks_the_canary() {
    let scenario = || layout(add_follower).commit(|it| it.shared = BROKEN);
    needs(Blind::DryRuns, Fault::Dishonest, scenario());
}

#[test]
fn a_release_depends_on_another() {
    let scenario = layout(|it| {
        it.stacks.push(Stack { reads_common: true, ..Stack::default() });
        it.releases.push(Release { stacks: vec![1], depends_on: Some(0), ..Release::default() });
    });
    needs(Blind::Dependencies, Fault::Order, scenario.commit(|it| it.shared = 2));
}

#[test]
fn a_file_is_renamed_with_a_parents_variable() {
    let scenario = layout(|it| {
        it.kustomizations.push(Kustomization { parent: Some(0), ..Kustomization::default() });
        it.stacks[0] =
            Stack { applier: 1, object_applier: 1, is_substituted: true, ..it.stacks[0] };
        it.releases[0].applier = 1;
    });
    needs(Blind::Parents, Fault::Mix, scenario.commit(|it| it.names[0] = 2));
}

#[test]
fn a_file_is_renamed_in_an_included_repository() {
    needs(Blind::Families, Fault::Mix, beside(Source::Including).commit(|it| it.names[0] = 2));
}

#[test]
fn a_file_is_renamed_where_two_sources_name_one_repository() {
    needs(Blind::Families, Fault::Mix, beside(Source::Twin).commit(|it| it.names[0] = 2));
}

#[test]
fn a_key_moves_between_a_config_map_and_inline_values() {
    let scenario = layout(|it| {
        it.kustomizations.push(Kustomization::default());
        it.stacks[0].object_applier = 1;
    });
    needs(Blind::Labels, Fault::Mix, moved(scenario, Place::Object(0), Place::Stack(0)));
}

#[test]
fn a_key_moves_between_two_stacks() {
    let scenario = layout(|it| {
        it.stacks.push(Stack::default());
        it.releases[0].stacks.push(1);
    });
    needs(Blind::OtherStacks, Fault::Mix, moved(scenario, Place::File(0), Place::File(1)));
}

#[test]
fn a_key_moves_from_a_file_to_another_kustomizations_secret() {
    let scenario = layout(|it| {
        it.kustomizations.push(Kustomization::default());
        it.stacks[0].object_applier = 1;
    });
    needs(Blind::Labels, Fault::Mix, moved(scenario, Place::File(0), Place::Object(0)));
}

#[test]
fn a_secret_is_rotated_while_another_apps_manifest_is_broken() {
    let scenario =
        layout(|it| it.rotates = true).commit(|it| (it.broken, it.shared) = (Some(0), 2));
    needs(Blind::EarlierArtifacts, Fault::RotationLost, scenario);
}

#[test]
fn a_stacks_kustomization_depends_on_the_releases_health() {
    let scenario = layout(|it| {
        it.kustomizations[0].wait = true;
        it.kustomizations.push(Kustomization { depends_on: Some(0), ..Kustomization::default() });
        it.stacks[0].applier = 1;
    });
    let scenario = scenario.commit(|it| it.shared = 2);
    let is_slow = |blind| world::run(&scenario, blind, Rng::with_seed(0), false).has_given_up;
    assert!(!is_slow(None) && is_slow(Some(Blind::Dependencies)));
}

#[test]
fn the_tag_of_a_chart_and_a_file_change() {
    let scenario = layout(|it| it.releases[0].chart = Chart::Tagged);
    needs(Blind::Charts, Fault::Mix, scenario.commit(bump_and_edit));
}

#[test]
fn a_chart_in_the_repository_and_a_file_change() {
    let scenario = layout(|it| it.releases[0].chart = Chart::InRepository);
    needs(Blind::Charts, Fault::Mix, scenario.commit(bump_and_edit));
}

#[test]
fn a_child_that_checks_health_edits_the_release_before_it_has_its_new_variables() {
    let scenario = layout(|it| {
        it.kustomizations.push(Kustomization {
            parent: Some(0),
            wait: true,
            ..Kustomization::default()
        });
        it.stacks[0] =
            Stack { applier: 1, object_applier: 1, is_substituted: true, ..it.stacks[0] };
        it.releases[0].applier = 1;
    });
    let scenario = scenario.commit(|it| (it.charts[0], it.names[0], it.keys[0][0].1) = (2, 2, 2));
    let gave_up = |blind| {
        let play = |seed| world::run(&scenario, blind, Rng::with_seed(seed), false);
        (0..RUNS).filter(|seed| play(*seed).has_given_up).count()
    };
    // A parent that takes over two seconds is not waited for.
    assert!(gave_up(None) * 5 < gave_up(Some(Blind::ReplacedRuns)));
}
