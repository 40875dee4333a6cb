//! Finds keys that neither a chart's schema nor its defaults know.
//!
//! Charts pass many maps on whole, and do not say which. So every unknown key is reported only at
//! the top level of a chart. Further down, it must look like a misspelling of a key that is known there.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use super::chart::{Chart, GLOBAL, TAGS};
use super::finding::{Finding, advice_on_key, suggestion};
use super::outline::View;
use crate::values::{Node, Path, Step, Value};

/// By custom, a top-level key that starts so only holds anchors.
const ANCHORS: &str = "x-";

/// This bounds the search for suggestions, which compares a key with all its siblings.
const MOST_COMPARISONS: usize = 1_000_000;

/// `defaults` include what the chart imports from its subcharts.
pub fn find(values: &Node, chart: &Chart, defaults: &Node) -> Vec<Finding> {
    let mut known = Known::default();
    known.enter_chart(chart);
    known.defaults.push(defaults);
    let mut search =
        Search { path: Path::default(), findings: Vec::new(), comparisons_left: MOST_COMPARISONS };
    search.walk(values, &known);
    search.findings
}

/// This gathers what the charts know of one map.
#[derive(Default)]
struct Known<'a> {
    view: View<'a>,
    defaults: Vec<&'a Node>,
    /// The map is the top level of this chart.
    top_of: Option<&'a Chart>,
    /// These are the chart that the map is in, and its parents.
    charts: Vec<&'a Chart>,
    /// These are the paths that switch subcharts, from this map on.
    conditions: Vec<&'a str>,
    /// The map is shared with charts that cannot all be seen from here.
    open: bool,
}

impl<'a> Known<'a> {
    fn enter_chart(&mut self, chart: &'a Chart) {
        if let Some(Ok(compiled)) = chart.schema.as_ref().map(|schema| schema.compiled()) {
            self.view.add_root(&compiled.outline);
        }
        self.defaults.push(&chart.defaults);
        self.top_of = Some(chart);
        self.charts.push(chart);
        let conditions = chart.dependencies.iter().flatten().flat_map(|it| &it.conditions);
        self.conditions.extend(conditions.map(String::as_str).filter(|path| !path.is_empty()));
    }

    fn keys(&self) -> BTreeSet<&'a str> {
        let defaults = self.defaults.iter().filter_map(|node| node.as_map()).flatten();
        let defaults = defaults.map(|(key, _)| &**key);
        self.view.keys().chain(defaults).chain(self.subchart_keys()).collect()
    }

    fn subchart_keys(&self) -> impl Iterator<Item = &'a str> {
        self.top_of.into_iter().flat_map(|chart| {
            let declared = chart.dependencies.iter().flatten().map(|it| it.key.as_str());
            declared.chain(chart.subcharts.iter().map(|it| it.name.as_str()))
        })
    }

    fn knows(&self, key: &str) -> bool {
        self.defaults.iter().any(|node| node.get(key).is_some())
            || self.view.knows(key)
            || self.subchart_keys().any(|name| name == key)
            || self.top_of.is_some() && (key == GLOBAL || key == TAGS || key.starts_with(ANCHORS))
            || self.conditions.iter().any(|path| path.split('.').next() == Some(key))
            || self.charts.iter().any(|chart| chart.commented_keys.contains(key))
    }

    fn of_key(&self, key: &str) -> Self {
        let rest = |path: &&'a str| path.strip_prefix(key)?.strip_prefix('.');
        let mut known = Self {
            view: self.view.of_key(key),
            defaults: self.defaults.iter().filter_map(|node| node.get(key)).collect(),
            top_of: None,
            charts: self.charts.clone(),
            conditions: self.conditions.iter().filter_map(rest).collect(),
            open: false,
        };
        if let Some(chart) = self.top_of {
            let subchart = match chart.dependencies.iter().flatten().find(|it| it.key == key) {
                Some(dependency) => {
                    known.open = chart.subchart_for(dependency).is_none();
                    chart.subchart_for(dependency)
                }
                None => chart.subcharts.iter().find(|it| it.name == key),
            };
            subchart.into_iter().for_each(|subchart| known.enter_chart(subchart));
            known.open |= key == GLOBAL && !chart.subcharts.is_empty();
        }
        known
    }
}

struct Search {
    path: Path,
    findings: Vec<Finding>,
    comparisons_left: usize,
}

impl Search {
    fn walk(&mut self, node: &Node, known: &Known) {
        match &node.value {
            _ if known.open => {}
            Value::Map(map) => {
                // A schema may know thousands, and most maps hold no unknown key.
                let keys = LazyCell::new(|| known.keys());
                for (key, child) in map.iter() {
                    self.path.push(Step::Key(key.clone()));
                    if !known.knows(key) {
                        self.report(key, child, &keys, known.top_of.is_some());
                    } else if child.children().next().is_some() {
                        self.walk(child, &known.of_key(key));
                    }
                    self.path.pop();
                }
            }
            Value::List(items) => {
                let (view, charts) = (known.view.of_items(), known.charts.clone());
                let known = Known { view, charts, ..Known::default() };
                for (index, item) in items.iter().enumerate() {
                    self.path.push(Step::Index(index));
                    self.walk(item, &known);
                    self.path.pop();
                }
            }
            _ => {}
        }
    }

    fn report(&mut self, key: &str, node: &Node, keys: &BTreeSet<&str>, at_top: bool) {
        self.comparisons_left = self.comparisons_left.saturating_sub(keys.len());
        let candidates = keys.iter().copied().take(self.comparisons_left);
        let suggestion = suggestion(key, candidates);
        if suggestion.is_some() || at_top && !keys.is_empty() {
            let message = format!("unknown key; {}", advice_on_key(suggestion));
            self.findings.push(Finding::new(self.path.clone(), node, message));
        }
    }
}
