//! A report becomes lines, which the terminal and Markdown both show.

use std::sync::Arc;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag};

use super::compare::{Finding, Target};
use super::report::{DiffReport, Item, Section, tally};
use crate::cli::manifests::address;
use crate::cli::style::{self, Palette, Tint, count};
use crate::values::Node;

pub const UNFOLLOWED_HEADING: &str = "Releases may change through what is not followed";
const CONTEXT: usize = 2;
/// A list or a map that is wider than this gets a line for each member.
const WIDEST_INLINE: usize = 60;
/// After this long, a text is shown as replaced whole.
const LINE_DIFF_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Line {
    /// The mark is `+`, `-`, `!` or a space.
    pub mark: char,
    pub text: String,
    pub comment: String,
}

impl Line {
    pub fn new(mark: char, text: impl Into<String>) -> Self {
        Self { mark, text: text.into(), comment: String::new() }
    }

    /// The result is one line, whatever the text holds.
    pub fn show(&self, palette: Palette) -> String {
        let tint = match self.mark {
            '+' => Tint::Green,
            '-' => Tint::Red,
            '!' => Tint::Yellow,
            _ => Tint::Plain,
        };
        let text = format!("{} {}", self.mark, self.text);
        format!("{}{}\n", palette.paint(tint, &text), palette.paint(Tint::Faint, &self.comment))
    }
}

pub fn write(report: &DiffReport) -> String {
    let palette = Palette::stdout();
    let title = |text: &str| format!("{}\n", palette.paint(Tint::Strong, text));
    let mut out = String::new();
    for section in &report.sections {
        let reached = targets(&section.targets);
        if let [only] = reached.as_slice() {
            out += &title(only);
        } else {
            out += &title(&format!("{}:", heading(report, section)));
            out.extend(reached.iter().map(|it| format!("  {}\n", palette.paint(Tint::Cyan, it))));
        }
        out.extend(section.items.iter().flat_map(lines).map(|line| line.show(palette)));
        out.push('\n');
    }
    if !report.rollouts.is_empty() {
        out += &title("Waves:");
        out.extend(report.rollouts.iter().flat_map(|it| it.lines()).map(|line| line.show(palette)));
        out.push('\n');
    }
    if !report.unfollowed().is_empty() {
        out += &title(&format!("{UNFOLLOWED_HEADING}:"));
        out.extend(report.unfollowed().iter().map(|it| Line::new('!', it).show(palette)));
        out.push('\n');
    }
    if !report.unread.is_empty() {
        out += &title(&format!("{}:", unread_heading(report)));
        out.extend(report.unread.iter().map(|path| Line::new(' ', path).show(palette)));
        out.push('\n');
    }
    out + &title(&summary(report))
}

pub fn summary(report: &DiffReport) -> String {
    let (all, (changed, releases)) =
        (report.stacks_compared().map(|all| count(all, "stack")), report.tally());
    let unfollowed = report.unfollowed().len();
    let unseen = format!("{} that cannot be followed", count(unfollowed, "change"));
    let changes = match (changed, all) {
        (0, None) if unfollowed > 0 => unseen,
        (_, None) if unfollowed > 0 => {
            format!("Changes in {}, and {unseen}", count(changed, "HelmRelease"))
        }
        (0, Some(all)) if report.failures.is_empty() => format!("No change in {all}"),
        (0, Some(all)) => return format!("{} of {all} failed", report.failures.len()),
        (_, Some(all)) => format!("Changes in {changed} of {all}{}", reach(releases)),
        (0, None) if report.failures.is_empty() => "No change in any HelmRelease".to_owned(),
        (0, None) => return format!("{} failed", count(report.failures.len(), "object")),
        (_, None) => format!("Changes in {}", count(changed, "HelmRelease")),
    };
    match report.failures.len() {
        0 => changes,
        failed => format!("{changes}; {failed} failed"),
    }
}

pub fn heading(report: &DiffReport, section: &Section) -> String {
    let (stacks, releases) = tally(section.targets.iter());
    count(stacks, report.stacks_compared().map_or("HelmRelease", |_| "stack")) + &reach(releases)
}

/// The manifests may simply hold no releases, so none is not worth a word.
fn reach(releases: usize) -> String {
    if releases == 0 {
        String::new()
    } else {
        format!(", reaching {}", count(releases, "HelmRelease"))
    }
}

