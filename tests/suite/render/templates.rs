//! Variables, expressions and statements.

use super::Project;
use crate::harness::*;

const VARIABLES: &str =
    "variables: [{values: {num: 3, s: '3', star: '*', up: .., m: {a: [1]}, l: [p, q], nil: null}}]";

fn spec(layer: &str) -> String {
    format!("{{{VARIABLES}, layers: [{{{layer}}}]}}")
}

fn file(template: &str) -> Output {
    Project::new(&[("values.yaml", template)]).render(&spec("GIT, template: true"), &["-o=json"])
}

#[test]
fn an_expression_alone_keeps_its_type_and_otherwise_is_spliced() {
    for (template, expected) in [
        (
            "a: [{{ vars.num }}, {{ vars.s }}, {{ vars.nil }}, {{ vars.m }}]",
            json!([3, "3", null, {"a": [1]}]),
        ),
        (
            "a: ['{{ vars.num }}', {{ vars.num }}0, !!str {{ 1.5 }}, x{{ true }}]",
            json!(["3", "30", "1.5", "xtrue"]),
        ),
        ("a: |\n  {{ stack.namespace }}/{{ stack.name }}\n", json!("default/web\n")),
        ("a:\n  {{ vars.num }}: 1\n  <<: {{ vars.m }}", json!({"3": 1, "a": [1]})),
        (
            "a:\n{%- for x in vars.l %}\n  - {{ x }}{{ loop.index }}\n{%- endfor %}",
            json!(["p1", "q2"]),
        ),
        ("b: &b {{ vars.l }} # {{ vars.s }}\na: *b", json!(["p", "q"])),
        (
            "a: '{% raw %}{{ .Values.x }}{% if %}{% endraw %}{# note #}'",
            json!("{{ .Values.x }}{% if %}"),
        ),
        ("a: {{ {'k': {'j': '}}'}} }}", json!({"k": {"j": "}}"}})),
        ("a: x {{- 'y' if false -}} z", json!("xz")),
        ("a: {{ vars.absent | default(vars.m.a[-1]) }}", json!(1)),
        (
            "a: {{ ['False' | bool, 'yes' | bool, '{k: on}' | fromyaml, 'é' | b64encode | b64decode] }}",
            json!([false, true, {"k": true}, "é"]),
        ),
        (
            "a: {{ [true | string, [1, false] | join('<'), vars.m | tojson] }}",
            json!(["true", "1<false", r#"{"a":[1]}"#]),
        ),
        ("a: {{ 'abc' | sha256 }}", json!(digest(b"abc")["sha256:".len()..])),
        (
            "{% macro m(x, k=['k', 1]) %}{{ k[0] }}: {{ x }}\n{% endmacro %}a: {{ m(1) | upper }}",
            json!("K: 1\n"),
        ),
        (
            "{% set n = namespace(l=[]) %}{% for x in vars.l %}{% set n.l = n.l + [x] %}{% endfor %}a: {{ n.l }}",
            json!(["p", "q"]),
        ),
        ("a: {{ vars.db.port | default(5432) }}", json!(5432)),
        ("a: {{ vars.db['x' ~ vars.q.r|d('')].0\n.y | default(vars.m.a.0 | d(7)) }}", json!(1)),
        ("{% set p = vars.m.a[3].b | d(2) %}a: {{ p * vars.m.a[-1] | d(9) }}", json!(2)),
        ("a: {{ [vars.db.x is defined, not vars.db.x is not defined] }}", json!([false, false])),
        ("a: {{ vars.l[1:][0] | default(0) }}", json!("q")),
        ("{% set x, z = 1, 2 %}a: {{ x + z }}", json!(3)),
    ] {
        assert_eq!(yaml(&file(template).ok())["a"], expected, "{template}");
    }
}

#[test]
fn native_values_are_evaluated_string_by_string() {
    let values = r#"{'k{{ vars.s }}': ['{{ vars.m }}', ' {{ vars.num }}', '{% for x in [1] %}{{ x }}{% endfor %}', '{{ "a" }}', 2]}"#;
    let project = Project::new(&[("x.conf", "n = {{ vars.num }}\n")]).object(&format!(
        "{{kind: ValueLayer, metadata: {{name: l}}, spec: {{values: {values}}}}}"
    ));
    for layer in [&format!("values: {values}"), "sourceRef: {kind: ValueLayer, name: l}"] {
        let expected = json!({"k3": [{"a": [1]}, " 3", "1", "a", 2]});
        assert_eq!(project.values(&spec(&format!("{layer}, template: true"))), expected);
    }
    let literal = spec("GIT, valuesFiles: [x.conf], literal: true, targetPath: c, template: true");
    assert_eq!(project.values(&literal), json!({"c": "n = 3\n"}));
    project
        .refuses(&spec("values: {a: ['{{ vars.typo }}']}, template: true"), &["a[0]", "vars.typo"]);
}

#[test]
fn variables_pick_files_also_for_further_variables() {
    let project = Project::new(&[("3.yaml", "next: p"), ("p", "a: 1"), ("q", "b: 2")]);
    let chained = "{variables: [{values: {s: 3}}, {GIT, valuesFiles: ['{{ vars.s }}.yaml']}], layers: [{GIT, valuesFiles: ['{{ vars.next }}']}]}";
    assert_eq!(project.values(chained), json!({"a": 1}));
    assert_eq!(
        project.values(&spec("GIT, valuesFiles: ['{{ vars.l }}']")),
        json!({"a": 1, "b": 2})
    );
    for (path, hint) in [
        ("{{ vars.star }}", "yields a *"),
        ("a/{{ vars.up }}/p", "may not hold .."),
        (r#"{{ "" }}"#, "no path"),
    ] {
        project.refuses(&spec(&format!("GIT, valuesFiles: ['{path}']")), &["valuesFiles[0]", hint]);
    }
}

#[test]
fn errors_point_at_the_template_s_own_line() {
    const LOOP: &str = "{% for i in range(9) %}\nk{{ i }}: {{\n i }}\n{% endfor %}\n";
    for (last_line, reason, hint) in [
        ("a: {{ vars.typo }}", "TemplateFailed", "vars.typo"),
        ("a: {{ vars.typo.port }}", "TemplateFailed", "undefined"),
        ("a: {{ var.db.port | default(1) }}", "TemplateFailed", "undefined"),
        ("a: {{ vars.typo.a ~ vars.db.port | default(1) }}", "TemplateFailed", "undefined"),
        ("a: {{ [vars.typo] }}", "TemplateFailed", "undefined"),
        ("a: {{ vars.typo | tojson }}", "TemplateFailed", "undefined"),
        ("a: {{ [vars.m] | map(attribute='typo') | join }}", "TemplateFailed", "undefined"),
        ("{% set x | upper %}{% endset %}", "TemplateFailed", "no filter"),
        ("{% if vars.typo %}{% endif %}", "TemplateFailed", "undefined"),
        ("a: {{ .Release.Name }}", "TemplateFailed", "raw block"),
        ("a: {{ vars.s", "TemplateFailed", "not closed"),
        ("{% if true %}", "TemplateFailed", "never ends"),
        ("a: x{{ vars.m }}", "TemplateFailed", "tojson"),
        ("a: {{ 'maybe' | bool }}", "TemplateFailed", "true, false"),
        ("{% include 'x' %}", "TemplateFailed", "the statements are"),
        ("{% filter upper %}{% endfilter %}", "TemplateFailed", "the statements are"),
        ("a: {{ debug() }}", "TemplateFailed", "unknown"),
        ("a: b: {{ 1 }}", "InvalidValues", "invalid YAML"),
    ] {
        assert_contains(
            &file(&format!("{LOOP}{last_line}")).error(),
            &["values.yaml:5:", reason, hint],
        );
    }
    let project = Project::new(&[("values.yaml", &format!("{LOOP}a: {{{{ vars.m }}}}"))]);
    let allowed: Vec<String> = (0..9).map(|i| format!("k{i}")).collect();
    let layer = format!("GIT, template: true, allowedPaths: [{}]", allowed.join(","));
    project.refuses(&spec(&layer), &["PathNotAllowed", "values.yaml:5:"]);
}

#[test]
fn a_runaway_template_is_refused() {
    let grow = |step: &str| {
        format!(
            "{{% set n = namespace(x=[1]) %}}{{% for i in range(99999) %}}{{% set n.x = {step} %}}{{% endfor %}}a: {{{{ n.x }}}}"
        )
    };
    for template in [
        "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}".to_owned(),
        "a: {{ 'x' * 99999999 }}".to_owned(),
        "{% macro m() %}{{ m() }}{% endmacro %}a: {{ m() }}".to_owned(),
        grow("[n.x]"),
        grow("n.x + n.x"),
        grow("n.x | zip"),
        grow("n"),
        format!("{{% set x = 1 %}}{}a: {{{{ x }}}}", "{% set x = [x] %}".repeat(999)),
        format!("a: {{{{ 1{} }}}}", "+1".repeat(999_999)),
        format!("{{% if 0 %}}{}{{% endif %}}", "{% elif 0 %}".repeat(99_999)),
    ] {
        let project = Project::new(&[("values.yaml", &template)]);
        let message =
            project.render(&spec("GIT, template: true"), &["--render-timeout=1s"]).error();
        let causes = ["values.yaml:1:", "rendering takes more than"];
        assert!(causes.iter().any(|cause| message.contains(cause)), "{message}");
    }
}

#[test]
fn a_long_tag_and_a_long_chain_of_branches_are_no_fault() {
    let branches = "{% elif 0 %}".repeat(70);
    let template = format!(
        "{{% if 0 %}}{branches}{{% else %}}a: {{{{ 0{} }}}}{{% endif %}}",
        "+1".repeat(120)
    );
    assert_eq!(yaml(&file(&template).ok()), json!({"a": 120}));
}

#[test]
fn the_templates_of_a_stack_share_their_fuel() {
    let project = Project::new(&[("a", "{% for i in range(100) %}{% endfor %}")]);
    let times = |count: usize| {
        let layer = format!("GIT, template: true, valuesFiles: [{}]", vec!["a"; count].join(","));
        project.render(&spec(&layer), &["--template-fuel=2000"])
    };
    times(1).ok();
    assert_contains(&times(10).error(), &["LimitExceeded", "--template-fuel"]);
}
