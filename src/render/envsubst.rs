//! Flux's `postBuild` fills in `${NAME}` and its relatives. This module gives the same text.

use regex::Regex;

/// Expressions nest through their arguments, and each level takes some of the call stack.
const DEEPEST: usize = 32;
/// A longer operator comes before those that it starts with.
const OPERATORS: [&str; 18] = [
    ":=", ":-", ":?", ":+", "=", ":", ",,", ",", "^^", "^", "//", "/#", "/%", "/", "##", "#", "%%",
    "%",
];
/// `${#NAME}` has this operator.
const LENGTH: &str = "length";

/// An expression is one `${…}`, with the expressions in its arguments already filled in.
pub struct Expression<'a> {
    pub name: &'a str,
    operator: &'static str,
    arguments: Vec<String>,
}

/// The error shows no text, since that may be a Secret's.
#[derive(Debug, thiserror::Error)]
#[error("a ${{…}} is malformed; write $${{…}} to keep it as text")]
pub struct Malformed;

/// `fill` gives the text for each expression, usually through [`Expression::apply`].
pub fn expand(
    text: &str,
    fill: &mut dyn FnMut(&Expression) -> String,
) -> Result<String, Malformed> {
    let (mut reader, mut out) = (Reader { rest: text, fill, depth: 0 }, String::new());
    while let Some(start) = reader.rest.bytes().position(|byte| byte == b'$') {
        out.push_str(&reader.rest[..start]);
        reader.rest = &reader.rest[start + 1..];
        if reader.skip("{") {
            let filled = reader.expression()?;
            out = if out.is_empty() { filled } else { out + &filled };
        } else {
            reader.skip("$");
            out.push('$');
        }
    }
    Ok(out + reader.rest)
}

/// The text follows a `${`. The result counts its bytes up to the end of that expression, which may
/// yet be malformed.
pub fn length_of_expression(rest: &str) -> Option<usize> {
    // Only a nested expression or a replacement can hold a closing brace.
    let end = rest.bytes().position(|byte| matches!(byte, b'}' | b'$' | b'/'))?;
    if rest.as_bytes()[end] == b'}' {
        return Some(end + 1);
    }
    let mut reader = Reader { rest, fill: &mut |_| String::new(), depth: 0 };
    reader.expression().ok().map(|_| rest.len() - reader.rest.len())
}

struct Reader<'a, 'f> {
    rest: &'a str,
    fill: &'f mut dyn FnMut(&Expression) -> String,
    depth: usize,
}

impl Reader<'_, '_> {
    fn skip(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    /// The opening `${` has been read.
    fn expression(&mut self) -> Result<String, Malformed> {
        self.depth += 1;
        let is_length = self.skip("#");
        let end = self.rest.find(|c: char| !c.is_alphanumeric() && c != '_').ok_or(Malformed)?;
        let name;
        (name, self.rest) = self.rest.split_at(end);
        if name.is_empty() || self.depth > DEEPEST {
            return Err(Malformed);
        }
        let operator = match is_length {
            true => LENGTH,
            false if self.rest.starts_with('}') => "",
            false => OPERATORS.into_iter().find(|operator| self.skip(operator)).unwrap_or_default(),
        };
        let mut expression = Expression { name, operator, arguments: Vec::new() };
        let mut add = |argument| expression.arguments.push(argument);
        match operator {
            ":=" | ":-" | ":?" | ":+" | "=" => {
                while !self.rest.starts_with('}') {
                    add(self.argument(b"}", false)?);
                }
            }
            ":" => {
                add(self.argument(b":}", false)?);
                if self.rest.starts_with(':') {
                    self.rest = self.rest.trim_start_matches(':');
                    add(self.argument(b"}", false)?);
                }
            }
            "#" | "##" | "%" | "%%" => add(self.argument(b"}", false)?),
            "/" | "//" | "/#" | "/%" => {
                add(self.argument(b"/", true)?);
                self.rest = self.rest.strip_prefix('/').ok_or(Malformed)?.trim_start_matches('/');
                if !self.rest.starts_with('}') {
                    add(self.argument(b"}", true)?);
                }
            }
            _ => {}
        }
        self.depth -= 1;
        self.skip("}").then(|| (self.fill)(&expression)).ok_or(Malformed)
    }

    /// An argument is one expression or some text, but not both.
    fn argument(&mut self, ends: &[u8], has_escapes: bool) -> Result<String, Malformed> {
        if self.skip("${") {
            return self.expression();
        }
        let mut text = String::new();
        loop {
            let is_special = |byte: u8| ends.contains(&byte) || matches!(byte, b'$' | b'\\');
            let plain;
            (plain, self.rest) =
                self.rest.split_at(self.rest.bytes().position(is_special).ok_or(Malformed)?);
            text += plain;
            let length = match self.rest.as_bytes() {
                [b'$', b'$', ..] | [b'\\', b'/' | b'\\', ..] if has_escapes => 2,
                [b'$', b'{', ..] => break,
                [b'$' | b'\\', ..] => 1,
                _ => break,
            };
            text += &self.rest[length - 1..length];
            self.rest = &self.rest[length..];
        }
        Some(text).filter(|text| !text.is_empty()).ok_or(Malformed)
    }
}

impl Expression<'_> {
    /// Unlike in a shell, `:?` and `:+` give defaults too.
    pub fn has_default(&self) -> bool {
        matches!(self.operator, ":=" | ":-" | ":?" | ":+" | "=")
    }

