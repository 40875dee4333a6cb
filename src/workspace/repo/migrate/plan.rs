//! The plan says which releases move, which patches stay as they are, and which keys stay inline.
//! It only ever grows more cautious, so proving it and mending it comes to an end.

use std::collections::{BTreeMap, BTreeSet};

use super::super::{field, text};
use super::files::Files;
use super::kustomizations::{Listing, Listings, takes_patches};
use super::outline;
use super::references::{self, Converted, has_variables};
use super::site::{Keys, Site, SiteId};
use super::split::Split;
use super::survey::{Instance, Survey};
use crate::api::ObjectId;

/// Renovate reads an image from the keys of one map, and `$patch` speaks of its map.
const INSEPARABLE: [&str; 5] = ["registry", "repository", "tag", "digest", "$patch"];
pub const NOT_NAMED: &str = "it is not named";

/// All the releases that one manifest gives move together, or none does.
pub struct Group<'a> {
    pub instances: Vec<&'a Instance<'a>>,
    pub converted: Vec<Converted>,
    pub left: Option<String>,
    pub pins: BTreeMap<Keys, String>,
    is_named: bool,
}

pub struct Plan<'a> {
    pub survey: &'a Survey<'a>,
    pub files: &'a Files<'a>,
    pub listings: Listings,
    /// Each group is filed under its manifest.
    pub groups: BTreeMap<&'a SiteId, Group<'a>>,
    /// These instances are written at each site.
    pub users: BTreeMap<&'a SiteId, Vec<&'a Instance<'a>>>,
    /// These patches keep their values, each for the reason given.
    pub staying: BTreeMap<&'a SiteId, String>,
}

