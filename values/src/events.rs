//! Bytes to YAML events, shielding the rest from the faults of the parser that does it.

use std::borrow::Cow;
use std::cell::Cell;
use std::io::{BufReader, Chain, Read};
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Once};

use libyaml_safer::{EventData, Mark, Parser};

use super::{Error, ErrorKind, Origin};

/// UTF-8, or UTF-16 with a byte order mark.
pub fn decode<'a>(bytes: &'a [u8], origin: &Arc<Origin>) -> Result<Cow<'a, str>, Error> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        (text, _, true) => {
            let line = line_of_first(&text, |c| c == char::REPLACEMENT_CHARACTER);
            Err(Error::new(ErrorKind::Invalid, origin, line, "this is not UTF-8; save it as UTF-8"))
        }
    }
}

/// Runs the YAML parser and nothing else: the least that reading a file can cost.
pub fn count_events(bytes: &[u8]) -> Option<usize> {
    let origin = Arc::default();
    let text = decode(bytes, &origin).ok()?;
    let mut parser = Events::new(&text, &origin).parser;
    surviving_parser(|| {
        IN_PARSER.set(true);
        let count = parser.try_fold(0, |count, event| event.map(|_| count + 1).ok());
        IN_PARSER.set(false);
        count
    })?
}

fn line_of_first(text: &str, wanted: fn(char) -> bool) -> u32 {
    let index = text.lines().position(|line| line.contains(wanted));
    index.and_then(|index| u32::try_from(index + 1).ok()).unwrap_or(0)
}

fn line_of(mark: Mark) -> u32 {
    u32::try_from(mark.line + 1).unwrap_or(u32::MAX)
}

type Input<'a> = BufReader<Chain<Chain<&'a [u8], &'a [u8]>, &'a [u8]>>;

pub(super) struct Events<'a> {
    parser: Parser<Input<'a>>,
    text: &'a str,
    origin: &'a Arc<Origin>,
    /// Where the latest event starts.
    pub line: u32,
    /// The bytes of the text that it covers.
    pub span: Range<usize>,
}

impl<'a> Events<'a> {
    pub fn new(text: &'a str, origin: &'a Arc<Origin>) -> Self {
        // The parser takes a first byte 0xEF for a byte order mark, so it always gets a real one.
        // Helm ends the last line too, which shows in a block scalar.
        let ending = if text.ends_with('\n') { "" } else { "\n" };
        let input = "\u{feff}".as_bytes().chain(text.as_bytes()).chain(ending.as_bytes());
        let mut parser = Parser::new();
        parser.set_input(BufReader::new(input));
        Self { parser, text, origin, line: 1, span: 0..0 }
    }

    /// Call it only inside [`surviving_parser`].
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

    /// Uses only the parser's fixed phrases, so no text of the file can show.
    fn describe(&self, error: &libyaml_safer::Error) -> (u32, String) {
        let Some(mark) = error.problem_mark() else {
            let forbidden = |c: char| {
                c.is_control() && !"\t\r\u{85}".contains(c) || "\u{fffe}\u{ffff}".contains(c)
            };
            let message = "a control character; remove it, or escape it inside double quotes";
            return (line_of_first(self.text, forbidden), message.into());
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
