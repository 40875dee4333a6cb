//! A fleet of stacks, each with its HelmRelease, from a cold start through each kind of commit.

use crate::check::Against::{Floor, Nothing, Peer, PerStackAt};
use crate::check::Check;
use crate::check::Size::{Any, At};
use crate::figures::Measure::{CpuSeconds, Downloads, Mebibytes, Seconds, Writes};
use crate::figures::{Measure, VALFOLD, median};
use crate::harness::{Controller, until};
use crate::meter::{self, PATIENCE, Phase, peak_memory};
use crate::rows::{
    BUSY_NAMESPACE, CHANGE_ALL, CHANGE_NONE, CHANGE_ONE, COLD_START, MEMORY, RESTART,
};
use crate::run::{Group, Run};
use crate::workload::Fleet;
use crate::{floor, peer};

const PEER: crate::check::Against = Peer(peer::NAME);

pub const GROUP: Group = Group {
    sizes: &[100, 1000, 10_000],
    measure,
    checks: &[
        Check::new(COLD_START, Seconds, Floor, &[(At(1000), 1.5)]),
        Check::new(COLD_START, Seconds, PEER, &[(At(1000), 0.5)]),
        Check::new(COLD_START, Seconds, PerStackAt(1000), &[(Any, 1.25)]),
        Check::new(CHANGE_ALL, Seconds, Floor, &[(At(1000), 1.25)]),
        Check::new(CHANGE_ALL, Seconds, PEER, &[(At(1000), 0.5)]),
        Check::new(CHANGE_ALL, Seconds, PerStackAt(1000), &[(Any, 1.25)]),
        Check::new(CHANGE_ALL, CpuSeconds, PEER, &[(At(1000), 0.1)]),
        Check::new(CHANGE_ALL, CpuSeconds, PerStackAt(1000), &[(Any, 1.25)]),
        Check::new(CHANGE_ONE, Seconds, Floor, &[(At(1000), 0.02)]),
        Check::new(CHANGE_ONE, Seconds, PEER, &[(At(1000), 0.1)]),
        Check::new(CHANGE_NONE, Writes, Nothing, &[(Any, 0.0)]),
        Check::new(CHANGE_NONE, Downloads, Nothing, &[(Any, 1.0)]),
        Check::new(CHANGE_NONE, CpuSeconds, PEER, &[(At(1000), 0.05)]),
        Check::new(BUSY_NAMESPACE, Seconds, Floor, &[(At(1000), 0.1)]),
        Check::new(RESTART, Writes, Nothing, &[(Any, 0.0)]),
        Check::new(MEMORY, Mebibytes, Nothing, &[(At(1000), 60.0), (At(10_000), 240.0)]),
        Check::new(MEMORY, Mebibytes, PEER, &[(At(1000), 0.5)]),
    ],
};

type Sample = Vec<(Measure, f64)>;
type Scenario = fn(&Fleet, &Controller) -> Sample;

fn measure(run: &mut Run, size: usize) {
    measure_valfold(run, size);
    peer::measure(run, size);
}

fn measure_valfold(run: &mut Run, size: usize) {
    let fleet = Fleet::new(&meter::cluster(), &run.corpus, size);
    let (mut controller, phase, seconds) = fleet.cold_start();
    run.figures.record(
        COLD_START,
        size,
        VALFOLD,
        &[(Seconds, seconds), (CpuSeconds, phase.until_idle(&controller))],
    );

    let is_short = size <= 1000;
    if run.wants(MEMORY) && is_short {
        // Memory that grows with each commit would show only in a process that has seen several.
        (0..3).for_each(|_| drop(change_all(&fleet, &controller)));
    }
    let scenarios: [(&str, usize, Scenario); 3] = [
        (CHANGE_ONE, 5, change_one),
        (CHANGE_NONE, 5, change_none),
        (BUSY_NAMESPACE, usize::from(is_short), busy_namespace),
    ];
    for (row, repeats, scenario) in scenarios {
        if repeats > 0 && (run.wants(row) || run.wants(MEMORY)) {
            let samples: Vec<Sample> =
                (0..repeats).map(|_| scenario(&fleet, &controller)).collect();
            run.figures.record(row, size, VALFOLD, &summarise(&samples));
        }
    }

    let mut peak = peak_memory(&controller);
    if run.wants(RESTART) || run.wants(MEMORY) {
        run.figures.record(RESTART, size, VALFOLD, &restart(&fleet, &mut controller));
    }
    if [COLD_START, CHANGE_ALL, CHANGE_ONE, BUSY_NAMESPACE, MEMORY].iter().any(|row| run.wants(row))
    {
        // In turns, so that a slow moment of the machine falls on both.
        let turn = |number| {
            if number > 0 {
                // This one undoes the floor's writes.
                restart(&fleet, &mut controller);
            }
            let ours = change_all(&fleet, &controller);
            peak = peak.max(peak_memory(&controller));
            controller.kill();
            (ours, floor::measure(&fleet.ns))
        };
        let (ours, bare): (Vec<_>, Vec<_>) = (0..if is_short { 5 } else { 1 }).map(turn).unzip();
        run.figures.record(CHANGE_ALL, size, VALFOLD, &summarise(&ours));
        run.figures.record(floor::NAME, size, floor::NAME, &[(Seconds, median(bare))]);
    }
    if run.wants(MEMORY) {
        run.figures.record(MEMORY, size, VALFOLD, &[(Mebibytes, peak)]);
    }
}

