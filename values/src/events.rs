//! Bytes to YAML events, shielding the rest from the faults of the parser that does it.

use std::borrow::Cow;
use std::cell::Cell;
use std::io::{BufReader, Chain, Cursor, Read};
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Once};

use libyaml_safer::{EventData, Mark, Parser};

use super::abridge::{Cuts, abridge};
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

/// Cuts the comments and runs the YAML parser, but builds nothing: the least that reading can cost.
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

type Input<'a> = BufReader<Chain<Chain<&'a [u8], Cursor<Cow<'a, [u8]>>>, &'a [u8]>>;

pub(super) struct Events<'a> {
    parser: Parser<Input<'a>>,
    text: &'a str,
    cuts: Cuts<'a>,
    origin: &'a Arc<Origin>,
    /// Where the latest event starts.
    pub line: u32,
    /// The bytes of the parser's input that it covers.
    span: Range<usize>,
}

impl<'a> Events<'a> {
    pub fn new(text: &'a str, origin: &'a Arc<Origin>) -> Self {
        Self::reading(abridge(text), text, origin)
    }

    fn reading(
        (copy, cuts): (Cow<'a, [u8]>, Cuts<'a>),
        text: &'a str,
        origin: &'a Arc<Origin>,
    ) -> Self {
        // The parser takes a first byte 0xEF for a byte order mark, so it always gets a real one.
        // Helm ends the last line too, which shows in a block scalar.
        let ending = if text.ends_with('\n') { "" } else { "\n" };
        let input = "\u{feff}".as_bytes().chain(Cursor::new(copy)).chain(ending.as_bytes());
        let mut parser = Parser::new();
        parser.set_input(BufReader::new(input));
        Self { parser, text, cuts, origin, line: 1, span: 0..0 }
    }

    /// Call it only inside [`surviving_parser`].
    #[inline(always)]
    pub fn next(&mut self) -> Result<EventData, Error> {
        IN_PARSER.set(true);
        let parsed = self.parser.parse();
        IN_PARSER.set(false);
        match parsed {
            Ok(mut event) => {
                if event.start_mark.line != event.end_mark.line
                    && let EventData::Scalar { value, .. } = &mut event.data
                {
                    self.cuts.restore(value);
                }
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

    /// The bytes of the text that the latest event covers.
    pub fn span(&self) -> Range<usize> {
        self.cuts.original(self.span.start)..self.cuts.original(self.span.end)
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Each event with its place, up to the end, an error or the parser's panic.
    fn transcript(mut events: Events) -> Vec<String> {
        let mut seen = Vec::new();
        surviving_parser(|| {
            loop {
                match events.next() {
                    Ok(EventData::StreamEnd) => return seen.push("the end".to_owned()),
                    Ok(event) => {
                        seen.push(format!("{event:?} {} {:?}", events.line, events.span()))
                    }
                    Err(error) => return seen.push(error.to_string()),
                }
            }
        });
        seen
    }

    #[test]
    fn an_abridged_text_gives_the_events_of_the_whole_one() {
        const STARTS: [&str; 20] = [
            "a: |", "a: >", "b: |+", "b: >-2", "- |", "|", "c: \"x", "c: 'x", "x\"", "x'", "d:",
            "d: &e", "f: [1,", "]", "g: plain", "- h", "---", "? i", "", "j: \"\\",
        ];
        const PIECES: [&str; 20] = [
            " some words",
            "# heading",
            " k: [v]",
            " a | b > c",
            " - {m}",
            "  ",
            "\t",
            "\"",
            "'",
            "''",
            "\\\"",
            "\\n",
            "\\",
            "é",
            "\r",
            "\u{85}",
            "\u{2028}",
            " # n",
            "\\ud800",
            ": ",
        ];
        const RARE: [&str; 3] = ["\u{f0000}", "\\U000f0000", "\u{1}"];
        let (mut random, origin) = (fastrand::Rng::with_seed(1), Arc::default());
        let (mut whole_documents, mut restored) = (0, 0);
        for _ in 0..20_000 {
            let mut text = String::new();
            for _ in 0..random.usize(1..7) {
                text += &" ".repeat(random.usize(..4));
                text += ["\t", "\r", "\u{c}"].get(random.usize(..40)).unwrap_or(&"");
                if random.bool() {
                    text += random.choice(STARTS).unwrap();
                } else {
                    text += "#";
                    text.extend(
                        (0..random.usize(..5)).map(|at| PIECES[random.usize(..5 + at * 5)]),
                    );
                }
                text += RARE.get(random.usize(..150)).unwrap_or(&"");
                text += random.choice(["\n", "\n", "\r\n"]).unwrap();
            }
            let uncut = (text.as_bytes().into(), Cuts::default());
            let expected = transcript(Events::reading(uncut, &text, &origin));
            assert_eq!(transcript(Events::new(&text, &origin)), expected, "{text:?}");
            if abridge(&text).0.len() < text.len() {
                whole_documents += usize::from(expected.last().is_some_and(|it| it == "the end"));
                restored += usize::from(expected.iter().any(|it| it.contains("# some words")));
            }
        }
        assert!(whole_documents > 2000 && restored > 200, "{whole_documents} {restored}");
    }
}
