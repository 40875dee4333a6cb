//! Secret values reach only where they are asked for, and so does what is computed from them.

use super::Project;
use crate::harness::*;
use crate::render::sops::KeyPair;

const SECRET: &str = "{kind: Secret, metadata: {name: s}, stringData: {values.yaml: 'db: {password: hunter2, pin: 7}'}}";
const LAYERS: &str = "layers: [{values: {a: 1}}, {sourceRef: {kind: Secret, name: s}}]";
const VARIABLES: &str =
    "variables: [{values: {db: {host: h}}}, {sourceRef: {kind: Secret, name: s}}]";

#[test]
fn secret_values_are_refused_masked_or_shown() {
    let project = Project::new(&[]).object(SECRET);
    assert_contains(&project.render(LAYERS, &[]).error(), &["--secrets show", "--secrets mask"]);
    assert_eq!(project.values(LAYERS)["db"]["password"], "hunter2");
    let masked = project.render(LAYERS, &["--secrets=mask"]).ok();
    assert_eq!(yaml(&masked), json!({"a": 1, "db": {"password": "***", "pin": "***"}}));
    let manifest = yaml(&project.render(LAYERS, &["--secrets=mask", "-o=manifest"]).ok());
    assert_eq!(annotation(&manifest, "valfold.dev/digest").unwrap(), digest(masked.as_bytes()));
    project.refuses(
        &format!("{{output: {{kind: ConfigMap}}, {LAYERS}}}"),
        &["AccessDenied", "Secret/s"],
    );
}

#[test]
fn what_is_not_at_hand_can_be_skipped_and_is_named() {
    let sealed =
        "{kind: Secret, metadata: {name: s}, stringData: {values.yaml: 'a: ENC'}, sops: {mac: x}}";
    for (project, reason) in [
        (Project::new(&[]), "SourceNotFound"),
        (Project::new(&[]).object(sealed), "DecryptionFailed"),
    ] {
        project.refuses(LAYERS, &[reason, "Secret/s"]);
        let output = project.render(LAYERS, &["--missing=skip"]);
        assert_contains(&output.stderr, &["left out Secret/s"]);
        assert_eq!(output.ok(), "a: 1\n");
    }
}

#[test]
fn an_encrypted_file_opens_only_for_a_stack_with_its_key() {
    let (key, other) = (KeyPair::new(&[]), KeyPair::new(&[]));
    let secret = |name: &str, key: &KeyPair| {
        json!({"kind": "Secret", "metadata": {"name": name}, "stringData": {"a.agekey": key.identity}}).to_string()
    };
    let spec = |name: &str, layer: &str| {
        format!(
            "{{decryption: {{provider: sops, secretRef: {{name: {name}}}}}, layers: [{{GIT, {layer}}}]}}"
        )
    };
    let project = Project::new(&[
        ("values.yaml", &key.encrypt("a.yaml", "a: '{{ stack.name }}'", &[])),
        ("key.pem", &key.encrypt("key.pem", "line\n", &[])),
    ]);
    let project = project.object(&secret("key", &key)).object(&secret("other", &other));
    let (plain, literal) = ("optional: true", "literal: true, targetPath: k");
    assert_eq!(project.values(&spec("key", plain)), json!({"a": "{{ stack.name }}"}));
    assert_eq!(project.values(&spec("key", "template: true")), json!({"a": "web"}));
    assert_eq!(
        project.values(&spec("key", &format!("valuesFiles: [key.pem], {literal}"))),
        json!({"k": "line\n"})
    );
    let content = "valuesFiles: [key.pem], fromPath: data, targetPath: k, optional: true";
    assert_eq!(project.values(&spec("key", content)), json!({"k": "line\n"}));
    assert_eq!(
        project.render(&spec("key", "template: true"), &["--secrets=mask"]).ok(),
        "a: \"***\"\n"
    );
    project.refuses(&spec("key", literal), &["DecryptionFailed", "binary"]);
    project.refuses("layers: [{GIT}]", &["DecryptionFailed", "spec.decryption"]);
    project.refuses(&spec("absent", plain), &["DecryptionFailed", "Secret/absent"]);
    let skipped = project.render(&spec("absent", plain), &["--missing=skip"]);
    assert_contains(&skipped.stderr, &["left out GitRepository/repo values.yaml"]);

    // The stack with the key is rendered first, so its tree is in the cache.
    let layers = "layers: [{sourceRef: {kind: Secret, name: first-values}}, {GIT}]";
    let second =
        format!("{{decryption: {{provider: sops, secretRef: {{name: other}}}}, {layers}}}");
    project
        .stack("first", &spec("key", plain))
        .refuses(&second, &["DecryptionFailed", "spec.layers[1]"]);
}

