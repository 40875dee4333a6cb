//! A release's chart is told by the objects that it refers to. Nothing is fetched.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::sources::referred;
use super::tree::join;
use super::unit::Object;
use super::variables::classify;
use super::{Releases, field, text};
use crate::api::{ObjectId, names};
use crate::files::File;
use crate::values::Node;

pub const HELM_CHART: &str = "HelmChart";
/// Of the fields of a source's `ref`, Flux follows the first that is set.
pub const REFERENCES: [&str; 6] = ["commit", "digest", "name", "semver", "tag", "branch"];

#[derive(Default)]
pub struct Chart {
    /// This tells the chart from any other, as in `oci://ghcr.io/acme/shop`.
    pub name: String,
    /// The version may be a range, or a Git reference.
    pub version: String,
    /// These objects lead to the chart.
    pub sources: Vec<(ObjectId, Node)>,
    /// A chart that lies in a checkout has these files, by their paths in its source.
    pub files: BTreeMap<String, File>,
}

/// A HelmRelease or HelmChart takes its chart from this object.
pub fn source(id: &ObjectId, object: &Node) -> Option<ObjectId> {
    let paths: &[&str] = match id.kind.as_str() {
        names::HELM_RELEASE => &["spec.chartRef", "spec.chart.spec.sourceRef"],
        HELM_CHART => &["spec.sourceRef"],
        _ => &[],
    };
    paths.iter().find_map(|path| field(object, path)).map(|it| referred(it, &id.namespace))
}

impl Releases<'_> {
    pub(super) fn chart(&self, release: &Arc<Object>) -> Chart {
        let shown = |object: &Object| (object.id.clone(), classify(&object.node).masked());
        let (mut chart, (mut id, mut node)) = (Chart::default(), shown(release));
        let mut template = field(&node, "spec.chart.spec").cloned();
        while let Some(next) = source(&id, &node).filter(|_| chart.sources.len() < 2) {
            id = next;
            let Some(object) = self.object(&id) else { break };
            node = shown(object).1;
            chart.sources.push((id.clone(), node.clone()));
            template = node.get("spec").filter(|_| id.kind == HELM_CHART).cloned().or(template);
        }
        let [path, version] = ["chart", "version"]
            .map(|key| template.as_ref().map(|it| word(it, key)).unwrap_or_default());
        let url = Some(text(&node, "spec.url")).filter(|url| !url.is_empty());
        // A URL may hold a password.
        let url = url.map(|url| match (url.split_once("://"), url.rsplit_once('@')) {
            (Some((scheme, _)), Some((_, rest))) => format!("{scheme}://{rest}"),
            _ => url.to_owned(),
        });
        chart.name = format!("{path} {}", url.unwrap_or_else(|| id.to_string())).trim().to_owned();
        let references = REFERENCES.map(|key| word(&node, &format!("spec.ref.{key}")));
        let references = references.into_iter().filter(|it| !it.is_empty());
        chart.version = match id.kind.as_str() {
            "GitRepository" => references.take(1).collect(),
            "OCIRepository" => Vec::from_iter(references.rev()).join("@"),
            _ => version,
        };
        let tree = self.cluster.tree(&id).ok().zip(join("", &path));
        for (path, blob) in tree.iter().flat_map(|(tree, directory)| tree.below(directory)) {
            chart.files.extend(blob.file().ok().map(|file| (path.to_owned(), file.clone())));
        }
        chart
    }
}

/// A version may be written as a number.
fn word(node: &Node, path: &str) -> String {
    let word = |it: &Node| it.as_str().map_or_else(|| it.to_json().to_string(), str::to_owned);
    field(node, path).map(word).unwrap_or_default()
}
