//! A template's text, cut into plain text and tags.

use super::Fault;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Delimiters {
    /// `{{ }}`, `{% %}` and `{# #}`.
    Braces,
    /// `<< >>`, `<% %>` and `<# #>`. YAML's merge key `<<:` stays text.
    Angles,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Text,
    Expression,
    Statement,
    Comment,
}

pub(super) struct Lexeme<'a> {
    pub kind: Kind,
    /// For a tag, what is between its delimiters.
    pub text: &'a str,
    pub line: u32,
    /// Words, quoted strings and single signs, each with its offset in `text`.
    pub tokens: Vec<(usize, &'a str)>,
}

impl Delimiters {
    pub fn occur_in(self, text: &str) -> bool {
        self.next_tag(text).is_some()
    }

    pub(super) fn statement(self) -> (&'static str, &'static str) {
        let [(_, open, close), ..] = self.tags();
        (open, close)
    }

    fn tags(self) -> [(Kind, &'static str, &'static str); 3] {
        use Kind::{Comment, Expression, Statement};
        match self {
            Self::Braces => {
                [(Statement, "{%", "%}"), (Expression, "{{", "}}"), (Comment, "{#", "#}")]
            }
            Self::Angles => {
                [(Statement, "<%", "%>"), (Expression, "<<", ">>"), (Comment, "<#", "#>")]
            }
        }
    }

    /// Where the next tag starts, its kind and what ends it.
    fn next_tag(self, text: &str) -> Option<(usize, Kind, &'static str)> {
        let first = if self == Self::Braces { '{' } else { '<' };
        text.match_indices(first).find_map(|(at, _)| {
            let (kind, _, close) =
                self.tags().into_iter().find(|tag| text[at..].starts_with(tag.1))?;
            (!text[at..].starts_with("<<:")).then_some((at, kind, close))
        })
    }

    /// Where the `endraw` tag starts.
    fn end_of_raw(self, text: &str) -> Option<(usize, Kind, &'static str)> {
        let (open, close) = self.statement();
        let ends = |(at, _): &(usize, &str)| {
            text[at + open.len()..]
                .trim_start_matches(['-', '+'])
                .trim_start()
                .starts_with("endraw")
        };
        text.match_indices(open).find(ends).map(|(at, _)| (at, Kind::Statement, close))
    }
}

/// Comments and `raw` tags are dropped, and a `-` inside a delimiter has trimmed its neighbour.
pub(super) fn scan(source: &str, delimiters: Delimiters) -> Result<Vec<Lexeme<'_>>, Fault> {
    let mut cursor = Cursor { rest: source, line: 1 };
    let mut lexemes = Vec::new();
    let mut in_raw = false;
    loop {
        let tag = match in_raw {
            false => delimiters.next_tag(cursor.rest),
            true => Some(delimiters.end_of_raw(cursor.rest).ok_or_else(|| {
                Fault::new(cursor.line, "this raw block never ends; close it with endraw")
            })?),
        };
        let line = cursor.line;
        let text = cursor.take(tag.map_or(cursor.rest.len(), |(at, ..)| at));
        let sign = cursor.rest.as_bytes().get(2).filter(|sign| matches!(sign, b'-' | b'+'));
        let text = if sign == Some(&b'-') { text.trim_end() } else { text };
        if !text.is_empty() {
            lexemes.push(Lexeme { kind: Kind::Text, text, line, tokens: Vec::new() });
        }
        let Some((_, kind, close)) = tag else { return Ok(lexemes) };
        cursor.take(2 + usize::from(sign.is_some()));
        let lexeme = cursor.tag(kind, close)?;
        match (kind, lexeme.tokens.as_slice()) {
            (Kind::Statement, [(_, "raw")]) => in_raw = true,
            (Kind::Statement, [(_, "endraw")]) if in_raw => in_raw = false,
            (Kind::Comment, _) => {}
            _ => lexemes.push(lexeme),
        }
    }
}

struct Cursor<'a> {
    rest: &'a str,
    line: u32,
}

impl<'a> Cursor<'a> {
    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest;
        self.line = self.line.saturating_add(count_lines(taken));
        taken
    }

    /// Reads up to and including `close`.
    fn tag(&mut self, kind: Kind, close: &str) -> Result<Lexeme<'a>, Fault> {
        let line = self.line;
        let read = match kind {
            Kind::Comment => {
                self.rest.find(close).map(|end| (end, Vec::new())).ok_or_else(|| unclosed(close))
            }
            _ => tokenise(self.rest, close),
        };
        let (end, mut tokens) = read.map_err(|message| Fault::new(line, message))?;
        let inside = self.take(end);
        self.take(close.len());
        let text = inside.strip_suffix(['-', '+']).unwrap_or(inside);
        tokens.retain(|(at, _)| *at < text.len());
        if inside.ends_with('-') {
            self.take(self.rest.len() - self.rest.trim_start().len());
        }
        Ok(Lexeme { kind, text, line, tokens })
    }
}

pub(super) fn count_lines(text: &str) -> u32 {
    u32::try_from(text.bytes().filter(|byte| *byte == b'\n').count()).unwrap_or(u32::MAX)
}

fn unclosed(close: &str) -> String {
    format!(
        "this tag is not closed by {close}; check its quotes and brackets, or put text that is no tag in a raw block"
    )
}

type Tokens<'a> = Vec<(usize, &'a str)>;

/// The offset of `close` outside quotes and brackets, and the tokens before it.
fn tokenise<'a>(text: &'a str, close: &str) -> Result<(usize, Tokens<'a>), String> {
    let (mut at, mut depth, mut tokens) = (0, 0usize, Vec::new());
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        if depth == 0 && rest.starts_with(close) {
            return Ok((at, tokens));
        }
        let length = match first {
            '\'' | '"' => quoted_length(rest, first).ok_or_else(|| unclosed(close))?,
            c if is_word(c) => rest.find(|c| !is_word(c)).unwrap_or(rest.len()),
            c => c.len_utf8(),
        };
        let token = &rest[..length];
        depth = match token {
            "(" | "[" | "{" => depth + 1,
            ")" | "]" | "}" => depth.checked_sub(1).ok_or_else(|| unclosed(close))?,
            _ => depth,
        };
        if !first.is_whitespace() {
            tokens.push((at, token));
        }
        at += length;
    }
    Err(unclosed(close))
}

pub(super) fn is_operator(token: &str) -> bool {
    token.starts_with(|c: char| c.is_ascii_punctuation() && !"'\",:)]}_".contains(c))
        || matches!(token, "and" | "or" | "not" | "if" | "is" | "in")
}

/// How a token changes the number of open brackets.
pub(super) fn nesting(token: &str) -> i32 {
    i32::from(matches!(token, "(" | "[" | "{")) - i32::from(matches!(token, ")" | "]" | "}"))
}

pub(super) fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Whether a token is a word, and no number.
pub(super) fn is_identifier(token: &str) -> bool {
    token.starts_with(|c: char| is_word(c) && !c.is_ascii_digit())
}

fn quoted_length(text: &str, quote: char) -> Option<usize> {
    let mut escaped = false;
    let closes = |(_, c): &(usize, char)| {
        let closes = !escaped && *c == quote;
        escaped = !escaped && *c == '\\';
        closes
    };
    text.char_indices().skip(1).find(closes).map(|(at, _)| at + 1)
}
