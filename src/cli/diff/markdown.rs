//! A report becomes a pull-request comment.
//!
//! Users' text appears only inside fences that are longer than any run of backticks in it, so it
//! cannot become markup, a link or a mention. Everything outside is fixed words and numbers.

use super::report::{DiffReport, Scope};
use super::text::{self, Line};
use crate::cli::style::{self, Palette, count};

/// GitHub refuses a comment of more than 65,536 characters. The rest is for closing what is open.
const BUDGET: usize = 60_000;
const LONGEST_LINE: usize = 500;
/// More stacks than this are folded away, and more than ten times as many are not listed.
const FEW: usize = 10;

struct Comment {
    text: String,
    is_cut: bool,
}

pub fn write(report: &DiffReport) -> String {
    let mut comment =
        Comment { text: format!("### valfold: {}\n", text::summary(report)), is_cut: false };
    if !report.failures.is_empty() {
        comment.title("Failed");
        comment.fence(report.failures.iter().flat_map(|(target, message)| {
            let names = text::targets(std::slice::from_ref(target)).into_iter();
            names
                .map(|name| Line::new('!', name))
                .chain(message.lines().map(|it| Line::new(' ', it)))
        }));
    }
    for section in &report.sections {
        comment.title(&text::heading(report, section));
        comment.list(
            report.stacks_compared().map_or("Releases", |_| "Stacks"),
            &text::targets(&section.targets),
        );
        comment.fence(section.items.iter().flat_map(text::lines));
    }
    if !report.rollouts.is_empty() {
        comment.title("Waves");
        comment.fence(report.rollouts.iter().flat_map(|it| it.lines()));
    }
    if !report.unfollowed().is_empty() {
        comment.title(text::UNFOLLOWED_HEADING);
        comment.list("Changes", report.unfollowed());
    }
    if !report.unread.is_empty() {
        comment.title(&text::unread_heading(report));
        comment.list("Files", &report.unread);
    }
    if let Scope::Releases { gaps, .. } = &report.scope
        && !gaps.is_empty()
    {
        comment.title("Not followed");
        comment.list("What is left out", gaps);
    }
    if comment.is_cut {
        comment.text +=
            "\n**The rest does not fit a comment.** Run `valfold diff` to see it all.\n";
    }
    comment.text
}

impl Comment {
    fn has_room(&mut self, bytes: usize) -> bool {
        self.is_cut |= self.text.len() + bytes > BUDGET;
        !self.is_cut
    }

    fn title(&mut self, words: &str) {
        if self.has_room(0) {
            self.text += &format!("\n#### {words}\n");
        }
    }

    fn list(&mut self, summary: &str, names: &[String]) {
        let is_folded = names.len() > FEW && self.has_room(0);
        if is_folded {
            self.text += &format!("\n<details><summary>{summary}</summary>\n");
        }
        let left = names.len().checked_sub(FEW * FEW).filter(|left| *left > 0);
        let more = left.map(|left| format!("and {}", count(left, "other")));
        self.fence(names.iter().take(FEW * FEW).cloned().chain(more).map(|it| Line::new(' ', it)));
        if is_folded {
            self.text += "\n</details>\n";
        }
    }

    fn fence(&mut self, lines: impl Iterator<Item = Line>) {
        let mut body = String::new();
        for line in lines {
            let line = format!(
                "{}\n",
                style::shorten(line.show(Palette::NONE).trim_end_matches('\n'), LONGEST_LINE)
            );
            if !self.has_room(body.len() + line.len()) {
                break;
            }
            body += &line;
        }
        if !body.is_empty() {
            let longest = body.split(|c| c != '`').map(str::len).max().unwrap_or(0);
            let fence = "`".repeat(longest.max(2) + 1);
            self.text += &format!("\n{fence}diff\n{body}{fence}\n");
        }
    }
}
