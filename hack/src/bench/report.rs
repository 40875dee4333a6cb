//! The files that a run leaves: the figures, the table and the chart.

use std::path::Path;

use crate::check::Line;
use crate::figures::{self, Figures};
use crate::harness::repo_path;
use crate::{chart, groups};

/// Writes the figures, the table and the chart into `folder`, and returns the table.
pub fn write(figures: &Figures, folder: &Path) -> String {
    let mut lines: Vec<Line> = groups::checks().flat_map(|check| check.lines(figures)).collect();
    lines.sort_by_key(|line| line.size);

    let mut json = serde_json::to_value(figures).unwrap();
    json["table"] = serde_json::to_value(&lines).unwrap();
    let table = format!(
        "Measured on {}, with {}.\n\n{}",
        figures.machine,
        figures.inputs,
        markdown(&lines)
    );
    std::fs::create_dir_all(folder).unwrap();
    std::fs::write(folder.join(figures::FILE), format!("{json:#}\n")).unwrap();
    std::fs::write(folder.join("table.md"), &table).unwrap();
    std::fs::write(folder.join("chart.svg"), chart::draw(&lines)).unwrap();
    table
}

/// Replaces the last section of the manual's page, and the files beside it, with those in `folder`.
pub fn publish(table: &str, folder: &Path) {
    const HEADING: &str = "\n## Figures\n\n";
    let page = repo_path("docs/performance.md");
    let text = std::fs::read_to_string(&page).unwrap();
    let (prose, _) = text.split_once(HEADING).expect("the page ends with the figures");
    std::fs::write(&page, format!("{prose}{HEADING}{table}")).unwrap();
    for file in [figures::FILE, "chart.svg"] {
        std::fs::copy(folder.join(file), repo_path("docs/performance").join(file)).unwrap();
    }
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
