//! The files that a run leaves: the figures, the table and the chart.

use std::path::Path;

use crate::check::Line;
use crate::figures::{self, Figures};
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

fn markdown(lines: &[Line]) -> String {
    let head = ["row", "stacks", "measure", "valfold", "against", "ratio", "target", "holds"]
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