fn templated(template: &str) -> (Project, String) {
    let project = Project::new(&[("values.yaml", template)]).object(SECRET);
    (project, format!("{VARIABLES}, layers: [{{GIT, template: true}}]"))
}

#[test]
fn what_a_secret_shapes_is_secret_and_nothing_else_is() {
    for (template, expected) in [
        ("s: {{ vars.db.password | b64encode | length }}", json!("***")),
        ("s: x-{{ vars.db['pass' ~ 'word'] }}", json!("***")),
        ("s: {{ vars.db | tojson }}", json!("***")),
        ("s: {{ vars.db | toyaml }}", json!("***")),
        ("s: {{ vars.db | items | map('last') | join }}", json!("***")),
        ("s: {{ vars.db ~ '' }}", json!("***")),
        ("s: {{ vars.db }}", json!({"host": "h", "password": "***", "pin": "***"})),
        ("s: {{ [1, vars.db.pin] }}", json!(["***", "***"])),
        ("{% set db = vars.db %}s: [{{ db.host }}, {{ db.pin }}]", json!(["h", "***"])),
        ("{% set a = vars.db.pin %}{% set b = a + 1 %}s: {{ b }}", json!("***")),
        ("{% with a = vars.db.pin %}s: {{ a }}{% endwith %}", json!("***")),
        ("{% set t %}{{ vars.db.pin }}{% endset %}s: {{ t }}", json!("***")),
        ("{% macro m() %}{{ vars.db.pin }}{% endmacro %}s: {{ m() }}", json!("***")),
        (
            "{% macro m(x) %}{{ x }}{% endmacro %}s: [{{ m(1) }}, {{ m(vars.db.pin) }}]",
            json!(["1", "***"]),
        ),
        ("{% if vars.db.pin > 9 %}\ns: a\n{% else %}\ns: b\n{% endif %}", json!("***")),
        ("{% if false %}\ns: a\n{% elif vars.db.pin %}\ns: b\n{% endif %}", json!("***")),
        ("s: é{% if vars.db.pin > 9 %}b{% endif %}", json!("***")),
        ("s: {% if vars.db.pin > 9 %}b{% endif %}", json!("***")),
        ("s: |\n  a\n{% if vars.db.pin > 9 %}\n  b\n{% endif %}\n  c", json!("***")),
        (
            "s:\n  a: 1\n{%- if vars.db.pin %}\n  b: 2\n{%- endif %}\n  c: 3",
            json!({"a": 1, "b": "***", "c": 3}),
        ),
        (
            "{% set n = namespace(a=0) %}{% if vars.db.pin %}{% set n.a = 1 %}{% endif %}\ns: {{ n.a }}",
            json!("***"),
        ),
        (
            "s:\n{% for i in range(9) %}\n- {{ i }}\n{% if i < vars.db.pin %}{% break %}{% endif %}{% endfor %}",
            json!([0]),
        ),
        (
            "s:\n{% for i in range(2) %}\n{% if i > vars.db.pin %}{% continue %}{% endif %}\n- {{ i }}\n{% endfor %}",
            json!(["***", "***"]),
        ),
        (
            "s: [{% for x in [1, vars.db.password] %}{{ loop.nextitem | d(0) }},{% endfor %}]",
            json!(["***", "***"]),
        ),
        (
            "{% set ns = namespace(x=1) %}{% with n = ns %}{% set n.x = vars.db.password %}{% endwith %}s: {{ ns.x }}",
            json!("***"),
        ),
        (
            "{% set ns = namespace(x=1) %}{% macro m() %}{{ ns.x }}{% set ns.x = 2 %}{% endmacro %}\
             {% set _ = vars.db.pin > 9 and m() %}s: {{ ns.x }}",
            json!("***"),
        ),
        ("s: {{ 'yes' if vars.db.password == 'x' else 'no' }}", json!("***")),
        (
            "{% set n = namespace(sum=0) %}s:\n{% for i in [1, 2] %}{% set n.sum = n.sum + i %}\
             {% for j in range(loop.index) if loop is defined and j == 0 %}\
             {% if loop.changed(i) %}\n  k{{ i }}: [{{ n.sum }}, {{ vars.db.pin }}]{% endif %}{% endfor %}{% endfor %}",
            json!({"k1": [1, "***"], "k2": [3, "***"]}),
        ),
        (
            "s:\n{% for k, v in vars.db | items %}\n  {{ k }}: {{ v }}\n{% endfor %}",
            json!({"host": "***", "password": "***", "pin": "***"}),
        ),
    ] {
        let (project, spec) = templated(&format!(
            "before: {{{{ vars.db.host }}}}\n{template}\nafter: {{{{ vars.db.host }}}}"
        ));
        let masked = yaml(&project.render(&format!("{{{spec}}}"), &["--secrets=mask"]).ok());
        assert_eq!(masked, json!({"before": "h", "s": expected, "after": "h"}), "{template}");
    }
}

