//! Loads what Helm reads of a chart in order to check values: defaults, schema and subcharts.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;

use super::compiled::Schema;
use crate::api::{Failure, Reason};
use crate::files::pattern::normalise;
use crate::values::{self, Limits, Node, Origin, Value};

/// A chart shares the values under this key with its subcharts.
pub const GLOBAL: &str = "global";
/// The values under this key switch subcharts by their tags.
pub const TAGS: &str = "tags";

pub const METADATA: &str = "Chart.yaml";
pub const SCHEMA: &str = "values.schema.json";
const DEFAULTS: &str = "values.yaml";
const REQUIREMENTS: &str = "requirements.yaml";
pub const FILES: [&str; 4] = [METADATA, DEFAULTS, SCHEMA, REQUIREMENTS];

/// A folder holds files by their path inside a chart.
pub type Folder = BTreeMap<String, Bytes>;

pub struct Chart {
    pub name: String,
    version: String,
    pub defaults: Node,
    /// The comments among the defaults show these words as keys.
    pub commented_keys: BTreeSet<String>,
    pub schema: Option<Schema>,
    pub dependencies: Option<Vec<Dependency>>,
    pub subcharts: Vec<Chart>,
}

pub struct Dependency {
    pub name: String,
    /// The key is the alias, or else the name.
    pub key: String,
    version: String,
    /// The first of these dotted paths that holds a boolean decides.
    pub conditions: Vec<String>,
    pub tags: Vec<String>,
    /// Each import has a dotted path in the child and one in the parent; `.` is the parent's top level.
    pub imports: Vec<(String, String)>,
}

impl Chart {
    /// A schema that stands alone is a chart with nothing else.
    pub fn of_schema(schema: Schema) -> Self {
        Self {
            name: String::new(),
            version: String::new(),
            defaults: Node::empty_map(schema.origin.clone()),
            commented_keys: BTreeSet::new(),
            schema: Some(schema),
            dependencies: None,
            subcharts: Vec::new(),
        }
    }

    /// Among several versions of one chart, this takes the one that is spelt most like the range.
    pub fn subchart_for(&self, dependency: &Dependency) -> Option<&Chart> {
        let wanted = dependency.version.trim_start_matches(|c: char| !c.is_ascii_digit());
        let likeness = |chart: &&Chart| {
            let version = chart.version.trim_start_matches('v');
            (
                version == wanted,
                version.bytes().zip(wanted.bytes()).take_while(|(a, b)| a == b).count(),
            )
        };
        self.subcharts.iter().filter(|chart| chart.name == dependency.name).max_by_key(likeness)
    }
}

pub struct Loader<'a> {
    /// Messages call the source by this name, such as `HelmChart/podinfo`.
    source: &'a str,
    secret: bool,
    limits: Limits,
    /// This estimates the bytes of heap that the loaded charts will hold once their schemas are compiled.
    pub weight: usize,
}

impl<'a> Loader<'a> {
    pub fn new(source: &'a str, secret: bool, limits: Limits) -> Self {
        Self { source, secret, limits, weight: 0 }
    }

    fn origin(&self, file: String) -> Arc<Origin> {
        Arc::new(Origin { source: self.source.into(), file })
    }

    pub fn schema(&mut self, bytes: &Bytes, file: String) -> Schema {
        self.weight += 8 * bytes.len();
        Schema::new(bytes.clone(), self.origin(file), self.secret, self.limits)
    }

    /// `prefix` is the folder's place in the source: empty, or ending in a slash.
    pub fn chart(&mut self, folder: Folder, prefix: &str) -> Result<Chart, Failure> {
        let place = self.origin(format!("{prefix}{METADATA}"));
        if !folder.contains_key(METADATA) {
            let message = "the file is missing; Helm needs one in a chart and in each subchart";
            return Err(Failure::new(Reason::FileNotFound, message).at(&place));
        }
        let bytes = |name: &str| folder.get(name).map_or(&[][..], |bytes| bytes);
        let parse = |name: &str| {
            let origin = self.origin(format!("{prefix}{name}"));
            values::parse(bytes(name), origin, self.secret, self.limits)
        };
        let (metadata, requirements) = (parse(METADATA)?, parse(REQUIREMENTS)?);
        let dependencies = requirements.get("dependencies").or(metadata.get("dependencies"));
        let chart = Chart {
            name: text(&metadata, "name"),
            version: text(&metadata, "version"),
            defaults: parse(DEFAULTS)?,
            commented_keys: commented_keys(bytes(DEFAULTS)),
            schema: folder.get(SCHEMA).map(|bytes| self.schema(bytes, format!("{prefix}{SCHEMA}"))),
            dependencies: dependencies
                .and_then(Node::as_list)
                .map(|list| list.iter().map(Dependency::read).collect()),
            subcharts: self.subcharts(folder, prefix)?,
        };
        self.weight += chart.defaults.weight();
        Ok(chart)
    }

