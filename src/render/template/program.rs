//! A template, rewritten so that running it prints nothing and reports every step to a trace.
//!
//! Jinja decides which text and which expressions are reached, and in what order. Putting them
//! together is left to us, so a value can never be mistaken for text.

use std::collections::HashSet;
use std::fmt::Write;
use std::sync::OnceLock;

use minijinja::Environment;

use super::scan::{self, Delimiters, Kind, Lexeme};
use super::trace::Run;
use super::{Fault, blind, defaults, filters};

/// The name under which the rewritten template finds the trace.
pub(super) const TRACE: &str = "__";
const NAME: &str = "template";
/// Trying each tag by itself takes up to this many times the fuel.
const BLIND_FUEL_FACTOR: u64 = 5;
/// Jinja counts this many frames for the macro in which a tag is tried.
const BLIND_FRAMES: usize = 8;

pub(super) struct Program {
    environment: Environment<'static>,
    /// The blind program is compiled when it is first needed.
    blind: OnceLock<Environment<'static>>,
    pub parts: Vec<Part>,
    /// The keys that tags spell without quotes, as in `dict(a=1)` and `{80: 1}`.
    pub bare_keys: HashSet<Box<str>>,
}

/// A stretch of text, or a tag.
pub(super) struct Part {
    pub kind: Kind,
    pub text: Box<str>,
    /// The Jinja that stands for it.
    pub code: Box<str>,
    pub line: u32,
    pub block: Option<Block>,
    /// The last part of its block, or else itself.
    pub end: usize,
    /// The macro or `set` block that takes its output as a string.
    pub captured_by: Option<usize>,
    /// The block whose course it decides, as an `elif` or a `break` does.
    pub steers: Option<usize>,
    /// The words in it that may be variables.
    pub reads: Vec<Box<str>>,
    /// The names that it gives a value which outlives its block.
    pub defines: Vec<Box<str>>,
    /// Whether it changes a namespace, or what `loop.changed` remembers.
    pub mutates: bool,
}

/// Jinja that reports the statement at `index` to the trace.
pub(super) fn enter(index: usize) -> String {
    format!("{{{{ {TRACE}.enter({index}) }}}}")
}

impl Part {
    /// A statement's first word. Other parts have none.
    pub fn keyword(&self) -> &str {
        let first = self.text.trim_start().split(|c| !scan::is_word(c)).next();
        first.filter(|_| self.kind == Kind::Statement).unwrap_or_default()
    }

    /// Its code as part number `index`. A loop fetches its next item just after `endfor` or
    /// `continue`, so such tags report as the block that they steer.
    pub fn traced(&self, index: usize) -> String {
        match self.kind {
            Kind::Statement => enter(self.steers.unwrap_or(index)) + &self.code,
            _ => self.code.to_string(),
        }
    }

