//! Real Helm judges the tree of values. The crate in `values/` has the other tests.

#[path = "../../../values/tests/tree/support.rs"]
mod support;

pub use support::{as_helm_holds, origin, read};
use support::{cases, files, fold};
use valfold::values::{Limits, Node, Value as Tree, emit_json, emit_yaml, merge_at};

use crate::harness::{Scratch, helm_values, run, text, tool, yaml};

#[test]
fn real_helm_reads_every_case_back_from_both_formats() {
    let accepted = cases()
        .into_iter()
        .filter_map(|case| Some((text(&case["name"]).into(), fold(&files(&case)).ok()?)));
    let mut all: valfold::values::Map = accepted.collect();
    let whole =
        |all| Node::empty_map(origin("all")).with_value(Tree::Map(std::sync::Arc::new(all)));
    let check = |node: &Node, output: String| {
        assert_eq!(read(&output), *node);
        let seen =
            Node::from_json(&helm_values("", &[&output]), origin(""), false, Limits::default());
        for (name, seen) in seen.unwrap().as_map().unwrap() {
            // Helm's JSON spells negative zero `-0`, which is read as an integer here.
            let spell =
                |node: &Node| as_helm_holds(&node.to_json()).to_string().replace("\"-0.0", "\"0.0");
            assert_eq!(spell(seen), spell(node.get(name).unwrap()), "{name}");
        }
    };
    let node = whole(all.clone());
    check(&node, emit_yaml(&node, usize::MAX).unwrap());

    // JSON has no way to write a key of over 1024 characters that a YAML reader accepts.
    all.retain(|name, _| !name.starts_with("key/long"));
    let node = whole(all);
    check(&node, emit_json(&node, usize::MAX).unwrap());
}

#[test]
fn a_target_path_means_what_it_does_to_helm() {
    let base = "{a: [{b: 1, c: 2}, text], s: text, m: {k: 1}}";
    let chart = Scratch::with(&[
        ("Chart.yaml", "{apiVersion: v2, name: judge, version: 0.0.0}"),
        ("templates/values.yaml", "values: {{ mustToJson .Values }}"),
        ("base.yaml", base),
    ]);
    for path in ["a[0].b", "a[1].b", "a[3]", "new[1][1].k", r"m.x\.y\,z", "s.k", "m[0]", "a.k"] {
        let mut helm = tool("helm");
        helm.args(["template", &chart.join(""), "-f", &chart.join("base.yaml")]);
        let output = run(helm.args(["--set", &format!("{path}=v")]), "");
        let expected = (output.code == 0).then(|| yaml(&output.stdout)["values"].clone());
        let mut node = read(base);
        let merged =
            merge_at(&mut node, &path.parse().unwrap(), read("v: v").get("v").unwrap(), &[]);
        assert_eq!(merged.ok().map(|()| node.to_json()), expected, "{path}");
    }
}
