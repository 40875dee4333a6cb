//! Holds a schema or a chart, ready to judge the values of any number of stacks.

use super::chart::{Chart, Loader};
use super::coalesce::Instance;
use super::finding::{self, Finding};
use super::location::Location;
use super::release::Release;
use super::unknown;
use super::violations::Check;
use crate::api::{Failure, Reason, UnknownKeys};
use crate::files::Files;
use crate::values::{Limits, Node, Path, Step};

pub struct Gate {
    chart: Chart,
    is_chart: bool,
    weight: usize,
}

impl Gate {
    /// `source` is what messages call the holder of `files`.
    pub fn load(
        source: &str,
        secret: bool,
        files: &Files,
        location: &Location,
        limits: Limits,
    ) -> Result<Self, Failure> {
        let mut loader = Loader::new(source, secret, limits);
        let (chart, is_chart) = location.load(files, &mut loader)?;
        Ok(Self { chart, is_chart, weight: loader.weight })
    }

    /// Only a chart is given a release's other values.
    pub(super) fn is_chart(&self) -> bool {
        self.is_chart
    }

    /// Estimates the bytes of heap that the gate holds.
    pub(super) fn weight(&self) -> usize {
        self.weight
    }

    /// Returns the `.Values` that the chart would see if Helm were given `values`.
    pub fn values_seen(&self, values: &Node) -> Result<Node, Failure> {
        Ok(self.instantiate(values)?.1)
    }

    /// Judges the values of each release, and the keys of the `output` that is part of them.
    /// Returns warnings.
    pub fn check(
        &self,
        output: &Node,
        releases: &[Release],
        unknown_keys: UnknownKeys,
    ) -> Result<Vec<String>, Failure> {
        let mut findings = Findings::default();
        let mut failing = Vec::new();
        let mut defaults = self.chart.defaults.clone();
        for release in releases {
            let before = findings.violations.len();
            let (instance, values) = self.instantiate(&release.values)?;
            findings.visit(&instance, &values, &Path::default(), release)?;
            defaults = instance.defaults;
            if findings.violations.len() > before && !release.name.is_empty() {
                failing.push(release.name.as_str());
            }
        }
        let Findings { mut violations, mut warnings } = findings;
        if unknown_keys != UnknownKeys::Ignore {
            let mut unknown = unknown::find(output, &self.chart, &defaults);
            unknown.retain(|key| violations.iter().all(|violation| violation.path != key.path));
            match unknown_keys {
                UnknownKeys::Fail => violations.extend(unknown),
                _ => warnings.extend(finding::lines(&unknown)),
            }
        }
        if violations.is_empty() {
            let mut seen = std::collections::HashSet::new();
            warnings.retain(|warning| seen.insert(warning.clone()));
            return Ok(warnings);
        }
        violations.sort();
        violations.dedup();
        let whose = match failing.as_slice() {
            [] => String::new(),
            [one] => format!(" of HelmRelease {one}"),
            [one, others @ ..] => format!(" of HelmRelease {one} and {} more", others.len()),
        };
        let what =
            if self.is_chart { format!("chart {}", self.chart.name) } else { "schema".into() };
        let lines = finding::lines(&violations).join("\n");
        let message = format!("the values{whose} do not fit the {what}:\n{lines}");
        Err(Failure::new(Reason::SchemaViolation, message))
    }

    fn instantiate(&self, values: &Node) -> Result<(Instance<'_>, Node), Failure> {
        let instantiate = || {
            let instance = Instance::select(&self.chart, values)?;
            instance.coalesce(values).map(|values| (instance, values))
        };
        instantiate().map_err(|error| Failure::new(Reason::SchemaViolation, error.to_string()))
    }
}

#[derive(Default)]
struct Findings {
    violations: Vec<Finding>,
    warnings: Vec<String>,
}

impl Findings {
    fn visit(
        &mut self,
        instance: &Instance,
        values: &Node,
        prefix: &Path,
        release: &Release,
    ) -> Result<(), Failure> {
        if let Some(schema) = &instance.chart.schema {
            let (given, partial) = (&release.values, release.partial);
            Check { schema, values, prefix, given, partial }.run(&mut self.violations)?;
            self.warnings.extend(schema.warnings()?);
        }
        for dependency in &instance.enabled {
            if instance.chart.subchart_for(dependency).is_none() {
                self.warnings.push(format!(
                    "the subchart {} is not under charts/, so its values are not checked; \
                     take the schema from a HelmChart, which has its subcharts",
                    prefix.join(Step::Key(dependency.key.as_str().into()))
                ));
            }
        }
        for child in &instance.children {
            if let Some(values) = values.get(child.key) {
                self.visit(child, values, &prefix.join(Step::Key(child.key.into())), release)?;
            }
        }
        Ok(())
    }
}
