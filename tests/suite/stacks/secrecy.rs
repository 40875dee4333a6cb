//! A value from a Secret reaches the output Secret and nothing else.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::harness::*;

const CANARY: &str = "canary-7f3a9c";

#[test]
fn no_status_event_log_line_or_metric_holds_a_secret_value_or_its_hash() {
    let ns = Cluster::shared().namespace();
    let controller = ns.controller(&["--log-level=trace"]);
    let release = ns.helm_release("web", "web-values");
    let stack = ns
        .stack("web", "layers: [{values: {a: 1}}, {sourceRef: {kind: Secret, name: credentials}}]");
    let mut forbidden = vec![CANARY.to_owned()];
    let mut visible = String::new();

    let broken = [
        format!("password: [{CANARY}"),
        format!("password: *{CANARY}"),
        format!("password: !!int {CANARY}"),
        format!("password: !{CANARY}!x y"),
        CANARY.to_owned(),
    ];
    for (round, bad) in broken.iter().enumerate() {
        let good = format!("password: {CANARY}-{round}");
        ns.secret("credentials", &[("values.yaml", &good)]);
        stack.until_values(json!({"a": 1, "password": format!("{CANARY}-{round}")}));
        visible += &stack.get().to_string();
        for text in [&good, bad, &stack.output_text()] {
            forbidden
                .extend([digest(text.as_bytes())[7..19].to_owned(), BASE64_STANDARD.encode(text)]);
        }
        ns.secret("credentials", &[("values.yaml", bad)]);
        assert_contains(&stack.until_failed("InvalidValues"), &["credentials"]);
        visible += &stack.get().to_string();
    }
    ns.until_event("web", "InvalidValues");

    visible += &format!(
        "{}{}{}{}",
        json!(ns.list("Event")),
        release.get(),
        controller.logs(),
        controller.metrics()
    );
    for secret in forbidden {
        assert_eq!(visible.lines().find(|line| line.contains(&secret)), None, "{secret} leaked");
    }
    assert!(stack.status()["digest"].is_null());
}

#[test]
fn a_config_map_output_refuses_secret_values() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    let spec = "{output: {kind: ConfigMap}, layers: [{values: {a: 1}}, {sourceRef: {kind: Secret, name: credentials}}]}";
    ns.secret("credentials", &[("values.yaml", &format!("password: {CANARY}"))]);

    // The API server may see the conflict in the spec; otherwise the controller must.
    let reply = ns.try_apply(ns.stack_manifest("web", yaml(spec)));
    let message = match reply.code {
        422 => reply.body,
        _ => ns.object("ValueStack", "web").until_condition("Ready", "False").to_string(),
    };
    assert_contains(&message, &["ConfigMap", "Secret"]);
    assert!(!message.contains(CANARY));
    assert!(!ns.object("ConfigMap", "web-values").exists());
}

#[test]
fn keys_that_a_secret_decides_reach_no_history_in_this_stack_or_the_next() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    let template =
        "{% if vars.pin == 1 %}\nwas-one: 1{% elif vars.pin == 2 %}\nwas-two: 1{% endif %}";
    ns.config_map("template", &[("values.yaml", template)]);
    let first = ns.stack(
        "first",
        "{variables: [{sourceRef: {kind: Secret, name: pin}}], \
          layers: [{sourceRef: {kind: ConfigMap, name: template}, template: true}]}",
    );
    let next = ns.stack("next", "layers: [{sourceRef: {kind: Secret, name: first-values}}]");
    for (pin, values) in [(1, json!({"was-one": 1})), (2, json!({"was-two": 1})), (3, json!({}))] {
        ns.secret("pin", &[("values.yaml", &format!("pin: {pin}"))]);
        next.until_values(values);
    }
    for stack in [first, next] {
        until("three changes", || stack.status()["history"][2].is_object());
        assert!(!stack.status().to_string().contains("was-"), "{}", stack.status());
    }
    assert!(!json!(ns.list("Event")).to_string().contains("was-"));
}
