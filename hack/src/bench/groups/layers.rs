//! Layers other than plain files, each at two sizes, to show that their cost grows in proportion.

use serde_json::{Value, json};

use super::command_line::time;
use crate::check::Against::{Nothing, Peer, PerStackAt};
use crate::check::Check;
use crate::check::Size::Any;
use crate::figures::Measure::{Reconciles, Seconds};
use crate::figures::VALFOLD;
use crate::harness::{Controller, Namespace, Scratch, isolated, run, tool, valfold_binary};
use crate::load;
use crate::meter::{self, PATIENCE, Phase};
use crate::run::{Group, Run};

/// From the controller's start until one stack that selects all the ConfigMaps is published. Its
/// reconciles are those of other stacks after an edit of one match.
const SELECTOR: &str = "selector";
/// The same for as many stacks as ConfigMaps, each with an `objects` layer.
const OBJECTS: &str = "object-layers";
/// `valfold render` of two lists that merge by key.
const MERGE: &str = "merge-by-key";
/// `valfold render` of encrypted files, beside `sops decrypt` of each.
const DECRYPT: &str = "decrypt";
const SOPS: &str = "sops";
/// `valfold render` of one file with that many variables, beside Flux filling in its text.
const SUBSTITUTE: &str = "substitute";
const ENVSUBST: &str = "flux envsubst";

const IN_PROPORTION: &[(crate::check::Size, f64)] = &[(Any, 1.25)];

pub const IN_CLUSTER: Group = Group {
    sizes: &[100, 1000],
    measure: |run, size| {
        [SELECTOR, OBJECTS].into_iter().for_each(|row| in_cluster(run, size, row));
    },
    checks: &[
        Check::new(SELECTOR, Seconds, PerStackAt(100), IN_PROPORTION),
        Check::new(SELECTOR, Reconciles, Nothing, &[(Any, 0.0)]),
        Check::new(OBJECTS, Seconds, PerStackAt(100), IN_PROPORTION),
        Check::new(OBJECTS, Reconciles, Nothing, &[(Any, 0.0)]),
    ],
};

pub const LISTS: Group = Group {
    sizes: &[1000, 10_000],
    measure: merge_by_key,
    checks: &[Check::new(MERGE, Seconds, PerStackAt(1000), IN_PROPORTION)],
};

pub const ENCRYPTED: Group = Group {
    sizes: &[100, 1000],
    measure: decrypt,
    checks: &[
        Check::new(DECRYPT, Seconds, PerStackAt(100), IN_PROPORTION),
        Check::new(DECRYPT, Seconds, Peer(SOPS), &[(Any, 0.2)]),
    ],
};

pub const VARIABLES: Group = Group {
    sizes: &[1000, 10_000],
    measure: substitute,
    checks: &[
        Check::new(SUBSTITUTE, Seconds, PerStackAt(1000), IN_PROPORTION),
        Check::new(SUBSTITUTE, Seconds, Peer(ENVSUBST), &[]),
    ],
};

const READER: &str = "
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: it},
 rules: [{apiGroups: [''], resources: [configmaps], verbs: [get, list, watch]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: it},
 roleRef: {kind: Role, name: it}, subjects: [{kind: ServiceAccount, name: default}]}
";

fn in_cluster(run: &mut Run, size: usize, row: &str) {
    if !run.wants(row) {
        return;
    }
    let ns = meter::cluster().namespace();
    ns.apply(READER);
    let name = |number: usize| format!("it-{number}");
    let config_map = |number| {
        let metadata =
            json!({"name": name(number), "labels": {"group": "all", "only": name(number)}});
        let data = json!({"values.yaml": format!("part{number}: {{enabled: true}}")});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    };
    load::create(&ns, (0..=size).map(config_map));
    let layers: Vec<Value> = if row == SELECTOR {
        let bystander = json!({"only": name(size)});
        [json!({"group": "all"}), bystander]
            .map(|labels| json!({"sourceSelector": {"matchLabels": labels}}))
            .into()
    } else {
        let objects = |number| json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name(number), "jsonPath": "$.data"});
        (0..size).map(|number| json!({"objects": objects(number), "targetPath": "fact"})).collect()
    };
    let stack = |(number, layer)| {
        ns.stack_manifest(&name(number), json!({"layers": [layer], "settle": "0s"}))
    };
    load::create(&ns, layers.iter().enumerate().map(stack));

    let launch = ns.launch(&[]);
    let phase = Phase::begin(&ns.cluster);
    let controller = launch.spawn();
    let seconds = phase.until(layers.len(), PATIENCE, |write| write.resource == "secrets");
    phase.until_idle(&controller);
    let woken = others_woken(&ns, &controller, &name(0));
    let seconds = seconds.expect("valfold publishes every stack");
    run.figures.record(row, size, VALFOLD, &[(Seconds, seconds), (Reconciles, woken)]);
}

