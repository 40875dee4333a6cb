//! Puts a release's values over a chart's defaults as Helm 4 does, subchart by subchart.
//!
//! This differs from merging files: a null removes a default, globals flow down, conditions and
//! tags switch subcharts off, and parents import from their children.

use std::sync::Arc;

use super::chart::{Chart, Dependency, GLOBAL, TAGS};
use crate::values::{Error, ErrorKind, Map, Node, Value};

/// An instance is a chart as one release uses it.
pub struct Instance<'a> {
    /// Its values are under this key in its parent's.
    pub key: &'a str,
    pub chart: &'a Chart,
    pub defaults: Node,
    pub children: Vec<Instance<'a>>,
    /// These dependencies are switched on, whether or not their charts are there.
    pub enabled: Vec<&'a Dependency>,
}

#[derive(Clone, Copy, PartialEq)]
enum Nulls {
    RemoveDefaults,
    Stay,
}

impl<'a> Instance<'a> {
    /// Returns the chart and those of its subcharts that `values` leave switched on.
    pub fn select(chart: &'a Chart, values: &Node) -> Result<Self, Error> {
        let mut instance = Self::whole(chart, &chart.name);
        instance.switch(values, "")?;
        instance.import()?;
        Ok(instance)
    }

    fn whole(chart: &'a Chart, key: &'a str) -> Self {
        let children = chart.subcharts.iter().map(|chart| Self::whole(chart, &chart.name));
        let defaults = chart.defaults.clone();
        Self { key, chart, defaults, children: children.collect(), enabled: Vec::new() }
    }

    /// Returns the chart's `.Values`.
    pub fn coalesce(&self, values: &Node) -> Result<Node, Error> {
        let mut values = values.clone();
        self.fill(&mut values, Nulls::RemoveDefaults)?;
        Ok(values)
    }

    /// Gives subcharts their aliases and drops those that are off. As in Helm, `values` are those of
    /// the top chart at every level, and `prefix` is the way from there to here.
    fn switch(&mut self, values: &Node, prefix: &str) -> Result<(), Error> {
        let chart = self.chart;
        let Some(dependencies) = &chart.dependencies else { return Ok(()) };
        self.children.retain(|child| dependencies.iter().all(|it| it.name != child.chart.name));
        let aliased = |it: &'a Dependency| Some(Self::whole(chart.subchart_for(it)?, &it.key));
        self.children.extend(dependencies.iter().filter_map(aliased));

        let values = self.coalesce(values)?;
        let (on, off): (Vec<_>, Vec<_>) =
            dependencies.iter().partition(|dependency| is_enabled(dependency, &values, prefix));
        self.enabled = on;
        self.children.retain(|child| off.iter().all(|dependency| dependency.key != child.key));
        (self.children.iter_mut())
            .try_for_each(|child| child.switch(&values, &format!("{prefix}{}.", child.key)))
    }

    /// Extends the defaults by the subcharts' and by `import-values`.
    fn import(&mut self) -> Result<(), Error> {
        self.children.iter_mut().try_for_each(Self::import)?;
        if self.enabled.is_empty() {
            return Ok(());
        }
        let empty = self.defaults.with_value(Value::Map(Arc::default()));
        let (mut defaults, mut imported) = (empty.clone(), empty);
        self.fill(&mut defaults, Nulls::Stay)?;
        for dependency in &self.enabled {
            for (child, parent) in &dependency.imports {
                let source = at(&defaults, &format!("{}.{child}", dependency.key));
                if let Some(source) = source.filter(|source| source.as_map().is_some()) {
                    add_defaults(&mut imported, &nest(parent, source), Nulls::Stay);
                }
            }
        }
        add_defaults(&mut defaults, &imported, Nulls::Stay);
        self.defaults = defaults;
        Ok(())
    }

