//! For a chart, the gate's verdict and the values that it judges are real Helm's.

use valfold::api::UnknownKeys;

use super::{CheckAlone, GateAndHelm, chart_yaml, load};
use crate::harness::{assert_contains, json, run, tool};
use crate::render::values::read;

fn umbrella() -> GateAndHelm {
    let top = "[
        {name: db, version: 1.x, alias: main, condition: 'main.enabled,global.databases',
         import-values: [shared, {child: pool, parent: imported.pool}]},
        {name: db, version: 1.x, alias: spare, tags: [extras, more]}]";
    let db_schema = json!({
        "required": ["port"],
        "properties": {
            "port": {"type": "integer"},
            "note": {"type": "string"},
            "pool": {"properties": {"size": {"type": "integer"}, "idle": {"minimum": 0}}},
            "global": {"properties": {"region": {"enum": ["eu", "us"]}}},
        },
    });
    let top_schema = json!({
        "required": ["replicas", "exported"],
        "properties": {"replicas": {"minimum": 1}, "name": {"type": "string"},
                       "main": {"properties": {"port": {"maximum": 9999}}}},
    });
    GateAndHelm::new(&[
        ("Chart.yaml", &chart_yaml("shop", top)),
        ("values.yaml", "{replicas: 1, name: null, tags: {extras: false}, spare: {port: bad},
                          global: {region: eu, labels: {a: 1}}, deep: {a: {b: null, c: 1}}}"),
        ("values.schema.json", &top_schema.to_string()),
        ("charts/db/Chart.yaml", &chart_yaml("db", "[{name: agent, version: 1.0.0, alias: probe, condition: probe.run}]")),
        ("charts/db/values.yaml", "{port: 5432, note: null, pool: {size: 5, idle: null}, probe: {run: false},
                                    exports: {shared: {exported: 1}}, global: {labels: {b: 2}, own: 1}}"),
        ("charts/db/values.schema.json", &db_schema.to_string()),
        ("charts/db/charts/agent/Chart.yaml", &chart_yaml("agent", "null")),
        ("charts/db/charts/agent/values.schema.json", r#"{"required": ["token"]}"#),
        ("charts/unlisted/Chart.yaml", &chart_yaml("unlisted", "null")),
        ("charts/unlisted/values.yaml", "size: 1"),
        ("charts/unlisted/values.schema.json", r#"{"properties": {"size": {"type": "integer"}}}"#),
    ])
}

#[test]
fn defaults_nulls_aliases_conditions_tags_globals_and_imports() {
    let both = umbrella();
    let cases = [
        ("{}", true),
        ("replicas: 0", false),
        ("replicas: null", false),
        ("exported: null", false),
        ("{name: null, other: null, deep: {a: {b: null, c: null, d: null}}}", true),
        ("main: {port: 1.0}", true),
        ("main: {port: 10000}", false),
        ("main: {port: null}", false),
        ("main: {note: null, pool: {size: null}}", true),
        ("main: {pool: {idle: null}}", true),
        ("main: text", false),
        ("main: null", false),
        ("{main: {enabled: false, port: text}, exported: 1}", true),
        ("{main: {enabled: 'false', port: text}, exported: 1}", false),
        ("{main: {port: text}, global: {databases: false}, exported: 1}", true),
        ("{main: {enabled: true, port: text}, global: {databases: false}}", false),
        ("tags: {more: true}", false),
        ("{tags: {extras: true}, spare: {port: 1}}", true),
        ("global: {region: mars}", false),
        ("main: {global: {region: mars, labels: {a: 3, c: 3}}}", true),
        ("global: {labels: text, own: {a: 1}}", true),
        ("global: null", true),
        ("main: {probe: {run: true}}", false),
        ("main: {probe: {run: true, token: a}}", true),
        ("unlisted: {size: text}", false),
    ];
    assert_eq!(cases.map(|(values, _)| (values, both.agree_on(values))), cases);
}

#[test]
fn drafts_formats_and_patterns() {
    let properties = json!({
        "ip": {"format": "ipv4"},
        "id": {"format": "uuid"},
        "version": {"format": "semver"},
        "blob": {"contentEncoding": "base64", "contentMediaType": "application/json"},
        "digits": {"pattern": "^\\d+$"},
        "both": {"$ref": "#/definitions/text", "minLength": 5},
        "any": {"$ref": "urn:example:anything"},
    });
    for (draft, old) in [
        ("https://json-schema.org/draft-07/schema", true),
        ("http://json-schema.org/schema#", false),
    ] {
        let schema = json!({"$schema": draft, "properties": properties, "definitions": {"text": {"type": "string"}}});
        let both = GateAndHelm::new(&[
            ("Chart.yaml", &chart_yaml("a", "null")),
            ("values.schema.json", &schema.to_string()),
        ]);
        for (values, passes) in [
            ("{ip: 10.0.0.1, version: 1.2.3-rc.1, blob: '!', digits: '12', any: 1}", true),
            ("ip: host", !old),
            ("id: nope", !old),
            ("version: v1", !old),
            ("digits: '١٢'", false),
            ("both: abc", old),
        ] {
            assert_eq!(both.agree_on(values), passes, "{draft} {values}");
        }
    }
}

#[test]
fn packed_charts_are_read() {
    let both = umbrella();
    let (folder, out) = (both.folder.join("charts/db"), both.folder.join(""));
    run(tool("helm").args(["package", &folder, "-d", &out]), "").ok();
    let packed = std::fs::read(both.folder.join("db-1.0.0.tgz")).unwrap();
    let parent = chart_yaml("shop", "[{name: db, version: 1.0.0}]");
    let files = [("shop/Chart.yaml", parent.as_bytes()), ("shop/charts/db-1.0.0.tgz", &packed)];

    let error = load(&files, None)
        .unwrap()
        .check_alone(&read("db: {probe: {run: true}}"), UnknownKeys::Warn);
    assert_contains(&error.unwrap_err().message, &["db.probe.token: is required"]);
    let alone = load(&files, Some("shop/charts/db-1.0.0.tgz")).unwrap();
    assert!(alone.check_alone(&read("port: text"), UnknownKeys::Warn).is_err());
    assert_eq!(alone.check_alone(&read("port: 1"), UnknownKeys::Warn), Ok(Vec::new()));
}
