//! YAML in block style is cut into entries and items by its indentation, so that an edit keeps
//! every line that it does not mean.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::values::{Node, Value, spell};

static KEY: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"^ *(?:"([^"\\]*)"|'([^']*)'|([^\s\[{"'&*!?#].*?)) *:(?:\s+(.*))?$"#).ok()
});

/// A part is an entry of a map or an item of a list.
#[derive(Clone)]
pub struct Part {
    /// The comments above it start here.
    pub start: usize,
    /// This line has its key or its dash.
    pub head: usize,
    pub end: usize,
    pub indent: usize,
    pub key: String,
    /// Nothing but a comment follows the key on its line.
    pub is_block: bool,
}

impl Part {
    pub fn body(&self) -> Range<usize> {
        self.head + 1..self.end
    }

    /// The part is that many lines further down.
    pub fn shifted(self, by: usize) -> Self {
        Self { start: self.start + by, head: self.head + by, end: self.end + by, ..self }
    }

    pub fn entries(&self, lines: &[String]) -> Option<Vec<Self>> {
        self.is_block.then(|| entries(lines, self.body()))?
    }

    pub fn items(&self, lines: &[String]) -> Option<Vec<Self>> {
        self.is_block.then(|| parts(lines, self.body(), true))?
    }
}

pub fn indent(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

pub fn is_comment(line: &str) -> bool {
    line.trim_start().starts_with('#')
}

pub fn is_code(line: &str) -> bool {
    !line.trim().is_empty() && !is_comment(line)
}

pub fn is_separator(line: &str) -> bool {
    line.strip_prefix("---").is_some_and(|rest| !is_code(rest))
}

fn is_item(line: &str) -> bool {
    line.trim() == "-" || line.trim_start().starts_with("- ")
}

/// The result is `None` unless the lines are a map in block style.
pub fn entries(lines: &[String], range: Range<usize>) -> Option<Vec<Part>> {
    parts(lines, range, false)
}

fn parts(lines: &[String], range: Range<usize>, is_list: bool) -> Option<Vec<Part>> {
    let mut found: Vec<Part> = Vec::new();
    for at in range.clone() {
        let line = lines[at].trim_end();
        if !is_code(line) && found.last().is_none_or(|last| indent(line) <= last.indent)
            || is_separator(line)
        {
            continue;
        }
        // A list may be indented no further than its key.
        let is_inside = |last: &&mut Part| indent(line) > last.indent || !is_list && is_item(line);
        if let Some(last) = found.last_mut().filter(is_inside) {
            last.end = at + 1;
            continue;
        }
        let (key, is_block) = match is_list {
            true => is_item(line).then(|| (String::new(), false))?,
            false => {
                let parts = KEY.as_ref().filter(|_| !is_item(line))?.captures(line)?;
                let key = (1..=3).find_map(|group| parts.get(group))?;
                (key.as_str().to_owned(), parts.get(4).is_none_or(|rest| !is_code(rest.as_str())))
            }
        };
        let start = found.last().map_or(range.start, |last| last.end);
        found.push(Part { start, head: at, end: at + 1, indent: indent(line), key, is_block });
    }
    Some(found)
}

/// This finds the entry at a path of keys in a document.
pub fn find(lines: &[String], path: &[&str]) -> Option<Part> {
    let (last, parents) = path.split_last()?;
    let all = match parents {
        [] => entries(lines, 0..lines.len())?,
        _ => find(lines, parents)?.entries(lines)?,
    };
    all.into_iter().rfind(|entry| entry.key == *last)
}

pub fn indented<T: AsRef<str>>(lines: impl IntoIterator<Item = T>, by: usize) -> Vec<String> {
    let shift = |line: &str| format!("{:by$}{line}", "", by = if line.is_empty() { 0 } else { by });
    lines.into_iter().map(|line| shift(line.as_ref())).collect()
}

pub fn dedented(line: &str, by: usize) -> String {
    line[indent(line).min(by)..].to_owned()
}

/// The result has the comments of lines that are about to go, each as a line of its own.
pub fn comments(lines: &[String]) -> Vec<String> {
    let comment = |line: &String| {
        let start = if is_comment(line) { line.find('#') } else { line.find(" #") };
        Some(line[start?..].trim().to_owned())
    };
    // An editor's schema is that of the manifest.
    lines.iter().filter_map(comment).filter(|it| !it.contains("yaml-language-server")).collect()
}

/// The value becomes one line.
pub fn flow(node: &Node) -> String {
    match &node.value {
        Value::String(text) => spell(text).into(),
        Value::List(items) => format!("[{}]", Vec::from_iter(items.iter().map(flow)).join(", ")),
        Value::Map(map) => {
            let entries = map.iter().map(|(key, child)| format!("{}: {}", spell(key), flow(child)));
            format!("{{{}}}", Vec::from_iter(entries).join(", "))
        }
        _ => node.to_json().to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_has_its_comments_its_block_of_text_and_a_list_at_its_own_indentation() {
        let text = "a:\n  # About b.\n  b: |\n    # text\n\n# out\n  \"c: d\": # why\n  - 1\n  - 2\n\ne: {}";
        let lines = Vec::from_iter(text.lines().map(String::from));
        let found = |path: &[&str]| find(&lines, path).map(|it| (it.start, it.end, it.is_block));
        assert_eq!(found(&["a", "b"]), Some((1, 4, false)));
        assert_eq!(found(&["a", "c: d"]), Some((4, 9, true)));
        assert_eq!(found(&["e"]), Some((9, 11, false)));
        assert_eq!(found(&["e", "f"]), None);
        assert_eq!(find(&lines, &["a", "c: d"]).unwrap().items(&lines).unwrap().len(), 2);
    }
}
