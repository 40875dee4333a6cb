//! A release's chart is told by the objects that it refers to. Nothing is fetched.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::sources::{referred, without_user};
use super::tree::join;
use super::unit::Object;
use super::variables::classify;
use super::{Releases, field, items, text};
use crate::api::{ObjectId, names};
use crate::files::File;
use crate::values::Node;

pub const HELM_CHART: &str = "HelmChart";
const OCI: &str = "OCIRepository";
/// Of the fields of a source's `ref`, Flux follows the first that is set.
pub const REFERENCES: [&str; 6] = ["commit", "digest", "name", "semver", "tag", "branch"];

/// These fields of a release, and of its sources, tell which chart it gets.
const NAMING: [&str; 4] = ["spec.chart", "spec.version", "spec.url", "spec.ref"];

#[derive(Default)]
pub struct Chart {
    /// This tells the chart from any other, as in `oci://ghcr.io/acme/shop`.
    pub name: String,
    /// The version may be a range, or a Git reference.
    pub version: String,
    /// These objects lead to the chart.
    pub sources: Vec<(ObjectId, Node)>,
    /// These parts of the name and version are masked there.
    pub secrets: Vec<Node>,
    /// A chart that lies in a checkout has these files and `valuesFiles`, by their paths in its source.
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
        if let Some(inline) = field(&node, "spec.chart").filter(|it| text(it, "kind") == OCI) {
            // helm-controller makes a source with this spec.
            let made = ObjectId::new(OCI, &id.namespace, &format!("{}-{}", id.namespace, id.name));
            (id, node) = (made, inline.clone());
        }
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
        let url = url.map(without_user);
        chart.name = format!("{path} {}", url.unwrap_or_else(|| id.to_string())).trim().to_owned();
        let references = REFERENCES.map(|key| word(&node, &format!("spec.ref.{key}")));
        let references = references.into_iter().filter(|it| !it.is_empty());
        chart.version = match id.kind.as_str() {
            "GitRepository" => references.take(1).collect(),
            OCI => Vec::from_iter(references.rev()).join("@"),
            _ => version,
        };
        let sources = chart.sources.iter().filter_map(|(id, _)| self.object(id));
        for object in sources.chain([release]) {
            let parts = NAMING.iter().filter_map(|path| field(&object.node, path)).map(classify);
            chart.secrets.extend(parts.filter(Node::has_secret));
        }
        if let (Ok(tree), Some(directory)) = (self.cluster.tree(&id), join("", &path)) {
            let listed = template.iter().flat_map(|it| items(it, "valuesFiles"));
            let listed = Vec::from_iter(listed.filter_map(|it| join("", it.as_str()?)));
            let listed = listed.iter().filter_map(|path| Some((path.as_str(), tree.get(path)?)));
            for (path, blob) in tree.below(&directory).chain(listed) {
                chart.files.extend(blob.file().ok().map(|file| (path.to_owned(), file.clone())));
            }
        }
        chart
    }
}

/// A version may be written as a number.
fn word(node: &Node, path: &str) -> String {
    let word = |it: &Node| it.as_str().map_or_else(|| it.to_json().to_string(), str::to_owned);
    field(node, path).map(word).unwrap_or_default()
}
