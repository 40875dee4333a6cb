//! A plan becomes the new text of files.
//!
//! A release's stack follows it in its file. A patch's values become a file beside it, and the
//! kustomization that lists the patch adds that file to the stack.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::super::replay::parse_manifests;
use super::super::tree::join;
use super::super::{entries, field, items, text};
use super::document::{Document, DocumentId};
use super::files::{Edits, apply};
use super::kustomizations::{Kustomizations, Listing};
use super::manifests::{Output, addition, deletion, stack};
use super::outline::{self, comments, flow, indented, is_code, is_separator};
use super::plan::{Group, Plan};
use super::references::{file_layer, has_variables};
use super::sharing::Grants;
use super::split::{Split, is_plain_text};
use super::survey::Instance;
use crate::api::{ObjectId, names};
use crate::files::pattern::directory_and_name;
use crate::values::spell;

/// Where Flux takes every YAML file for a manifest, values go into a directory of this name.
const VALUES_DIRECTORY: &str = "values";
const EMPTY_KUSTOMIZATION: [&str; 4] = [
    "# Flux builds a directory that has this file as a whole, so it takes no values file for a manifest.",
    "apiVersion: kustomize.config.k8s.io/v1beta1",
    "kind: Kustomization",
    "resources: []",
];

pub struct Rewrite {
    /// A file that is to be deleted has no text.
    pub files: BTreeMap<String, Option<String>>,
    /// Each document's values are now in this file.
    pub values_files: BTreeMap<DocumentId, String>,
    pub grants: Grants,
    /// These generated ConfigMaps are gone.
    pub dropped: BTreeSet<ObjectId>,
}

struct Writer<'a> {
    plan: &'a Plan<'a>,
    edits: Edits,
    kustomizations: Kustomizations<'a>,
    grants: Grants,
    values_files: BTreeMap<DocumentId, String>,
}

pub fn rewrite(plan: &Plan) -> Result<Rewrite, String> {
    let splits = BTreeMap::from_iter(
        plan.users.keys().filter_map(|document| Some((*document, plan.split(document)?))),
    );
    let (edits, grants, values_files) = Default::default();
    let mut writer = Writer {
        plan,
        edits,
        kustomizations: Kustomizations::new(plan.files),
        grants,
        values_files,
    };
    let mut dropped = BTreeSet::new();
    let mut emptied = Vec::new();
    for (id, users) in
        plan.users.iter().filter(|(_, users)| users.iter().all(|it| plan.is_moving(it)))
    {
        let (document, split) = (&plan.survey.documents[*id], splits.get(id));
        let (group, is_base) = (&plan.groups[&users[0].base], plan.groups.contains_key(id));
        let sets_references = is_base || field(&document.node, "spec.valuesFrom").is_some();
        if split.is_none() && !sets_references {
            continue;
        }
        let output = Output::of(group, &plan.survey.documents[&users[0].base], plan.survey);
        let mut lines =
            remainder(document, split, group, sets_references.then_some(&output), is_base);
        let is_emptied = !sets_references
            && split.is_some_and(|it| it.kept.is_empty())
            && has_only_values(document);
        let layer = split.map(|split| {
            writer.layer(document, split, &splits, if is_emptied { &lines } else { &[] })
        });
        if is_base {
            lines.extend(stack(document, group, &output, layer));
            for converted in &group.converted {
                converted.substituted.iter().for_each(|text| writer.allow_variables(users, text));
                if let Some((listing, ids)) = &converted.generator {
                    writer.kustomizations.remove(listing);
                    dropped.extend(ids.iter().cloned());
                }
            }
            for instance in users {
                if let Some(source) = instance.unit.source() {
                    writer.grants.allow(instance, &source, plan.files);
                }
            }
        } else if let Some(layer) = layer {
            for listing in plan.listings.of_patch(document) {
                writer.kustomizations.add_beside(
                    listing,
                    id.start,
                    addition(document, listing, users, &layer),
                );
            }
        }
        match is_emptied {
            true => emptied.push(document),
            false => {
                writer.edits.replace(&id.file, document.range(), indented(lines, document.indent))
            }
        }
    }
    writer.remove_patches(&emptied)?;
    writer.follow_deletions();
    let Writer { mut edits, mut kustomizations, grants, values_files, .. } = writer;
    grants.write(&mut edits, &mut kustomizations);
    kustomizations.write(&mut edits);
    Ok(Rewrite { files: edits.finish(plan.files)?, values_files, grants, dropped })
}

