//! This module turns text into YAML events, and shields the rest from the parser's faults.

use std::borrow::Cow;
use std::cell::Cell;
use std::io::{BufReader, Chain, Cursor, Read};
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Once};

use libyaml_safer::{EventData, Mark, Parser};

use super::text::{SAVED_BY_JOINING, join_surrogate_pairs, line_of_first};
use super::{Error, ErrorKind, Origin};

fn line_of(mark: Mark) -> u32 {
    u32::try_from(mark.line + 1).unwrap_or(u32::MAX)
}

type Input<'a> = BufReader<Chain<Chain<&'a [u8], Cursor<Cow<'a, [u8]>>>, &'a [u8]>>;

pub(super) struct Events<'a> {
    parser: Parser<Input<'a>>,
    text: &'a str,
    /// The parser's input is shorter than the text after each of these offsets in it.
    joined_pairs: Vec<usize>,
    origin: &'a Arc<Origin>,
    /// The latest event starts on this line.
    pub line: u32,
    /// The latest event covers these bytes of the parser's input.
    span: Range<usize>,
}

impl<'a> Events<'a> {
    pub fn new(text: &'a str, origin: &'a Arc<Origin>) -> Self {
        let (yaml, joined_pairs) = join_surrogate_pairs(text);
        // The parser takes a first byte 0xEF for a byte order mark, so it always gets a real one.
        // Helm ends the last line too, which shows in a block scalar.
        let ending = if text.ends_with('\n') { "" } else { "\n" };
        let yaml = match yaml {
            Cow::Borrowed(yaml) => Cow::Borrowed(yaml.as_bytes()),
            Cow::Owned(yaml) => Cow::Owned(yaml.into_bytes()),
        };
        let input = "\u{feff}".as_bytes().chain(Cursor::new(yaml)).chain(ending.as_bytes());
        let mut parser = Parser::new();
        parser.set_input(BufReader::new(input));
        Self { parser, text, joined_pairs, origin, line: 1, span: 0..0 }
    }

    /// This may be called only inside [`surviving_parser`].
    #[inline(always)]
    pub fn next(&mut self) -> Result<EventData, Error> {
        IN_PARSER.set(true);
        let parsed = self.parser.parse();
        IN_PARSER.set(false);
        match parsed {
            Ok(event) => {
                self.line = line_of(event.start_mark);
                self.span = event.start_mark.index as usize..event.end_mark.index as usize;
                Ok(event.data)
            }
            Err(error) => {
                let (line, message) = self.describe(&error);
                Err(Error::new(ErrorKind::Invalid, self.origin, line, message))
            }
        }
    }

    /// The latest event covers these bytes of the text.
    pub fn span(&self) -> Range<usize> {
        let in_text =
            |at| at + SAVED_BY_JOINING * self.joined_pairs.partition_point(|end| *end <= at);
        in_text(self.span.start)..in_text(self.span.end)
    }

    /// This uses only the parser's fixed phrases, so no text of the file can show.
    fn describe(&self, error: &libyaml_safer::Error) -> (u32, String) {
        let Some(mark) = error.problem_mark() else {
            let forbidden = |c: char| {
                c.is_control() && !"\t\r\u{85}".contains(c) || "\u{fffe}\u{ffff}".contains(c)
            };
            let message = "a control character; remove it, or escape it inside double quotes";
            return (line_of_first(self.text, |line| line.contains(forbidden)), message.into());
        };
        let problem = error.problem();
        let start = error.context_mark().map(line_of).filter(|start| *start != line_of(mark));
        // These are noticed only further down; the fault is where the thing began.
        let noticed_late = problem.contains("expected ':'") || problem.contains("end of stream");
        let (line, context) = match (error.context(), start) {
            (Some(context), Some(start)) if noticed_late => (start, format!(" {context}")),
            (Some(context), Some(start)) => {
                (line_of(mark), format!(" {context} that starts on line {start}"))
            }
            _ => (line_of(mark), String::new()),
        };
        (line, format!("invalid YAML: {problem}{context}; {}", advice(problem)))
    }
}

fn advice(problem: &str) -> &'static str {
    const ADVICE: [(&str, &str); 10] = [
        ("tab", "indent with spaces"),
        (
            "cannot start any token",
            "indent with spaces, and quote a value that starts with @, ` or %",
        ),
        (
            "mapping values are not allowed",
            "check the indentation, and quote a value that holds ': '",
        ),
        ("expected ':'", "write it as 'key: value', with a space after the colon"),
        ("end of stream", "close the quote"),
        ("Unicode character escape", "write the character itself"),
        ("escape", "double the backslash or use single quotes"),
        ("expected ',' or", "close the bracket, and quote items that hold punctuation"),
        ("alphabetic or numeric", "quote a value that starts with * or &"),
        ("<document start>", "check the indentation, and separate documents with ---"),
    ];
    let known = ADVICE.iter().find(|(phrase, _)| problem.contains(phrase));
    known.map_or("check the indentation and the quoting", |(_, advice)| advice)
}

thread_local!(static IN_PARSER: Cell<bool> = const { Cell::new(false) });

/// The parser panics on a few malformed inputs, such as `[!!str, b]`. Those panics give `None` and
/// are not printed; all others go their usual way.
pub(super) fn surviving_parser<T>(work: impl FnOnce() -> T) -> Option<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IN_PARSER.get() {
                previous(info);
            }
        }));
    });
    match panic::catch_unwind(AssertUnwindSafe(work)) {
        Ok(outcome) => Some(outcome),
        Err(_) if IN_PARSER.replace(false) => None,
        Err(other) => panic::resume_unwind(other),
    }
}
