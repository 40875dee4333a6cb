//! The checkout's files as lines, and the edits that are gathered for them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::super::variables::is_encrypted;
use super::outline::is_code;
use crate::render::Limits;
use crate::workspace::local::Checkout;
use crate::workspace::memo::Memo;

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// These lines take the place of those in the range.
type Edit = (Range<usize>, Vec<String>);

pub struct Text {
    pub lines: Vec<String>,
    start: &'static str,
    newline: &'static str,
    is_ended: bool,
}

pub struct Files<'a> {
    pub checkout: &'a Checkout,
    read: Memo<String, Result<Arc<Text>, String>>,
}

impl<'a> Files<'a> {
    pub fn new(checkout: &'a Checkout) -> Self {
        Self { checkout, read: Memo::default() }
    }

    pub fn exists(&self, path: &str) -> bool {
        self.checkout.stand_in.directory.join(path).symlink_metadata().is_ok()
    }

    /// The error says why the file cannot be edited.
    pub fn text(&self, path: &str) -> Result<Arc<Text>, String> {
        self.read.get(&path.to_owned(), || {
            let root = &self.checkout.stand_in.directory;
            let on_disk = root.join(path);
            let mut parents = on_disk.ancestors().take_while(|it| it != root);
            if parents.any(|it| it.is_symlink() || it.join(".git").exists()) {
                return Err(format!("{path} is behind a symbolic link or in a submodule"));
            }
            let file = self.checkout.read(path, &Limits::default()).map_err(|it| it.message)?;
            let text = str::from_utf8(&file.bytes).ok().filter(|it| !it.contains('\0'));
            let text = text.ok_or_else(|| format!("{path} is not UTF-8"))?;
            if is_encrypted(text) {
                return Err(format!("{path} is encrypted"));
            }
            let start = if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK } else { "" };
            let is_crlf =
                text.contains('\r') && text.matches("\r\n").count() == text.matches('\n').count();
            let newline = if is_crlf { "\r\n" } else { "\n" };
            let lines = text[start.len()..].split_terminator(newline).map(String::from).collect();
            Ok(Arc::new(Text { lines, start, newline, is_ended: text.ends_with('\n') }))
        })
    }
}

/// Each replaces some lines of a file as it is on the disk, so none depends on another.
#[derive(Default)]
pub struct Edits {
    replaced: BTreeMap<String, Vec<Edit>>,
    /// Each new file has the line endings of the one that it comes from.
    created: BTreeMap<String, (String, Vec<String>)>,
}

impl Edits {
    /// What is inserted at one place keeps the order of the calls.
    pub fn replace(&mut self, path: &str, range: Range<usize>, lines: Vec<String>) {
        self.replaced.entry(path.to_owned()).or_default().push((range, lines));
    }

    pub fn create(&mut self, path: &str, like: &str, lines: Vec<String>) {
        self.created.insert(path.to_owned(), (like.to_owned(), lines));
    }

    /// Whether nothing but comments and separators will be left of the file.
    pub fn empties(&self, path: &str, files: &Files) -> bool {
        let is_empty = |line: &String| !is_code(line.trim_start_matches("---"));
        let edits = self.replaced.get(path).cloned().unwrap_or_default();
        files.text(path).is_ok_and(|text| apply(&text.lines, edits).iter().all(is_empty))
    }

    /// A file that is to be deleted has no text.
    pub fn finish(self, files: &Files) -> Result<BTreeMap<String, Option<String>>, String> {
        let mut all = BTreeMap::new();
        for (path, edits) in &self.replaced {
            let text = files.text(path)?;
            let lines = apply(&text.lines, edits.clone());
            let end =
                if text.is_ended || lines.last() != text.lines.last() { text.newline } else { "" };
            let edited = [text.start, &lines.join(text.newline), end].concat();
            all.insert(path.clone(), (!self.empties(path, files)).then_some(edited));
        }
        for (path, (like, lines)) in self.created {
            let newline = files.text(&like)?.newline;
            all.insert(path, Some(lines.join(newline) + newline));
        }
        Ok(all)
    }
}

pub fn apply(lines: &[String], mut edits: Vec<Edit>) -> Vec<String> {
    edits.sort_by_key(|(range, _)| (range.start, range.end));
    let (mut edited, mut done) = (Vec::new(), 0);
    for (range, new) in edits {
        edited.extend_from_slice(&lines[done..range.start.max(done)]);
        edited.extend(new);
        done = done.max(range.end);
    }
    edited.extend_from_slice(&lines[done..]);
    edited
}
