//! Kustomization files and Flux Kustomizations are edited where they list a patch or a generator.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::super::replay::parse_manifests;
use super::super::tree::join;
use super::super::{field, items, text};
use super::document::{Document, is_kustomization};
use super::files::{Edits, Files};
use super::outline::{self, Part, comments, indented, is_separator};
use crate::files::pattern::directory_and_name;
use crate::values::Node;

const PATCHES: &str = "patches";
/// kustomize applies these before `patches`.
const OLDER_PATCHES: &str = "patchesStrategicMerge";
/// This is the list of a Flux Kustomization.
const FLUX_PATCHES: &str = "spec.patches";
const GENERATORS: &str = "configMapGenerator";

/// A listing is one item of a list in a kustomization file or a Flux Kustomization.
#[derive(Clone)]
pub struct Listing {
    pub file: String,
    list: &'static str,
    index: usize,
    pub node: Node,
    /// There is none unless the list is in block style.
    pub part: Option<Part>,
}

impl Listing {
    pub fn in_flux_spec(patch: &Document, files: &Files) -> Option<Self> {
        let (file, at) = (&patch.id.file, patch.id.start);
        let all = &files.text(file).ok()?.lines;
        let start = all[..at].iter().rposition(|it| is_separator(it)).map_or(0, |it| it + 1);
        let lines = all[start..].split(|it| is_separator(it)).next()?;
        let manifest = parse_manifests(&lines.join("\n"), Arc::default())?.pop()?;
        let parts = outline::find(lines, &["spec", PATCHES])?.items(lines)?;
        let holds = |it: &(usize, Part)| it.1.body().contains(&(at - start));
        let (index, part) = parts.into_iter().enumerate().find(holds)?;
        let node = items(&manifest, FLUX_PATCHES).get(index)?.clone();
        let part = Some(part.shifted(start));
        Some(Self { file: file.clone(), list: FLUX_PATCHES, index, node, part })
    }

    /// The error says why no target of stacks stands for its target.
    pub fn check_target(&self) -> Result<(), &'static str> {
        let selectors = ["target.labelSelector", "target.annotationSelector"];
        match selectors.iter().all(|it| text(&self.node, it).is_empty()) {
            true => Ok(()),
            false => Err("its target has a selector, which no stack would meet"),
        }
    }

    /// Whether its target takes releases of any name, or of a pattern.
    pub fn has_wide_target(&self) -> bool {
        let name = text(&self.node, "target.name");
        field(&self.node, "target").is_some()
            && (name.is_empty() || name.contains(['*', '+', '?', '|', '[', '(']))
    }

    /// The text of the patch, if that is written in the item.
    pub fn inline_patch(&self) -> &str {
        field(&self.node, "patch").unwrap_or(&self.node).as_str().unwrap_or_default()
    }

    fn lines(&self) -> Option<(Range<usize>, usize)> {
        self.part.as_ref().map(|it| (it.head..it.end, it.indent))
    }
}

/// These are the listings of every kustomization file in the checkout, whether or not a cluster reads it.
#[derive(Default)]
pub struct Listings {
    by_patch_file: BTreeMap<String, Vec<Listing>>,
    by_file: BTreeMap<String, Vec<Listing>>,
}

impl Listings {
    /// Of Flux Kustomizations, only the listings of these patches are needed.
    pub fn new<'a>(files: &Files, patches: impl Iterator<Item = &'a Document>) -> Self {
        let mut all = Self::default();
        let patches = patches.filter(|it| it.is_in_flux_spec());
        for listing in patches.filter_map(|it| Listing::in_flux_spec(it, files)) {
            all.by_file.entry(listing.file.clone()).or_default().push(listing);
        }
        for file in files.checkout.paths().into_iter().flatten().filter(|it| is_kustomization(it)) {
            let Ok(text) = files.text(file) else { continue };
            let documents =
                parse_manifests(&text.lines.join("\n"), Arc::default()).unwrap_or_default();
            for list in [OLDER_PATCHES, PATCHES, GENERATORS] {
                let nodes = documents.first().map(|it| items(it, list)).unwrap_or_default();
                let parts =
                    outline::find(&text.lines, &[list]).and_then(|it| it.items(&text.lines));
                for (index, node) in nodes.iter().enumerate() {
                    let part = parts.as_ref().and_then(|parts| parts.get(index).cloned());
                    let listing =
                        Listing { file: file.to_owned(), list, index, node: node.clone(), part };
                    let name = field(node, "path").unwrap_or(node).as_str();
                    if let Some(patch) =
                        name.and_then(|name| join(directory_and_name(file).0, name))
                    {
                        all.by_patch_file.entry(patch).or_default().push(listing.clone());
                    }
                    all.by_file.entry(file.to_owned()).or_default().push(listing);
                }
            }
        }
        all
    }

    pub fn of_patch(&self, document: &Document) -> Vec<&Listing> {
        match document.indent {
            0 => self.by_patch_file.get(&document.id.file).into_iter().flatten().collect(),
            _ => self.around(&document.id.file, document.id.start).into_iter().collect(),
        }
    }

    pub fn generator(&self, file: &str, name: &str) -> Option<&Listing> {
        let is_it = |it: &&Listing| it.list == GENERATORS && text(&it.node, "name") == name;
        self.by_file.get(file)?.iter().find(is_it).filter(|it| it.part.is_some())
    }

    /// `line` is an index.
    fn around(&self, file: &str, line: usize) -> Option<&Listing> {
        let holds = |it: &&Listing| it.lines().is_some_and(|(lines, _)| lines.contains(&line));
        self.by_file.get(file)?.iter().find(holds)
    }
}

