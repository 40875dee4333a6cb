//! Tells which files a set opens. Of the others it needs only the names.

use serde_json::Value as Json;

use super::patterns;
use crate::api::{Failure, SetSpec};
use crate::render::template::{self, Delimiters};
use crate::render::{Answer, Inputs, Need};

/// The answer is no only if every tag that names the axis takes its `path` or `name`.
pub(super) fn uses_content(
    spec: &SetSpec,
    home: &str,
    inputs: &Inputs,
    axis: &str,
) -> Result<bool, Failure> {
    let in_template = |text: &str| {
        template::may_have_tag(text, Delimiters::Angles, |code| takes_more(code, axis))
    };
    let mut uses = spec.when.iter().any(|when| takes_more(when, axis))
        || spec.resources.unpack()?.iter().any(|json| any_text(json, &in_template));
    let Some(from) = &spec.resources_from else { return Ok(uses) };
    let (wanted, patterns) = (from.source_ref.id(home), patterns(&from.files)?);
    for (need, answer) in inputs {
        let (Need::Source { id, .. }, Ok(Answer::Sources(found))) = (need, answer) else {
            continue;
        };
        for source in found.iter().filter(|_| *id == wanted) {
            let files = source.files.matching_any(&patterns);
            uses |= files.values().any(|it| in_template(&encoding_rs::UTF_8.decode(&it.bytes).0));
        }
    }
    Ok(uses)
}

fn any_text(json: &Json, holds: &impl Fn(&str) -> bool) -> bool {
    match json {
        Json::String(text) => holds(text),
        Json::Array(items) => items.iter().any(|item| any_text(item, holds)),
        Json::Object(map) => map.iter().any(|(key, value)| holds(key) || any_text(value, holds)),
        _ => false,
    }
}

fn takes_more(code: &str, axis: &str) -> bool {
    let is_word = |c: char| c.is_ascii_alphabetic() || c == '_';
    code.match_indices(axis).any(|(at, _)| {
        let after = &code[at + axis.len()..];
        let is_name = !code[..at].ends_with(is_word) && !after.starts_with(is_word);
        is_name && ![".path", ".name"].iter().any(|field| after.starts_with(field))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_use_of_an_item_but_its_path_or_name_may_read_its_content() {
        for code in ["app.content.a", "app", "app | tojson", "app['content']", "app.name ~ app[k]"]
        {
            assert!(takes_more(code, "app"), "{code}");
        }
        for code in ["app.name", "app.path ~ apps ~ my_app.content"] {
            assert!(!takes_more(code, "app"), "{code}");
        }
    }
}