/// Edits the ConfigMap `name`, which the stack of that name reads, and counts other stacks' passes.
fn others_woken(ns: &Namespace, controller: &Controller, name: &str) -> f64 {
    let passes = || -> f64 {
        let page = controller.metrics();
        let counts: Vec<_> = page
            .lines()
            .filter(|line| line.starts_with("gotk_reconcile_duration_seconds_count"))
            .collect();
        assert!(!counts.is_empty(), "{page}");
        let others = counts.iter().filter(|line| !line.contains(&format!("{name:?}")));
        others.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    };
    let (before, phase) = (passes(), Phase::begin(&ns.cluster));
    ns.object("ConfigMap", name).patch(json!({"data": {"values.yaml": "edited: true"}}));
    phase
        .until(1, PATIENCE, |write| write.resource == "secrets")
        .expect("valfold publishes the edit");
    phase.until_idle(controller);
    passes() - before
}

/// Seconds to render a stack of all files in `folder`'s `repo`, with `more` in its spec.
fn render(folder: &Scratch, mut more: Value) -> f64 {
    more.as_object_mut().unwrap().entry("layers").or_insert(json!([{"valuesFiles": ["*.yaml"]}]));
    let stack = json!({"apiVersion": "valfold.dev/v1alpha1", "kind": "ValueStack", "metadata": {"name": "it"}, "spec": more});
    folder.write("manifests/stack.json", stack.to_string().as_bytes());
    let mut valfold = isolated(&valfold_binary());
    valfold.current_dir(folder.path()).args([
        "render",
        "manifests",
        "--source=repo=repo",
        "--secrets=show",
    ]);
    time(&mut valfold, 5)
}

fn substitute(run: &mut Run, size: usize) {
    let line =
        |number| format!("part{number}: {{host: \"a.${{HOST}}\", size: ${{SIZE:={number}}}}}\n");
    let folder = Scratch::with(&[("repo/values.yaml", &String::from_iter((0..size).map(line)))]);
    let spec = json!({
        "variables": [{"values": {"HOST": "example.com"}}],
        "layers": [{"valuesFiles": ["values.yaml"], "substitute": true}],
    });
    run.figures.record(SUBSTITUTE, size, VALFOLD, &[(Seconds, render(&folder, spec))]);
    if run.wants_peers() {
        let mut shell = tool("sh");
        shell.args(["-c", "HOST=example.com exec flux envsubst --strict <repo/values.yaml"]);
        run.figures.record(
            SUBSTITUTE,
            size,
            ENVSUBST,
            &[(Seconds, time(shell.current_dir(folder.path()), 5))],
        );
    }
}

fn merge_by_key(run: &mut Run, size: usize) {
    let item =
        |number: usize, field: &str| format!("  - name: item-{number}\n    {field}: {number}\n");
    let base: String = (0..size).map(|number| item(number, "port")).collect();
    let overlay: String = (0..size).rev().map(|number| item(number, "weight")).collect();
    let folder = Scratch::with(&[
        ("repo/1.yaml", &format!("items:\n{base}")),
        ("repo/2.yaml", &format!("items:\n{overlay}")),
    ]);
    let lists = json!({"lists": [{"path": "items", "strategy": "merge", "key": "name"}]});
    run.figures.record(MERGE, size, VALFOLD, &[(Seconds, render(&folder, lists))]);
}

fn decrypt(bench: &mut Run, size: usize) {
    let folder = Scratch::with(&[]);
    let identity = run(&mut tool("age-keygen"), "").ok();
    let recipient = run(tool("age-keygen").arg("-y"), &identity).ok();
    let encrypt = |number| {
        let plain = format!("app{number}:\n  user: user-{number}\n  password: password-{number}\n");
        let file = folder.write(&format!("repo/{number}.yaml"), plain.as_bytes());
        run(tool(SOPS).args(["encrypt", "--in-place", "--age", recipient.trim(), &file]), "").ok();
        file
    };
    let files: Vec<String> = (0..size).map(encrypt).collect();
    let key = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}, "stringData": {"identity.agekey": identity}});
    folder.write("manifests/key.json", key.to_string().as_bytes());

    let decryption = json!({"decryption": {"provider": "sops", "secretRef": {"name": "key"}}});
    bench.figures.record(DECRYPT, size, VALFOLD, &[(Seconds, render(&folder, decryption))]);
    if bench.wants_peers() {
        let one = |file: &String| {
            time(tool(SOPS).env("SOPS_AGE_KEY", &identity).args(["decrypt", file]), 1)
        };
        bench.figures.record(DECRYPT, size, SOPS, &[(Seconds, files.iter().map(one).sum())]);
    }
}
