//! A seeded simulation of Flux that drives valfold's real `plan`.
//!
//! `SIMULATION_RUNS` sets the number of runs, and `SIMULATION_SEED` prints every step of one.

mod controller;
mod flux;
mod guards;
mod judge;
mod objects;
// This package is optimised and valfold's tests are not, so it compiles the same files again.
#[allow(dead_code, unused_imports)]
#[path = "../../src/plan/mod.rs"]
mod plan;
mod scenario;
mod stacks;
mod waves;
mod world;

use std::collections::BTreeMap;

use fastrand::Rng;
use valfold::{api, render, values};

use judge::Outcome;
use scenario::Scenario;

/// A few runs break a promise in ways that are neither mended nor excused. They are printed, and may not grow.
const RUNS_PER_OPEN_FAULT: u64 = 2_000;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|it| it.parse().expect("the setting is a number"))
}

fn play(seed: u64, is_traced: bool) -> (Scenario, Outcome) {
    let mut rng = Rng::with_seed(seed);
    let scenario = Scenario::random(&mut rng);
    let outcome = world::run(&scenario, None, rng, is_traced);
    (scenario, outcome)
}

#[test]
fn random_layouts_and_commits_keep_the_promises() {
    if let Some(seed) = setting("SIMULATION_SEED") {
        let (scenario, outcome) = play(seed, true);
        return assert_eq!(outcome.fault, None, "{scenario:?}");
    }
    let runs = setting("SIMULATION_RUNS").unwrap_or(100_000);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let share = |first| (first..runs).step_by(cores).map(|seed| (seed, play(seed, false).1));
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..cores as u64)
            .map(|first| scope.spawn(move || Vec::from_iter(share(first))))
            .collect();
        threads.into_iter().flat_map(|it| it.join().unwrap()).collect()
    });

    let (mut faults, mut excused) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, u64>::new());
    for (seed, outcome) in &outcomes {
        outcome.fault.into_iter().for_each(|fault| faults.entry(fault).or_default().push(*seed));
        outcome.excused.iter().for_each(|it| *excused.entry(*it).or_default() += 1);
    }
    let total =
        |count: fn(&Outcome) -> usize| outcomes.iter().map(|it| count(&it.1)).sum::<usize>();
    let (revisions, crashes) = (total(|it| it.revisions), total(|it| it.crashes));
    println!("{runs} runs, {revisions} Helm revisions, {crashes} crashes");
    excused.iter().for_each(|((fault, excuse), runs)| {
        println!("{fault:?} excused as {excuse:?}: {runs} runs")
    });
    for (fault, seeds) in &mut faults {
        // The smallest scenarios are the easiest to read.
        seeds.sort_by_cached_key(|seed| {
            format!("{:?}", Scenario::random(&mut Rng::with_seed(*seed))).len()
        });
        println!("{fault:?}: {} runs, such as {:?}", seeds.len(), &seeds[..seeds.len().min(8)]);
    }
    let unexplained = faults.values().map(Vec::len).sum::<usize>() as u64;
    assert!(
        unexplained <= runs / RUNS_PER_OPEN_FAULT,
        "set SIMULATION_SEED to see one of those runs"
    );
}
