//! Figures held against their targets.

use serde::Serialize;

use crate::figures::{Figure, Figures, Measure, VALFOLD};
use crate::floor;

/// One line of the table at each size: a measure of valfold in a row, what it is compared with, and its target.
pub struct Check {
    pub row: &'static str,
    measure: Measure,
    against: Against,
    /// The most that the figure may be or, if it is compared with another, their ratio.
    limits: &'static [(Size, f64)],
}

/// Where a limit applies.
#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    Any,
    At(usize),
}

#[derive(Clone, Copy)]
pub enum Against {
    Nothing,
    Floor,
    /// A floor that was measured for this row alone.
    OwnFloor,
    /// The best configuration of another program.
    Peer(&'static str),
    /// Another way to do the row's work, which valfold may exceed by a factor.
    Baseline(&'static str),
    /// valfold's own cost per stack at this smaller size.
    PerStackAt(usize),
}

impl Check {
    pub const fn new(
        row: &'static str,
        measure: Measure,
        against: Against,
        limits: &'static [(Size, f64)],
    ) -> Self {
        Self { row, measure, against, limits }
    }

    /// A line for each size at which the row was measured.
    pub fn lines(&self, figures: &Figures) -> Vec<Line> {
        let ours = figures
            .figures
            .iter()
            .filter(|it| it.subject == VALFOLD && it.row == self.row && it.measure == self.measure);
        ours.filter_map(|ours| self.line(ours, figures)).collect()
    }

    fn line(&self, ours: &Figure, figures: &Figures) -> Option<Line> {
        let best = |row, size, subject| figures.best(row, size, subject, self.measure);
        let whole = |figure: &Figure| (figure.subject.clone(), figure.value);
        let other = match self.against {
            Against::Nothing => None,
            Against::Floor => best(floor::NAME, ours.size, floor::NAME).map(whole),
            Against::OwnFloor => best(self.row, ours.size, floor::NAME).map(whole),
            Against::Peer(other) | Against::Baseline(other) => {
                best(self.row, ours.size, other).map(whole)
            }
            Against::PerStackAt(size) => {
                let smaller = best(self.row, size, VALFOLD).filter(|_| ours.size > size)?;
                Some((
                    format!("its cost at {size}, scaled"),
                    smaller.value * ours.size as f64 / size as f64,
                ))
            }
        };
        let judged = match self.against {
            Against::Nothing => Some(ours.value),
            _ => other.as_ref().map(|(_, value)| ours.value / value),
        };
        let limit = self
            .limits
            .iter()
            .find(|(size, _)| [Size::Any, Size::At(ours.size)].contains(size))
            .map(|(_, limit)| *limit);
        if judged.is_none() && limit.is_none() {
            return None;
        }
        let show = |value: f64| match self.against {
            Against::Nothing => self.measure.show(value),
            Against::Peer(_) if value < 1.0 => format!("{:.1}x less", 1.0 / value),
            _ => format!("{value:.3}x"),
        };
        let bound = if matches!(self.against, Against::Peer(_)) { "at least" } else { "at most" };
        Some(Line {
            row: self.row,
            size: ours.size,
            measure: self.measure,
            valfold: ours.value,
            ratio: other.as_ref().and(judged).map(show),
            other,
            target: limit.map(|limit| format!("{bound} {}", show(limit))),
            holds: limit.zip(judged).map(|(limit, value)| value <= limit),
        })
    }
}

#[derive(Serialize)]
pub struct Line {
    pub row: &'static str,
    pub size: usize,
    pub measure: Measure,
    pub valfold: f64,
    pub other: Option<(String, f64)>,
    ratio: Option<String>,
    target: Option<String>,
    pub holds: Option<bool>,
}

impl Line {
    pub fn cells(&self) -> [String; 8] {
        let verdict = match (self.holds, &self.target) {
            (Some(true), _) => "yes",
            (Some(false), _) => "NO",
            (None, Some(_)) => "not measured",
            (None, None) => "",
        };
        [
            self.row.into(),
            if self.size == 0 { String::new() } else { self.size.to_string() },
            self.measure.name().into(),
            self.measure.show(self.valfold),
            self.other
                .as_ref()
                .map(|(name, value)| format!("{}: {name}", self.measure.show(*value)))
                .unwrap_or_default(),
            self.ratio.clone().unwrap_or_default(),
            self.target.clone().unwrap_or_default(),
            verdict.into(),
        ]
    }
}
