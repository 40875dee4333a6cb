//! This is the text of a new stack, and of the patches that follow it into an overlay.

use super::super::{field, text};
use super::document::Document;
use super::flux_patches::{GUARD, GUARD_COMMENT};
use super::kustomizations::Listing;
use super::plan::Group;
use super::survey::{Instance, OUTPUT_SUFFIX, Survey};
use crate::api::names;
use crate::values::spell;

/// The Secret through which a group's stacks feed its releases.
pub struct Output {
    /// Flux may fill variables into this.
    pub name: String,
    is_default: bool,
}

impl Output {
    /// kustomize renames a stack as it does its release, but not the name in `valuesFrom`.
    pub fn of(group: &Group, base: &Document, survey: &Survey) -> Self {
        let fits = |name: &&str| {
            group.instances.iter().all(|it| it.fill(name).as_ref() == Some(&it.object.id.name))
        };
        let common = group.instances.iter().map(|it| it.built_name.as_str()).find(fits);
        let stem = common.unwrap_or(text(&base.node, "metadata.name"));
        let is_taken = group.instances.iter().any(|it| {
            let name = it.fill(&format!("{stem}{OUTPUT_SUFFIX}")).unwrap_or_default();
            survey.taken.contains(&(it.cluster(), it.secret(&name)))
        });
        let suffix = if is_taken { "-stack" } else { OUTPUT_SUFFIX };
        Self { name: format!("{stem}{suffix}"), is_default: common.is_some() && !is_taken }
    }
}

pub fn stack(
    base: &Document,
    group: &Group,
    output: &Output,
    layer: Option<Vec<String>>,
) -> Vec<String> {
    let names = ["name", "namespace"].into_iter().filter_map(|key| {
        Some(format!("{key}: {}", spell(base.node.get("metadata")?.get(key)?.as_str()?)))
    });
    let mut lines = vec![
        "---".to_owned(),
        format!("apiVersion: {}", names::API_VERSION),
        format!("kind: {}", names::VALUE_STACK),
        format!("metadata: {{{}}}", Vec::from_iter(names).join(", ")),
        "spec:".to_owned(),
    ];
    lines.extend(
        (!output.is_default).then(|| format!("  output: {{name: {}}}", spell(&output.name))),
    );
    lines.push("  layers:".to_owned());
    let mut layers =
        Vec::from_iter(group.converted.iter().map(|it| it.fields.clone()).chain(layer));
    if layers.is_empty() {
        layers.push(vec!["values: {}".to_owned()]);
    }
    for (index, field) in layers.iter().flat_map(|fields| fields.iter().enumerate()) {
        lines.push(format!("    {} {field}", if index == 0 { '-' } else { ' ' }));
    }
    lines
}

/// This item of `patches` adds a layer to the stacks of the releases that the listed patch reaches.
pub fn addition(
    document: &Document,
    listing: &Listing,
    users: &[&Instance],
    layer: &[String],
) -> String {
    let has_namesake = users.iter().any(|user| {
        let namesakes =
            user.unit.objects().iter().filter(|it| {
                it.id.kind == user.object.id.kind && it.id.name == user.object.id.name
            });
        namesakes.count() > 1
    });
    let item = |kind, patch: &str| patches_item(document, listing, kind, has_namesake, patch);
    let step = format!("- {{op: add, path: /spec/layers/-, value: {{{}}}}}", layer.join(", "));
    let added = item(names::VALUE_STACK, &step);
    match document.is_in_flux_spec() {
        true => format!("{added}\n{GUARD_COMMENT}\n{}", item(names::HELM_RELEASE, GUARD)),
        false => added,
    }
}

/// This item of `patches` deletes the stacks of the releases that the listed patch deletes.
pub fn deletion(document: &Document, listing: &Listing) -> String {
    let (version, kind) = (names::API_VERSION, names::VALUE_STACK);
    let name = spell(text(&document.node, "metadata.name"));
    let patch = format!(
        "$patch: delete\n    apiVersion: {version}\n    kind: {kind}\n    metadata: {{name: {name}}}"
    );
    patches_item(document, listing, kind, true, &patch)
}

/// The item's target is the listed patch's, with another kind.
fn patches_item(
    document: &Document,
    listing: &Listing,
    kind: &str,
    names_namespace: bool,
    patch: &str,
) -> String {
    let chosen = |key: &str| match field(&listing.node, "target") {
        Some(target) => Some(field(target, key)?.as_str()?.to_owned()),
        None if key == "namespace" && !names_namespace => None,
        // A target's names are regular expressions.
        None => Some(
            regex::escape(document.node.get("metadata")?.get(key)?.as_str()?).replace("\\-", "-"),
        ),
    };
    let target = ["name", "namespace"]
        .into_iter()
        .filter_map(|key| Some(format!(", {key}: {}", spell(&chosen(key)?))));
    format!("- target: {{kind: {kind}{}}}\n  patch: |\n    {patch}", String::from_iter(target))
}