pub fn unread_heading(report: &DiffReport) -> String {
    let reader = report.stacks_compared().map_or("Kustomization or stack", |_| "stack");
    format!("{} that no {reader} reads", count(report.unread.len(), "changed file"))
}

/// Each stack gets a line, which names the clusters in which it has the same releases.
pub fn targets(targets: &[Arc<Target>]) -> Vec<String> {
    let is_like = |a: &Arc<Target>, b: &Arc<Target>| {
        (&a.id, &a.releases, &a.hidden_in) == (&b.id, &b.releases, &b.hidden_in)
    };
    let line = |like: &[Arc<Target>]| {
        let mut line = address(&like[0].id);
        let clusters = Vec::from_iter(like.iter().filter_map(|target| target.cluster.clone()));
        for (words, names) in [
            (" in ", &clusters),
            (" → HelmRelease ", &like[0].releases),
            ("; hidden by other values of HelmRelease ", &like[0].hidden_in),
        ] {
            if !names.is_empty() {
                line = format!("{line}{words}{}", names.join(", "));
            }
        }
        line
    };
    targets.chunk_by(is_like).map(line).collect()
}

pub fn lines(Item { finding, places }: &Item) -> Vec<Line> {
    let change = match finding {
        Finding::Note(note) => return note.lines().map(|line| Line::new('!', line)).collect(),
        Finding::Key(change) => change,
    };
    let (path, sides) = (&change.path, [change.old.as_ref(), change.new.as_ref()]);
    let mut lines;
    let commented = if sides.iter().flatten().any(|node| is_long(node)) {
        let mark = match sides {
            [None, _] => '+',
            [_, None] => '-',
            _ => ' ',
        };
        lines = vec![Line::new(mark, format!("{path}:"))];
        lines.extend(compare(&sides.map(|side| side.map(members).unwrap_or_default())));
        lines.first_mut()
    } else {
        let line = |(mark, side): (char, Option<&Node>)| {
            Some(Line::new(mark, format!("{path}: {}", style::inline(side?))))
        };
        lines = ['-', '+'].into_iter().zip(sides).filter_map(line).collect();
        lines.last_mut()
    };
    if let (Some(line), Some(place)) = (commented, places.first()) {
        line.comment = match places.len() {
            1 => format!("  # {place}"),
            all => format!("  # {place} and {}", count(all - 1, "other place")),
        };
    }
    lines
}

fn is_long(node: &Node) -> bool {
    style::paragraph(node).is_some()
        || !style::is_leaf(node) && style::inline(node).len() > WIDEST_INLINE
}

fn members(node: &Node) -> Vec<String> {
    if let Some(text) = style::paragraph(node) {
        let unended = (!text.ends_with('\n')).then_some("(no line feed at the end)");
        return text.split_terminator('\n').chain(unended).map(str::to_owned).collect();
    }
    let entries = node.as_map().into_iter().flatten();
    let entries =
        entries.map(|(key, it)| format!("{}: {}", crate::values::spell(key), style::inline(it)));
    let items = node.as_list().into_iter().flatten().map(|it| format!("- {}", style::inline(it)));
    if style::is_leaf(node) { vec![style::inline(node)] } else { entries.chain(items).collect() }
}

fn compare([old, new]: &[Vec<String>; 2]) -> Vec<Line> {
    let deadline = Some(Instant::now() + LINE_DIFF_TIMEOUT);
    let steps = similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, deadline);
    let mut lines = Vec::new();
    let mut show = |mark, texts: &[String]| {
        lines.extend(texts.iter().map(|text| Line::new(mark, format!("  {text}"))));
    };
    let (gap, mut shown) = (["…".to_owned()], 0);
    for step in similar::group_diff_ops(steps, CONTEXT).iter().flatten() {
        let (tag, before, after) = step.as_tag_tuple();
        if before.start > std::mem::replace(&mut shown, before.end) {
            show(' ', &gap);
        }
        if tag == DiffTag::Equal {
            show(' ', &old[before]);
        } else {
            show('-', &old[before]);
            show('+', &new[after]);
        }
    }
    if shown < old.len() {
        show(' ', &gap);
    }
    lines
}
