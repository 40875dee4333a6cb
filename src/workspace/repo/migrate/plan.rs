//! The plan says which releases move, which patches stay as they are, and which keys stay inline.
//! It only ever grows more cautious, so the rounds of proof come to an end.

use std::collections::{BTreeMap, BTreeSet};

use super::super::field;
use super::document::{Document, DocumentId, Keys, path_of};
use super::files::Files;
use super::flux_patches;
use super::kustomizations::{Listings, takes_patches};
use super::outline;
use super::references::{self, Converted, has_variables};
use super::split::Split;
use super::survey::{Instance, PartialUnit, Survey, files_of};
use crate::api::ObjectId;

/// Renovate reads an image from the keys of one map, and `$patch` speaks of its map.
const INSEPARABLE: [&str; 5] = ["registry", "repository", "tag", "digest", "$patch"];
pub const NOT_NAMED: &str = "it is not named";

/// All the releases that one manifest gives move together, or none does.
pub struct Group<'a> {
    pub instances: Vec<&'a Instance<'a>>,
    pub converted: Vec<Converted>,
    pub left: Option<String>,
    pub inline: BTreeMap<Keys, String>,
    is_named: bool,
}

pub struct Plan<'a> {
    pub survey: &'a Survey<'a>,
    pub files: &'a Files<'a>,
    pub listings: Listings,
    /// Each group is filed under its manifest.
    pub groups: BTreeMap<&'a DocumentId, Group<'a>>,
    /// These instances are written in each document.
    pub users: BTreeMap<&'a DocumentId, Vec<&'a Instance<'a>>>,
    /// These patches keep their values, each for the reason given.
    pub staying: BTreeMap<&'a DocumentId, String>,
}

impl Group<'_> {
    pub fn leave(&mut self, why: impl Into<String>) -> bool {
        self.left.is_none() && self.left.replace(why.into()).is_none()
    }

    /// The result is false if the keys stay inline already.
    pub fn keep_inline(&mut self, mut keys: Keys, why: &str) -> bool {
        if keys.last().is_some_and(|key| INSEPARABLE.contains(&key.as_str())) {
            keys.pop();
        }
        let is_new = !self.inline.keys().any(|kept| keys.starts_with(kept));
        if is_new {
            self.inline.retain(|kept, _| !kept.starts_with(&keys));
            self.inline.insert(keys, why.to_owned());
        }
        is_new
    }
}

impl<'a> Plan<'a> {
    /// `is_named` is `None` if the user names no release.
    pub fn new(
        survey: &'a Survey<'a>,
        files: &'a Files<'a>,
        is_named: Option<&dyn Fn(&ObjectId) -> bool>,
    ) -> Self {
        let (groups, users, staying) = Default::default();
        let mut plan = Self {
            survey,
            files,
            listings: Listings::new(files, survey.documents.values()),
            groups,
            users,
            staying,
        };
        let mut by_base: BTreeMap<&DocumentId, Vec<&Instance>> = BTreeMap::new();
        for instance in &survey.instances {
            by_base.entry(&instance.base).or_default().push(instance);
            instance
                .documents()
                .for_each(|document| plan.users.entry(document).or_default().push(instance));
        }
        for (base, instances) in by_base {
            let is_named =
                is_named.map(|is_named| instances.iter().any(|it| is_named(&it.object.id)));
            let group = plan.group(&survey.documents[base], instances, is_named);
            plan.groups.insert(base, group);
        }
        let units = survey.instances.iter().flat_map(|it| it.unit.recipe.iter());
        let read = BTreeSet::from_iter(units.flat_map(|it| files_of(it)));
        for document in
            Vec::from_iter(plan.users.keys().copied().filter(|it| !plan.groups.contains_key(it)))
        {
            if let Err(why) = plan.check_patch(&survey.documents[document], &read) {
                plan.staying.insert(document, why);
            }
        }
        plan.settle();
        plan
    }

