//! These pin what the gate says, and what it refuses to do.

use std::net::TcpListener;

use valfold::api::{Reason, UnknownKeys};
use valfold::render::schema::{Gate, Release};
use valfold::values::{Limits, parse};

use super::{CheckAlone, chart_yaml, gate, load};
use crate::harness::{Scratch, Value, assert_contains, json};
use crate::render::values::{origin, read};

fn schema(schema: Value) -> Gate {
    gate(&[("values.schema.json", &schema.to_string())])
}

fn refusal(gate: &Gate, values: &str) -> String {
    gate.check_alone(&read(values), UnknownKeys::Fail).unwrap_err().to_string()
}

#[test]
fn every_violation_has_its_line() {
    let image = json!({"type": "object", "additionalProperties": false, "properties": {"tag": {"type": "string"}}});
    let gate = schema(json!({
        "required": ["host"],
        "properties": {
            "image": {"anyOf": [{"type": "null"}, image]},
            "ports": {"items": {"maximum": 65535}},
            "0": {"enum": ["a", "b"]},
        },
    }));
    let expected = r#"SchemaViolation: the values do not fit the schema:
a.yaml:7: 0: "c" is not one of "a" or "b"
a.yaml:1: host: is required; set it
a.yaml:2: image.tag: is a number, but the schema wants string
a.yaml:3: image.tga: the schema does not allow this key; did you mean tag?
a.yaml:6: ports[1]: 70000 is greater than the maximum of 65535"#;
    assert_eq!(
        refusal(&gate, "image:\n  tag: 1.10\n  tga: x\nports:\n- 1\n- 70000\n0: c\n"),
        expected
    );
}

#[test]
fn each_rule_is_put_in_plain_words() {
    for (rule, value, expected) in [
        (json!(false), "1", "a: the schema allows nothing here; remove it"),
        (json!({"pattern": "^\\d+$"}), "x", r#"a: "x" does not match the pattern '^\d+$'"#),
        (json!({"format": "ipv4"}), "x", r#"a: "x" does not have the format ipv4"#),
        (json!({"format": "regex"}), "(?=a)", "that Helm accepts: it has a look-ahead"),
        (json!({"propertyNames": {"maxLength": 1}}), "{bc: 1}", "a.bc: the key is longer than 1"),
        (json!({"anyOf": [{"const": 1}, {"const": 2}]}), "3", "a: 3 fits none of the schema's"),
        (json!({"oneOf": [{}, {}]}), "3", "a: 3 fits several of the schema's"),
        (json!({"contains": {"const": 1}}), "[2]", "a: the list lacks an item"),
        (
            json!({"pattern": "^(?!a)"}),
            "x",
            "at #/properties/a/pattern, Helm refuses the pattern '^(?!a)': it has a look-ahead",
        ),
        (
            json!({"$ref": "#/none"}),
            "x",
            r##"at #/properties/a, the $ref "#/none" leads to nothing"##,
        ),
        (
            json!({"type": "text"}),
            "x",
            r#"at #/properties/a/type, JSON Schema does not allow "text""#,
        ),
    ] {
        let draft = "http://json-schema.org/draft-07/schema#";
        let gate = schema(json!({"$schema": draft, "properties": {"a": rule}}));
        assert_contains(&refusal(&gate, &format!("a: {value}")), &[expected]);
    }
}

#[test]
fn a_pattern_too_large_to_compile_is_left_unchecked() {
    let huge = format!("^{}", "\\pL{1000}".repeat(2));
    let keys = json!({"patternProperties": {&huge: {}}, "additionalProperties": false});
    let gate = schema(json!({"properties": {"a": {"not": {"pattern": huge}}, "b": keys}}));
    let warnings = gate.check_alone(&read("{a: x, b: {c: 1}}"), UnknownKeys::Fail).unwrap();
    assert_contains(&warnings.concat(), &["too large to compile"]);
}

#[test]
fn no_message_holds_a_secret_value() {
    let values = "{text: hunter2, list: [hunter2, hunter2], map: {key: hunter2}}";
    let values = parse(values.as_bytes(), origin("a.yaml"), true, Limits::default()).unwrap();
    for rule in [
        json!(false),
        json!({"type": "integer"}),
        json!({"enum": [1]}),
        json!({"const": 1}),
        json!({"not": {"const": "hunter2"}}),
        json!({"pattern": "^x", "maxLength": 1, "uniqueItems": true, "maxProperties": 0}),
        json!({"unevaluatedItems": false, "propertyNames": {"maxLength": 1}, "contains": false}),
        json!({"anyOf": [{"const": 1}, {"const": 2}], "oneOf": [true, true]}),
    ] {
        let gate = schema(json!({"additionalProperties": rule}));
        let error = gate.check_alone(&values, UnknownKeys::Fail).unwrap_err();
        assert!(!error.message.contains("hunter2"), "{error}");
    }
}

#[test]
fn unknown_keys_are_caught_unless_the_map_is_open() {
    let schema = json!({"properties": {
        "env": {"items": {"properties": {"name": {}, "value": {}}}},
        "labels": {"additionalProperties": {"type": "string"}},
    }});
    let dependencies = "[{name: db, version: 1.0.0, alias: store, condition: store.enabled},
                         {name: absent, version: 1.0.0}]";
    let gate = gate(&[
        ("Chart.yaml", &chart_yaml("shop", dependencies)),
        (
            "values.yaml",
            "replicaCount: 1\nimage: {pullPolicy: a}\nannotations: {}\nlabels: {team: a}\n# optional: 1\n",
        ),
        ("values.schema.json", &schema.to_string()),
        ("charts/db/Chart.yaml", &chart_yaml("db", "null")),
        ("charts/db/values.yaml", "port: 1"),
    ]);
    let quiet = "{annotations: {a: 1}, labels: {teams: b}, image: {digest: a}, optional: 1,
                  global: {a: 1}, store: {enabled: true}, absent: {a: 1}, env: [{valueFrom: a}]}";
    let warnings = gate.check_alone(&read(quiet), UnknownKeys::Fail).unwrap();
    assert_contains(&warnings.concat(), &["the subchart absent is not under charts/"]);

    let typos =
        "bogus: 1\nenv: [{vaule: a}]\nimage: {pull_policy: b}\nreplicaCuont: 2\nstore: {prot: 2}\n";
    let expected = [
        "a.yaml:1: bogus: unknown key; correct or remove it",
        "a.yaml:2: env[0].vaule: unknown key; did you mean value?",
        "a.yaml:3: image.pull_policy: unknown key; did you mean pullPolicy?",
        "a.yaml:4: replicaCuont: unknown key; did you mean replicaCount?",
        "a.yaml:5: store.prot: unknown key; did you mean port?",
    ];
    assert_eq!(gate.check_alone(&read(typos), UnknownKeys::Warn).unwrap()[1..], expected);
    assert_eq!(gate.check_alone(&read(typos), UnknownKeys::Ignore).unwrap(), warnings);
    assert_contains(&refusal(&gate, typos), &expected);
}

