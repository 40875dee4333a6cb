//! The blind run, which decides what is public: the template runs again without its secrets.
//!
//! The run tries each tag by itself. A tag that needs a secret is unknown, and so are its block and
//! all that the block could have set. What the real run printed is public only where the blind run
//! printed it too, so no path through Jinja can carry a secret into a public value.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::program::{Block, Part, TRACE, enter};
use super::scan::Kind;
use super::trace::{Event, Outcome};

/// Jinja takes none of these as a macro's parameter.
const RESERVED: [&str; 9] =
    ["true", "True", "false", "False", "none", "None", "loop", "self", "caller"];

/// A longer program would take too much memory to compile. Without one, nothing is public.
const MOST_BYTES: usize = 16 << 20;

/// Rewrites a template so that it goes on past a tag that cannot be evaluated.
pub(super) fn code(parts: &[Part]) -> String {
    let macros_mutate = parts.iter().any(|part| part.mutates && part.captured_by.is_some());
    let may_call = |part: &Part| part.kind != Kind::Text && part.text.contains('(');
    let may_mutate = |at: &usize| parts[*at].mutates || macros_mutate && may_call(&parts[*at]);
    let mutating: BTreeSet<usize> = (0..parts.len()).filter(may_mutate).collect();
    let mut code = String::new();
    let mut index = 0;
    while let Some(part) = parts.get(index) {
        if code.len() > MOST_BYTES {
            return String::new();
        }
        let block = &parts[index..=part.end];
        let as_written =
            || (index..).zip(block).map(|(at, part)| part.traced(at)).collect::<String>();
        let attempt = |tags: &[&Part], body: &str| attempt(parts, index, &mutating, tags, body);
        let _ = match (part.kind, part.keyword()) {
            (Kind::Expression, _) => {
                write!(code, "{}{{% endif %}}", attempt(&[part], &as_written()))
            }
            (_, "set") => {
                let names = defined(block);
                let body = format!("{}{{{{ {TRACE}.give([{}]) }}}}", as_written(), names.join(","));
                let keep = |(at, name)| format!("{{% set {name} = {TRACE}got[{at}] %}}");
                let kept: String = names.iter().enumerate().map(keep).collect();
                let attempt = attempt(&Vec::from_iter(block), &body);
                write!(code, "{attempt}{{% else %}}{kept}{{% endif %}}")
            }
            (_, "if") => {
                let tests = (index..).zip(block).filter(|(at, tag)| {
                    *at == index || tag.steers == Some(index) && tag.keyword() == "elif"
                });
                let choose =
                    |(at, tag): (usize, &Part)| format!("{}{{{{ {TRACE}.give({at}) }}}}", tag.code);
                let choice: String = tests.clone().map(choose).collect();
                let tags: Vec<&Part> = tests.map(|(_, tag)| tag).collect();
                let attempt = attempt(&tags, &format!("{}{choice}{{% endif %}}", enter(index)));
                write!(code, "{attempt}{{% elif {TRACE}got == {index} %}}")
            }
            (_, "elif") => {
                let enter = enter(part.steers.unwrap_or(index));
                write!(code, "{enter}{{% elif {TRACE}got == {index} %}}")
            }
            // The attempt runs the block without its body, and so meets every item of a loop. The tag
            // then runs again, so one that may change something is never known.
            (_, "for" | "with") => {
                let body = match mutating.contains(&index) {
                    true => format!("{{% set {TRACE}it = {TRACE}.unknown() %}}{{{{ {TRACE}it }}}}"),
                    false => format!("{}{}", part.code, parts[part.end].code),
                };
                let attempt = attempt(&[part], &body);
                write!(code, "{attempt}{{% else %}}{}", part.traced(index))
            }
            (_, "endfor" | "endwith") => write!(code, "{}{{% endif %}}", part.traced(index)),
            _ => code.write_str(&as_written()),
        };
        index = 1 + if part.block == Some(Block::Capture) { part.end } else { index };
    }
    code
}

/// Tries `body`, which evaluates `tags`, and opens an `if` whose first branch passes over the block
/// at `index`. The body is a macro, since Jinja has no other way to survive an error.
fn attempt(
    parts: &[Part],
    index: usize,
    mutating: &BTreeSet<usize>,
    tags: &[&Part],
    body: &str,
) -> String {
    // A block that might leave its loop makes the rest of that loop unknown.
    let steered = parts[index..=parts[index].end].iter().filter_map(|part| part.steers);
    let first = steered.fold(index, usize::min);
    let mutates = mutating.range(first..=parts[first].end).next().is_some();

    let names: BTreeSet<&str> = tags.iter().flat_map(|tag| &tag.reads).map(|it| &**it).collect();
    let parameter = |name: &&str| match RESERVED.contains(name) {
        true => format!("{TRACE}{name}"),
        false => (*name).to_owned(),
    };
    let parameters = names.iter().map(parameter).collect::<Vec<_>>().join(",");
    let names = Vec::from_iter(names);
    let forget = |name| format!("{{% set {name} = {TRACE}.unknown() %}}");
    let forgotten: String = defined(&parts[index..=parts[index].end]).iter().map(forget).collect();
    let leave = if first < index { "{% break %}" } else { "" };
    // Naming `loop` first brings the enclosing loop into a macro that has a loop of its own.
    format!(
        "{{% macro {TRACE}try({parameters}) %}}{{% if false and loop %}}{{% endif %}}{body}{{% endmacro %}}\
         {{% set {TRACE}got = {TRACE}.attempt({first}, {mutates}, {TRACE}try, {names:?}) %}}\
         {{% if {TRACE}got is none %}}{forgotten}{leave}"
    )
}

fn defined(block: &[Part]) -> Vec<&str> {
    let names = block.iter().flat_map(|part| &part.defines).map(|name| &**name);
    Vec::from_iter(names.collect::<BTreeSet<_>>())
}

/// For each event of the real run, the position of the blind run's unknown event that covers it, or
/// `None` if it is public. Once the runs disagree, the position is past the blind run's end.
pub(super) fn compare(parts: &[Part], real: &[Event], blind: &[Event]) -> Vec<Option<usize>> {
    let mut verdicts = Vec::with_capacity(real.len());
    let mut rest = real.iter().peekable();
    for (position, seen) in blind.iter().enumerate() {
        if let Outcome::Unknown(_) = seen.outcome {
            let block = seen.part..=parts[seen.part].end;
            while rest.next_if(|event| block.contains(&event.part)).is_some() {
                verdicts.push(Some(position));
            }
        } else if rest.next_if(|event| agrees(event, seen)).is_some() {
            verdicts.push(None);
        } else {
            break;
        }
    }
    verdicts.resize(real.len(), Some(blind.len()));
    verdicts
}

/// A map that is printed whole may hold secret values, each of which is marked as such.
fn agrees(real: &Event, blind: &Event) -> bool {
    real.part == blind.part
        && match (&real.outcome, &blind.outcome) {
            (Outcome::Reached, Outcome::Reached) => true,
            (Outcome::Printed { value: real, .. }, Outcome::Printed { value: blind, .. }) => {
                real.masked() == *blind
            }
            _ => false,
        }
}