impl Writer<'_> {
    /// This writes the document's values file, and gives the fields of its layer. The comments of the
    /// `lost` lines go on top.
    fn layer(
        &mut self,
        document: &Document,
        split: &Split,
        all: &BTreeMap<&DocumentId, Split>,
        lost: &[String],
    ) -> Vec<String> {
        let users = &self.plan.users[&document.id];
        let changes_type =
            |text: &str| users.iter().any(|it| it.fill(text).is_some_and(|it| !is_plain_text(&it)));
        let (directory, name) =
            (directory_and_name(&document.id.file).0, self.name_of_values(document, all));
        let path = join(directory, &name).unwrap_or_default();
        if name.contains('/') {
            let file = join(directory, &format!("{VALUES_DIRECTORY}/kustomization.yaml"))
                .unwrap_or_default();
            if !self.plan.files.exists(&file) {
                self.edits.create(
                    &file,
                    &document.id.file,
                    EMPTY_KUSTOMIZATION.map(String::from).to_vec(),
                );
            }
        }
        self.edits.create(
            &path,
            &document.id.file,
            [comments(lost), split.values_file(changes_type)].concat(),
        );
        self.values_files.insert(document.id.clone(), path);

        // Even a file without variables is substituted, so that one which is added later works as it did.
        let substitutes = users.iter().all(|it| it.is_substituted());
        let filled = split.moved_scalars().filter(|it| substitutes && has_variables(&it.text));
        filled.for_each(|scalar| self.allow_variables(users, &scalar.text));
        let beside = users[0].path_in_source(&document.id.file).unwrap_or(&document.id.file);
        file_layer(&join(directory_and_name(beside).0, &name).unwrap_or_default(), substitutes)
    }

    fn allow_variables(&mut self, users: &[&Instance], text: &str) {
        for instance in users {
            for id in instance.objects_behind(text, self.plan.files).unwrap_or_default() {
                self.grants.allow(instance, &id, self.plan.files);
            }
        }
    }

    /// Renovate finds `values.yaml` by itself, so a directory's only manifest or only patch gets that.
    fn name_of_values(&self, document: &Document, all: &BTreeMap<&DocumentId, Split>) -> String {
        let (directory, file) = directory_and_name(&document.id.file);
        let beside = Vec::from_iter(
            all.keys().copied().filter(|it| directory_and_name(&it.file).0 == directory),
        );
        let bases =
            Vec::from_iter(beside.iter().copied().filter(|it| self.plan.groups.contains_key(it)));
        let is_first = beside == [&document.id] || bases == [&document.id];
        let has_twins = document.indent > 0
            || beside.iter().filter(|it| it.file == document.id.file).count() > 1;
        let stem = match has_twins {
            true => {
                let users = self.plan.users[&document.id].iter();
                let mut bases = users
                    .map(|it| text(&self.plan.survey.documents[&it.base].node, "metadata.name"));
                let name = bases.next().filter(|first| bases.all(|it| it == *first));
                name.unwrap_or("common").replace(|c: char| !c.is_ascii_alphanumeric(), "-")
            }
            false => {
                file.rsplit_once('.').map_or(file, |it| it.0).trim_end_matches("-values").to_owned()
            }
        };
        let is_exposed = self.plan.survey.scanned.contains(&document.id.file);
        let subdirectory = if is_exposed { format!("{VALUES_DIRECTORY}/") } else { String::new() };
        let numbered = (2..).map(|number| format!("{stem}-{number}.values.yaml"));
        let names = is_first
            .then(|| "values.yaml".to_owned())
            .into_iter()
            .chain([format!("{stem}.values.yaml")]);
        let is_free = |name: &String| {
            let path = join(directory, name).unwrap_or_default();
            !self.plan.files.exists(&path) && !self.values_files.values().any(|it| *it == path)
        };
        names
            .chain(numbered)
            .map(|name| format!("{subdirectory}{name}"))
            .find(is_free)
            .unwrap_or_default()
    }

    /// Where a patch deletes a release, another deletes its stack.
    fn follow_deletions(&mut self) {
        let Plan { groups, listings, survey, .. } = self.plan;
        for document in survey.deletions.iter().map(|it| &survey.documents[it]) {
            let name = text(&document.node, "metadata.name");
            let mut moving = groups.iter().filter(|(_, it)| it.left.is_none());
            if !moving.any(|(base, _)| text(&survey.documents[*base].node, "metadata.name") == name)
            {
                continue;
            }
            for listing in listings.of_patch(document) {
                self.kustomizations.add_beside(
                    listing,
                    document.id.start,
                    deletion(document, listing),
                );
            }
        }
    }

    /// A file or a listing goes with its last patch.
    fn remove_patches(&mut self, documents: &[&Document]) -> Result<(), String> {
        for document in documents {
            let (lines, mut range) =
                (&self.plan.files.text(&document.id.file)?.lines, document.range());
            let separates =
                |at: usize| lines.get(at).is_some_and(|line| is_separator(line.trim_start()));
            // All documents of a block of text may go, with their separators.
            let goes_whole = |listing: &&Listing| {
                let is_in_it = |it: &&&Document| {
                    self.plan.listings.of_patch(it).iter().any(|it| std::ptr::eq(*it, *listing))
                };
                let written = parse_manifests(listing.inline_patch(), Arc::default());
                written.is_some_and(|all| all.len() == documents.iter().filter(is_in_it).count())
            };
            if document.indent > 0 && self.plan.listings.of_patch(document).iter().all(goes_whole) {
                self.plan
                    .listings
                    .of_patch(document)
                    .into_iter()
                    .for_each(|it| self.kustomizations.remove(it));
                continue;
            } else if separates(range.start.wrapping_sub(1)) {
                range.start -= 1;
            } else if separates(range.end) {
                range.end += 1;
            }
            self.edits.replace(&document.id.file, range, Vec::new());
        }
        for document in
            documents.iter().filter(|it| self.edits.empties(&it.id.file, self.plan.files))
        {
            self.plan
                .listings
                .of_patch(document)
                .into_iter()
                .for_each(|it| self.kustomizations.remove(it));
        }
        Ok(())
    }
}