/// The median of times, and the worst of counts.
fn summarise(samples: &[Sample]) -> Sample {
    let summary = |(index, (measure, _)): (usize, &(Measure, f64))| {
        let values = samples.iter().map(|sample| sample[index].1);
        (
            *measure,
            if [Seconds, CpuSeconds].contains(measure) {
                median(values)
            } else {
                values.fold(0.0, f64::max)
            },
        )
    };
    samples[0].iter().enumerate().map(summary).collect()
}

fn change_all(fleet: &Fleet, controller: &Controller) -> Sample {
    let phase = fleet.change_all(controller);
    vec![
        (Seconds, phase.until_published(fleet.apps.len())),
        (CpuSeconds, phase.until_idle(controller)),
        (Writes, phase.writes()),
    ]
}

fn change_one(fleet: &Fleet, controller: &Controller) -> Sample {
    let phase = fleet.change_one(controller);
    let seconds = phase.until_signalled(&fleet.middle_app().name);
    vec![(Seconds, seconds), (CpuSeconds, phase.until_idle(controller)), (Writes, phase.writes())]
}

/// Returns once the commit's download has begun, since no write will show it.
pub fn unused_commit(fleet: &Fleet, controller: &Controller) -> Phase {
    let before = fleet.downloads();
    let phase = fleet.change_none(controller);
    until("the download", || fleet.downloads() > before);
    phase
}

fn change_none(fleet: &Fleet, controller: &Controller) -> Sample {
    let before = fleet.downloads();
    let phase = unused_commit(fleet, controller);
    vec![
        (CpuSeconds, phase.until_idle(controller)),
        (Writes, phase.writes()),
        (Downloads, (fleet.downloads() - before) as f64),
    ]
}

fn busy_namespace(fleet: &Fleet, controller: &Controller) -> Sample {
    let (calm, cluster) = (fleet.ns.sibling("calm"), &fleet.ns.cluster);
    let set_up = Phase::begin(cluster);
    let git = calm.git("repo", &[("values.yaml", "a: 1")]);
    calm.helm_release("calm", "calm-values");
    calm.stack("calm", "layers: [{sourceRef: {kind: GitRepository, name: repo}}]").until_ready();
    set_up.until_idle(controller);

    let busy = fleet.change_all(controller);
    busy.until(1, PATIENCE, |write| write.resource == "secrets")
        .expect("valfold starts to publish");
    let seconds =
        Phase::commit(cluster, controller, &git, "values.yaml", "a: 2").until_signalled("calm");
    busy.until_published(fleet.apps.len() + 1);
    busy.until_idle(controller);
    vec![(Seconds, seconds)]
}

fn restart(fleet: &Fleet, controller: &mut Controller) -> Sample {
    let before = fleet.downloads();
    let phase = Phase::begin(&fleet.ns.cluster);
    controller.restart();
    until("the downloads", || fleet.downloads() >= before + fleet.sources.len());
    // The stacks may rest for their settle time before they are looked at.
    std::thread::sleep(std::time::Duration::from_secs(1));
    vec![(CpuSeconds, phase.until_idle(controller)), (Writes, phase.writes())]
}
