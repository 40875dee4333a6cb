//! A stack must be able to read its source and its variables. They are shared with no more namespaces
//! than need them, and a Secret never is.

use std::collections::{BTreeMap, BTreeSet};

use super::super::replay::Contribution;
use super::super::sources::referred;
use super::super::variables::{self, is_encrypted};
use super::super::{entries, field, text};
use super::files::{Edits, Files};
use super::kustomizations::Kustomizations;
use super::outline::{self, indented, word};
use super::site::{Site, SiteId};
use super::survey::Instance;
use crate::api::{Meta, ObjectId, names};
use crate::render::{UNKNOWN_VARIABLE, envsubst};

/// `flux bootstrap` writes this file anew, so it is patched and not edited.
const BOOTSTRAPPED: &str = "gotk-sync.yaml";

impl Instance<'_> {
    pub fn source(&self) -> Option<ObjectId> {
        Some(referred(field(&self.unit.spec, "sourceRef")?, &self.unit.id.namespace))
    }

    fn may_read(&self, id: &ObjectId) -> bool {
        let object = self.releases.cluster.object(id);
        let annotations = object.iter().flat_map(|it| entries(&it.node, "metadata.annotations"));
        let annotations =
            annotations.filter_map(|(key, it)| Some((key.to_owned(), it.as_str()?.to_owned())));
        let meta = Meta { annotations: annotations.collect(), ..Meta::default() };
        self.releases.cluster.access().check(&self.object.id.namespace, id, Some(&meta)).is_ok()
    }

    fn manifest_of(&self, id: &ObjectId, files: &Files) -> Option<Site> {
        let contributions =
            self.releases.tracer.contributions_to(self.releases.cluster.object(id)?);
        let Contribution::Document(written) = contributions.first()? else { return None };
        Site::of(written, files)
            .ok()
            .filter(|site| outline::find(&site.lines, &["metadata"]).is_some_and(|it| it.is_block))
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

#[derive(Default)]
pub struct Grants {
    /// Each manifest is that of an object, which these namespaces are to read.
    annotated: BTreeMap<SiteId, (Site, BTreeSet<String>)>,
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
        let Some(site) = instance.manifest_of(id, files) else {
            self.missing.insert(id.clone());
            return;
        };
        self.shared.entry(id.clone()).or_default().insert(namespace.clone());
        let (_, namespaces) =
            self.annotated.entry(site.id.clone()).or_insert((site, BTreeSet::new()));
        namespaces.insert(namespace.clone());
    }

    pub fn write(&self, edits: &mut Edits, kustomizations: &mut Kustomizations) {
        for (site, namespaces) in self.annotated.values() {
            let written = field(&site.node, "metadata.annotations");
            let earlier = written.and_then(|it| it.get(names::SHARE_WITH)?.as_str());
            let all =
                Vec::from_iter(earlier.into_iter().chain(namespaces.iter().map(String::as_str)));
            let annotation = format!("{}: {}", names::SHARE_WITH, word(&all.join(",")));
            if let Some(directory) = site.id.file.strip_suffix(BOOTSTRAPPED) {
                let [version, kind, name] =
                    ["apiVersion", "kind", "metadata.name"].map(|it| text(&site.node, it));
                let patch = format!(
                    "- target: {{kind: {kind}, name: {name}}}\n  patch: |\n    apiVersion: {version}\n    kind: {kind}\n    \
                     metadata:\n      name: {name}\n      annotations:\n        {annotation}"
                );
                if kustomizations.append(&format!("{directory}kustomization.yaml"), &patch) {
                    continue;
                }
            }
            let find = |path: &[&str]| outline::find(&site.lines, path);
            let inside = |it: &outline::Part| Some(it.entries(&site.lines)?.first()?.indent);
            let (range, lines) = match (
                find(&["metadata", "annotations", names::SHARE_WITH]),
                find(&["metadata", "annotations"]),
            ) {
                (Some(own), _) => (own.head..own.end, indented([annotation], own.indent)),
                (None, Some(all)) => match inside(&all) {
                    Some(depth) => (all.end..all.end, indented([annotation], depth)),
                    None => continue,
                },
                (None, None) => {
                    let Some((end, depth)) =
                        find(&["metadata"]).and_then(|it| Some((it.end, inside(&it)?)))
                    else {
                        continue;
                    };
                    (end..end, indented(["annotations:", &format!("  {annotation}")], depth))
                }
            };
            edits.replace(
                &site.id.file,
                site.id.start + range.start..site.id.start + range.end,
                lines,
            );
        }
    }
}
