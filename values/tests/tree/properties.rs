//! Laws that hold for any tree and any text, tried from a fixed seed.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use valfold_values::Strategy::{Append, Merge, Prepend, Replace};
use valfold_values::{
    self as values, Edit, Indexes, Limits, ListRule, Node, Path, Step, check_allowed, diff,
    emit_json, emit_yaml, merge, merge_at, merge_observed,
};

use super::{origin, read};

const FRAGMENTS: &[&str] = &[
    "a",
    "b",
    "1",
    "0x",
    "e",
    "_",
    ".",
    "-",
    "+",
    "no",
    "null",
    "~",
    " ",
    "  ",
    "\n",
    "\n",
    "\r",
    "\t",
    ": ",
    ":",
    "- ",
    "? ",
    ",",
    "[",
    "]",
    "{",
    "}",
    "'",
    "\"",
    "\\",
    "#",
    "|",
    ">",
    "&a ",
    "*a",
    "*",
    "!",
    "!!str",
    "!!binary ",
    "!!timestamp ",
    "!<%",
    "%",
    "<<",
    "---",
    "...",
    "é",
    "🚀",
    "\u{85}",
    "\u{feff}",
    "\u{2028}",
];

fn awkward_text(longest: usize) -> impl Strategy<Value = String> {
    vec(select(FRAGMENTS), 0..longest).prop_map(|parts| parts.concat())
}

fn tree(key: BoxedStrategy<String>, leaf: BoxedStrategy<Value>) -> BoxedStrategy<Node> {
    let map = move |value| btree_map(key.clone(), value, 0..4).prop_map(Value::from_iter);
    let inner_map = map.clone();
    let value = leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![3 => inner_map(inner.clone()), 1 => vec(inner, 0..3).prop_map(Value::from)]
    });
    let node = |json| Node::from_json(&json, origin("tree"), false, Limits::default()).unwrap();
    map(value.boxed()).prop_map(node).boxed()
}

fn awkward_tree() -> BoxedStrategy<Node> {
    let text = prop_oneof![awkward_text(4), vec(any::<char>(), 0..4).prop_map(String::from_iter)];
    let leaf = prop_oneof![
        text.clone().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<Option<bool>>().prop_map(Value::from),
    ];
    tree(text.boxed(), leaf.boxed())
}

/// Few keys and values, so that two trees meet often.
fn small_tree() -> BoxedStrategy<Node> {
    let key = select(&["a", "b", "c"]).prop_map(String::from);
    tree(key.boxed(), any::<Option<bool>>().prop_map(Value::from).boxed())
}

fn merged(base: &Node, over: &Node, rules: &[ListRule]) -> Node {
    let mut node = base.clone();
    merge(&mut node, over, rules).unwrap();
    node
}

fn plainly_merged(base: &Value, over: &Value) -> Value {
    let (Value::Object(ours), Value::Object(theirs)) = (base, over) else { return over.clone() };
    let changed =
        theirs.iter().map(|(key, value)| (key.clone(), plainly_merged(&base[key], value)));
    ours.clone().into_iter().chain(changed).collect()
}