    /// Flux's strict mode refuses only this form for a variable that is not set.
    pub fn is_bare(&self) -> bool {
        self.operator.is_empty()
    }

    /// [`Self::apply`] gives about this many bytes at most.
    pub fn size(&self, value: &str) -> usize {
        let added = self.arguments.iter().map(String::len).sum::<usize>();
        let times = match (self.operator, self.arguments.first()) {
            ("//", Some(pattern)) => value.matches(pattern.as_str()).count(),
            _ => 1,
        };
        added.saturating_mul(times).saturating_add(value.len())
    }

    /// A variable that is not set has the empty value.
    pub fn apply(&self, value: &str) -> String {
        let argument = |index: usize| self.arguments.get(index).map_or("", String::as_str);
        let (first, second) = (argument(0), argument(1));
        let (head, tail) = value.split_at(value.chars().next().map_or(0, char::len_utf8));
        let reversed = |text: &str| String::from_iter(text.chars().rev());
        let replaced = match self.operator {
            _ if self.has_default() && value.is_empty() => Some(self.arguments.concat()),
            LENGTH => Some(value.len().to_string()),
            "," => Some(head.to_lowercase() + tail),
            "^" => Some(head.to_uppercase() + tail),
            ",," => Some(value.to_lowercase()),
            "^^" => Some(value.to_uppercase()),
            ":" => substring(value, first, self.arguments.get(1)),
            "/" => Some(value.replacen(first, second, 1)),
            "//" => Some(value.replace(first, second)),
            "/#" | "/%" if self.arguments.len() < 2 => None,
            "/#" => value.strip_prefix(first).map(|rest| format!("{second}{rest}")),
            "/%" => value.strip_suffix(first).map(|rest| format!("{rest}{second}")),
            "#" | "##" => trim(value, first, self.operator == "##"),
            "%" | "%%" => trim(&reversed(value), &reversed(first), self.operator == "%%")
                .map(|rest| reversed(&rest)),
            _ => None,
        };
        replaced.unwrap_or_else(|| value.to_owned())
    }
}

/// Positions count bytes, and a negative one counts from the end.
fn substring(value: &str, position: &str, length: Option<&String>) -> Option<String> {
    let position: isize = position.parse().ok()?;
    let start = usize::try_from(position).unwrap_or(value.len().saturating_add_signed(position));
    let length = length.map_or(Some(usize::MAX), |length| length.parse().ok())?;
    let bytes = Vec::from_iter(value.bytes().skip(start).take(length));
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// This drops the shortest or the longest start of the value that matches a shell pattern.
fn trim(value: &str, pattern: &str, is_longest: bool) -> Option<String> {
    let (mut expression, mut letters, mut is_in_class) = (String::new(), pattern.chars(), false);
    while let Some(letter) = letters.next() {
        match (letter, is_in_class) {
            ('\\', _) => expression += &regex::escape(&letters.next()?.to_string()),
            ('*', false) => expression += ".*",
            ('?', false) => expression += ".",
            ('[', false) | (']' | '^' | '-', true) => {
                is_in_class = letter != ']';
                expression.push(letter);
            }
            _ => expression += &regex::escape(&letter.to_string()),
        }
    }
    let expression = Regex::new(&format!("(?s)^{expression}$")).ok()?;
    let ends = value.char_indices().map(|(start, letter)| start + letter.len_utf8());
    let mut ends = ends.filter(|end| expression.is_match(&value[..*end]));
    let end = if is_longest { ends.next_back() } else { ends.next() }?;
    Some(value[end..].to_owned())
}
