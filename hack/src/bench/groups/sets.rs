//! A set against a bare client that makes the same writes, and a templated fleet against a plain one.

use std::time::Instant;

use serde_json::{Value, json};

use crate::check::Against::{Baseline, Nothing, OwnFloor};
use crate::check::Check;
use crate::check::Size::Any;
use crate::figures::Measure::{CpuSeconds, Seconds, Writes};
use crate::figures::{VALFOLD, median};
use crate::harness::{Cluster, Namespace, text, yaml};
use crate::meter::{self, PATIENCE, Phase};
use crate::run::{Group, Run};
use crate::workload::{Fleet, generated_values};
use crate::{floor, load};

/// A commit that adds every row.
const CREATE: &str = "set-create";
/// A commit that changes every object of every row.
const CHANGE: &str = "set-change-all";
const CHANGE_ONE: &str = "set-change-one";
/// A commit that changes every stack, through a variable or through a plain file.
const TEMPLATED: &str = "templated-fleet";
const PLAIN: &str = "plain fleet";
const REPEATS: usize = 3;

pub const SETS: Group = Group {
    sizes: &[100, 1000],
    measure: measure_set,
    checks: &[
        Check::new(CREATE, Seconds, OwnFloor, &[(Any, 1.5)]),
        Check::new(CHANGE, Seconds, OwnFloor, &[(Any, 1.5)]),
        // The row's two objects, and one event.
        Check::new(CHANGE_ONE, Writes, Nothing, &[(Any, 3.0)]),
    ],
};

pub const TEMPLATES: Group = Group {
    sizes: &[1000],
    measure: measure_templates,
    checks: &[Check::new(TEMPLATED, Seconds, Baseline(PLAIN), &[(Any, 1.2)])],
};

pub const ACCOUNT: &str = "
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: sets},
 roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: ServiceAccount, name: default}]}";

/// A layer stands in for a stack, whose publishing is other writes and has rows of its own.
const SET: &str = r#"
matrix:
  - {name: app, files: {sourceRef: {kind: GitRepository, name: repo}, paths: [apps/*.yaml]}}
  - {name: common, files: {sourceRef: {kind: GitRepository, name: repo}, paths: [common.yaml]}}
resources:
  - apiVersion: valfold.dev/v1alpha1
    kind: ValueLayer
    metadata: {name: "<< app.name >>"}
    spec: {values: {own: "<< app.content >>", common: "<< common.content >>"}}
  - apiVersion: helm.toolkit.fluxcd.io/v2
    kind: HelmRelease
    metadata: {name: "<< app.name >>"}
    spec:
      interval: 1h
      chartRef: {kind: OCIRepository, name: chart}
      values: {edit: "<< common.content.edit >>", replicas: "<< app.content.component0.replicas >>"}
"#;

/// A set's rows are created only once, so each repeat has its own namespace and controller.
fn measure_set(run: &mut Run, size: usize) {
    let cluster = meter::cluster();
    let samples: Vec<_> = (0..meter::repeats(size)).map(|_| Sample::take(&cluster, size)).collect();
    let typical = |part: fn(&Sample) -> f64| (Seconds, median(samples.iter().map(part)));
    run.figures.record(CREATE, size, VALFOLD, &[typical(|it| it.create)]);
    run.figures.record(CREATE, size, floor::NAME, &[typical(|it| it.bare_create)]);
    run.figures.record(CHANGE, size, VALFOLD, &[typical(|it| it.change)]);
    run.figures.record(CHANGE, size, floor::NAME, &[typical(|it| it.bare_change)]);
    let writes = samples.iter().map(|it| it.writes_for_one).fold(0.0, f64::max);
    run.figures.record(CHANGE_ONE, size, VALFOLD, &[(Writes, writes)]);
}

struct Sample {
    create: f64,
    change: f64,
    writes_for_one: f64,
    bare_create: f64,
    bare_change: f64,
}

impl Sample {
    fn take(cluster: &Cluster, size: usize) -> Self {
        let ns = cluster.namespace();
        ns.apply(ACCOUNT);
        let controller = ns.controller(&[]);
        let git = ns.git("repo", &[("common.yaml", "edit: 0")]);
        let set = json!({"apiVersion": "valfold.dev/v1alpha1", "kind": "ValueStackSet", "metadata": {"name": "apps"}, "spec": yaml(SET)});
        ns.apply_json(set).until_ready();
        let commit = |path: &str, content: &str, rows: usize| {
            let phase = Phase::commit(cluster, &controller, &git, path, content);
            let seconds = phase.until(rows, PATIENCE, |write| write.resource == "helmreleases");
            phase.until_idle(&controller);
            (seconds.expect("valfold applies every row"), phase.writes())
        };
        for number in 0..size {
            let values = generated_values(4, number);
            git.stage(&format!("apps/app-{number:05}.yaml"), values.as_bytes());
        }
        let create = commit("common.yaml", "edit: 0", size).0;
        let change = commit("common.yaml", "edit: 1", size).0;
        let writes_for_one = commit("apps/app-00000.yaml", &generated_values(4, size), 1).1;

        drop(controller);
        let rows: Vec<_> = ns.list("ValueLayer").into_iter().zip(ns.list("HelmRelease")).collect();
        let empty = ns.sibling("floor");
        empty.apply(ACCOUNT);
        let [bare_create, bare_change] = [0, 1].map(|edit| apply(&empty, &rows, edit));
        Self { create, change, writes_for_one, bare_create, bare_change }
    }
}

/// Seconds for a bare client, as the set's account, to apply copies of these objects in `ns`.
fn apply(ns: &Namespace, rows: &[(Value, Value)], edit: usize) -> f64 {
    let api = ns.api().with_token(&ns.cluster.token("flux-system", "valfold"));
    let account = format!("system:serviceaccount:{}:default", ns.name);
    let write = |object: &Value| {
        let (old, kind) = (&object["metadata"], text(&object["kind"]));
        let metadata = json!({"name": old["name"], "labels": old["labels"], "annotations": old["annotations"]});
        let mut body = json!({"apiVersion": object["apiVersion"], "kind": kind, "metadata": metadata, "spec": object["spec"]});
        body["spec"]["values"]["edit"] = json!(edit);
        let path = api.path_of(&ns.name, &body) + "?fieldManager=floor&force=true";
        load::write(&api, "PATCH", &path, "application/apply-patch+yaml", &body)
            .header("impersonate-user", &account)
    };
    let chains: Vec<_> =
        rows.iter().map(|(layer, release)| vec![write(layer), write(release)]).collect();
    let start = Instant::now();
    load::send(chains.into_iter());
    start.elapsed().as_secs_f64()
}

fn measure_templates(run: &mut Run, size: usize) {
    for (subject, templated) in [(VALFOLD, true), (PLAIN, false)] {
        let mut fleet = Fleet::new(&meter::cluster(), &run.corpus, size);
        if templated {
            fleet.use_templates();
        }
        let (controller, phase, _) = fleet.cold_start();
        phase.until_idle(&controller);
        let change = |_| {
            let phase = fleet.change_all(&controller);
            (phase.until_published(size), phase.until_idle(&controller))
        };
        let (seconds, cpu): (Vec<f64>, Vec<f64>) = (0..REPEATS).map(change).unzip();
        run.figures.record(
            TEMPLATED,
            size,
            subject,
            &[(Seconds, median(seconds)), (CpuSeconds, median(cpu))],
        );
    }
}