fn redo(root: &mut Value, path: &Path, edit: Edit) {
    let place = path.steps().iter().fold(root, |parent, step| match step {
        Step::Key(key) => &mut parent[key.as_str()],
        Step::Index(index) => &mut parent[index],
    });
    match edit {
        Edit::Added => assert!(place.is_null()),
        Edit::Combined => assert!(place.is_array()),
        Edit::Replaced { old, new } => {
            assert_eq!(std::mem::replace(place, new.to_json()), old.to_json())
        }
        Edit::Inserted(at) => {
            at.for_each(|at| place.as_array_mut().unwrap().insert(at, Value::Null))
        }
        Edit::Deleted(items) => {
            for (at, item) in items.into_iter().rev() {
                assert_eq!(place.as_array_mut().unwrap().remove(at), item.to_json());
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_is_emitted_reads_back_equal(node in awkward_tree()) {
        prop_assert_eq!(&read(&emit_yaml(&node, usize::MAX).unwrap()), &node);
        let json = emit_json(&node, usize::MAX).unwrap();
        prop_assert_eq!(&read(&json), &node);
        prop_assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), node.to_json());
    }

    #[test]
    fn any_text_is_read_or_refused(texts in vec(awkward_text(16), 20), bytes in vec(any::<u8>(), 0..12)) {
        let prefixed = texts.iter().flat_map(|text| [text.clone(), format!("a: {text}")]);
        for input in prefixed.map(String::into_bytes).chain([bytes]) {
            match values::parse(&input, origin("a"), false, Limits::default()) {
                Ok(node) => prop_assert_eq!(read(&emit_yaml(&node, usize::MAX).unwrap()), node),
                Err(error) => prop_assert!(error.line > 0, "{}", error),
            }
        }
        for path in texts.iter().filter_map(|text| text.parse::<Path>().ok()) {
            prop_assert!(path.to_string().parse::<Path>().is_ok());
        }
    }

    #[test]
    fn merging_follows_helms_rule(base in small_tree(), over in small_tree()) {
        let result = merged(&base, &over, &[]);
        prop_assert_eq!(result.to_json(), plainly_merged(&base.to_json(), &over.to_json()));
        prop_assert_eq!(&merged(&result, &over, &[]), &result);
        prop_assert_eq!(diff(&base, &result).is_empty(), base == result);

        let path = "*.*.*.unused".parse().unwrap();
        let idle = ListRule { path, strategy: values::Strategy::Append, key: None };
        prop_assert_eq!(merged(&base, &over, &[idle]), result);
    }

    #[test]
    fn the_edits_that_an_observer_hears_of_rebuild_the_result(
        layers in vec((vec((0..5, any::<bool>()), 0..3), select(&["", "m", "m.l[2].l", "l[0].k", "l[1]"])), 1..7),
        strategy in select(&[Replace, Append, Prepend, Merge]),
    ) {
        let rules = ["l", "m.l"].map(|path| ListRule { path: path.parse().unwrap(), strategy, key: Some("k".into()) });
        let (mut root, mut rebuilt) = (read(""), json!({}));
        // Kept indexes must give what a fresh search gives, whatever else edits the list.
        let (mut indexes, mut searched) = (Indexes::default(), read(""));
        for (number, (items, target)) in layers.into_iter().enumerate() {
            let item = |(key, deletes)| if deletes { json!({"k": key, "$patch": "delete"}) } else { json!({"k": key, "v": [number]}) };
            let layer = read(&json!({"l": Value::from_iter(items.into_iter().map(item))}).to_string());
            let layer = if target == "l[0].k" { read("k: 3").get("k").unwrap().clone() } else { layer };
            let target = target.parse().unwrap_or_default();
            let merged = merge_observed(&mut root, &target, &layer, &rules, &mut indexes, &mut |path, edit| redo(&mut rebuilt, path, edit));
            prop_assert_eq!(merged.is_ok(), merge_at(&mut searched, &target, &layer, &rules).is_ok());
            if merged.is_err() {
                break;
            }
            prop_assert_eq!(&root, &searched);
            prop_assert_eq!(&rebuilt, &root.to_json());
        }
    }

    #[test]
    fn an_allowed_layer_changes_no_other_value(
        base in small_tree(),
        over in small_tree(),
        target in select(&["", "a", "b", "a.b", "b[0]", "b[1].a"]),
    ) {
        let allowed = ["a.b", "a.c", "b.*.a", "c"].map(|text| text.parse().unwrap());
        let target: Path = target.parse().unwrap_or_default();
        if check_allowed(&base, Some(&target), &over, &allowed).is_ok() {
            let mut result = base.clone();
            merge_at(&mut result, &target, &over, &[]).unwrap();
            for change in diff(&base, &result) {
                let inside = allowed.iter().any(|pattern| pattern.covers(&change.path));
                let grew = match (&change.old, &change.new) {
                    (Some(old), Some(new)) if !old.is_null() => {
                        old.as_list().zip(new.as_list()).is_some_and(|(old, new)| new.starts_with(old))
                    }
                    _ => allowed.iter().any(|pattern| pattern.reaches_below(&change.path)),
                };
                prop_assert!(inside || grew, "{:?}", change);
            }
        }
    }
}
