//! The entries of a release's `valuesFrom` become layers, from the last one back to the first that cannot.

use std::sync::Arc;

use super::super::replay::Contribution;
use super::super::sources::referred;
use super::super::variables::is_encrypted;
use super::super::{field, is_set, items, text};
use super::document::Document;
use super::kustomizations::Listing;
use super::plan::Plan;
use super::survey::Instance;
use crate::api::{ObjectId, names};
use crate::values::{Node, spell};

pub struct Converted {
    /// These are the layer's fields.
    pub fields: Vec<String>,
    /// This generator is needed no more, and nor are the ConfigMaps that it made.
    pub generator: Option<(Listing, Vec<ObjectId>)>,
    /// The variables of this text are filled in.
    pub substituted: Option<String>,
}

pub fn file_layer(path: &str, substitutes: bool) -> Vec<String> {
    let files = format!("valuesFiles: [{}]", spell(path));
    [files].into_iter().chain(substitutes.then(|| "substitute: true".to_owned())).collect()
}

pub fn has_variables(text: &str) -> bool {
    text.contains("${") || text.contains("$$")
}

/// The result stands for as many entries at the end of the list. Only `base` may set that list.
pub fn convert(base: &Document, instances: &[&Instance], plan: &Plan) -> Vec<Converted> {
    let written = items(&base.node, "spec.valuesFrom");
    let convert = |(index, entry)| {
        let mut each = instances.iter().map(|instance| {
            let real = items(&instance.object.node, "spec.valuesFrom");
            convert_one(
                entry,
                real.get(index).filter(|_| real.len() == written.len())?,
                instance,
                instances.iter().all(|it| it.is_substituted()),
                plan,
            )
        });
        let first = each.next()??;
        each.try_fold(first, |mut all, next| {
            let next = next.filter(|next| next.fields == all.fields)?;
            all.generator =
                all.generator.zip(next.generator).map(|(a, b)| (a.0, [a.1, b.1].concat()));
            Some(all)
        })
    };
    let mut all = Vec::from_iter(written.iter().enumerate().rev().map_while(convert));
    all.reverse();
    for converted in &mut all {
        converted
            .generator
            .take_if(|(_, made)| made.iter().any(|id| has_other_use(id, instances, plan)));
    }
    all
}

fn convert_one(
    written: &Node,
    real: &Node,
    instance: &Instance,
    all_substitute: bool,
    Plan { files, listings, .. }: &Plan,
) -> Option<Converted> {
    let releases = instance.releases;
    let id = referred(real, &instance.object.id.namespace);
    let key = field(real, "valuesKey").and_then(Node::as_str).unwrap_or(names::DEFAULT_KEY);
    let object = releases.cluster.object(&id).filter(|_| field(real, "targetPath").is_none())?;
    let content = releases.key(object, key, true)?;
    // Flux takes a blank key for no values, and reads only the first document.
    content
        .as_str()
        .filter(|it| !is_encrypted(it) && !it.trim().is_empty() && !it.contains("\n---"))?;

    match &releases.tracer.contributions_to(object)[..] {
        [Contribution::Document(_), ..] if instance.fill(text(written, "name"))? == id.name => {
            let mut fields = vec![format!(
                "sourceRef: {{kind: {}, name: {}}}",
                id.kind,
                spell(text(written, "name"))
            )];
            fields.extend(
                (key != names::DEFAULT_KEY).then(|| format!("valuesFiles: [{}]", spell(key))),
            );
            fields.extend(is_set(real, "optional").then(|| "optional: true".to_owned()));
            Some(Converted { fields, generator: None, substituted: None })
        }
        // A whole file has no line.
        [Contribution::MergePatch(made)] if id.kind == names::CONFIG_MAP && content.line == 0 => {
            let file = &content.origin.file;
            let path =
                instance.path_in_source(file).filter(|_| object.applier == instance.unit.id)?;
            let whole = files.text(file).ok()?.lines.join("\n");
            let is_filled = instance.unit.substitutes(&object.node);
            let substituted = Some(whole).filter(|it| is_filled && has_variables(it));
            substituted
                .iter()
                .try_for_each(|it| instance.objects_behind(it, files).map(drop))
                .ok()?;

            let is_idle =
                mentions(&instance.object.node, &id.name) == 1 && object.data().count() == 1;
            let listing = listings.generator(&made.origin.file, text(written, "name"));
            let generator = listing.filter(|_| is_idle).map(|it| (it.clone(), vec![id]));
            Some(Converted {
                fields: file_layer(path, substituted.is_some() || is_filled && all_substitute),
                generator,
                substituted,
            })
        }
        _ => None,
    }
}

/// A generator serves every cluster, also one that does not have these releases.
fn has_other_use(id: &ObjectId, instances: &[&Instance], plan: &Plan) -> bool {
    let clusters =
        plan.survey.clusters.iter().map(|it| it.cluster).filter(|it| it.object(id).is_some());
    let mut others = clusters.flat_map(|it| it.units.values()).flat_map(|unit| unit.objects());
    others.any(|other| {
        other.id != *id
            && other.id.namespace == id.namespace
            && mentions(&other.node, &id.name) > 0
            && !instances.iter().any(|it| Arc::ptr_eq(it.object, other))
    })
}

fn mentions(node: &Node, name: &str) -> usize {
    let own = node.as_str().is_some_and(|text| text.contains(name));
    usize::from(own) + node.children().map(|child| mentions(child, name)).sum::<usize>()
}
