//! The corpus as it is, every stack of it from one artifact, through a controller that has just started.

use crate::check::Against::Nothing;
use crate::check::Check;
use crate::check::Size::Any;
use crate::figures::Measure::{Downloads, Mebibytes, Seconds, Writes};
use crate::figures::VALFOLD;
use crate::meter::{self, PATIENCE, Phase, peak_memory};
use crate::run::{Group, Run};

const CORPUS: &str = "corpus";

pub const GROUP: Group = Group {
    sizes: &[],
    measure,
    checks: &[
        Check::new(CORPUS, Seconds, Nothing, &[]),
        Check::new(CORPUS, Writes, Nothing, &[]),
        Check::new(CORPUS, Downloads, Nothing, &[(Any, 1.0)]),
        Check::new(CORPUS, Mebibytes, Nothing, &[]),
    ],
};

fn measure(run: &mut Run, _: usize) {
    let ns = meter::cluster().namespace();
    let git = run.corpus.deploy(&ns);
    let (launch, stacks) = (ns.launch(&[]), run.corpus.stacks.len());

    let phase = Phase::begin(&ns.cluster);
    let controller = launch.spawn();
    controller.until_ready();
    let seconds = phase
        .until(stacks, PATIENCE, |write| write.resource == "valuestacks/status")
        .expect("valfold reports");
    phase.until_idle(&controller);

    assert_eq!(ns.list("Secret").len(), stacks, "every stack is published");
    let (writes, downloads) = (controller.writes().len() as f64, git.downloads() as f64);
    let figures = [
        (Seconds, seconds),
        (Writes, writes),
        (Downloads, downloads),
        (Mebibytes, peak_memory(&controller)),
    ];
    run.figures.record(CORPUS, stacks, VALFOLD, &figures);
}
