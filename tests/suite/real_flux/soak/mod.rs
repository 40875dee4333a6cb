//! Random commits on random layouts, beside a twin in plain Flux. A few run here; `hack/soak --flux` runs more.

mod fleet;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::harness::flux::Layout;
use crate::harness::*;
use fleet::{Chart, Fleet, RELEASES};

const COMMITS_PER_LAYOUT: usize = 20;
/// Flux polls health checks every five seconds, so one layout mostly waits.
const LAYOUTS_AT_ONCE: usize = 7;
const CHARTS: [Chart; 4] =
    [Chart::VersionInRelease, Chart::OciTag, Chart::VersionInRelease, Chart::InRepository];
const SIDES: [&str; 2] = ["valfold", "plain Flux"];

#[derive(Clone, Copy, Default)]
struct Count {
    revisions: usize,
    /// No commit had this chart with these values.
    mixed: usize,
    /// It is the same as the one before, or from an earlier commit.
    needless: usize,
}

impl Count {
    /// Adds a release's revisions, and returns the numbers of the faulty ones. `committed` has one for each commit.
    fn add(&mut self, revisions: &[Value], committed: &[&Value]) -> Vec<usize> {
        let (mut faulty, mut newest) = (Vec::new(), None);
        for (index, revision) in revisions.iter().enumerate() {
            self.revisions += 1;
            match committed.iter().position(|it| *it == revision) {
                None => self.mixed += 1,
                commit if commit <= newest => self.needless += 1,
                commit => {
                    newest = commit;
                    continue;
                }
            }
            faulty.push(index + 1);
        }
        faulty
    }
}

struct Outcome {
    chart: Chart,
    commits: usize,
    counts: [Count; 2],
}

/// The seed alone fixes the layout and its commits.
fn play(seed: u64, commits: usize) -> Outcome {
    // Neighbouring seeds would begin with similar numbers.
    let mut rng = Rng::with_seed(seed).fork();
    let mut fleet = Fleet::random(&mut rng, CHARTS[seed as usize % CHARTS.len()]);
    println!("seed {seed}: {:?}", fleet.shape);
    let entries = |fleet: &Fleet| [fleet.entries(false), fleet.entries(true)];
    let mut before = entries(&fleet);
    let layouts = before.each_ref().map(|entries| Layout::new(&entries.to_string()));
    let (mut committed, mut log) = (vec![fleet.revisions()], String::new());

    for number in 1..=commits {
        let edits = Vec::from_iter((0..rng.usize(1..=3)).map(|_| fleet.edit(&mut rng)));
        let after = entries(&fleet);
        for (side, layout) in layouts.iter().enumerate() {
            layout.commit(&difference(&before[side], &after[side]).to_string());
        }
        before = after;
        committed.push(fleet.revisions());
        // One commit in four is followed by the next at once.
        let rests = rng.u8(..4) > 0 || number == commits;
        log +=
            &format!("  {number}: {}{}\n", edits.join("; "), if rests { "" } else { "; no rest" });
        for (layout, side) in layouts.iter().zip(SIDES).filter(|_| rests) {
            layout.until(&format!("{side} to run the last commit of seed {seed}:\n{log}"), || {
                // Polling any faster would take the CPU that the controllers need.
                std::thread::sleep(Duration::from_millis(500));
                layout.check_at_rest()?;
                RELEASES
                    .iter()
                    .zip(&fleet.revisions())
                    .try_for_each(|(name, last)| layout.check_runs(name, last))
            });
        }
    }

    let (mut counts, mut faults) = ([Count::default(); 2], String::new());
    for (side, layout) in layouts.iter().enumerate() {
        for (index, name) in RELEASES.iter().enumerate() {
            layout.look_again(name);
            let revisions = layout.helm_revisions(name);
            let revisions = revisions.as_array().unwrap();
            for number in
                counts[side].add(revisions, &Vec::from_iter(committed.iter().map(|it| &it[index])))
            {
                let around =
                    json!(revisions[number.saturating_sub(2)..revisions.len().min(number + 1)]);
                faults += &format!(
                    "  {}, {name}, revision {number}, with its neighbours: {around}\n",
                    SIDES[side]
                );
            }
        }
    }
    if !faults.is_empty() {
        println!("seed {seed} has faults:\n{faults}{log}");
    }
    Outcome { chart: fleet.shape.chart, commits, counts }
}

/// The commit that leads from one set of entries to the other.
fn difference(before: &Value, after: &Value) -> Value {
    let keys = [before, after].into_iter().flat_map(|it| it.as_object().unwrap().keys());
    Value::Object(
        keys.filter(|key| before[key] != after[key])
            .map(|key| (key.clone(), after[key].clone()))
            .collect(),
    )
}

#[test]
fn a_revision_is_mixed_if_no_commit_had_it_and_needless_if_it_is_not_newer() {
    let (mut count, [a, b, c, x]) = (Count::default(), ["a", "b", "c", "x"].map(Value::from));
    let revisions = [&a, &x, &a, &c, &c, &b].map(Value::clone);
    assert_eq!(count.add(&revisions, &[&a, &a, &b, &c]), [2, 3, 5, 6]);
    assert_eq!([count.revisions, count.mixed, count.needless], [6, 1, 3]);
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn every_revision_is_one_commits_chart_and_values() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (commits, seed): (usize, usize) =
        (setting("VALFOLD_SOAK_COMMITS", 8), setting("VALFOLD_SOAK_SEED", 0));
    let (start, next) = (Instant::now(), AtomicUsize::new(0));
    let layouts = commits.div_ceil(COMMITS_PER_LAYOUT);
    let work = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        // A layout that gets stuck has said why, and the others go on.
        Vec::from_iter(numbers.take_while(|number| *number < layouts).filter_map(|number| {
            let commits = COMMITS_PER_LAYOUT.min(commits - number * COMMITS_PER_LAYOUT);
            std::panic::catch_unwind(|| play((seed + number) as u64, commits)).ok()
        }))
    };
    let outcomes: Vec<Outcome> = std::thread::scope(|scope| {
        let workers = Vec::from_iter((0..LAYOUTS_AT_ONCE).map(|_| scope.spawn(work)));
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });

    println!(
        "\nhack/soak --flux {commits} {seed}: {layouts} layouts in {} s\n",
        start.elapsed().as_secs()
    );
    println!(
        "| The chart changes | Commits | With | Revisions | Mixed | Needless |\n|---|---|---|---|---|---|"
    );
    let [inside, outside] =
        [("in the HelmRelease", true), ("outside it", false)].map(|(title, is_inside)| {
            let group =
                outcomes.iter().filter(|it| (it.chart == Chart::VersionInRelease) == is_inside);
            let commits: usize = group.clone().map(|it| it.commits).sum();
            [0, 1].map(|side| {
                let sum = |field: fn(Count) -> usize| {
                    group.clone().map(|it| field(it.counts[side])).sum::<usize>()
                };
                let (mixed, needless) = (sum(|it| it.mixed), sum(|it| it.needless));
                println!(
                    "| {title} | {commits} | {} | {} | {mixed} | {needless} |",
                    SIDES[side],
                    sum(|it| it.revisions)
                );
                mixed + needless
            })
        });
    assert_eq!(outcomes.len(), layouts, "some layouts never came to rest");
    assert_eq!(inside[0], 0, "faulty revisions where the chart changes in the release");
    assert!(outside[0] * 2 <= outside[1], "more than half of plain Flux's faulty revisions");
}