    /// Whether this is a tag on that line.
    pub fn spans(&self, line: u32) -> bool {
        let last = self.line.saturating_add(scan::count_lines(&self.text));
        self.kind != Kind::Text && (self.line..=last).contains(&line)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Block {
    If,
    For,
    With,
    Capture,
}

impl Program {
    pub fn compile(
        source: &str,
        delimiters: Delimiters,
        has_secrets: bool,
        fuel: u64,
    ) -> Result<Self, Fault> {
        let mut writer = Writer { line: 1, has_secrets, ..Writer::default() };
        for lexeme in scan::scan(source, delimiters)? {
            writer.write(&lexeme).map_err(|message| Fault::new(lexeme.line, message))?;
        }
        if let Some(&open) = writer.open.last() {
            let message = "this block never ends; close it with endif, endfor or the like";
            return Err(Fault::new(writer.parts[open].line, message));
        }
        let mut environment = filters::environment(fuel);
        environment
            .add_template_owned(NAME, writer.code)
            .map_err(|error| Fault::from_jinja(&error))?;
        let Writer { parts, bare_keys, .. } = writer;
        Ok(Self { environment, blind: OnceLock::new(), parts, bare_keys })
    }

    /// Returns the fuel consumed.
    pub fn run(&self, run: Run, context: minijinja::Value) -> Result<u64, minijinja::Error> {
        let compile = || {
            let fuel = self.environment.fuel().unwrap_or_default();
            let mut environment = filters::environment(fuel.saturating_mul(BLIND_FUEL_FACTOR));
            environment.set_recursion_limit(filters::MOST_FRAMES + BLIND_FRAMES);
            // If Jinja refuses the program, the run fails at once and makes nothing public.
            let _ = environment.add_template_owned(NAME, blind::code(&self.parts));
            environment
        };
        let environment =
            if run == Run::Real { &self.environment } else { self.blind.get_or_init(compile) };
        let finished = environment.get_template(NAME)?.render_captured(context)?;
        Ok(finished.state().fuel_levels().map_or(0, |(consumed, _)| consumed))
    }

    /// Whether it can print nothing but one expression at a time, which then keeps its type.
    pub fn is_bare(&self) -> bool {
        let adds = |part: &Part| part.kind == Kind::Text || part.block == Some(Block::For);
        !self.parts.iter().any(|part| part.captured_by.is_none() && adds(part))
    }

    /// Roughly the bytes that it holds, with its blind program.
    pub fn weight(&self) -> u64 {
        const PER_PART: usize = 3072;
        self.parts.iter().map(|part| (8 * part.text.len() + PER_PART) as u64).sum::<u64>() + 1
    }
}

#[derive(Default)]
struct Writer {
    code: String,
    /// The line that `code` has reached. It keeps step with the template, for Jinja's errors.
    line: u32,
    parts: Vec<Part>,
    /// These parts began the blocks that are open.
    open: Vec<usize>,
    has_secrets: bool,
    bare_keys: HashSet<Box<str>>,
}

impl Writer {
    fn write(&mut self, lexeme: &Lexeme) -> Result<(), String> {
        let index = self.parts.len();
        let words: Vec<&str> = lexeme.tokens.iter().map(|(_, token)| *token).collect();
        let mut part = Part {
            kind: lexeme.kind,
            text: lexeme.text.into(),
            code: Box::default(),
            line: lexeme.line,
            block: None,
            end: index,
            captured_by: self.innermost(Block::Capture),
            steers: None,
            reads: names(&words),
            defines: Vec::new(),
            mutates: words.windows(3).any(|words| words == [".", "changed", "("]),
        };
        if part.reads.iter().any(|name| name.starts_with(TRACE)) {
            return Err(format!("names that start with {TRACE} are reserved; choose another"));
        }
        let mut pieces = defaults::rewrite(lexeme, &words);
        // Words cost fuel, so they are made only where one could become a key beside a secret.
        if self.has_secrets && !matches!(part.keyword(), "if" | "elif") {
            issue_strings(&mut pieces, &words);
        }
        self.bare_keys.extend((0..words.len()).filter_map(|at| bare_key(&words[at..])));
        let code = match lexeme.kind {
            Kind::Statement => {
                self.statement(&words, &mut part)?;
                format!("{{% {} %}}", pieces.concat())
            }
            Kind::Expression if words.is_empty() => {
                return Err("this tag is empty; remove it".into());
            }
            Kind::Expression => {
                format!("{{{{ {TRACE}.print({TRACE}.at({index}), ({})) }}}}", pieces.concat())
            }
            Kind::Text | Kind::Comment => format!("{{{{ {TRACE}.text({index}) }}}}"),
        };
        part.code = code.into();
        let code = part.traced(index);
        let gap = "\n".repeat(lexeme.line.saturating_sub(self.line) as usize);
        let _ = write!(self.code, "{{# {gap} #}}{code}");
        self.line = lexeme.line.saturating_add(scan::count_lines(&code));
        self.parts.push(part);
        Ok(())
    }

    fn innermost(&self, block: Block) -> Option<usize> {
        self.open.iter().copied().rfind(|part| self.parts[*part].block == Some(block))
    }

    fn statement(&mut self, words: &[&str], part: &mut Part) -> Result<(), String> {
        let index = self.parts.len();
        let enclosing = self.open.last().copied();
        match words {
            ["if", ..] => part.block = Some(Block::If),
            ["for", ..] if names(words).iter().skip(3).all(|name| &**name != "recursive") => {
                part.block = Some(Block::For)
            }
            ["with", ..] => part.block = Some(Block::With),
            ["macro", name, ..] => {
                part.block = Some(Block::Capture);
                part.defines = vec![(*name).into()];
            }
            ["set", ..] => {
                let end = words.iter().position(|word| matches!(*word, "=" | "|"));
                let targets = &words[1..end.unwrap_or(words.len())];
                part.defines = names(targets);
                part.mutates |= targets.contains(&".");
                match end.map(|end| words[end]) {
                    Some("=") => {}
                    None => part.block = Some(Block::Capture),
                    Some(_) => {
                        return Err(
                            "a set block takes no filter; apply it where the name is used".into()
                        );
                    }
                }
            }
            ["elif" | "else", ..] => part.steers = enclosing,
            ["break" | "continue"] => part.steers = self.innermost(Block::For),
            ["endif" | "endfor" | "endwith" | "endmacro" | "endset"] => {
                let open =
                    self.open.pop().ok_or("there is no block to end here; remove this tag")?;
                self.parts[open].end = index;
                part.steers = enclosing.filter(|_| part.captured_by != enclosing);
            }
            _ => {
                return Err(
                    "the statements are if, for (not recursive), break, continue, set, with, \
                            macro and raw; use one of them"
                        .into(),
                );
            }
        }
        self.open.extend(part.block.map(|_| index));
        Ok(())
    }
}

/// Makes a public word of each string in a tag. Jinja joins strings that follow one another.
fn issue_strings(pieces: &mut [String], words: &[&str]) {
    let is_string = |at: usize| words.get(at).is_some_and(|word| word.starts_with(['\'', '"']));
    for at in (0..words.len()).filter(|at| is_string(*at)) {
        if !at.checked_sub(1).is_some_and(is_string) {
            pieces[at].insert_str(0, &format!(" {TRACE}.word("));
        }
        if !is_string(at + 1) {
            pieces[at].push_str(") ");
        }
    }
}

fn bare_key(words: &[&str]) -> Option<Box<str>> {
    match *words {
        ["(" | ",", name, "=", next, ..] if next != "=" => Some(name.into()),
        ["{" | ",", number, ":", ..] if number.parse::<u64>().is_ok() => Some(number.into()),
        _ => None,
    }
}

/// The words that may be variables. Attributes, filters, numbers and a loop's counters are not.
fn names(words: &[&str]) -> Vec<Box<str>> {
    let is_name = |at: &usize| {
        scan::is_identifier(words[*at])
            && !matches!(words[..*at], [.., "." | "|"])
            && !matches!(words[*at..], ["loop", ".", "index" | "index0" | "first" | "last", ..])
    };
    (0..words.len()).filter(is_name).map(|at| words[at].into()).collect()
}