impl Group<'_> {
    pub fn leave(&mut self, why: impl Into<String>) -> bool {
        self.left.is_none() && self.left.replace(why.into()).is_none()
    }

    /// The result is false if the keys stay inline already.
    pub fn pin(&mut self, mut keys: Keys, why: &str) -> bool {
        if keys.last().is_some_and(|key| INSEPARABLE.contains(&key.as_str())) {
            keys.pop();
        }
        let is_new = !self.pins.keys().any(|pin| keys.starts_with(pin));
        if is_new {
            self.pins.retain(|pin, _| !pin.starts_with(&keys));
            self.pins.insert(keys, why.to_owned());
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
        let mut plan =
            Self { survey, files, listings: Listings::new(files), groups, users, staying };
        let mut by_base: BTreeMap<&SiteId, Vec<&Instance>> = BTreeMap::new();
        for instance in &survey.instances {
            by_base.entry(&instance.base).or_default().push(instance);
            instance.sites().for_each(|site| plan.users.entry(site).or_default().push(instance));
        }
        for (base, instances) in by_base {
            let is_named =
                is_named.map(|is_named| instances.iter().any(|it| is_named(&it.object.id)));
            let group = plan.group(&survey.sites[base], instances, is_named);
            plan.groups.insert(base, group);
        }
        let units = survey.instances.iter().flat_map(|it| it.unit.recipe.iter());
        let read = BTreeSet::from_iter(
            units.flat_map(|it| it.files.values()).map(|it| it.origin.file.as_str()),
        );
        for site in
            Vec::from_iter(plan.users.keys().copied().filter(|it| !plan.groups.contains_key(it)))
        {
            if let Err(why) = plan.check_patch(&survey.sites[site], &read) {
                plan.staying.insert(site, why);
            }
        }
        plan.settle();
        plan
    }

    fn group(
        &self,
        base: &Site,
        instances: Vec<&'a Instance<'a>>,
        is_named: Option<bool>,
    ) -> Group<'a> {
        let sites = BTreeSet::from_iter(instances.iter().flat_map(|it| it.sites()));
        let sites = Vec::from_iter(sites.into_iter().map(|it| &self.survey.sites[it]));
        let listers =
            Vec::from_iter(sites.iter().filter(|it| field(&it.node, "spec.valuesFrom").is_some()));
        let converted = match listers[..] {
            [only] if only.id == base.id => {
                references::convert(base, &instances, self.files, &self.listings)
            }
            _ => Vec::new(),
        };
        let mut group = Group {
            instances,
            converted,
            left: None,
            pins: BTreeMap::new(),
            is_named: is_named.is_some(),
        };
        if is_named == Some(false) {
            group.leave(NOT_NAMED);
        }
        for site in listers.into_iter().copied().chain([base]) {
            if let Some(why) = self.survey.frozen.get(&site.id) {
                group.leave(format!("{}: {why}", site.place()));
            }
            let spec = outline::find(&site.lines, &["spec"]).and_then(|it| it.entries(&site.lines));
            if spec.is_none_or(|it| it.is_empty()) {
                group.leave(format!("the spec at {} is not in YAML's block style", site.place()));
            }
        }
        for instance in group.instances.clone() {
            instance.pins.iter().for_each(|(keys, why)| _ = group.pin(keys.clone(), why));
            for site in instance.sites().map(|it| &self.survey.sites[it]) {
                let is_mixed = self.users[&site.id].iter().any(|it| !it.is_substituted());
                for scalar in site
                    .scalars
                    .iter()
                    .filter(|it| has_variables(&it.text) && instance.is_substituted())
                {
                    let Some(keys) = &scalar.keys else { continue };
                    match instance.objects_behind(&scalar.text, self.files) {
                        Err(why) => _ = group.pin(keys.clone(), &why),
                        Ok(_) if is_mixed => {
                            _ = group
                                .pin(keys.clone(), "only some Kustomizations fill in its variables")
                        }
                        Ok(_) => {}
                    }
                }
            }
        }
        group
    }

    /// The error says why the patch cannot become a layer. Clusters read the files of `read`.
    fn check_patch(&self, site: &Site, read: &BTreeSet<&str>) -> Result<(), String> {
        self.survey.frozen.get(&site.id).cloned().map_or(Ok(()), Err)?;
        let listings = self.listings.of_patch(site);
        if listings.is_empty() {
            return Err("no kustomization file lists it by that path".into());
        }
        for Listing { file, node, part, .. } in listings {
            if !read.contains(file.as_str()) {
                return Err(format!("{file} lists it too, and gives no cluster a release"));
            } else if part.is_none() || !takes_patches(file, self.files) {
                return Err(format!("the patches of {file} are not in YAML's block style"));
            } else if ["target.labelSelector", "target.annotationSelector"]
                .iter()
                .any(|it| !text(node, it).is_empty())
            {
                return Err("its target has a selector, which no stack would meet".into());
            }
        }
        Ok(())
    }

    pub fn is_moving(&self, instance: &Instance) -> bool {
        self.groups[&instance.base].left.is_none()
    }

    /// The result is `None` unless some of the site's values become a layer.
    pub fn split(&self, site: &SiteId) -> Option<Split<'a>> {
        self.divide(site).filter(Split::moves_anything)
    }

    fn divide(&self, site: &SiteId) -> Option<Split<'a>> {
        let users = self.users.get(site).filter(|_| !self.staying.contains_key(site))?;
        let pins = users.iter().flat_map(|it| self.groups[&it.base].pins.keys());
        users
            .iter()
            .all(|it| self.is_moving(it))
            .then(|| Split::new(&self.survey.sites[site], &pins.collect()))?
    }

    /// This draws the consequences of each decision, until there are none.
    pub fn settle(&mut self) {
        while self.spread_pins() || self.keep_shared_patches() || self.leave_the_idle() {}
    }

    /// A key that stays inline at one site hides the layers, so it must stay at the others too.
    fn spread_pins(&mut self) -> bool {
        let mut has_changed = false;
        for (site, users) in self.users.clone() {
            for keys in self.divide(site).map(|it| it.kept).unwrap_or_default() {
                let pins = users.iter().flat_map(|it| &self.groups[&it.base].pins);
                let why = pins
                    .into_iter()
                    .find(|(pin, _)| pin.starts_with(&keys))
                    .map(|(_, why)| why.clone());
                for instance in &users {
                    let group = self.groups.get_mut(&instance.base);
                    has_changed |= group
                        .is_some_and(|it| it.pin(keys.clone(), why.as_deref().unwrap_or_default()));
                }
            }
        }
        has_changed
    }

    fn keep_shared_patches(&mut self) -> bool {
        let mut has_changed = false;
        for (site, users) in self.users.clone() {
            let Some(left) = users.iter().find(|it| !self.is_moving(it)) else { continue };
            if self.groups.contains_key(site) || users.iter().all(|it| !self.is_moving(it)) {
                continue;
            }
            let why = format!("{} has it too, and does not move", left.object.id);
            has_changed |= !self.staying.contains_key(site);
            self.staying.entry(site).or_insert(why.clone());
            // Its valuesFrom would replace the list that names the stack's output.
            if field(&self.survey.sites[site].node, "spec.valuesFrom").is_some() {
                for instance in &users {
                    let why = format!("{} sets valuesFrom: {why}", self.survey.sites[site].place());
                    has_changed |=
                        self.groups.get_mut(&instance.base).is_some_and(|it| it.leave(why));
                }
            }
        }
        has_changed
    }

    fn leave_the_idle(&mut self) -> bool {
        let moving =
            BTreeSet::from_iter(self.users.keys().copied().filter(|it| self.split(it).is_some()));
        let mut has_changed = false;
        for (base, group) in &mut self.groups {
            let layers = |it: &&Instance| {
                it.sites().filter(|it| moving.contains(it)).count() + group.converted.len()
            };
            let mut sites =
                group.instances.iter().flat_map(|it| it.sites()).filter(|it| moving.contains(it));
            let shares = sites.any(|site| self.users[site].iter().any(|it| it.base != **base));
            // A patch that keeps its values is a layer too, if not one of the stack.
            let is_patched = group.instances.iter().any(|it| {
                !it.foreign.is_empty() || it.patches.iter().any(|it| self.staying.contains_key(it))
            });
            let pinned =
                group.pins.values().next().map(|why| format!("too much must stay inline: {why}"));
            let why = match group.instances.iter().map(layers).max() {
                Some(0) => "it has no values to move",
                Some(1) if !shares && !is_patched && !group.is_named => {
                    "it would have one layer, and share none; name it to move it"
                }
                _ => continue,
            };
            let why = pinned.unwrap_or_else(|| why.to_owned());
            has_changed |= group.leave(why);
        }
        has_changed
    }
}
