//! What the costliest objects do to everyone else, and what a set over many files takes.
//!
//! The amounts follow the size: at 1,000 there are 16 artifacts of 96 MB, and a set of 5,000 files.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use serde_json::json;

use super::sets::ACCOUNT;
use crate::check::Against::Nothing;
use crate::check::Check;
use crate::check::Size::Any;
use crate::figures::Measure::{Mebibytes, Seconds};
use crate::figures::VALFOLD;
use crate::harness::costly::*;
use crate::harness::{Controller, Namespace, Object, Source, condition, yaml};
use crate::meter::{self, PATIENCE, Phase};
use crate::run::{Group, Run};

/// The peak memory of the controller and its workers, from a start among all the costly objects.
const MEMORY: &str = "costly-memory";
/// The slowest answer of `/healthz` meanwhile.
const HEALTH: &str = "costly-health";
/// The slowest commit meanwhile to a templated stack in the same namespace.
const BYSTANDER: &str = "costly-bystander";
/// The peak memory with a set that makes an object for each of many files of 20 kB.
const LARGE_SET: &str = "set-of-many-files";

pub const GROUP: Group = Group {
    sizes: &[1000],
    measure,
    checks: &[
        Check::new(MEMORY, Mebibytes, Nothing, &[(Any, 1024.0)]),
        Check::new(HEALTH, Seconds, Nothing, &[(Any, 0.1)]),
        Check::new(BYSTANDER, Seconds, Nothing, &[(Any, 2.0)]),
        Check::new(LARGE_SET, Mebibytes, Nothing, &[(Any, 150.0)]),
    ],
};

fn measure(run: &mut Run, size: usize) {
    let ns = meter::cluster().namespace();
    ns.apply(ACCOUNT);
    if run.wants(LARGE_SET) {
        let ns = ns.cluster.namespace();
        ns.apply(ACCOUNT);
        let (_git, set) = large_set(&ns, size);
        let controller = ns.controller(&[]);
        let (memory, _) = watch(&controller, || until_verdicts(&[set], || ()));
        run.figures.record(LARGE_SET, size, VALFOLD, &[(Mebibytes, memory)]);
    }
    if ![MEMORY, HEALTH, BYSTANDER].iter().any(|row| run.wants(row)) {
        return;
    }
    let (_sources, objects) = costly_objects(&ns, size);
    let git = ns.git("bystander", &[("values.yaml", "a: 0")]);
    ns.helm_release("web", "web-values");
    ns.stack_of("web", from_git("bystander", &["values.yaml"], true));
    let controller = ns.controller(&[]);
    let (mut commits, mut slowest) = (0, 0.0_f64);
    let commit = || {
        commits += 1;
        let values = format!("a: '{{{{ {commits} }}}}'");
        let phase = Phase::commit(&ns.cluster, &controller, &git, "values.yaml", &values);
        slowest = slowest.max(phase.until_signalled("web"));
    };
    let (memory, health) = watch(&controller, || until_verdicts(&objects, commit));
    run.figures.record(MEMORY, size, VALFOLD, &[(Mebibytes, memory)]);
    run.figures.record(HEALTH, size, VALFOLD, &[(Seconds, health)]);
    run.figures.record(BYSTANDER, size, VALFOLD, &[(Seconds, slowest)]);
}

fn costly_objects(ns: &Namespace, size: usize) -> (Vec<Source>, Vec<Object>) {
    let (many, long) = (ns.source("GitRepository", "many"), long_template(7_900_000));
    (0..20 * size).for_each(|number| many.stage(&format!("d/{number}.yaml"), b""));
    many.commit(&[]);
    let (files, set) = large_set(ns, size);
    let mut sources = vec![many, files, ns.git("long", &[("long.yaml", &long)])];
    let mut specs = vec![
        deepening_variables(),
        huge_string(),
        many_globs("many"),
        endless_comparison(),
        ns.slow_query(),
        ns.many_patterns(),
        from_git("long", &["long.yaml"], true),
    ];
    let bulk = format!("#{}", "x".repeat(8_000_000));
    for number in 0..(16 * size).div_ceil(1000) {
        let git = ns.source("GitRepository", &format!("bulk-{number}"));
        (0..12).for_each(|file| git.stage(&format!("d/{file}.yaml"), bulk.as_bytes()));
        git.commit(&[]);
        specs.extend([from_git(git.name(), &["d"], false), many_nodes(990), many_maps(500)]);
        sources.push(git);
    }
    let stack = |(number, spec)| ns.stack_of(&format!("costly-{number}"), spec);
    (sources, specs.into_iter().enumerate().map(stack).chain([set]).collect())
}

fn large_set(ns: &Namespace, size: usize) -> (Source, Object) {
    let git = ns.source("GitRepository", "apps");
    for number in 0..5 * size {
        let text: String = (0..1000).map(|key| format!("key{key:04}: app-{number:06}\n")).collect();
        git.stage(&format!("apps/app-{number}.yaml"), text.as_bytes());
    }
    git.commit(&[]);
    let spec = yaml(
        "matrix: [{name: app, files: {sourceRef: {kind: GitRepository, name: apps}, paths: [apps]}}]
resources: [{apiVersion: v1, kind: ConfigMap, metadata: {name: '<< app.name >>'}, data: {file: '<< app.path >>'}}]",
    );
    let set = json!({"apiVersion": "valfold.dev/v1alpha1", "kind": "ValueStackSet", "metadata": {"name": "apps"}, "spec": spec});
    (git, ns.apply_json(set))
}

/// Waits until each object is ready or has been refused for good.
fn until_verdicts(objects: &[Object], mut meanwhile: impl FnMut()) {
    let start = Instant::now();
    for object in objects {
        loop {
            let now = object.get();
            if ["Ready", "Stalled"].iter().any(|kind| condition(&now, kind)["status"] == "True") {
                break;
            }
            assert!(start.elapsed() < PATIENCE, "{} has no verdict", object.name());
            meanwhile();
            sleep(Duration::from_millis(500));
        }
    }
}

/// The most MiB, and the seconds of the slowest probe, while `work` runs.
fn watch(controller: &Controller, work: impl FnOnce() + Send) -> (f64, f64) {
    let (mut memory, mut health) = (0.0_f64, 0.0_f64);
    scope(|threads| {
        let work = threads.spawn(work);
        while !work.is_finished() {
            let asked = Instant::now();
            assert_eq!(controller.probe("/healthz"), 200);
            health = health.max(asked.elapsed().as_secs_f64());
            memory = memory.max(controller.memory_with_workers());
            sleep(Duration::from_millis(20));
        }
    });
    (memory.max(meter::peak_memory(controller)), health)
}
