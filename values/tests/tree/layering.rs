//! List rules, target paths, allowed paths and differences.

use std::sync::Arc;

use valfold_values::{
    Error, ErrorKind, ListRule, Node, Path, PathPattern, Strategy, Value, check_allowed, diff,
    merge, merge_at,
};

use super::{assert_contains, read};

fn rule(path: &str, strategy: Strategy) -> ListRule {
    ListRule { path: path.parse().unwrap(), strategy, key: Some("name".into()) }
}

fn layered(layers: &[&str], rules: &[ListRule]) -> Result<Node, Error> {
    let mut merged = read("");
    layers.iter().try_for_each(|layer| merge(&mut merged, &read(layer), rules))?;
    Ok(merged)
}

fn set(base: &str, path: &str, value: &str, rules: &[ListRule]) -> Result<Node, Error> {
    let mut node = read(base);
    let value = read(&format!("v: {value}"));
    merge_at(&mut node, &path.parse().unwrap(), value.get("v").unwrap(), rules).map(|()| node)
}

#[test]
fn untouched_subtrees_are_shared() {
    let base = read("{kept: {a: 1}, edited: {a: 1}}");
    let mut merged = base.clone();
    merge(&mut merged, &read("edited: {a: 2}"), &[]).unwrap();
    let kept = |node: &Node| match &node.get("kept").unwrap().value {
        Value::Map(map) => Arc::as_ptr(map),
        _ => panic!("not a map"),
    };
    assert_eq!(kept(&base), kept(&merged));
    assert_eq!(base, read("{kept: {a: 1}, edited: {a: 1}}"));
}

#[test]
fn lists_append_prepend_and_reset() {
    let rules = [
        rule("*.args", Strategy::Append),
        rule("b.args", Strategy::Prepend),
        rule("c.args", Strategy::Replace),
    ];
    let layers = [
        "{a: {args: [1]}, b: {args: [1]}, c: {args: [1]}, d: {args: [1]}, other: [1]}",
        "d: {args: null}",
        "{a: {args: [2, 3]}, b: {args: [2, 3]}, c: {args: [2]}, d: {args: [2]}, other: [2]}",
    ];
    let expected =
        "{a: {args: [1, 2, 3]}, b: {args: [2, 3, 1]}, c: {args: [2]}, d: {args: [2]}, other: [2]}";
    assert_eq!(layered(&layers, &rules).unwrap(), read(expected));
}

#[test]
fn items_merge_by_key_in_place() {
    let rules = [rule("pods", Strategy::Merge), rule("pods[*].env", Strategy::Merge)];
    let layers = [
        "pods: [{name: a, env: [{name: A, v: 1}, {name: B}]}, {name: b}, {name: 80}]",
        "pods: [{name: '80'}, {name: b, $patch: delete}, {name: 80.0, v: 1},
                {name: a, env: [{name: B, $patch: delete}, {name: A, w: 2}]}]",
    ];
    let expected =
        "pods: [{name: a, env: [{name: A, v: 1, w: 2}]}, {name: 80, v: 1}, {name: '80'}]";
    assert_eq!(layered(&layers, &rules).unwrap(), read(expected));
}

#[test]
fn items_of_one_list_that_share_a_key_are_never_folded() {
    let merged = |layers: &[&str]| layered(layers, &[rule("l", Strategy::Merge)]);
    let (one, two) = ("l:\n- {name: a}", "\n\nl:\n- {name: a, v: 1}\n- {name: a, v: 2}");
    let (other, delete) = ("l: [{name: b}]", "l: [{name: a, $patch: delete}]");
    let both = "{name: a, v: 1}, {name: a, v: 2}";
    assert_eq!(merged(&[two, other]), Ok(read(&format!("l: [{both}, {{name: b}}]"))));
    assert_eq!(merged(&[other, two]), Ok(read(&format!("l: [{{name: b}}, {both}]"))));
    let anew = format!("l: [{{name: a, $patch: delete}}, {both}]");
    assert_eq!(merged(&[one, &anew]), Ok(read(two)));
    for (layers, expected) in [
        (
            [two, one],
            "a.yaml:2: l is merged by 'name', and this item matches both a.yaml:4 and a.yaml:5",
        ),
        ([two, delete], "matches both a.yaml:4 and a.yaml:5"),
        (
            [one, two],
            "a.yaml:5: l is merged by 'name', and this item and a.yaml:4 both match a.yaml:2",
        ),
    ] {
        assert_contains(&merged(&layers).unwrap_err().to_string(), &[expected]);
    }
}

#[test]
fn a_deletion_never_reaches_the_output() {
    let rules = [rule("a.*.env", Strategy::Merge)];
    let env = "env: [{name: A, $patch: delete}, {name: B}]";
    for (layer, expected) in [
        (format!("a: {{b: {{{env}}}}}"), "a: {b: {env: [{name: B}]}}"),
        (format!("a: [{{{env}}}]"), "a: [{env: [{name: B}]}]"),
    ] {
        assert_eq!(layered(&[&layer], &rules).unwrap(), read(expected));
        assert_eq!(layered(&["a: 1", &layer], &rules).unwrap(), read(expected));
    }
    assert_eq!(
        set("", "a.b", &format!("{{{env}}}"), &rules).unwrap(),
        read("a: {b: {env: [{name: B}]}}")
    );
    assert!(set("", "a.b.env[0]", "{name: A, $patch: delete}", &rules).is_err());
}

