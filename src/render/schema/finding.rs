//! Words what is wrong with one value, and a list of such findings.

use std::fmt;

use crate::values::{Node, Path};

/// No one reads on past a few hundred lines.
const MOST_BYTES: usize = 24_000;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub path: Path,
    /// The place reads `<source> <file>:<line>`. It is empty for a map that no one file wrote.
    place: String,
    message: String,
}

impl Finding {
    pub fn new(path: Path, node: &Node, message: String) -> Self {
        Self { path, place: node.place(), message }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.place.is_empty() {
            write!(f, "{}: ", self.place)?;
        }
        write!(f, "{}: {}", self.path.in_words(), self.message)
    }
}

/// Returns a line for each finding, as far as there is room.
pub fn lines(findings: &[Finding]) -> Vec<String> {
    let mut bytes = 0;
    let fits = |line: &String| {
        bytes += line.len() + 1;
        bytes <= MOST_BYTES
    };
    let mut lines: Vec<String> = findings.iter().map(Finding::to_string).take_while(fits).collect();
    if lines.len() < findings.len() {
        lines.push(format!("and {} more", findings.len() - lines.len()));
    }
    lines
}

/// Returns the known key that `key` is most likely a misspelling of.
pub fn suggestion<'a>(key: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST: usize = 64;
    let plain = |key: &str| key.to_lowercase().replace(['-', '_'], "");
    let wrong = Some(key).filter(|key| key.len() <= LONGEST).map(plain)?;
    let most_edits = match wrong.len() {
        0..3 => 0,
        3..8 => 1,
        _ => 2,
    };
    // `node1` is no misspelling of `node2`.
    let digits = |key: &str| key.replace(|c: char| !c.is_ascii_digit(), "");
    let close = known.filter(|known| known.len() <= LONGEST).filter_map(|known| {
        let right = plain(known);
        let distance = (right.len().abs_diff(wrong.len()) <= most_edits)
            .then(|| strsim::osa_distance(&wrong, &right))?;
        (distance <= most_edits && digits(key) == digits(known)).then_some((distance, known))
    });
    close.min().map(|(_, known)| known)
}

pub fn advice_on_key(suggestion: Option<&str>) -> String {
    suggestion.map_or("correct or remove it".into(), |key| format!("did you mean {key}?"))
}
