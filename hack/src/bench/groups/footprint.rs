//! What must cost nothing: stacks that arrive late, Secrets that no stack uses, files that no stack reads.
//!
//! The amounts follow the size: at 1,000 there are 5,000 unrelated Secrets and an artifact of 200 MiB.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::check::Against::Nothing;
use crate::check::Check;
use crate::check::Size::Any;
use crate::figures::Measure::{Downloads, Mebibytes, Reconciles, Seconds, Writes};
use crate::figures::VALFOLD;
use crate::harness::{Controller, Source, until};
use crate::load;
use crate::meter::{self, Phase, peak_memory};
use crate::run::{Group, Measurement, Run};
use crate::workload::{Fleet, generated_values};

/// Stacks created one after another: the downloads of the artifact that had most.
const ONE_BY_ONE: &str = "one-by-one";
/// The peak memory that 50 kB Secrets add, and what creating and editing them causes.
const UNRELATED_SECRETS: &str = "unrelated-secrets";
/// The peak memory that an artifact adds, of which ten small files are read.
const LARGE_ARTIFACT: &str = "large-artifact";

pub const GROUP: Group = Group {
    sizes: &[1000],
    measure,
    checks: &[
        Check::new(ONE_BY_ONE, Downloads, Nothing, &[(Any, 1.0)]),
        Check::new(UNRELATED_SECRETS, Mebibytes, Nothing, &[(Any, 10.0)]),
        Check::new(UNRELATED_SECRETS, Reconciles, Nothing, &[(Any, 0.0)]),
        Check::new(UNRELATED_SECRETS, Writes, Nothing, &[(Any, 0.0)]),
        Check::new(LARGE_ARTIFACT, Mebibytes, Nothing, &[(Any, 10.0)]),
        Check::new(LARGE_ARTIFACT, Seconds, Nothing, &[]),
    ],
};

fn measure(run: &mut Run, size: usize) {
    let scenarios: [(&str, Measurement); 3] = [
        (ONE_BY_ONE, one_by_one),
        (UNRELATED_SECRETS, unrelated_secrets),
        (LARGE_ARTIFACT, large_artifact),
    ];
    for (row, scenario) in scenarios {
        if run.wants(row) {
            scenario(run, size);
        }
    }
}

fn one_by_one(run: &mut Run, size: usize) {
    let fleet = Fleet::new(&meter::cluster(), &run.corpus, size);
    fleet.create_releases();
    let _controller = fleet.ns.controller(&[]);
    let phase = Phase::begin(&fleet.ns.cluster);
    for app in &fleet.apps {
        fleet.ns.apply_json(fleet.stack(app));
    }
    phase.until_published(size);
    let most = fleet.sources.iter().map(Source::downloads).max().unwrap();
    run.figures.record(ONE_BY_ONE, size, VALFOLD, &[(Downloads, most as f64)]);
}

fn unrelated_secrets(run: &mut Run, size: usize) {
    let fleet = Fleet::new(&meter::cluster(), &run.corpus, size.div_ceil(10));
    let ns = &fleet.ns;
    let (mut controller, phase, _) = fleet.cold_start();
    phase.until_idle(&controller);
    let peak_before = peak_memory(&controller);
    let reconciles_before = reconciles(&controller);

    let churn = Phase::begin(&ns.cluster);
    let (api, secrets) = (ns.api().clone(), ns.api().collection("Secret", &ns.name));
    load::send((0..5 * size).map(move |number| {
        let name = format!("unrelated-{number}");
        let secret = json!({"metadata": {"name": name}, "data": {"blob": BASE64_STANDARD.encode(noise(50_000))}});
        let edit = json!({"stringData": {"edited": "yes"}});
        let mut chain = vec![load::write(&api, "POST", &secrets, load::JSON, &secret)];
        chain.extend((number % 5 == 0).then(|| load::write(&api, "PATCH", &format!("{secrets}/{name}"), load::MERGE_PATCH, &edit)));
        chain
    }));
    churn.until_idle(&controller);
    let (writes, woken) = (churn.writes(), reconciles(&controller) - reconciles_before);

    // A start meets them all at once, in a list.
    let (peak_watching, downloads) = (peak_memory(&controller), fleet.downloads());
    controller.restart();
    until("the downloads", || fleet.downloads() >= downloads + fleet.sources.len());
    churn.until_idle(&controller);
    let added = peak_watching.max(peak_memory(&controller)) - peak_before;
    run.figures.record(
        UNRELATED_SECRETS,
        size,
        VALFOLD,
        &[(Mebibytes, added), (Reconciles, woken), (Writes, writes)],
    );
}

fn reconciles(controller: &Controller) -> f64 {
    let metrics = controller.metrics();
    let counts =
        metrics.lines().filter(|line| line.starts_with("gotk_reconcile_duration_seconds_count"));
    let total: f64 =
        counts.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum();
    assert!(total > 0.0, "the metrics count no reconcile:\n{metrics}");
    total
}

fn large_artifact(run: &mut Run, size: usize) {
    const FILE_BYTES: usize = 64 << 10;
    let ns = meter::cluster().namespace();
    let git = ns.source("GitRepository", "repo");
    for number in 0..10 {
        git.stage(&format!("values/{number}.yaml"), generated_values(10, number).as_bytes());
    }
    git.commit(&[]);
    ns.helm_release("web", "web-values");
    let phase = Phase::begin(&ns.cluster);
    let controller = ns.controller(&[]);
    ns.stack(
        "web",
        "layers: [{sourceRef: {kind: GitRepository, name: repo}, valuesFiles: [values]}]",
    )
    .until_ready();
    phase.until_idle(&controller);
    let peak_before = peak_memory(&controller);

    for number in 0..size * (200 << 20) / 1000 / FILE_BYTES {
        git.stage(&format!("assets/{number}.bin"), &noise(FILE_BYTES));
    }
    let seconds = Phase::commit(&ns.cluster, &controller, &git, "values/9.yaml", "changed: true")
        .until_signalled("web");
    run.figures.record(
        LARGE_ARTIFACT,
        size,
        VALFOLD,
        &[(Mebibytes, peak_memory(&controller) - peak_before), (Seconds, seconds)],
    );
}

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    aws_lc_rs::rand::fill(&mut bytes).unwrap();
    bytes
}
