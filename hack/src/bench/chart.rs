//! The comparisons of the table as an SVG of bars, each panel on a linear scale of its own.

use crate::check::Line;
use crate::floor;

pub const HEADLINE_SIZE: usize = 1000;
const LEFT: usize = 210;
const LONGEST_BAR: f64 = 420.0;
const STEP: usize = 20;

pub fn draw(lines: &[Line]) -> String {
    let compared = || lines.iter().filter(|line| line.other.is_some());
    let size =
        compared().map(|line| line.size).filter(|size| *size <= HEADLINE_SIZE).max().unwrap_or(0);
    let shown: Vec<&Line> = compared().filter(|line| [size, 0].contains(&line.size)).collect();

    let mut panels: Vec<_> =
        shown.chunk_by(|a, b| (a.row, a.measure) == (b.row, b.measure)).collect();
    panels.sort_by_key(|panel| panel[0].size == 0);
    let mut body = String::new();
    let mut y = 0;
    for panel in panels {
        let Line { row, size, measure, valfold, .. } = panel[0];
        let others = panel.iter().flat_map(|line| &line.other);
        let bars: Vec<(&str, f64)> = [("valfold", *valfold)]
            .into_iter()
            .chain(others.map(|(name, value)| (name.split(" (").next().unwrap(), *value)))
            .collect();
        let longest = bars.iter().map(|(_, value)| *value).fold(f64::MIN_POSITIVE, f64::max);

        y += STEP + 10;
        let stacks = if *size == 0 { String::new() } else { format!(", {size} stacks") };
        body += &format!(
            "<text x='10' y='{y}' font-weight='bold'>{row}{stacks}: {}</text>\n",
            measure.name()
        );
        for (name, value) in bars {
            y += STEP;
            body += &bar(y, name, (value / longest * LONGEST_BAR).max(1.0), &measure.show(value));
        }
    }
    let height = y + STEP;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='720' height='{height}' font-family='sans-serif' font-size='13'>\n\
         <title>valfold beside the floor and its peers; shorter is better</title>\n\
         <rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n"
    )
}

fn bar(baseline: usize, name: &str, length: f64, figure: &str) -> String {
    let colour = match name {
        "valfold" => "#1f6feb",
        floor::NAME => "#afb8c1",
        _ => "#d4820a",
    };
    let (label_end, top, figure_start) = (LEFT - 8, baseline - 12, LEFT as f64 + length + 6.0);
    format!(
        "<text x='{label_end}' y='{baseline}' text-anchor='end'>{name}</text>\
         <rect x='{LEFT}' y='{top}' width='{length:.1}' height='15' fill='{colour}'/>\
         <text x='{figure_start:.1}' y='{baseline}'>{figure}</text>\n"
    )
}
