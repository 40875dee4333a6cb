//! Generated templates show the same with one secret as with another. Tried from a fixed seed.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use valfold::render::template::{Delimiters, Evaluator};
use valfold::render::{Engine, Limits};
use valfold::values::{self, Node};

use crate::render::values::origin;

const SECRETS: [&str; 2] = ["hunter2", "swordfish"];
const PRELUDE: &str = "{% set ns = namespace(x='n') %}{% set a, b = 'a', 'b' %}\
    {% macro echo(v) %}{{ v }}{% endmacro %}{% macro put(v) %}{% if ns %}{% set ns.x = v %}{% endif %}{% endmacro %}\n";

/// Each `$` in one of the `forms` becomes an expression, and each `@` a block.
fn fill(
    forms: &'static [&'static str],
    expression: impl Strategy<Value = String>,
    block: impl Strategy<Value = String>,
) -> impl Strategy<Value = String> {
    (select(forms), vec(expression, 3), vec(block, 3)).prop_map(|(form, expressions, blocks)| {
        let (mut expressions, mut blocks) = (expressions.into_iter(), blocks.into_iter());
        let piece = |c: char| match c {
            '$' => expressions.next().unwrap(),
            '@' => blocks.next().unwrap(),
            _ => c.to_string(),
        };
        form.chars().map(piece).collect()
    })
}

/// Every expression gives a string.
fn expression() -> BoxedStrategy<String> {
    let leaves = &["vars.secret", "vars.public", "vars.public", "'text'", "a", "b", "ns.x"];
    select(leaves)
        .prop_map(String::from)
        .prop_recursive(2, 6, 3, |inner| {
            let forms = &[
                "($ ~ $)",
                "($ | upper)",
                "($ | length | string)",
                "($ if $ == 'hunt' ~ 'er2' else $)",
                "($ | length > 7 and put($) or 'no')",
                "echo($)",
                "([$, $] | map('lower') | join)",
                "([ns] | map(attribute='x', default=$) | first)",
                "(vars | items | map('last') | sort | first)",
                "(vars[$] | default('none'))",
                "(($ in ns | tojson) | string)",
                "((loop.nextitem | default($))[-1:] | string)",
                "((loop is defined and loop.changed($)) | string)",
            ];
            fill(forms, inner, Just(String::new()))
        })
        .prop_map(|text| text.replace("loop.nextitem", "(loop | default({})).nextitem"))
        .boxed()
}

/// Every `#` is to become a number of its own.
fn block() -> impl Strategy<Value = String> {
    let forms = &[
        "\nk#: {{ $ }}\n",
        "\nk#: x{{ $ }}\n",
        "\nk#: [{{ $ }}, {{ $ }}]\n",
        "\nk#: {% if $ < 'i' %}low{% else %}high{% endif %}\n",
        "{% set a = $ %}",
        "{% set ns.x = $ %}",
        "{% with n = ns %}{% set n.x = $ %}{% endwith %}",
        "{% for n in [ns] %}{% set n.x = $ %}{% endfor %}",
        "{% set b %}{{ $ }}{% if $ < 'i' %}!{% endif %}{% endset %}",
    ];
    fill(forms, expression(), Just(String::new())).prop_recursive(3, 12, 3, |inner| {
        let forms = &[
            "@@@",
            "{% if $ < 'i' %}@{% elif $ == 'a' %}@{% else %}@{% endif %}",
            "{% for a in [$, $] %}@@{% endfor %}",
            "{% for b in ['a', 'z'] if b < $ %}@{% else %}@{% endfor %}",
            "{% for a in ['a', 'z'] %}@{% if a < $ %}{% continue %}{% endif %}@{% endfor %}",
            "{% for a in ['a', 'z'] %}{% if a < $ %}{% break %}{% endif %}@{% endfor %}",
            "{% with b = $ %}@{% endwith %}",
        ];
        fill(forms, expression(), inner)
    })
}

fn template() -> impl Strategy<Value = String> {
    let endings = &[
        "",
        "",
        "",
        "",
        "\nkey{{ $ }}: 1",
        "\nlast: {{ {$: 1} }}",
        "\n{% call echo($) %}{{ $ }}{% endcall %}",
        "\n{% if $ < 'i' %}\n{{ 1 | nope }}{% else %}\n{{ $ | int }}{{ vars.typo }}{% endif %}",
    ];
    (vec(block(), 1..5), fill(endings, expression(), Just(String::new()))).prop_map(
        |(blocks, end)| {
            // Each pass through a line makes a document, so that no value replaces another.
            let text = (blocks.concat() + &end).replace("\nk#", "\n---\nk#");
            let numbered = text.split('#').enumerate().map(|(at, text)| format!("{at}{text}"));
            format!("{PRELUDE}{}", &numbered.collect::<String>()[1..])
        },
    )
}

fn run(
    engine: &Engine,
    template: &str,
    secret: &str,
    is_secret: bool,
) -> Result<Vec<Node>, String> {
    let parse = |text: &str, secret| {
        values::parse(text.as_bytes(), origin("vars"), secret, engine.limits.tree()).unwrap()
    };
    let mut vars = parse("public: open", false);
    values::merge(&mut vars, &parse(&format!("secret: {secret}"), is_secret), &[]).unwrap();
    let mut evaluator = Evaluator::new(engine, Delimiters::Braces, [("vars".into(), vars)].into());
    evaluator.documents(template.as_bytes(), &origin("t"), false).map_err(|why| why.to_string())
}

/// The public scalars in order, with their keys and lines.
fn public(key: &str, node: &Node) -> Vec<String> {
    match (node.as_map(), node.as_list()) {
        (Some(map), _) => map.iter().flat_map(|(key, child)| public(key, child)).collect(),
        (_, Some(items)) => items.iter().flat_map(|item| public(key, item)).collect(),
        _ if node.secret => Vec::new(),
        _ => vec![format!("{key}: {node:?} on line {}", node.line)],
    }
}

#[test]
fn what_is_public_is_the_same_whatever_the_secret() {
    let engine = Engine::new(Limits::default(), 1 << 20);
    let (templates, mut runner) = (template(), TestRunner::deterministic());
    let mut seen = BTreeMap::<&str, usize>::new();
    for _ in 0..500 {
        let template = templates.new_tree(&mut runner).unwrap().current();
        let results = SECRETS.map(|secret| run(&engine, &template, secret, true));
        for (secret, result) in SECRETS.iter().zip(&results) {
            let shown = match result {
                Ok(documents) => {
                    assert_eq!(run(&engine, &template, secret, false).as_ref(), Ok(documents));
                    documents.iter().map(|it| it.masked().to_json().to_string()).collect()
                }
                Err(message) => message.clone(),
            };
            assert!(!shown.to_lowercase().contains(secret), "{shown}\n{template}");
        }
        let kind = match &results {
            [Ok(one), Ok(other)] => {
                let shown = |documents: &[Node]| {
                    documents.iter().flat_map(|it| public("", it)).collect::<Vec<_>>()
                };
                assert_eq!(shown(one), shown(other), "{template}");
                if one != other && !shown(one).is_empty() { "mixed" } else { "uniform" }
            }
            // A secret may choose among public keys, so the choice can decide whether one is refused.
            [Ok(_), Err(message)] | [Err(message), Ok(_)] if message.contains("a key may not") => {
                continue;
            }
            [one, other] => {
                assert_eq!(one.as_ref().err(), other.as_ref().err(), "{template}");
                "refused"
            }
        };
        *seen.entry(kind).or_default() += 1;
    }
    assert!(seen.len() == 3 && seen.values().all(|count| *count > 50), "{seen:?}");
}
