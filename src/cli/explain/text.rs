//! An explanation is printed as YAML with comments, for a person.

use std::fmt::Write;
use std::sync::Arc;

use super::trace::{Entry, Version};
use super::{Explanation, layer_index};
use crate::api::SourceKind;
use crate::cli::style::{self, Palette, Tint};
use crate::values::{self, Node, Origin, Step};

/// Comments start no further right than this.
pub const WIDEST_COLUMN: usize = 44;
/// Of a value that is no longer in force, this much is shown.
const PREVIEW_LENGTH: usize = 48;
/// Apart from its label, a comment takes this much for a gap, its sign and a line number.
const MARGINS: usize = 10;
const SHORTEST_LABEL: usize = 32;
const TYPICAL_LINE: usize = 100;

struct Printer<'a> {
    explanation: &'a Explanation<'a>,
    palette: Palette,
    column: usize,
    /// Each stage's label names its layer and its file.
    labels: Vec<String>,
    scratch: String,
    out: String,
}

pub fn write(explanation: &Explanation) -> String {
    let widest = style::columns().map_or(WIDEST_COLUMN, |all| WIDEST_COLUMN.min(all / 3));
    let mut widths = explanation.entries.iter().map(width);
    let column = widths.try_fold(0, |most, width| (width < widest).then_some(width.max(most)));
    let labels = (explanation.rendered.applied.iter())
        .map(|applied| label(layer_index(applied.layer), &applied.values.origin));
    let column = column.unwrap_or(widest);
    let room = style::columns().map_or(usize::MAX, |all| all.saturating_sub(column + MARGINS));
    let labels = Vec::from_iter(labels.map(|label| fit(label, room.max(SHORTEST_LABEL))));
    let mut printer = Printer {
        explanation,
        palette: Palette::stdout(),
        column,
        labels,
        scratch: String::new(),
        out: String::with_capacity(explanation.entries.len() * TYPICAL_LINE),
    };
    printer.header();
    // This many dashes of list items wait for their first line.
    let mut dashes = 0;
    for entry in explanation.entries {
        dashes += usize::from(matches!(entry.step, Step::Index(_)));
        if matches!(entry.step, Step::Key(_)) || entry.is_leaf() || entry.has_history() {
            printer.entry(entry, std::mem::take(&mut dashes));
        }
    }
    if style::is_leaf(&explanation.rendered.values) {
        printer.line(Tint::Plain, "{}");
    }
    printer.out
}

fn width(entry: &Entry) -> usize {
    let key = if let Step::Key(key) = &entry.step { key.len() } else { 0 };
    let value = if entry.is_leaf() { style::inline(entry.now.node).len() } else { 0 };
    2 * entry.depth + key + 2 + value
}

/// A paragraph is shown as a block if YAML reads that back, and a terminal only shows it.
pub fn as_block(node: &Node) -> Option<&str> {
    style::paragraph(node).filter(|text| {
        !text.starts_with(char::is_whitespace)
            && !text.ends_with("\n\n")
            && !text.contains(|c| style::acts(c) && c != '\n' && c != '\t')
    })
}

pub fn block_header(text: &str) -> &'static str {
    if text.ends_with('\n') { "|" } else { "|-" }
}

fn preview(node: &Node) -> String {
    style::shorten(&style::inline(node), PREVIEW_LENGTH).into_owned()
}

/// `old` was written at `place`. That it equals a secret is itself secret.
pub fn override_note(old: &Node, now: &Node, place: &str) -> (Tint, String) {
    if old == now && !old.has_secret() && !now.has_secret() {
        (Tint::Faint, format!("#   repeats {place}"))
    } else {
        (Tint::Yellow, format!("#   overrides {} from {place}", preview(old)))
    }
}

/// The legend names the kinds of Flux sources once, which keeps every other line short.
fn label(layer: usize, origin: &Origin) -> String {
    let whole = origin.to_string();
    let short = whole.split_once('/').filter(|(kind, _)| SourceKind::is_flux(kind));
    format!("[{layer}] {}", short.map_or(whole.as_str(), |(_, rest)| rest))
}

/// This keeps the layer and the end of the path, so that a line fits the terminal. The legend has
/// all.
fn fit(label: String, room: usize) -> String {
    let excess = label.chars().count().saturating_sub(room);
    match label.split_once(' ') {
        Some((layer, place)) if excess > 0 => {
            format!("{layer} …{}", String::from_iter(place.chars().skip(excess + 1)))
        }
        _ => label,
    }
}