    fn fill(&self, values: &mut Node, nulls: Nulls) -> Result<(), Error> {
        let empty = self.defaults.with_value(Value::Map(Arc::default()));
        let Some(map) = map_mut(values) else {
            let message = format!(
                "{} is {}, but Helm needs a map for the subchart of that name",
                self.key,
                values.kind()
            );
            return Err(Error::at(ErrorKind::Invalid, values, message));
        };
        for (key, default) in self.defaults.as_map().into_iter().flatten() {
            let cleaned = |nulls| match nulls {
                Nulls::RemoveDefaults => without_nulls(default).unwrap_or_else(|| default.clone()),
                Nulls::Stay => default.clone(),
            };
            match map.get_mut(key) {
                Some(value) if value.is_null() && nulls == Nulls::RemoveDefaults => {
                    map.remove(key);
                }
                Some(value) => {
                    // A null under a subchart's key is kept for the subchart's own defaults.
                    let is_subchart = self.children.iter().any(|child| child.key == &**key);
                    let nulls = if is_subchart { Nulls::Stay } else { nulls };
                    add_defaults(value, &cleaned(nulls), nulls);
                }
                None if default.is_null() && nulls == Nulls::RemoveDefaults => {}
                None => drop(map.insert(key.clone(), cleaned(nulls))),
            }
        }
        for child in &self.children {
            let globals = map.get(GLOBAL).unwrap_or(&empty).clone();
            let values = map.get_or_insert_with(child.key.into(), || empty.clone());
            pass_down(&globals, values);
            child.fill(values, nulls)?;
        }
        Ok(())
    }
}

fn is_enabled(dependency: &Dependency, values: &Node, prefix: &str) -> bool {
    let condition = |path: &String| at(values, &format!("{prefix}{path}"))?.as_bool();
    let tags = dependency.tags.iter().filter_map(|tag| values.get(TAGS)?.get(tag)?.as_bool());
    dependency.conditions.iter().find_map(condition).or(tags.max()).unwrap_or(true)
}

fn at<'a>(root: &'a Node, dotted: &str) -> Option<&'a Node> {
    dotted.split('.').try_fold(root, Node::get)
}

fn nest(dotted: &str, node: &Node) -> Node {
    let keys = dotted.rsplit('.').filter(|_| dotted != ".");
    keys.fold(node.clone(), |inner, key| {
        node.with_value(Value::Map(Arc::new(Map::from([(key.into(), inner)]))))
    })
}

fn map_mut(node: &mut Node) -> Option<&mut Map> {
    if let Value::Map(map) = &mut node.value { Some(Arc::make_mut(map)) } else { None }
}

/// Adds to the map `values` what only the map `defaults` has.
fn add_defaults(values: &mut Node, defaults: &Node, nulls: Nulls) {
    let Some(defaults) = defaults.as_map() else { return };
    let Some(map) = map_mut(values) else { return };
    for (key, default) in defaults {
        match map.get_mut(key) {
            Some(value) if value.is_null() && !default.is_null() && nulls != Nulls::Stay => {
                map.remove(key);
            }
            Some(value) => add_defaults(value, default, nulls),
            None => drop(map.insert(key.clone(), default.clone())),
        }
    }
}

/// Returns a copy without the nulls in its maps, if the node has any.
fn without_nulls(node: &Node) -> Option<Node> {
    let mut copy: Option<Node> = None;
    for (key, child) in node.as_map()? {
        let cleaned = without_nulls(child);
        if cleaned.is_some() || child.is_null() {
            let map = map_mut(copy.get_or_insert_with(|| node.clone()))?;
            match cleaned {
                Some(cleaned) => map.insert(key.clone(), cleaned),
                None => map.remove(key),
            };
        }
    }
    copy
}

/// A parent's globals win over a subchart's, except where only one of the two is a map.
fn pass_down(globals: &Node, values: &mut Node) -> Option<()> {
    let inherited = globals.as_map()?;
    let empty = || globals.with_value(Value::Map(Arc::default()));
    let own = map_mut(map_mut(values)?.get_or_insert_with(GLOBAL.into(), empty))?;
    for (key, value) in inherited {
        let mut value = value.clone();
        match own.get(key) {
            Some(own) if own.as_map().is_some() != value.as_map().is_some() => continue,
            Some(own) => add_defaults(&mut value, own, Nulls::Stay),
            None => {}
        }
        own.insert(key.clone(), value);
    }
    Some(())
}
