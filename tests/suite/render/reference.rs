//! `docs/reference/valuestack.md` agrees with the code.

use valfold::api::{Reason, crd};

use crate::harness::*;
use crate::project::docs::read;

fn page() -> String {
    read("docs/reference/valuestack.md")
}

#[test]
fn it_lists_exactly_the_reasons() {
    let page = page();
    let table = page.split_once("| Reason | Stalled |").unwrap().1;
    let rows = table.lines().skip(2).take_while(|line| line.starts_with('|'));
    let listed: Vec<String> =
        rows.map(|row| row.split(" | ").take(2).collect::<Vec<_>>().join(" ")).collect();
    let row = |reason: &Reason| {
        format!("| `{reason}` {}", if reason.is_stalled() { "yes" } else { "no" })
    };
    assert_eq!(listed, Reason::ALL.iter().map(row).collect::<Vec<_>>());
}

#[test]
fn the_troubleshooting_page_has_a_row_for_each_reason() {
    let page = read("docs/troubleshooting.md");
    let holds = ["WaitingForKustomization", "InputVanished", "WaitingForSet", "WaitingToPrune"];
    let others = holds.into_iter().chain(["SourceFailed"]).map(String::from);
    for reason in Reason::ALL.iter().map(Reason::to_string).chain(others) {
        assert_contains(&page, &[&format!("\n| `{reason}` |")]);
    }
}

#[test]
fn it_names_every_field() {
    fn check(schema: &Value, page: &str) {
        for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
            assert!(
                page.contains(&format!("`{name}`")) || page.contains(&format!("`{name}: ")),
                "{name} is not described"
            );
            check(inner, page);
        }
        schema.get("items").inspect(|items| check(items, page));
    }
    let definitions = crd::all();
    let for_sets = page() + &read("docs/reference/valuestackset.md");
    for (kind, page) in [("ValueStack", page()), ("ValueStackSet", for_sets)] {
        let crd = definitions.iter().find(|crd| crd["spec"]["names"]["kind"] == kind).unwrap();
        for part in ["spec", "status"] {
            check(
                &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"][part],
                &page,
            );
        }
    }
}

#[test]
fn its_example_and_its_limits_are_the_real_ones() {
    assert_contains(&page(), &[&read("examples/main-job/manifests/stack.yaml")]);
    let help = valfold(&["merge", "--help"]).ok();
    let flags: Vec<&str> = help.split_once("Limits:").unwrap().1.split("  --").skip(1).collect();
    assert_eq!(flags.len(), 8);
    for entry in flags {
        let default = entry.split_once("[default:").unwrap().1.split(']').next().unwrap().trim();
        assert_contains(
            &page(),
            &[&format!("| `--{}` | `{default}` |", entry.split(' ').next().unwrap())],
        );
    }
}
