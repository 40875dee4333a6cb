//! Finds what `spec.schema.path` points at in a source, and which files that takes.

use super::chart::{self, Chart, FILES, Folder, Loader, METADATA, SCHEMA};
use crate::api::{Failure, Reason};
use crate::files::pattern::is_values_file;
use crate::files::{File, Files, Pattern};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Location {
    Schema(Pattern),
    PackedChart(Pattern),
    /// The path has a closing slash, unless it is the root.
    Directory(String),
    /// This means a chart at the root or in the only directory that has one, or else a schema at the root.
    Default,
}

impl Location {
    pub fn new(path: Option<&str>) -> Result<Self, Failure> {
        let Some(path) = path else { return Ok(Self::Default) };
        let path = Pattern::new(path)?;
        Ok(match path.as_str() {
            _ if path.is_glob() => {
                let message = format!("{path} is a pattern; name one schema or chart");
                return Err(Failure::new(Reason::InvalidSpec, message));
            }
            "" => Self::Directory(String::new()),
            name if name.ends_with(".tgz") => Self::PackedChart(path),
            name if is_values_file(name) => Self::Schema(path),
            name => Self::Directory(format!("{name}/")),
        })
    }

    pub fn patterns(&self) -> Result<Vec<Pattern>, Failure> {
        let directories = match self {
            Self::Schema(path) | Self::PackedChart(path) => return Ok(vec![path.clone()]),
            Self::Directory(directory) => vec![directory.as_str()],
            Self::Default => vec!["", "*/"],
        };
        let inside = FILES.iter().flat_map(|name| [name.to_string(), format!("charts/**/{name}")]);
        let inside: Vec<String> = inside.chain(["charts/**/*.tgz".into()]).collect();
        let paths =
            directories.iter().flat_map(|top| inside.iter().map(move |it| format!("{top}{it}")));
        paths.map(|path| Pattern::new(&path)).collect()
    }

    /// Returns the chart, and whether it is a real one and not just a schema.
    pub(super) fn load(
        &self,
        files: &Files,
        loader: &mut Loader,
    ) -> Result<(Chart, bool), Failure> {
        let directory = match self {
            Self::Schema(path) => return lone_schema(files, path.as_str(), loader),
            Self::PackedChart(path) => {
                return Ok((loader.packed(&read(files, path.as_str())?, path.as_str())?, true));
            }
            Self::Directory(directory) => directory,
            Self::Default => match find_chart(files)? {
                Some(directory) => directory,
                None => return lone_schema(files, SCHEMA, loader),
            },
        };
        let mut folder = Folder::new();
        for (path, _) in files.matching(&Pattern::new(&format!("{directory}**"))?) {
            if let Some(inside) = path.strip_prefix(directory).filter(|it| chart::is_wanted(it)) {
                folder.insert(inside.into(), read(files, path)?);
            }
        }
        Ok((loader.chart(folder, directory)?, true))
    }
}

fn lone_schema(files: &Files, path: &str, loader: &mut Loader) -> Result<(Chart, bool), Failure> {
    Ok((Chart::of_schema(loader.schema(&read(files, path)?, path.into())), false))
}

fn find_chart(files: &Files) -> Result<Option<&str>, Failure> {
    if files.get(METADATA).is_some() {
        return Ok(Some(""));
    }
    let directories = files.paths().filter_map(|path| path.strip_suffix(METADATA));
    let mut tops =
        directories.filter(|it| it.split_once('/').is_some_and(|(_, rest)| rest.is_empty()));
    match (tops.next(), tops.next()) {
        (Some(one), Some(other)) => Err(Failure::new(
            Reason::InvalidSpec,
            format!("there are several charts, such as {one} and {other}; name one as path"),
        )),
        (only, _) => Ok(only),
    }
}

fn read(files: &Files, path: &str) -> Result<bytes::Bytes, Failure> {
    match files.get(path) {
        Some(file) if file.is_whole() => Ok(file.bytes.clone()),
        Some(File { size, .. }) => Err(Failure::new(
            Reason::LimitExceeded,
            format!("{path} has {size} bytes, which is over the limit for a file"),
        )),
        None => Err(Failure::new(
            Reason::FileNotFound,
            format!("there is no {path}; set path to a schema file or to a chart's directory"),
        )),
    }
}
