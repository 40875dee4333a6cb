//! `valfold explain` on manifests and a checkout.

use std::collections::BTreeMap;

use super::*;

const EXPLAIN: &str = "explain m.yaml --source repo=.";

/// By path: `file:line`, then each overridden value with its file.
fn histories(folder: &Scratch) -> BTreeMap<String, String> {
    let report = yaml(&valfold_in(folder, &format!("{EXPLAIN} -o json")).ok());
    let history = |value: &Value| {
        let mut history = format!("{}:{}", text(&value["file"]), value["line"]);
        for (word, field) in [("over", "overrides"), ("hidden by", "hiddenBy")] {
            for other in value[field].as_array().unwrap() {
                history += &format!(" {word} {} {}", other["value"], text(&other["file"]));
            }
        }
        (text(&value["path"]).to_owned(), history)
    };
    report["stacks"][0]["values"].as_array().unwrap().iter().map(history).collect()
}

#[test]
fn each_value_has_its_line_and_what_it_overrode() {
    let folder = Scratch::with(&[
        ("m.yaml", &stack_of("web", "a.yaml, b.yaml, c.yaml")),
        ("a.yaml", "replicas: 1\nimage:\n  name: web\n  tag: v1\nargs: [x]\ntls: {port: 1}\n"),
        ("b.yaml", "image: {tag: v2}\nreplicas: 2\ntls: null\n"),
        ("c.yaml", "# why\nreplicas: 3\nargs: [z]\n"),
    ]);
    let found = histories(&folder);
    assert_eq!(found["replicas"], "c.yaml:2 over 2 b.yaml over 1 a.yaml");
    assert_eq!(found["image.name"], "a.yaml:3");
    assert_eq!(found["image.tag"], r#"b.yaml:1 over "v1" a.yaml"#);
    assert_eq!(found["args"], r#"c.yaml:3 over ["x"] a.yaml"#);
    assert_eq!(found["args[0]"], "c.yaml:3");
    assert_eq!(found["tls"], r#"b.yaml:3 over {"port":1} a.yaml"#);

    let one = valfold_in(&folder, &format!("{EXPLAIN} --key image.tag")).ok();
    assert_contains(&one, &["tag: v2", "repo b.yaml:1", "overrides v1 from [0] repo a.yaml:4"]);
    assert!(!one.contains("replicas") && !one.contains("name:"), "{one}");
    let removed = negative(valfold_in(&folder, &format!("{EXPLAIN} --key tls.port")));
    assert_contains(&removed, &["tls: null", "overrides {port: 1}"]);
}

#[test]
fn items_are_followed_through_every_list_strategy() {
    let spec = "
        layers:
          - {GIT, valuesFiles: [a.yaml, b.yaml]}
          - {GIT, valuesFiles: [c.yaml], targetPath: 'hosts[1]'}
        lists:
          - {path: env, strategy: merge, key: name}
          - {path: first, strategy: prepend}
          - {path: last, strategy: append}";
    let a =
        "env:\n- {name: A, value: a}\n- {name: B, value: b}\nfirst: [1]\nlast: [1]\nhosts: [p, q]";
    let b = "env:\n- {name: A, $patch: delete}\n- {name: C}\n- {name: B, value: c}\nfirst: [2]\nlast: [2]";
    let folder = Scratch::with(&[
        ("m.yaml", &stack("web", spec)),
        ("a.yaml", a),
        ("b.yaml", b),
        ("c.yaml", "r"),
    ]);
    let found = histories(&folder);
    for (path, history) in [
        ("env[0].name", "a.yaml:3"),
        ("env[0].value", r#"b.yaml:4 over "b" a.yaml"#),
        ("env[1].name", "b.yaml:3"),
        ("first[0]", "b.yaml:5"),
        ("first[1]", "a.yaml:4"),
        ("last[0]", "a.yaml:5"),
        ("last[1]", "b.yaml:6"),
        ("hosts[0]", "a.yaml:6"),
        ("hosts[1]", r#"c.yaml:1 over "q" a.yaml"#),
    ] {
        assert_eq!(found[path], history, "{path}");
    }
    assert_contains(&valfold_in(&folder, EXPLAIN).ok(), &["deletes {name: A, value: a}"]);
}

#[test]
fn items_that_share_a_key_and_items_made_anew_keep_their_own_lines() {
    let spec = "
        layers: [{GIT, valuesFiles: [a.yaml, b.yaml]}]
        lists: [{path: l, strategy: merge, key: k}]";
    let folder = Scratch::with(&[
        ("m.yaml", &stack("web", spec)),
        ("a.yaml", "l:\n- {k: 1, v: a}\n- {k: 2, v: b}\n- {k: 2, v: c}\n- {k: 3}"),
        ("b.yaml", "l:\n- {k: 1, $patch: delete}\n- {k: 1, v: a}\n- {k: 3}"),
    ]);
    let found = histories(&folder);
    let places = ["l[0].v", "l[1].v", "l[2].k", "l[3].v"].map(|path| &found[path]);
    assert_eq!(places, ["a.yaml:3", "a.yaml:4", "a.yaml:5", "b.yaml:3"]);
    let redundant = valfold_in(&folder, &format!("{EXPLAIN} --redundant")).ok();
    assert_eq!(redundant, "GitRepository/repo b.yaml:4: l[2]: {k: 3}\n");
}

#[test]
fn a_release_hides_keys_by_its_values_and_by_later_entries_only() {
    let entries = "[{kind: Secret, name: early}, {kind: Secret, name: web-values}, {kind: Secret, name: late}]";
    let manifests = stack_of("web", "a.yaml")
        + &release("web", &format!("{{valuesFrom: {entries}, values: {{map: {{b: 9}}}}}}"))
        + &secret("early", "a: hunter2")
        + &secret("late", "c: hunter2");
    let folder =
        Scratch::with(&[("m.yaml", &manifests), ("a.yaml", "{a: 1, map: {a: 1, b: 1}, c: 1}")]);
    let found = histories(&folder);
    assert_eq!([&found["a"], &found["map.a"]], ["a.yaml:1", "a.yaml:1"]);
    assert_eq!(found["map.b"], "a.yaml:1 hidden by 9 spec.values");
    assert_eq!(found["c"], r#"a.yaml:1 hidden by "***" values.yaml"#);
    let shown = valfold_in(&folder, EXPLAIN).ok();
    assert_contains(&shown, &["HelmRelease/web gets 9 from spec.values", "*** from Secret/late"]);
}

#[test]
fn secret_values_are_masked_in_force_and_overridden() {
    let spec = "layers: [{values: {same: hunter2}}, {sourceRef: {kind: Secret, name: s}}, {values: {old: x}}]";
    let values = "{old: [swordfish], text: \"swordfish\\nswordfish\", pin: 90210, same: hunter2}";
    let folder = Scratch::with(&[("m.yaml", &(stack("web", spec) + &secret("s", values)))]);
    for flags in ["", " -o json", " --redundant", " --redundant -o json"] {
        let output = valfold_in(&folder, &format!("explain m.yaml{flags}"));
        let all = output.stderr.clone() + &output.ok();
        assert!(["swordfish", "90210", "repeats"].iter().all(|it| !all.contains(it)), "{all}");
        assert_eq!(all.contains("***"), !flags.contains("redundant"), "{all}");
    }
}

#[test]
fn a_line_is_redundant_only_if_no_stack_needs_it() {
    let manifests =
        stack_of("one", "a.yaml, shared.yaml") + &stack_of("two", "b.yaml, shared.yaml");
    let folder = Scratch::with(&[
        ("m.yaml", &manifests),
        ("a.yaml", "{p: 1, q: 1, map: {k: 1}, flow: {k: 1}, anchor: {k: 1}}"),
        ("b.yaml", "{p: 1, q: 2, map: {k: 1}, flow: {k: 1}, anchor: {k: 1}}"),
        (
            "shared.yaml",
            "p: 1\nq: 1\nmap:\n  k: 1\nflow: {k: 1, l: 2}\nanchor: &x\n  k: 1\nalias: *x\n",
        ),
    ]);
    assert_eq!(
        valfold_in(&folder, &format!("{EXPLAIN} --redundant")).ok(),
        "GitRepository/repo shared.yaml:1: p: 1\nGitRepository/repo shared.yaml:3: map: {k: 1}\n"
    );
}

#[test]
#[ignore = "needs the corpus"]
fn on_the_corpus_the_text_reads_back_as_the_merged_values() {
    let corpus = corpus::load().expect("the corpus is in ../shared/corpus");
    let root = repo_path("../shared/corpus");
    let sample = Vec::from_iter(corpus.stacks.iter().step_by(5));
    let manifests = sample.iter().map(|it| stack_of(&it.name, &it.files.join(", ")));
    let folder = Scratch::with(&[("m.yaml", &manifests.collect::<String>())]);
    let explained =
        valfold_in(&folder, &format!("explain m.yaml --source repo={}", root.display())).ok();
    let parts = Vec::from_iter(explained.split("# ValueStack/default/").skip(1));
    assert_eq!(parts.len(), sample.len());
    for part in parts {
        let (title, body) = part.split_once('\n').unwrap();
        let stack = sample.iter().find(|it| title.starts_with(&format!("{} ", it.name))).unwrap();
        let merged = run(command_in(&folder).args(["merge", "-", "-o", "json"]), body).ok();
        assert_eq!(corpus::hash(&serde_json::from_str(&merged).unwrap()), stack.sha256, "{title}");
    }
}