    fn group(
        &self,
        base: &Document,
        instances: Vec<&'a Instance<'a>>,
        is_named: Option<bool>,
    ) -> Group<'a> {
        let documents = BTreeSet::from_iter(instances.iter().flat_map(|it| it.documents()));
        let documents = Vec::from_iter(documents.into_iter().map(|it| &self.survey.documents[it]));
        let with_references = Vec::from_iter(
            documents.iter().filter(|it| field(&it.node, "spec.valuesFrom").is_some()),
        );
        let converted = match with_references[..] {
            [only] if only.id == base.id => references::convert(base, &instances, self),
            _ => Vec::new(),
        };
        let mut group = Group {
            instances,
            converted,
            left: None,
            inline: BTreeMap::new(),
            is_named: is_named.is_some(),
        };
        if is_named == Some(false) {
            group.leave(NOT_NAMED);
        }
        for document in with_references.into_iter().copied().chain([base]) {
            if let Some(why) = self.survey.frozen.get(&document.id) {
                group.leave(format!("{}: {why}", document.place()));
            }
            let spec = outline::find(&document.lines, &["spec"])
                .and_then(|it| it.entries(&document.lines));
            if spec.is_none_or(|it| it.is_empty()) {
                group.leave(format!(
                    "the spec at {} is not in YAML's block style",
                    document.place()
                ));
            }
        }
        for instance in group.instances.clone() {
            instance.inline.iter().for_each(|(keys, why)| _ = group.keep_inline(keys.clone(), why));
            for document in instance.documents().map(|it| &self.survey.documents[it]) {
                let is_mixed = self.users[&document.id].iter().any(|it| !it.is_substituted());
                for scalar in document
                    .scalars
                    .iter()
                    .filter(|it| has_variables(&it.text) && instance.is_substituted())
                {
                    let Some(keys) = &scalar.keys else { continue };
                    match instance.objects_behind(&scalar.text, self.files) {
                        Err(why) => _ = group.keep_inline(keys.clone(), &why),
                        Ok(_) if is_mixed => {
                            _ = group.keep_inline(
                                keys.clone(),
                                "only some Kustomizations fill in its variables",
                            )
                        }
                        Ok(_) => {}
                    }
                }
            }
        }
        group
    }

    /// The error says why the patch cannot become a layer. Clusters read the files of `read`.
    fn check_patch(&self, document: &Document, read: &BTreeSet<&str>) -> Result<(), String> {
        self.survey.frozen.get(&document.id).cloned().map_or(Ok(()), Err)?;
        let listings = self.listings.of_patch(document);
        if listings.is_empty() {
            return Err("no kustomization file lists it by that path".into());
        }
        let users = &self.users[&document.id];
        for listing in listings {
            let file = &listing.file;
            listing.check_target()?;
            if document.is_in_flux_spec() {
                flux_patches::check_guard(users)?;
            } else if !read.contains(file.as_str()) {
                return Err(format!("{file} lists it too, and gives no cluster a release"));
            } else if listing.part.is_none() || !takes_patches(file, self.files) {
                return Err(format!("the patches of {file} are not in YAML's block style"));
            }
            for PartialUnit { unit, cluster, files } in &self.survey.partial {
                let has_it = match document.is_in_flux_spec() {
                    true => unit.inline_patches().any(|it| it == listing.inline_patch()),
                    false => files.contains(file),
                };
                let is_found = users.iter().any(|it| std::ptr::eq(it.unit, *unit));
                if has_it && (listing.has_wide_target() || !is_found) {
                    return Err(format!(
                        "it may reach a release of {} in {cluster} that is not at hand",
                        unit.id
                    ));
                }
            }
        }
        Ok(())
    }

    pub fn is_moving(&self, instance: &Instance) -> bool {
        self.groups[&instance.base].left.is_none()
    }

    /// The result is `None` unless some of the document's values become a layer.
    pub fn split(&self, document: &DocumentId) -> Option<Split<'a>> {
        self.divide(document).filter(Split::moves_anything)
    }

    fn divide(&self, document: &DocumentId) -> Option<Split<'a>> {
        let users = self.users.get(document).filter(|_| !self.staying.contains_key(document))?;
        let inline = users.iter().flat_map(|it| self.groups[&it.base].inline.keys());
        users
            .iter()
            .all(|it| self.is_moving(it))
            .then(|| Split::new(&self.survey.documents[document], &inline.collect()))?
    }

    /// This draws the consequences of each decision, until there are none.
    pub fn settle(&mut self) {
        while self.spread_inline_keys()
            || self.keep_shared_patches()
            || self.leave_what_gains_nothing()
        {}
    }

    /// A key that stays inline in one document hides the layers, so it must stay in the others too.
    fn spread_inline_keys(&mut self) -> bool {
        let mut has_changed = false;
        for (document, users) in self.users.clone() {
            for keys in self.divide(document).map(|it| it.kept).unwrap_or_default() {
                let inline = users.iter().flat_map(|it| &self.groups[&it.base].inline);
                let why = inline
                    .into_iter()
                    .find(|(kept, _)| kept.starts_with(&keys))
                    .map(|(_, why)| why.clone());
                for instance in &users {
                    let group = self.groups.get_mut(&instance.base);
                    has_changed |= group.is_some_and(|it| {
                        it.keep_inline(keys.clone(), why.as_deref().unwrap_or_default())
                    });
                }
            }
        }
        has_changed
    }

    fn keep_shared_patches(&mut self) -> bool {
        let mut has_changed = false;
        for (document, users) in self.users.clone() {
            let Some(left) = users.iter().find(|it| !self.is_moving(it)) else { continue };
            if self.groups.contains_key(document) || users.iter().all(|it| !self.is_moving(it)) {
                continue;
            }
            let why = format!("{} has it too, and does not move", left.object.id);
            has_changed |= !self.staying.contains_key(document);
            self.staying.entry(document).or_insert(why.clone());
            // Its valuesFrom would replace the list that names the stack's output.
            if field(&self.survey.documents[document].node, "spec.valuesFrom").is_some() {
                for instance in &users {
                    let why = format!(
                        "{} sets valuesFrom: {why}",
                        self.survey.documents[document].place()
                    );
                    has_changed |=
                        self.groups.get_mut(&instance.base).is_some_and(|it| it.leave(why));
                }
            }
        }
        has_changed
    }

    fn leave_what_gains_nothing(&mut self) -> bool {
        let moving =
            BTreeSet::from_iter(self.users.keys().copied().filter(|it| self.split(it).is_some()));
        let mut has_changed = false;
        for (base, group) in &mut self.groups {
            let layers = |it: &&Instance| {
                it.documents().filter(|it| moving.contains(it)).count() + group.converted.len()
            };
            let mut documents = group
                .instances
                .iter()
                .flat_map(|it| it.documents())
                .filter(|it| moving.contains(it));
            let shares =
                documents.any(|document| self.users[document].iter().any(|it| it.base != **base));
            // A patch that keeps its values is a layer too, if not one of the stack.
            let is_patched = group.instances.iter().any(|it| {
                !it.uneditable.is_empty()
                    || it.patches.iter().any(|it| self.staying.contains_key(it))
            });
            let too_little = group.inline.first_key_value().map(|(keys, why)| {
                format!("too little would move, since {} stays inline: {why}", path_of(keys))
            });
            let why = match group.instances.iter().map(layers).max() {
                Some(0) => "it has no values to move",
                Some(1) if !shares && !is_patched && !group.is_named => {
                    "it would have one layer, and share none; name it to move it"
                }
                _ => continue,
            };
            let why = too_little.unwrap_or_else(|| why.to_owned());
            has_changed |= group.leave(why);
        }
        has_changed
    }
}