#[test]
fn a_missing_key_proves_nothing_while_some_values_are_unread() {
    let gate = schema(json!({"required": ["a"], "properties": {"b": {"type": "string"}}}));
    let check = |values, partial| {
        let release = Release { name: "web".into(), values: read(values), partial };
        gate.check(&read(""), &[release], UnknownKeys::Fail)
    };
    assert!(check("b: x", true).is_ok());
    assert_contains(
        &check("b: x", false).unwrap_err().message,
        &["HelmRelease web", "a: is required"],
    );
    assert!(check("b: 1", true).is_err());
}

#[test]
fn references_reach_neither_the_network_nor_the_disk() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}/schema.json", listener.local_addr().unwrap());
    let folder = Scratch::with(&[("schema.json", "{}")]);
    for target in [format!("file://{}", folder.join("schema.json")), folder.join("schema.json")] {
        let gate = schema(json!({"properties": {"a": {"$ref": target}}}));
        assert_contains(&refusal(&gate, "a: 1"), &[&target, "#/properties/a", "leads to a file"]);
    }
    let remote = json!({"$ref": url, "properties": {"limit": {"properties": {"memory": {}}}}});
    let gate = schema(json!({"properties": {"a": remote, "b": {"type": "string"}}}));
    let warnings = gate.check_alone(&read("a: {limits: 1, limit: {memry: 1}}"), UnknownKeys::Fail);
    let warning = format!(
        "values.schema.json: values are not checked against {url}, since valfold fetches nothing"
    );
    assert_eq!(warnings.unwrap(), [warning]);
    assert_contains(&refusal(&gate, "{a: 1, b: 1}"), &["b: is a number"]);
    assert_contains(&refusal(&schema(json!({"$schema": url})), "a: 1"), &["name a draft"]);
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn a_schema_that_multiplies_or_loops_is_refused() {
    let chain = |length: usize, width: usize| {
        let link =
            |n| json!({"anyOf": vec![json!({"$ref": format!("#/$defs/d{}", n + 1)}); width]});
        let links = (0..length).map(|n| (format!("d{n}"), link(n)));
        let all: Value = links.chain([(format!("d{length}"), json!(false))]).collect();
        json!({"$ref": "#/$defs/d0", "$defs": all})
    };
    for bomb in [chain(60, 2), chain(5000, 1), json!({"allOf": [{"$ref": "#"}]})] {
        assert_contains(&refusal(&schema(bomb), "a: 1"), &["LimitExceeded"]);
    }
    assert_contains(&refusal(&schema(chain(290, 1)), "a: 1"), &["SchemaViolation"]);

    let tree = schema(json!({"additionalProperties": {"$ref": "#"}, "type": "object"}));
    let deep = format!("{}1{}", "{a: ".repeat(200), "}".repeat(200));
    assert_contains(&refusal(&tree, &deep), &["is a number"]);
}

#[test]
fn a_bad_location_or_schema_says_what_to_do() {
    let chart = chart_yaml("a", "null");
    let files = [
        ("one/Chart.yaml", &*chart),
        ("two/Chart.yaml", &chart),
        ("two/charts/x.tgz", "not an archive"),
        ("broken.json", "{\n\"type\": }"),
        ("wrong.yaml", "properties: {a: {type: text}}"),
    ]
    .map(|(path, text)| (path, text.as_bytes()));
    for (path, reason, expected) in [
        (None, Reason::InvalidSpec, "several charts"),
        (Some("*/values.schema.json"), Reason::InvalidSpec, "name one"),
        (Some("three"), Reason::FileNotFound, "three/Chart.yaml"),
        (
            Some("one/values.schema.json"),
            Reason::FileNotFound,
            "there is no one/values.schema.json",
        ),
        (Some("two"), Reason::SchemaViolation, "two/charts/x.tgz: not a chart archive"),
        (Some("broken.json"), Reason::SchemaViolation, "line 2"),
        (Some("wrong.yaml"), Reason::SchemaViolation, "#/properties/a/type"),
    ] {
        let check = |gate: Gate| gate.check_alone(&read("a: 1"), UnknownKeys::Warn);
        let failure = load(&files, path).and_then(check).unwrap_err();
        assert_eq!(failure.reason, reason, "{failure}");
        assert_contains(&failure.message, &[expected]);
    }
}
