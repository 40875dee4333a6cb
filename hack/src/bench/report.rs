//! The files that a run leaves: the figures, the table and the chart.

use std::path::Path;

use crate::check::Line;
use crate::figures::{self, Figures};
use crate::harness::repo_path;
use crate::{chart, groups};

/// The manual's page and the chart show these rows. The page also shows any that misses its target.
const HEADLINES: [&str; 14] = [
    "cold-start",
    "change-all",
    "change-one",
    "change-none",
    "restart",
    "memory",
    "rollout",
    "flux-own-repo",
    "flux-signal",
    "home-ops-render",
    "home-ops-diff",
    "costly-memory",
    "costly-health",
    "costly-bystander",
];

/// Writes the figures, the table and the chart into `folder`, and returns the table.
pub fn write(figures: &Figures, folder: &Path) -> String {
    let mut lines = lines(figures);
    let mut json = serde_json::to_value(figures).unwrap();
    json["table"] = serde_json::to_value(&lines).unwrap();
    let table = table(figures, &lines);
    std::fs::create_dir_all(folder).unwrap();
    std::fs::write(folder.join(figures::FILE), format!("{json:#}\n")).unwrap();
    std::fs::write(folder.join("table.md"), &table).unwrap();
    lines.retain(|line| HEADLINES.contains(&line.row));
    std::fs::write(folder.join("chart.svg"), chart::draw(&lines)).unwrap();
    table
}

/// Replaces the section of figures in the manual's page, and the files beside it with those in `folder`.
pub fn publish(figures: &Figures, folder: &Path) {
    const HEADING: &str = "\n## Figures\n\n";
    let mut lines = lines(figures);
    let count = |holds| lines.iter().filter(|line| line.holds == Some(holds)).count();
    let summary = format!(
        "Of all {} targets that were measured, {} hold. The table has the headline rows, and every \
         row that misses its target.",
        count(true) + count(false),
        count(true)
    );
    let is_headline = |line: &Line| {
        HEADLINES.contains(&line.row) && [0, chart::HEADLINE_SIZE].contains(&line.size)
    };
    lines.retain(|line| is_headline(line) || line.holds == Some(false));
    let page = repo_path("docs/performance.md");
    let text = std::fs::read_to_string(&page).unwrap();
    let (before, rest) = text.split_once(HEADING).expect("the page has a section of figures");
    let after = rest.find("\n## ").map_or("", |at| &rest[at..]);
    let table = table(figures, &lines);
    std::fs::write(&page, format!("{before}{HEADING}{summary}\n{table}{after}")).unwrap();
    for file in [figures::FILE, "chart.svg"] {
        std::fs::copy(folder.join(file), repo_path("docs/performance").join(file)).unwrap();
    }
}

fn lines(figures: &Figures) -> Vec<Line> {
    let mut lines: Vec<Line> = groups::checks().flat_map(|check| check.lines(figures)).collect();
    lines.sort_by_key(|line| line.size);
    lines
}

fn table(figures: &Figures, lines: &[Line]) -> String {
    format!("Measured on {}, with {}.\n\n{}", figures.machine, figures.inputs, markdown(lines))
}

fn markdown(lines: &[Line]) -> String {
    let head = ["row", "size", "measure", "valfold", "against", "ratio", "target", "holds"]
        .map(String::from);
    let mut rows: Vec<[String; 8]> =
        [head].into_iter().chain(lines.iter().map(Line::cells)).collect();
    let widths: [usize; 8] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap());
    rows.insert(1, widths.map(|width| "-".repeat(width)));
    let padded = |row: &[String; 8]| {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect::<Vec<_>>()
    };
    rows.iter().map(|row| format!("| {} |\n", padded(row).join(" | "))).collect()
}