impl Printer<'_> {
    fn put(&mut self, tint: Tint, text: &str) {
        self.out.push_str(&self.palette.paint(tint, text));
    }

    fn line(&mut self, tint: Tint, text: &str) {
        self.put(tint, text);
        self.out.push('\n');
    }

    fn header(&mut self) {
        let Explanation { stack, rendered, releases, key, .. } = self.explanation;
        let output = stack.output_id();
        let mut title = format!("# {} → {}", stack.id(), output.seen_from(&output.namespace));
        for (index, release) in releases.iter().enumerate() {
            let separator = if index == 0 { " →" } else { "," };
            _ = write!(title, "{separator} HelmRelease/{}", release.name);
        }
        self.line(Tint::Strong, &title);
        if key.is_some() && !self.labels.iter().any(|label| label.contains('…')) {
            return;
        }
        for applied in &rendered.applied {
            let target =
                applied.target.as_ref().map(|path| format!(", at {path}")).unwrap_or_default();
            let (layer, origin) = (layer_index(applied.layer), &applied.values.origin);
            self.line(Tint::Faint, &format!("#   [{layer}] {origin}{target}"));
        }
        for input in &rendered.inputs {
            for name in &input.skipped {
                self.line(Tint::Faint, &format!("#   skipped: {} {name}", input.source));
            }
        }
    }

    fn entry(&mut self, entry: &Entry, dashes: usize) {
        let Entry { now, .. } = entry;
        let is_key = matches!(entry.step, Step::Key(_));
        let indent = 2 * (entry.depth + usize::from(!is_key) - dashes);
        self.indent(indent);
        self.out.extend(std::iter::repeat_n("- ", dashes));
        let mut used = indent + 2 * dashes;
        if let Step::Key(key) = &entry.step {
            let key = values::spell(key);
            self.put(Tint::Cyan, &key);
            self.out.push_str(if entry.is_leaf() { ": " } else { ":" });
            used += key.chars().count() + 1 + usize::from(entry.is_leaf());
        }
        let paragraph = as_block(now.node);
        let mut text = std::mem::take(&mut self.scratch);
        text.clear();
        match paragraph {
            Some(lines) => text.push_str(block_header(lines)),
            None if entry.is_leaf() => style::write_inline(now.node, &mut text),
            None => {}
        }
        self.put(Tint::Plain, &text);
        used += text.chars().count();

        if entry.is_leaf() || !entry.overrode.is_empty() {
            text.replace_range(.., "# ");
            self.write_place(now, &mut text);
            self.note(Tint::Faint, &text, &mut used);
        }
        self.scratch = text;
        let history = self.history(entry);
        if let Some(lines) = paragraph {
            self.block(lines, &history, 2 * entry.depth);
            return;
        }
        history.iter().for_each(|(tint, note)| self.note(*tint, note, &mut used));
        if used > 0 {
            self.out.push('\n');
        }
    }

    /// The notes stand further left than the text, or they would be read as part of it.
    fn block(&mut self, text: &str, notes: &[(Tint, String)], indent: usize) {
        for line in text.split_terminator('\n') {
            self.indent(if line.is_empty() { 0 } else { indent + 2 });
            self.out.push_str(line);
            self.out.push('\n');
        }
        for (tint, note) in notes {
            self.indent(indent);
            self.line(*tint, note);
        }
    }

    /// This ends the line, of which `used` columns are written, with a comment.
    fn note(&mut self, tint: Tint, text: &str, used: &mut usize) {
        self.indent(self.column.saturating_sub(std::mem::take(used)) + 2);
        self.line(tint, text);
    }

    fn indent(&mut self, columns: usize) {
        const SPACES: &str = "                                ";
        (0..columns / SPACES.len()).for_each(|_| self.out.push_str(SPACES));
        self.out.push_str(&SPACES[..columns % SPACES.len()]);
    }

    fn history(&self, entry: &Entry) -> Vec<(Tint, String)> {
        let note = |old: &Version| override_note(old.node, entry.now.node, &self.place(old));
        let mut notes = Vec::from_iter(entry.overrode.iter().map(note));
        for gone in &entry.deleted {
            let (layer, item) = (self.explanation.layer(gone), preview(gone.node));
            notes.push((
                Tint::Yellow,
                format!("#   [{layer}] deletes {item} from {}", gone.node.place()),
            ));
        }
        for (release, node) in &entry.hidden {
            let place = node.place();
            let place = place.strip_prefix(&format!("HelmRelease/{release} ")).unwrap_or(&place);
            let note =
                format!("#   hidden: HelmRelease/{release} gets {} from {place}", preview(node));
            notes.push((Tint::Red, note));
        }
        notes
    }

    fn place(&self, version: &Version) -> String {
        let mut place = String::new();
        self.write_place(version, &mut place);
        place
    }

    fn write_place(&self, version: &Version, out: &mut String) {
        let Node { origin, line, .. } = version.node;
        if Arc::ptr_eq(origin, &self.explanation.rendered.applied[version.stage].values.origin) {
            out.push_str(&self.labels[version.stage]);
        } else {
            out.push_str(&label(self.explanation.layer(version), origin));
        }
        if *line > 0 {
            _ = write!(out, ":{line}");
        }
    }
}