/// This gathers the changes to kustomization files, since a list that loses all its items goes too.
pub struct Kustomizations<'a> {
    files: &'a Files<'a>,
    changes: BTreeMap<String, Changes>,
    /// A Flux Kustomization's list never loses all its items, so these lines are simply replaced.
    in_flux_specs: Vec<(String, Range<usize>, Vec<String>)>,
}

#[derive(Default)]
struct Changes {
    removed: BTreeSet<(&'static str, usize)>,
    /// Each text is a new item of `patches`. It follows the item of this index, and sorts by the rest.
    added: BTreeSet<(Option<usize>, usize, usize, String)>,
}

impl<'a> Kustomizations<'a> {
    pub fn new(files: &'a Files<'a>) -> Self {
        Self { files, changes: BTreeMap::new(), in_flux_specs: Vec::new() }
    }

    pub fn remove(&mut self, listing: &Listing) {
        if let Some((lines, _)) = listing.lines().filter(|_| listing.list == FLUX_PATCHES) {
            return self.in_flux_specs.push((listing.file.clone(), lines, Vec::new()));
        }
        self.changes
            .entry(listing.file.clone())
            .or_default()
            .removed
            .insert((listing.list, listing.index));
    }

    /// The new patch applies when the listed one does. Several for one listing apply in `order`.
    pub fn add_beside(&mut self, listing: &Listing, order: usize, patch: String) {
        if let Some((lines, depth)) = listing.lines().filter(|_| listing.list == FLUX_PATCHES) {
            let added = indented(patch.lines(), depth);
            return self.in_flux_specs.push((listing.file.clone(), lines.end..lines.end, added));
        }
        let after = (listing.list == PATCHES).then_some(listing.index);
        self.changes.entry(listing.file.clone()).or_default().added.insert((
            after,
            listing.index,
            order,
            patch,
        ));
    }

    /// The result is false if the file cannot be edited.
    pub fn append(&mut self, file: &str, patch: &str) -> bool {
        let is_editable = takes_patches(file, self.files);
        if is_editable {
            self.changes.entry(file.to_owned()).or_default().added.insert((
                Some(usize::MAX),
                0,
                0,
                patch.to_owned(),
            ));
        }
        is_editable
    }

    pub fn write(self, edits: &mut Edits) {
        for (file, range, lines) in self.in_flux_specs {
            edits.replace(&file, range, lines);
        }
        for (file, changes) in &self.changes {
            let Ok(text) = self.files.text(file) else { continue };
            let lines = &text.lines;
            let list =
                |key| outline::find(lines, &[key]).and_then(|it| Some((it.items(lines)?, it)));
            let any_item = [PATCHES, OLDER_PATCHES, "resources"]
                .into_iter()
                .find_map(|key| list(key)?.0.first().cloned());
            let depth = any_item.map_or(2, |it| it.indent);
            let mut head = Some(PATCHES.to_owned() + ":");
            for (after, _, _, patch) in &changes.added {
                let at = match (list(PATCHES), after) {
                    (Some((items, all)), Some(index)) => {
                        items.get(*index).map_or(all.end, |it| it.end)
                    }
                    (Some((_, all)), None) => all.head + 1,
                    (None, _) => {
                        edits.replace(file, lines.len()..lines.len(), Vec::from_iter(head.take()));
                        lines.len()
                    }
                };
                edits.replace(file, at..at, indented(patch.lines(), depth));
            }
            for key in [OLDER_PATCHES, PATCHES, GENERATORS] {
                let Some((items, all)) = list(key) else { continue };
                let gone = items
                    .iter()
                    .enumerate()
                    .filter(|(index, _)| changes.removed.contains(&(key, *index)));
                let gone = Vec::from_iter(gone.map(|(_, item)| item));
                for item in &gone {
                    edits.replace(
                        file,
                        item.head..item.end,
                        indented(comments(&lines[item.head..=item.head]), item.indent),
                    );
                }
                if gone.len() == items.len()
                    && !gone.is_empty()
                    && (key != PATCHES || changes.added.is_empty())
                {
                    edits.replace(file, all.head..all.head + 1, Vec::new());
                }
            }
        }
    }
}

/// Whether an item can be added to the file's `patches`.
pub fn takes_patches(file: &str, files: &Files) -> bool {
    files.text(file).is_ok_and(|text| {
        let lines = &text.lines;
        outline::entries(lines, 0..lines.len()).is_some()
            && outline::find(lines, &[PATCHES]).is_none_or(|it| it.items(lines).is_some())
    })
}
