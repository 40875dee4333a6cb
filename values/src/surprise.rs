//! A surprise is a place where Helm reads a file otherwise than its author is likely to expect.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Error, Hook, Node, Number, Origin, Path, Scalar, Step, Value};

/// A file that is full of them shows its first few.
const MOST_IN_A_FILE: usize = 20;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Surprise {
    /// This names both the source and the file.
    pub file: String,
    pub line: u32,
    /// The message may quote the value.
    pub message: String,
}

#[derive(Default)]
pub struct Surprises(Mutex<BTreeSet<Surprise>>);

impl Surprises {
    /// The hook serves one file, and looks only at the paths that `covers` accepts.
    pub fn watch<'a>(&'a self, origin: &'a Arc<Origin>, covers: fn(&Path) -> bool) -> impl Hook {
        Watcher { all: self, origin, covers, found: 0 }
    }

    /// Flux's image automation reads a file with a marker as YAML, and writes all of it anew.
    pub fn watch_template(&self, origin: &Origin, text: &str) {
        let marker = text.lines().zip(1..).find(|(line, _)| line.contains("\"$imagepolicy\""));
        let message = "Flux's image automation rewrites this file as YAML, which breaks Jinja; \
                       use substitute: true, or move the image to a plain file";
        let surprise =
            |(_, line)| Surprise { file: origin.to_string(), line, message: message.into() };
        self.0.lock().extend(marker.map(surprise));
    }

    /// This returns the surprises found since the last call, by file and line.
    pub fn take(&self) -> BTreeSet<Surprise> {
        std::mem::take(&mut self.0.lock())
    }
}

struct Watcher<'a> {
    all: &'a Surprises,
    origin: &'a Origin,
    covers: fn(&Path) -> bool,
    found: usize,
}

impl Watcher<'_> {
    fn note(&mut self, line: u32, message: String) {
        self.found += 1;
        if self.found <= MOST_IN_A_FILE {
            self.all.0.lock().insert(Surprise { file: self.origin.to_string(), line, message });
        }
    }
}

impl Hook for Watcher<'_> {
    fn scalar(&mut self, scalar: &Scalar, node: &Node) -> Result<Option<Node>, Error> {
        if (self.covers)(scalar.path)
            && let Some(message) = judge(scalar, &node.value)
        {
            self.note(scalar.line, message);
        }
        Ok(None)
    }

    fn duplicate_key(&mut self, path: &Path, earlier_line: u32, line: u32) {
        if (self.covers)(path) {
            let message = format!(
                "{path} is set again, which discards line {earlier_line}; keep one of them"
            );
            self.note(line, message);
        }
    }
}

fn judge(scalar: &Scalar, value: &Value) -> Option<String> {
    let text = scalar.text;
    let name = || match scalar.path.steps().last() {
        Some(Step::Key(key)) if !scalar.key => key.to_ascii_lowercase(),
        _ => String::new(),
    };
    let read_as = match value {
        Value::String(_) if scalar.plain && has_false_space(text) => {
            let message = "a no-break space (U+00A0) is text to Helm; if it is meant to indent or \
                           to follow a colon, type a plain space";
            return Some(message.into());
        }
        Value::String(_) => {
            let variable = variable(text)?;
            return Some(format!(
                "{variable} stays as it is, unless Flux's postBuild rewrites this very text; to \
                 fill it in, set substitute: true"
            ));
        }
        _ if !scalar.plain => return None,
        Value::Bool(flag) if text.len() <= 3 && !name().contains("enable") => flag.to_string(),
        Value::Number(number) if misleads(text, *number, name) => {
            Number::Float(number.as_f64()).to_string()
        }
        _ => return None,
    };
    Some(format!("Helm reads {text} as {read_as}; quote it if it is text, or else write {read_as}"))
}

/// Such spaces are common in YAML that was copied from a web page.
fn has_false_space(text: &str) -> bool {
    !text.is_ascii() && (text.starts_with('\u{a0}') || text.contains(":\u{a0}"))
}

/// `name` gives the key in lower case.
fn misleads(text: &str, number: Number, name: impl Fn() -> String) -> bool {
    let digits = text.trim_start_matches(['+', '-']);
    if let Some((whole, fraction)) = digits.split_once('.') {
        // 1.10 looks like a version anywhere; 1.0 and 0.50 only under such a name.
        let looks_like_one = whole != "0" && !fraction.trim_matches('0').is_empty();
        return fraction.ends_with('0')
            && !fraction.contains(['e', 'E'])
            && (looks_like_one || ["tag", "version"].iter().any(|end| name().ends_with(end)));
    }
    if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        // This may be a short commit hash such as 12e4567, or an address in hexadecimal.
        return digits.starts_with("0x") || digits.contains(['e', 'E']) && !digits.contains('-');
    }
    let is_rounded = Number::Float(number.as_f64()) != number.canonical() || digits.len() > 19;
    // Kubernetes documents its defaultMode in octal.
    is_rounded || digits.len() > 1 && digits.starts_with('0') && name() != "defaultmode"
}

/// This finds the first `${NAME}` in a single word. Scripts, and templates for other programs, have
/// spaces.
fn variable(text: &str) -> Option<&str> {
    let rest = &text[text.find('$')?..];
    let variable = &rest[..=rest.find('}')?];
    let inside = variable.strip_prefix("${")?;
    let end = inside.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?;
    let is_flux_form = ["}", ":=", ":-"].iter().any(|form| inside[end..].starts_with(form));
    (end > 0 && is_flux_form && !text.contains(char::is_whitespace)).then_some(variable)
}
