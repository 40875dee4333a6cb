//! What an expression yields stays data, whatever it holds. Tried from a fixed seed.

use std::sync::Arc;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use valfold::render::template::{Delimiters, Evaluator, quote};
use valfold::render::{Engine, Limits};
use valfold::values::Node;

use crate::harness::{Value, json};

const FRAGMENTS: &str = "a|x|1|true|null| |\n|\r\n|\t|: |- |#|'|\"|\\|[|]|{|}|,|&a|*a|!!str|---|<<|>>|<%|%>|\u{f8ff}|\0|é|\u{2028}|\
    {{|}}|{%|%}|{#|#}|{{ x }}|{{-|-}}|(|)|{% if x %}|{% else %}|{% endif %}|{% for x in [x] %}|{% endfor %}|{% break %}|\
    {% set x = [x] %}|{% set x %}|{% endset %}|{% macro m() %}|{% endmacro %}|{{ m() }}|{% raw %}|{% endraw %}|{% set|{% with %}";

fn hostile() -> impl Strategy<Value = String> {
    vec(select(FRAGMENTS.split('|').collect::<Vec<_>>()), 0..10).prop_map(|parts| parts.concat())
}

fn any_value() -> impl Strategy<Value = Value> {
    let scalars = [json!(null), json!(true), json!(-3), json!(1.5), json!(u64::MAX)];
    prop_oneof![select(scalars.to_vec()), hostile().prop_map(Value::from)].prop_recursive(
        3,
        12,
        3,
        |inner| {
            prop_oneof![
                vec(inner.clone(), 0..3).prop_map(Value::from),
                btree_map(hostile(), inner, 0..3).prop_map(|map| json!(map)),
            ]
        },
    )
}

fn evaluator<'a>(engine: &'a Engine, delimiters: Delimiters, x: &Value) -> Evaluator<'a> {
    let x = Node::from_json(x, Arc::default(), false, engine.limits.tree()).unwrap();
    Evaluator::new(engine, delimiters, [("x".into(), x)].into())
}

fn engine() -> Engine {
    Engine::new(Limits::default(), 1 << 20)
}

fn file(template: &str, x: &Value) -> Value {
    let documents = evaluator(&engine(), Delimiters::Braces, x).documents(
        template.as_bytes(),
        &Arc::default(),
        false,
    );
    documents.unwrap().iter().map(Node::to_json).collect()
}

fn native(template: &Value, delimiters: Delimiters, x: &Value) -> Value {
    let engine = engine();
    let template = Node::from_json(template, Arc::default(), false, engine.limits.tree()).unwrap();
    evaluator(&engine, delimiters, x).strings(&template).unwrap().to_json()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_whole_value_arrives_unchanged(x in any_value()) {
        let template = "a: {{ x }}\nb: [{{ x }}]\nc:\n  - {{ [x] }}\n{% set z = {'k': x} %}d: {{ z }}";
        prop_assert_eq!(file(template, &x), json!([{"a": x, "b": [x], "c": [[x]], "d": {"k": x}}]));
    }

    #[test]
    fn text_is_spliced_into_its_one_string_or_key(x in hostile()) {
        let template = "{% macro m() %}{{ x }}{% endmacro %}\
            a: p{{ x }} # {{ x }}\nb: '{{ x }}'\nc: \"{{ x }}{{ x }}\"\nd: |\n  {{ x }}\nk{{ x }}: {{ m() }}";
        let expected = json!([{
            "a": format!("p{x}"), "b": x, "c": x.repeat(2), "d": format!("{x}\n"), format!("k{x}"): x,
        }]);
        prop_assert_eq!(file(template, &json!(x)), expected);
    }

    #[test]
    fn other_delimiters_leave_braces_alone(x in any_value()) {
        let template = json!({"a": "<< x >>", "b": "{{ x }}<% if 2 > 1 %><<:<% endif %>"});
        prop_assert_eq!(native(&template, Delimiters::Angles, &x), json!({"a": x, "b": "{{ x }}<<:"}));
    }

    #[test]
    fn quoted_text_evaluates_to_itself(text in hostile()) {
        prop_assert_eq!(native(&json!(quote(&text)), Delimiters::Braces, &json!(1)), json!(text));
    }

    #[test]
    fn any_template_gives_values_or_a_place(head in hostile(), tail in hostile(), x in any_value()) {
        let (engine, template) = (engine(), format!("{head}{tail}"));
        let outcome = evaluator(&engine, Delimiters::Braces, &x).documents(template.as_bytes(), &crate::render::values::origin("t.yaml"), false);
        if let Err(failure) = outcome {
            prop_assert!(failure.message.starts_with("t.yaml"));
        }
    }
}
