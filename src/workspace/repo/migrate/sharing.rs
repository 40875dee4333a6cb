//! A stack must be able to read its source and its variables. They are shared with no more namespaces
//! than need them, and a Secret never is.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::super::replay::Contribution;
use super::super::variables::{self, is_encrypted};
use super::super::{entries, field, text};
use super::document::{Document, DocumentId};
use super::files::{Edits, Files};
use super::kustomizations::Kustomizations;
use super::outline::{self, flow, indented};
use super::survey::Instance;
use crate::api::{Meta, ObjectId, names};
use crate::render::{UNKNOWN_VARIABLE, envsubst};
use crate::values::{Node, spell};

/// `flux bootstrap` writes this file anew, so it is patched and not edited.
const BOOTSTRAPPED: &str = "gotk-sync.yaml";

impl Instance<'_> {
    fn may_read(&self, id: &ObjectId) -> bool {
        let object = self.releases.cluster.object(id);
        let annotations = object.iter().flat_map(|it| entries(&it.node, "metadata.annotations"));
        let annotations =
            annotations.filter_map(|(key, it)| Some((key.to_owned(), it.as_str()?.to_owned())));
        let meta = Meta { annotations: annotations.collect(), ..Meta::default() };
        self.releases.cluster.access().check(&self.object.id.namespace, id, Some(&meta)).is_ok()
    }

    /// The annotation belongs in the last patch that sets it, or else in the object's own manifest.
    fn manifest_of(&self, id: &ObjectId, files: &Files) -> Option<Document> {
        let contributions =
            self.releases.tracer.contributions_to(self.releases.cluster.object(id)?);
        let written = contributions.iter().rev().find_map(|it| match it {
            Contribution::Document(node) => Some(node),
            Contribution::MergePatch(node) => shared_with(node).map(|_| node),
            Contribution::JsonPatch(_) => None,
        })?;
        Document::of(written, files).ok().filter(|document| {
            outline::find(&document.lines, &["metadata"]).is_some_and(|it| it.is_block)
        })
    }

    /// A stack reads these objects to fill in the text. The error says why it cannot do that.
    pub fn objects_behind(&self, text: &str, files: &Files) -> Result<Vec<ObjectId>, String> {
        let mut used = Vec::new();
        let parsed = envsubst::expand(text, &mut |it| {
            used.push((it.name.to_owned(), it.is_bare()));
            String::new()
        });
        parsed.map_err(|it| it.to_string())?;
        let (unit, mut read) = (self.unit, Vec::new());
        for (name, is_bare) in used {
            let definition = unit.variables.known.get(&name);
            let home = definition.and_then(|it| it.object.as_ref());
            let is_unknown = |value: &str| is_encrypted(value) || value.contains(UNKNOWN_VARIABLE);
            let refuse = |why: &str| Err(format!("${{{name}}} {why}"));
            match definition {
                Some(it) if it.is_secret() => return refuse("comes from a Secret"),
                Some(it) if home.is_none() || is_unknown(&it.value) => {
                    return refuse("is not in Git");
                }
                None if is_bare => return refuse("is not set in Git"),
                _ if home == Some(&unit.id) => continue,
                _ => {}
            }
            for (id, _) in
                Vec::from_iter(variables::sources(&unit.id, &unit.spec)).into_iter().rev()
            {
                let can_share =
                    || id.kind == names::CONFIG_MAP && self.manifest_of(&id, files).is_some();
                if self.releases.cluster.object(&id).is_none() {
                    return refuse(&format!("may be set in {id}, which is not in Git"));
                } else if !self.may_read(&id) && !can_share() {
                    return refuse(&format!("may be set in {id}, which is not shared"));
                }
                read.push(id.clone());
                if home == Some(&id) {
                    break;
                }
            }
        }
        Ok(read)
    }
}

fn shared_with(manifest: &Node) -> Option<&str> {
    field(manifest, "metadata.annotations")?.get(names::SHARE_WITH)?.as_str()
}

#[derive(Default)]
pub struct Grants {
    /// Each manifest is that of an object, which these namespaces are to read.
    annotated: BTreeMap<DocumentId, (Document, BTreeSet<String>)>,
    known: BTreeSet<(String, ObjectId, String)>,
    pub shared: BTreeMap<ObjectId, BTreeSet<String>>,
    /// These objects have no manifest to annotate.
    pub missing: BTreeSet<ObjectId>,
}

impl Grants {
    pub fn allow(&mut self, instance: &Instance, id: &ObjectId, files: &Files) {
        let namespace = &instance.object.id.namespace;
        let is_new =
            self.known.insert((instance.cluster().to_owned(), id.clone(), namespace.clone()));
        if !is_new || instance.may_read(id) {
            return;
        }
        let Some(document) = instance.manifest_of(id, files) else {
            self.missing.insert(id.clone());
            return;
        };
        self.shared.entry(id.clone()).or_default().insert(namespace.clone());
        let (_, namespaces) =
            self.annotated.entry(document.id.clone()).or_insert((document, BTreeSet::new()));
        namespaces.insert(namespace.clone());
    }

    pub fn write(&self, edits: &mut Edits, kustomizations: &mut Kustomizations) {
        for (document, namespaces) in self.annotated.values() {
            let earlier = shared_with(&document.node);
            let all =
                Vec::from_iter(earlier.into_iter().chain(namespaces.iter().map(String::as_str)));
            let annotation = format!("{}: {}", names::SHARE_WITH, spell(&all.join(",")));
            if let Some(directory) = document.id.file.strip_suffix(BOOTSTRAPPED) {
                let [version, kind, name] =
                    ["apiVersion", "kind", "metadata.name"].map(|it| text(&document.node, it));
                let patch = format!(
                    "- target: {{kind: {kind}, name: {name}}}\n  patch: |\n    apiVersion: {version}\n    kind: {kind}\n    \
                     metadata:\n      name: {name}\n      annotations:\n        {annotation}"
                );
                if kustomizations.append(&format!("{directory}kustomization.yaml"), &patch) {
                    continue;
                }
            }
            if let Some((range, lines)) = annotate(document, annotation) {
                let range = document.id.start + range.start..document.id.start + range.end;
                edits.replace(&document.id.file, range, indented(lines, document.indent));
            }
        }
    }
}

/// These lines replace those of the document.
fn annotate(document: &Document, annotation: String) -> Option<(Range<usize>, Vec<String>)> {
    let metadata = outline::find(&document.lines, &["metadata"])?;
    let fields = metadata.entries(&document.lines)?;
    let written = fields.iter().rfind(|it| it.key == "annotations");
    let block = written.and_then(|it| it.entries(&document.lines)).unwrap_or_default();
    if let Some(last) = block.last() {
        let own = block.iter().rfind(|it| it.key == names::SHARE_WITH);
        let range = own.map_or(last.end..last.end, |it| it.head..it.end);
        return Some((range, indented([annotation], last.indent)));
    }
    let others =
        entries(&document.node, "metadata.annotations").filter(|it| it.0 != names::SHARE_WITH);
    let others = others.map(|(key, it)| format!("{}: {}", spell(key), flow(it)));
    let lines = [vec!["annotations:".to_owned()], indented(others.chain([annotation]), 2)].concat();
    let range = written.map_or(metadata.end..metadata.end, |it| it.head..it.end);
    Some((range, indented(lines, fields.first()?.indent)))
}
