//! Jinja, in which what an expression yields stays data and what a secret shapes stays secret.

mod blind;
mod data;
mod defaults;
mod evaluator;
mod filters;
mod printed;
mod program;
mod scan;
mod trace;
mod words;
mod yaml;

use std::sync::Arc;

use minijinja::ErrorKind;

pub use evaluator::Evaluator;
pub use scan::Delimiters;

use crate::api::{Failure, Reason};
use crate::files::{WeightedCache, weighted_cache};
use crate::values::Origin;
use program::{Part, Program};

/// Whether a stack would find a tag in this text.
pub fn is_template(text: &str) -> bool {
    Delimiters::Braces.occur_in(text)
}

/// Whether the code of some tag passes the test, or the text cannot be cut into tags.
pub(super) fn may_have_tag(
    text: &str,
    delimiters: Delimiters,
    test: impl Fn(&str) -> bool,
) -> bool {
    let passes = |it: &scan::Lexeme| it.kind != scan::Kind::Text && test(it.text);
    scan::scan(text, delimiters).map_or(true, |lexemes| lexemes.iter().any(passes))
}

/// A stack's template that prints exactly `text`.
pub fn quote(text: &str) -> String {
    text.replace('{', "{{ '{' }}")
}

/// Whether a stack would take what is put between these pieces of a template as plain text, in
/// which a tag may stand.
pub(super) fn gaps_are_outside_tags(pieces: &[&str]) -> bool {
    const PROBE: &str = "\u{fdd0}";
    let source = pieces.join(&format!("{{{{{PROBE}}}}}"));
    scan::scan(&source, Delimiters::Braces).is_ok_and(|lexemes| {
        let probes =
            lexemes.iter().filter(|it| it.kind == scan::Kind::Expression && it.text == PROBE);
        probes.count() + 1 == pieces.len()
    })
}

/// Compiled templates, by their text and whether any variable is secret.
pub(super) struct Programs(WeightedCache<(blake3::Hash, Delimiters, bool), Arc<Program>>);

impl Programs {
    pub fn new(cache_bytes: u64) -> Self {
        Self(weighted_cache(cache_bytes, |program| program.weight()))
    }
}

/// What went wrong in a template, and on which of its lines.
struct Fault {
    reason: Reason,
    line: u32,
    /// The problem holds no text of the template and no value.
    problem: String,
    /// The detail is in Jinja's own words, which may hold either.
    detail: Option<String>,
    tag: Option<String>,
}

impl Fault {
    fn new(line: u32, problem: impl Into<String>) -> Self {
        Self {
            reason: Reason::TemplateFailed,
            line,
            problem: problem.into(),
            detail: None,
            tag: None,
        }
    }

    fn from_jinja(error: &minijinja::Error) -> Self {
        let line = error.line().and_then(|line| line.try_into().ok()).unwrap_or(0);
        let advice = match error.kind() {
            ErrorKind::UndefinedError => "correct the name, or define it under variables",
            ErrorKind::OutOfFuel => "make the stack's templates do less, or raise --template-fuel",
            ErrorKind::SyntaxError => "correct it, or put a chart's own templates in a raw block",
            _ => "correct the expression or its variables",
        };
        let fault = Self::new(line, format!("{}; {advice}", error.kind()));
        let reason =
            if error.kind() == ErrorKind::OutOfFuel { Reason::LimitExceeded } else { fault.reason };
        Self { reason, detail: error.detail().map(str::to_owned), ..fault }
    }

    fn in_tag(self, tag: &Part) -> Self {
        Self { line: tag.line, tag: Some(tag.text.to_string()), ..self }
    }

    /// Drops all that a secret could show through.
    fn redacted(self, secret: bool) -> Self {
        if secret { Self { detail: None, tag: None, ..self } } else { self }
    }

    fn in_file(self, origin: &Arc<Origin>) -> Failure {
        let line = self.line;
        self.into_failure().at_line(origin, line)
    }

    fn into_failure(self) -> Failure {
        const LONGEST: usize = 200;
        let short = |text: String| -> String {
            let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
            line.chars().filter(|c| !c.is_control()).take(LONGEST).collect()
        };
        let tag = self.tag.map(|tag| format!("in `{}`: ", short(tag))).unwrap_or_default();
        let detail = self.detail.map(|detail| format!("{}: ", short(detail))).unwrap_or_default();
        Failure::new(self.reason, format!("{tag}{detail}{}", self.problem))
    }
}