/// Each of these would tell something of `hunter2`, or of 7.
const TELLING: [&str; 7] = [
    "{% for c in ['g', 'h'] %}{% if vars.db.password[0] == c %}\nfirst-{{ c }}: 1{% endif %}{% endfor %}",
    "{% for c in ['g', 'h'] %}{% if vars.db.password[0] != c %}\nnot-{{ c }}: 1{% endif %}{% endfor %}",
    "a:{% for i in range(vars.db.pin) %}\n- 1{% endfor %}",
    "a:{% for c in vars.db.password %}\n- 1{% endfor %}",
    "{% set unused = dict(hunter2=1) %}a: {{ dict(**{vars.db.password: 1}) }}",
    "{% if vars.db.password > 'g' %}\nlate: 1{% endif %}\nother: 2",
    "a: {{ {'b': 1} if vars.db.pin == 7 else 1 }}",
];

#[test]
fn keys_that_a_secret_decides_are_published_and_never_shown() {
    for template in TELLING {
        let (project, spec) = templated(template);
        let spec = format!("{{{spec}}}");
        assert!(project.values(&spec).as_object().is_some_and(|it| !it.is_empty()), "{template}");
        let message = project.render(&spec, &["--secrets=mask"]).error();
        assert_contains(&message, &["decides which keys"]);

        let walled = spec.replace("template: true", "template: true, allowedPaths: [z]");
        let message = project.render(&walled, &["--secrets=show"]).error();
        assert!(!message.contains("first-h") && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn the_item_that_a_secret_matches_is_not_shown() {
    for item in ["x: 1", "$patch: delete"] {
        let (project, spec) =
            templated(&format!("l: [{{name: '{{{{ vars.db.password[0] }}}}', {item}}}]"));
        let spec = spec.replace("layers: [", "layers: [{values: {l: [{name: g}, {name: h}]}}, ");
        let spec = format!("{{lists: [{{path: l, strategy: merge, key: name}}], {spec}}}");
        assert_contains(
            &project.render(&spec, &["--secrets=mask"]).error(),
            &["decides which keys"],
        );
    }
}

#[test]
fn a_block_on_a_blank_secret_hides_no_keys() {
    let secret = "{kind: Secret, metadata: {name: s}, stringData: {values.yaml: 'password: \"\"'}}";
    let project = Project::new(&[("values.yaml", "a: 1\n{% if vars.password %}b: 1{% endif %}")]);
    let spec = format!("{{{VARIABLES}, layers: [{{GIT, template: true}}]}}");
    assert_eq!(project.object(secret).render(&spec, &["--secrets=mask"]).ok(), "a: 1\n");
}

#[test]
fn no_path_depends_on_keys_that_a_secret_decides() {
    let variables = VARIABLES.replace("}}]", "}}, {GIT, template: true}]");
    let layer = "GIT, optional: true, valuesFiles: ['{{ vars | length }}.yaml']";
    let spec = format!("{{{variables}, layers: [{{{layer}}}]}}");
    let (project, _) = templated("{% if vars.db.pin == 7 %}seven: 1{% endif %}");
    project.refuses(&spec, &["may depend on a secret"]);
    project.checkout.write("values.yaml", b"{% if vars.db.pin %}set: 1{% endif %}");
    assert_eq!(project.values(&spec), json!({}));
}

#[test]
fn a_tag_that_fails_on_a_stand_in_hides_no_keys() {
    let template = "{% if vars.db.pin %}\na: {{ vars.db.pin | int + 1 }}\nb: x{{ vars.db.pin + 1 }}{% endif %}";
    let (project, spec) = templated(template);
    let masked = project.render(&format!("{{{spec}}}"), &["--secrets=mask"]).ok();
    assert_eq!(yaml(&masked), json!({"a": "***", "b": "***"}));
}

#[test]
fn only_a_secret_that_is_read_keeps_a_stack_from_a_config_map() {
    let (project, spec) = templated("a: {{ vars.db.host }}");
    let spec = format!("{{output: {{kind: ConfigMap}}, {spec}}}");
    assert_eq!(project.render(&spec, &[]).ok(), "a: h\n");
    project.checkout.write("values.yaml", b"{% if vars.db.pin > 9 %}a: 1{% endif %}");
    project.refuses(&spec, &["AccessDenied"]);

    let variables = VARIABLES.replace("}}]", "}}, {GIT, template: true}]");
    let layer = "template: true, values: {b: '{{ vars.a is defined }}'}";
    let spec = format!("{{output: {{kind: ConfigMap}}, {variables}, layers: [{{{layer}}}]}}");
    project.refuses(&spec, &["AccessDenied", "spec.variables[2]"]);
    project.checkout.write("values.yaml", b"unused: {{ vars.db.pin }}");
    assert_eq!(project.render(&spec, &[]).ok(), "b: false\n");
}

#[test]
fn an_alias_makes_no_key_of_a_secret() {
    let (project, spec) = templated("a: &p {{ vars.db.password }}\n*p : 1");
    let message = project.refuses(&format!("{{{spec}}}"), &["values.yaml:2", "alias"]);
    assert!(!message.contains("hunter2"), "{message}");
}

#[test]
fn a_secret_makes_no_key_even_if_public_text_equals_it() {
    let public = "{% set unused = ['hunter2', 'h', 'u', 'n', 't', 'e', 'r', '2'] %}";
    for template in [
        "{% if vars.db.pin %}\n{{ vars.db.password }}: 1{% endif %}",
        "{% with p = vars.db.password %}\n{{ p[0] }}{{ p[1] }}{{ p[2] }}: 1{% endwith %}",
        "a:{% for c in vars.db.password %}\n- {{ c }}: 1{% endfor %}",
        "a:{% for c in vars.db.password %}\n- {{ {c: 1} }}{% endfor %}",
        "a: {{ [{vars.db.password | string: 1}] }}",
        "a: {{ dict(**{vars.db.password: 1}) }}",
        "a: {{ [('b: [{' ~ vars.db.password ~ ': 1}]') | fromyaml] }}",
    ] {
        let (project, spec) = templated(&format!("{public}{template}"));
        project.refuses(&format!("{{{spec}}}"), &["a key may not"]);
    }
}

#[test]
fn public_text_makes_a_key_beside_a_secret() {
    for (template, expected) in [
        ("{{ vars.db.host | string }}-{{ stack.name }}: 1", json!({"h-web": 1})),
        (
            "{% for k in ['a', 'b' \"c\"] if k is ne 'a' %}\n{{ k }}: 1{% endfor %}",
            json!({"bc": 1}),
        ),
        ("<<: {{ dict({'a': 1, 80: 2}, b=vars.db.pin) }}", json!({"a": 1, "80": 2, "b": 7})),
        (
            "{% for k, v in vars.db | dictsort if v == 7 %}\n{{ k }}: 1{% endfor %}",
            json!({"pin": 1}),
        ),
        ("a: {{ '[1]' | fromyaml }}", json!({"a": [1]})),
    ] {
        let (project, spec) =
            templated(&format!("{{% if vars.db.pin %}}\n{template}{{% endif %}}"));
        assert_eq!(project.values(&format!("{{{spec}}}")), expected, "{template}");
    }
}

#[test]
fn a_list_of_strings_in_a_test_costs_no_more_beside_a_secret() {
    let test = format!("{{% if 'b' in [{}] %}}x{{% endif %}}", "'a',".repeat(200));
    let (project, spec) = templated(&format!(
        "a: {{{{ vars.db.pin }}}}\n{{% for i in range(2000) %}}{test}{{% endfor %}}"
    ));
    assert_eq!(project.values(&format!("{{{spec}}}")), json!({"a": 7}));
}

#[test]
fn an_error_that_no_secret_caused_keeps_its_details() {
    let (project, spec) = templated("a: {{ vars.db.password }}\nb: {{ 1 | nope }}");
    project.refuses(&format!("{{{spec}}}"), &["values.yaml:2", "filter nope is unknown"]);
}

#[test]
fn the_deepest_template_keeps_its_public_values() {
    let (open, close) = ("{% if true %}".repeat(44) + &"{% with %}".repeat(20), "{% endwith %}");
    let close = close.repeat(20) + &"{% endif %}".repeat(44);
    let (project, spec) = templated(&format!("{open}a: [1, {{{{ vars.db.pin }}}}]{close}"));
    let masked = project.render(&format!("{{{spec}}}"), &["--secrets=mask"]).ok();
    assert_eq!(yaml(&masked), json!({"a": [1, "***"]}));
}

#[test]
fn what_needs_the_variables_of_a_missing_secret_is_left_out() {
    let template = "host: {{ vars.db.host }}\nurl: pg://{{ vars.db.password | b64encode }}@x\n\
        {% set next = vars.db.pin + 1 %}l: [{{ next }}, 2]\nmode: a{% if vars.tls %}s{% endif %}\n\
        env:\n{% for k, v in vars.env | items %}\n  {{ k }}: {{ v }}\n{% endfor %}\n\
        <<: {{ vars.more }}\nport: {{ vars.db.port | default(1) }}";
    let project =
        Project::new(&[("values.yaml", template), ("bad", "a: {{ vars.x }}{{ 1 | nope }}")]);
    let skip = |layer: &str| {
        project.render(&format!("{{{VARIABLES}, layers: [{{{layer}}}]}}"), &["--missing=skip"])
    };
    let output = skip("GIT, template: true");
    assert_contains(&output.stderr, &["left out Secret/s", "values.yaml:2"]);
    assert_eq!(yaml(&output.ok()), json!({"host": "h", "l": [2], "port": 1}));
    let native = "template: true, values: {a: '{{ vars.x }}', b: 'x{{ vars.x }}', c: '{{ 1 }}'}";
    assert_eq!(skip(native).ok(), "c: 1\n");
    assert_contains(&skip("GIT, template: true, valuesFiles: [bad]").error(), &["nope"]);
    let message = skip("GIT, valuesFiles: ['{{ vars.x }}']").error();
    assert!(message.contains("undefined") && !message.contains("default("), "{message}");
}

#[test]
fn no_error_key_or_path_shows_a_secret() {
    for template in [
        "{{ vars.db.password }}: 1",
        "a-{{ vars.db.password | upper }}: 1",
        "a: {{ {vars.db.password: 1} }}",
        "{{ 'a' if vars.db.pin else 'b' }}: 1",
        "{% for c in vars.db.password %}{% if c == 'h' %}h{% endif %}{% endfor %}: 1",
        "{% for x in [1, vars.db.password] %}{{ loop.nextitem | d }}: 1\n{% endfor %}",
        "{% set ns = namespace() %}{% with n = ns %}{% set n.x = vars.db.password %}{% endwith %}{{ ns.x }}: 1",
        "{% if vars.db.pin == 1 %}\n{{ 1 / 0 }}{% else %}\n{{ vars.typo }}{% endif %}",
        "a: {{ vars.db.password | int }}",
        "a: {{ [1] | map(vars.db.password) }}",
        "a: {{ vars[vars.db.password] }}",
    ] {
        let (project, spec) = templated(template);
        let message = project.refuses(&format!("{{{spec}}}"), &["TemplateFailed", "values.yaml:1"]);
        assert!(!message.to_lowercase().contains("hunter2"), "{message}");
    }
    let project = Project::new(&[])
        .object(SECRET)
        .object("{kind: Secret, metadata: {name: t}, stringData: {a: 'a: {{ hunter2 }}', b: '{% hunter2 %}', c: '{{ 1 | hunter2 }}'}}")
        .object("{kind: Secret, metadata: {name: raw}, data: {values.yaml: 'hunter2!'}}");
    for layer in [
        "GIT, valuesFiles: ['{{ vars.db.password }}']",
        "sourceRef: {kind: Secret, name: t}, valuesFiles: [a], template: true",
        "sourceRef: {kind: Secret, name: t}, valuesFiles: [b], template: true",
        "sourceRef: {kind: Secret, name: t}, valuesFiles: [c], template: true",
        "sourceRef: {kind: Secret, name: raw}",
    ] {
        let message = project
            .refuses(&format!("{{{VARIABLES}, layers: [{{{layer}}}]}}"), &["spec.layers[0]"]);
        assert!(!message.contains("hunter2"), "{message}");
    }
}