    fn subcharts(&mut self, folder: Folder, prefix: &str) -> Result<Vec<Chart>, Failure> {
        let mut folders = BTreeMap::<&str, Folder>::new();
        let mut charts = Vec::new();
        for (path, bytes) in &folder {
            let inside = path.strip_prefix("charts/").filter(|path| !path.starts_with(['_', '.']));
            match inside.map(|inside| inside.split_once('/')) {
                Some(Some((name, rest))) => {
                    folders.entry(name).or_default().insert(rest.into(), bytes.clone());
                }
                Some(None) if path.ends_with(".tgz") => {
                    charts.push(self.packed(bytes, &format!("{prefix}{path}"))?);
                }
                _ => {}
            }
        }
        for (name, folder) in folders {
            charts.push(self.chart(folder, &format!("{prefix}charts/{name}/"))?);
        }
        Ok(charts)
    }

    pub fn packed(&mut self, bytes: &[u8], file: &str) -> Result<Chart, Failure> {
        let folder = unpack(&mut flate2::read::GzDecoder::new(bytes)).map_err(|_| {
            Failure::new(Reason::SchemaViolation, "not a chart archive; pack it with helm")
                .at(self.origin(file.into()))
        })?;
        self.chart(folder, &format!("{file}/"))
    }
}

/// Returns the files that matter, without the archive's top directory.
fn unpack(stream: &mut dyn Read) -> std::io::Result<Folder> {
    let mut folder = Folder::new();
    for entry in tar::Archive::new(stream).entries()? {
        let mut entry = entry?;
        let path = normalise(&String::from_utf8_lossy(&entry.path_bytes())).unwrap_or_default();
        if let Some((_, path)) = path.split_once('/')
            && is_wanted(path)
        {
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            folder.insert(path.into(), bytes.into());
        }
    }
    Ok(folder)
}

/// Says whether a path inside a chart is one of [`FILES`] or a packed subchart, at any level.
pub fn is_wanted(mut path: &str) -> bool {
    while let Some(inside) = path.strip_prefix("charts/") {
        match inside.split_once('/') {
            Some((_, rest)) => path = rest,
            None => return inside.ends_with(".tgz"),
        }
    }
    FILES.contains(&path)
}

impl Dependency {
    fn read(entry: &Node) -> Self {
        let list = |field| entry.get(field).and_then(Node::as_list).unwrap_or_default().iter();
        let (name, alias) = (text(entry, "name"), text(entry, "alias"));
        let conditions = text(entry, "condition");
        Self {
            key: if alias.is_empty() { name.clone() } else { alias },
            name,
            version: text(entry, "version"),
            conditions: conditions.trim().split(',').map(String::from).collect(),
            tags: list("tags").filter_map(Node::as_str).map(String::from).collect(),
            imports: list("import-values")
                .map(|import| match import.as_str() {
                    Some(name) => (format!("exports.{name}"), ".".into()),
                    None => (text(import, "child"), text(import, "parent")),
                })
                .collect(),
        }
    }
}

fn text(map: &Node, field: &str) -> String {
    match map.get(field).map(|node| &node.value) {
        Some(Value::String(text)) => text.to_string(),
        Some(Value::Number(number)) => number.to_string(),
        _ => String::new(),
    }
}

/// Charts document their optional keys as `# key: value`.
fn commented_keys(defaults: &[u8]) -> BTreeSet<String> {
    let text = encoding_rs::UTF_8.decode(defaults).0;
    let comments = text.lines().filter_map(|line| line.trim_start().strip_prefix('#'));
    let keys = comments.filter_map(|line| line.trim_start_matches(['#', ' ', '-']).split_once(':'));
    keys.map(|(key, _)| key).filter(|key| !key.contains(' ')).map(String::from).collect()
}
