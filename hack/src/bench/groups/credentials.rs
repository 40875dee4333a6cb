//! Generated credentials from a cold start, beside a bare client that makes the same three writes.

use std::time::Instant;

use serde_json::{Value, json};

use crate::check::Against::OwnFloor;
use crate::check::Check;
use crate::check::Size::Any;
use crate::figures::Measure::Seconds;
use crate::figures::{VALFOLD, median};
use crate::floor;
use crate::harness::{Namespace, SHARD_LABEL, text};
use crate::load::{self, JSON, MERGE_PATCH};
use crate::meter::{self, PATIENCE, Phase};
use crate::run::{Group, Run};

const PASSWORD_ROW: &str = "passwords";
const KEY_PAIR_ROW: &str = "key-pairs";
/// All signed by one CA, which is there before the clock starts.
const CERTIFICATE_ROW: &str = "certificates";

pub const PASSWORDS: Group = Group {
    sizes: &[1000],
    measure: |run, size| measure(run, size, PASSWORD_ROW, "GeneratedPassword", &json!({})),
    checks: &[Check::new(PASSWORD_ROW, Seconds, OwnFloor, &[(Any, 1.5)])],
};

pub const KEY_PAIRS: Group = Group {
    sizes: &[100],
    measure: |run, size| measure(run, size, KEY_PAIR_ROW, "GeneratedKeyPair", &json!({})),
    checks: &[Check::new(KEY_PAIR_ROW, Seconds, OwnFloor, &[(Any, 1.5)])],
};

pub const CERTIFICATES: Group = Group {
    sizes: &[100],
    measure: |run, size| {
        let spec = json!({"issuerRef": {"name": "ca"}, "dnsNames": ["webhook.apps.svc"]});
        measure(run, size, CERTIFICATE_ROW, "GeneratedCertificate", &spec);
    },
    checks: &[Check::new(CERTIFICATE_ROW, Seconds, OwnFloor, &[(Any, 1.5)])],
};

fn measure(run: &mut Run, size: usize, row: &str, kind: &str, spec: &Value) {
    let cluster = meter::cluster();
    let (ours, bare): (Vec<f64>, Vec<f64>) =
        (0..meter::repeats(size)).map(|_| sample(&cluster.namespace(), size, kind, spec)).unzip();
    run.figures.record(row, size, VALFOLD, &[(Seconds, median(ours))]);
    run.figures.record(row, size, floor::NAME, &[(Seconds, median(bare))]);
}

/// The seconds of valfold and of the floor.
fn sample(ns: &Namespace, size: usize, kind: &str, spec: &Value) -> (f64, f64) {
    let manifest = |kind: &str, name: &str, spec: &Value| {
        let metadata = json!({"name": name, "labels": {SHARD_LABEL: ns.shard}});
        json!({"apiVersion": "valfold.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec})
    };
    let fill = |ns: &Namespace| {
        load::create(ns, (0..size).map(|number| manifest(kind, &format!("it-{number}"), spec)));
    };
    {
        let _controller = ns.controller(&[]);
        ns.apply_json(manifest("GeneratedCertificate", "ca", &json!({"isCA": true}))).until_ready();
    }
    fill(ns);
    let launch = ns.launch(&[]);
    let phase = Phase::begin(&ns.cluster);
    let controller = launch.spawn();
    let seconds = phase.until(size, PATIENCE, |write| write.resource.ends_with("/status"));
    let seconds = seconds.expect("valfold makes every credential");
    phase.until_idle(&controller);
    drop(controller);

    let fresh = ns.sibling("floor");
    fill(&fresh);
    let bare = repeat_writes(ns, &fresh, kind);
    // Or the next start would list them.
    for (done, kind) in [ns, &fresh].into_iter().flat_map(|ns| [(ns, "Secret"), (ns, kind)]) {
        assert!(ns.api().delete(&ns.api().collection(kind, &done.name)).is_ok());
    }
    (seconds, bare)
}

/// Seconds to write in `fresh` what valfold wrote in `done`.
fn repeat_writes(done: &Namespace, fresh: &Namespace, kind: &str) -> f64 {
    let api = done.api().with_token(&done.cluster.token("flux-system", "valfold"));
    let mut objects = done.list(kind);
    objects.retain(|object| object["metadata"]["name"] != "ca");
    let chain = |object: &Value| {
        assert!(crate::harness::is_ready(object), "{object}");
        let name = text(&object["metadata"]["name"]);
        let mut secret = done.object("Secret", name).get();
        secret["metadata"] =
            json!({"name": name, "annotations": secret["metadata"]["annotations"]});
        let mark = json!({"metadata": {"annotations": object["metadata"]["annotations"]}});
        let status = json!([{"op": "add", "path": "/status", "value": object["status"]}]);
        let path = fresh.object(kind, name).path;
        vec![
            load::write(&api, "POST", &api.collection("Secret", &fresh.name), JSON, &secret),
            load::write(&api, "PATCH", &path, MERGE_PATCH, &mark),
            load::write(
                &api,
                "PATCH",
                &format!("{path}/status"),
                "application/json-patch+json",
                &status,
            ),
        ]
    };
    let chains: Vec<_> = objects.iter().map(chain).collect();
    let start = Instant::now();
    load::send(chains.into_iter());
    start.elapsed().as_secs_f64()
}