#[test]
fn what_a_rule_cannot_merge_is_named_with_its_line() {
    for (layer, parts) in [
        ("env:\n- name: a\n- value: 1", ["a.yaml:3", "'name', which this item lacks"]),
        ("env:\n- text", ["a.yaml:2", "which this item lacks"]),
        ("env:\n- name: [a]", ["a.yaml:2", "must be a string"]),
        ("env:\n- name: a\n  $patch: replace", ["a.yaml:3", "can only be 'delete'"]),
        ("x: 1\nenv: {a: 1}", ["a.yaml:2", "env is a map"]),
    ] {
        let error = layered(&[layer], &[rule("env", Strategy::Merge)]).unwrap_err();
        assert_contains(&error.to_string(), &parts);
    }
}

#[test]
fn a_huge_index_is_refused() {
    for path in ["a[18446744073709551615]", "a[1001]", "a[600][600]"] {
        assert_eq!(set("", path, "1", &[]).unwrap_err().kind, ErrorKind::Limit, "{path}");
    }
}

#[test]
fn paths_print_as_they_are_read() {
    for text in ["a", "a.b[0][1].c", r"a\.b.c\[0].\\\=\,", "[0].a", r"\*", "é.世"] {
        assert_eq!(text.parse::<Path>().unwrap().to_string(), text);
    }
    for text in ["", ".", "a.", "a..b", "a[", "a[-1]", "a[*]", "a[0]b", "a=b", "a\\", "a.[0]"] {
        assert!(text.parse::<Path>().is_err(), "{text}");
    }
    let matches = |pattern: &str, path: &str| {
        pattern.parse::<PathPattern>().unwrap().matches(&path.parse().unwrap())
    };
    assert!(matches("a.*.c", "a.b.c") && matches("a.*.c", "a[3].c") && matches(r"\*", "*"));
    assert!(!matches("a.*", "a.b.c") && !matches("a.*", "a") && !matches(r"\*", "a"));
}

#[test]
fn a_layer_stays_within_its_allowed_paths() {
    let allowed = ["image.tag", "labels.*", "list.*.v"].map(|text| text.parse().unwrap());
    let check = |base: &str, target: &str, over: &str| {
        let target = target.parse::<Path>().ok();
        let over = read(&format!("v: {over}"));
        check_allowed(&read(base), target.as_ref(), over.get("v").unwrap(), &allowed)
    };
    let base = "{image: {name: a, tag: b}, list: [{v: 1}], other: {k: 1}}";
    for (base, target, over) in [
        (base, "", "{}"),
        (base, "", "{image: {tag: null}, labels: {a: {b: 1}}}"),
        (base, "", "{labels: {}, other: {}}"),
        (base, "image", "{tag: c}"),
        (base, "list[0].v", "2"),
        ("image: null", "", "{image: {tag: c}}"),
    ] {
        assert_eq!(check(base, target, over), Ok(()), "{target} {over}");
    }
    for (base, target, over, path) in [
        (base, "", "{image: {tag: c, name: a}}", "image.name"),
        (base, "", "{image: null}", "image"),
        (base, "", "{image: text}", "image"),
        (base, "", "{labels: null}", "labels"),
        (base, "", "{new: {}}", "new"),
        (base, "", "{list: [{v: 2}]}", "list"),
        (base, "", "{list: {x: {v: 2}}}", "list"),
        (base, "list[5].v", "2", "list"),
        (base, "other.k", "2", "other.k"),
        ("", "list[0].v", "2", "list"),
        ("list: [text]", "list[0].v", "2", "list[0]"),
        ("image: text", "", "{image: {tag: c}}", "image"),
        ("image: text", "image.tag", "c", "image"),
        ("image: null", "", "{image: {}}", "image"),
    ] {
        let error = check(base, target, over).unwrap_err();
        assert_eq!(error.kind, ErrorKind::NotAllowed);
        assert_contains(&error.message, &[&format!("replace {path};")]);
    }
}

#[test]
fn a_diff_names_the_smallest_changed_paths() {
    let old = read("{same: 1, gone: {a: 1}, m: {k: 1}, l: [1, {k: 1}], longer: [1]}");
    let new = read("{same: 1.0, new: null, m: {k: 2}, l: [1, {k: 2}], longer: [1, 2]}");
    let changes = diff(&old, &new);
    let lines = changes.iter().map(|c| format!("{} {:?} {:?}", c.path, c.old, c.new));
    let expected = [
        r#"gone Some({"a": 1}) None"#,
        "l[1].k Some(1) Some(2)",
        "longer Some([1]) Some([1, 2])",
        "m.k Some(1) Some(2)",
        "new None Some(null)",
    ];
    assert_eq!(lines.collect::<Vec<_>>(), expected);
}