fn has_only_values(document: &Document) -> bool {
    let only = |path: &str, keys: &[&str]| {
        entries(&document.node, path).all(|(key, _)| keys.contains(&key))
    };
    document.node.as_map().is_some_and(|it| it.len() <= 4)
        && only("metadata", &["name", "namespace"])
        && only("spec", &["values"])
}

/// These are the document's lines without what has moved. With an `output`, its `valuesFrom` names that.
fn remainder(
    document: &Document,
    split: Option<&Split>,
    group: &Group,
    output: Option<&Output>,
    is_base: bool,
) -> Vec<String> {
    let kept =
        split.map_or_else(|| document.lines.iter().cloned().map(Some).collect(), Split::remainder);
    let lines = Vec::from_iter(kept.iter().map(|line| line.clone().unwrap_or_default()));
    let gone = kept.iter().enumerate().filter(|(_, line)| line.is_none());
    let mut edits = Vec::from_iter(gone.map(|(at, _)| (at..at + 1, Vec::new())));
    let spec = outline::find(&document.lines, &["spec"])
        .and_then(|it| it.entries(&document.lines))
        .unwrap_or_default();
    let (Some(output), Some(last)) = (output, spec.last()) else {
        // A key with nothing under it is a null, with which a patch would delete the whole spec.
        let emptied = outline::find(&document.lines, &["spec"])
            .filter(|it| !lines[it.body()].iter().any(|line| is_code(line)));
        edits.extend(emptied.map(|it| (it.head..it.head + 1, Vec::new())));
        return apply(&lines, edits);
    };

    let ours = format!("- {{kind: {}, name: {}}}", names::SECRET, spell(&output.name));
    let written = items(&document.node, "spec.valuesFrom");
    let staying = written.len() - if is_base { group.converted.len() } else { 0 };
    let list = |items: Vec<String>| {
        indented([vec!["valuesFrom:".to_owned()], indented(items, 2)].concat(), last.indent)
    };
    edits.push(
        match spec
            .iter()
            .find(|it| it.key == "valuesFrom")
            .map(|it| (it, it.items(&document.lines)))
        {
            Some((all, Some(items))) if !items.is_empty() => {
                let start = items.get(staying).map_or(all.end, |it| it.start);
                (
                    start..all.end,
                    indented(
                        [comments(&lines[start..all.end]), vec![ours]].concat(),
                        items[0].indent,
                    ),
                )
            }
            Some((all, _)) => {
                let items = written[..staying].iter().map(|it| format!("- {}", flow(it)));
                (all.head..all.end, list(items.chain([ours]).collect()))
            }
            None => {
                let at = spec.iter().find(|it| it.key == "values").map_or(last.end, |it| it.start);
                (at..at, list(vec![ours]))
            }
        },
    );
    apply(&lines, edits)
}
