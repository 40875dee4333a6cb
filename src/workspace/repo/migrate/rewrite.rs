//! A plan becomes the new text of files.
//!
//! A release's stack follows it in its file. A patch's values become a file beside it, and the
//! kustomization that lists the patch adds that file to the stack.

use std::collections::{BTreeMap, BTreeSet};

use super::super::recipe::kustomization_in;
use super::super::tree::join;
use super::super::{entries, field, items, text};
use super::files::{Edits, apply};
use super::kustomizations::{Kustomizations, Listing};
use super::outline::{self, comments, flow, indented, is_code, is_separator, word};
use super::plan::{Group, Plan};
use super::references::{file_layer, has_variables};
use super::site::{Site, SiteId};
use super::split::{Split, is_plain_text};
use super::survey::Instance;
use super::walls::Grants;
use crate::api::{ObjectId, names};
use crate::files::pattern::directory_and_name;

/// Where Flux takes every YAML file for a manifest, values go into a directory of this name.
const SHELTER: &str = "values";
const SHELTER_FILE: [&str; 4] = [
    "# Flux builds a directory that has this file as a whole, so it takes no values file for a manifest.",
    "apiVersion: kustomize.config.k8s.io/v1beta1",
    "kind: Kustomization",
    "resources: []",
];

pub struct Rewrite {
    /// A file that is to be deleted has no text.
    pub files: BTreeMap<String, Option<String>>,
    /// Each site's values are now in this file.
    pub values_files: BTreeMap<SiteId, String>,
    pub grants: Grants,
    /// These generated ConfigMaps are gone.
    pub dropped: BTreeSet<ObjectId>,
}

struct Writer<'a> {
    plan: &'a Plan<'a>,
    edits: Edits,
    kustomizations: Kustomizations<'a>,
    grants: Grants,
    values_files: BTreeMap<SiteId, String>,
}

pub fn rewrite(plan: &Plan) -> Result<Rewrite, String> {
    let splits =
        BTreeMap::from_iter(plan.users.keys().filter_map(|site| Some((*site, plan.split(site)?))));
    let (edits, grants, values_files) = Default::default();
    let mut writer = Writer {
        plan,
        edits,
        kustomizations: Kustomizations::new(plan.files),
        grants,
        values_files,
    };
    let mut dropped = BTreeSet::new();
    let mut vanished = Vec::new();
    for (id, users) in
        plan.users.iter().filter(|(_, users)| users.iter().all(|it| plan.is_moving(it)))
    {
        let (site, split) = (&plan.survey.sites[*id], splits.get(id));
        let (group, is_base) = (&plan.groups[&users[0].base], plan.groups.contains_key(id));
        let sets_references = is_base || field(&site.node, "spec.valuesFrom").is_some();
        if split.is_none() && !sets_references {
            continue;
        }
        let output = Output::of(group, &plan.survey.sites[&users[0].base]);
        let mut lines = remainder(site, split, group, sets_references.then_some(&output), is_base);
        let vanishes =
            !sets_references && split.is_some_and(|it| it.kept.is_empty()) && has_only_values(site);
        let layer = split
            .map(|split| writer.layer(site, split, &splits, if vanishes { &lines } else { &[] }));
        if is_base {
            lines.extend(stack(site, group, &output, layer));
            for converted in &group.converted {
                converted.substituted.iter().for_each(|text| writer.allow_variables(users, text));
                if let Some((listing, ids)) = &converted.generator {
                    writer.kustomizations.remove(listing);
                    dropped.extend(ids.iter().cloned());
                }
            }
            for instance in users {
                instance
                    .source()
                    .iter()
                    .for_each(|id| writer.grants.allow(instance, id, plan.files));
            }
        } else if let Some(layer) = layer {
            for listing in plan.listings.of_patch(site) {
                writer.kustomizations.add_beside(
                    listing,
                    id.start,
                    addition(site, listing, users, &layer),
                );
            }
        }
        match vanishes {
            true => vanished.push(site),
            false => writer.edits.replace(&id.file, site.range(), indented(lines, site.indent)),
        }
    }
    writer.remove_patches(&vanished)?;
    writer.follow_deletions();
    let Writer { mut edits, mut kustomizations, grants, values_files, .. } = writer;
    grants.write(&mut edits, &mut kustomizations);
    kustomizations.write(&mut edits);
    Ok(Rewrite { files: edits.finish(plan.files)?, values_files, grants, dropped })
}

impl Writer<'_> {
    /// This writes the site's values file, and gives the fields of its layer. The comments of the
    /// `lost` lines go on top.
    fn layer(
        &mut self,
        site: &Site,
        split: &Split,
        all: &BTreeMap<&SiteId, Split>,
        lost: &[String],
    ) -> Vec<String> {
        let users = &self.plan.users[&site.id];
        let changes_type =
            |text: &str| users.iter().any(|it| it.fill(text).is_some_and(|it| !is_plain_text(&it)));
        let (directory, name) =
            (directory_and_name(&site.id.file).0, self.name_of_values(site, all));
        let path = join(directory, &name).unwrap_or_default();
        if name.contains('/') {
            let file =
                join(directory, &format!("{SHELTER}/kustomization.yaml")).unwrap_or_default();
            if !self.plan.files.exists(&file) {
                self.edits.create(&file, &site.id.file, SHELTER_FILE.map(String::from).to_vec());
            }
        }
        self.edits.create(
            &path,
            &site.id.file,
            [comments(lost), split.values_file(changes_type)].concat(),
        );
        self.values_files.insert(site.id.clone(), path);

        let filled =
            split.moved_scalars().filter(|it| has_variables(&it.text) && users[0].is_substituted());
        let filled = Vec::from_iter(filled);
        filled.iter().for_each(|scalar| self.allow_variables(users, &scalar.text));
        let beside = users[0].path_in_source(&site.id.file).unwrap_or(&site.id.file);
        file_layer(
            &join(directory_and_name(beside).0, &name).unwrap_or_default(),
            !filled.is_empty(),
        )
    }

    fn allow_variables(&mut self, users: &[&Instance], text: &str) {
        for instance in users {
            for id in instance.objects_behind(text, self.plan.files).unwrap_or_default() {
                self.grants.allow(instance, &id, self.plan.files);
            }
        }
    }

    /// Renovate finds `values.yaml` by itself, so a directory's only manifest or only patch gets that.
    fn name_of_values(&self, site: &Site, all: &BTreeMap<&SiteId, Split>) -> String {
        let (directory, file) = directory_and_name(&site.id.file);
        let beside = Vec::from_iter(
            all.keys().copied().filter(|it| directory_and_name(&it.file).0 == directory),
        );
        let bases =
            Vec::from_iter(beside.iter().copied().filter(|it| self.plan.groups.contains_key(it)));
        let is_first = beside == [&site.id] || bases == [&site.id];
        let has_twins =
            site.indent > 0 || beside.iter().filter(|it| it.file == site.id.file).count() > 1;
        let stem = match has_twins {
            true => {
                text(&site.node, "metadata.name").replace(|c: char| !c.is_ascii_alphanumeric(), "-")
            }
            false => {
                file.rsplit_once('.').map_or(file, |it| it.0).trim_end_matches("-values").to_owned()
            }
        };
        let is_exposed = self.plan.users[&site.id].iter().any(|it| is_scanned(it, &site.id.file));
        let shelter = if is_exposed { format!("{SHELTER}/") } else { String::new() };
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
            .map(|name| format!("{shelter}{name}"))
            .find(is_free)
            .unwrap_or_default()
    }

    /// Where a patch deletes a release, another deletes its stack.
    fn follow_deletions(&mut self) {
        let Plan { groups, listings, survey, .. } = self.plan;
        for site in survey.deletions.iter().map(|it| &survey.sites[it]) {
            let name = text(&site.node, "metadata.name");
            let mut moving = groups.iter().filter(|(_, it)| it.left.is_none());
            if !moving.any(|(base, _)| text(&survey.sites[*base].node, "metadata.name") == name) {
                continue;
            }
            for listing in listings.of_patch(site) {
                let (version, kind, name) = (names::API_VERSION, names::VALUE_STACK, word(name));
                let patch = format!(
                    "$patch: delete\n    apiVersion: {version}\n    kind: {kind}\n    metadata: {{name: {name}}}"
                );
                self.kustomizations.add_beside(
                    listing,
                    site.id.start,
                    patch_of_stacks(site, listing, true, &patch),
                );
            }
        }
    }

    /// A file or a listing goes with its last patch.
    fn remove_patches(&mut self, sites: &[&Site]) -> Result<(), String> {
        for site in sites {
            let (lines, mut range) = (&self.plan.files.text(&site.id.file)?.lines, site.range());
            let separates =
                |at: usize| lines.get(at).is_some_and(|line| is_separator(line.trim_start()));
            let is_alone =
                site.indent > 0 && !separates(range.end) && !separates(range.start.wrapping_sub(1));
            if is_alone {
                self.plan
                    .listings
                    .of_patch(site)
                    .into_iter()
                    .for_each(|it| self.kustomizations.remove(it));
                continue;
            } else if separates(range.start.wrapping_sub(1)) {
                range.start -= 1;
            } else if separates(range.end) {
                range.end += 1;
            }
            self.edits.replace(&site.id.file, range, Vec::new());
        }
        for site in sites.iter().filter(|it| self.edits.empties(&it.id.file, self.plan.files)) {
            self.plan
                .listings
                .of_patch(site)
                .into_iter()
                .for_each(|it| self.kustomizations.remove(it));
        }
        Ok(())
    }
}

/// Whether Flux would take a new file beside this one for a manifest.
fn is_scanned(instance: &Instance, file: &str) -> bool {
    let (Ok(tree), Some(path)) = (&instance.unit.tree, instance.path_in_source(file)) else {
        return false;
    };
    let root = join("", text(&instance.unit.spec, "path")).unwrap_or_default();
    let parents =
        std::path::Path::new(path).ancestors().skip(1).take_while(|it| it.starts_with(&root));
    let parents = Vec::from_iter(parents.filter_map(|it| it.to_str()));
    !parents.is_empty() && parents.iter().all(|it| kustomization_in(tree, it).is_none())
}

fn has_only_values(site: &Site) -> bool {
    let only =
        |path: &str, keys: &[&str]| entries(&site.node, path).all(|(key, _)| keys.contains(&key));
    site.node.as_map().is_some_and(|it| it.len() <= 4)
        && only("metadata", &["name", "namespace"])
        && only("spec", &["values"])
}

/// The Secret through which a group's stacks feed its releases.
struct Output {
    /// Flux may fill variables into this.
    name: String,
    is_default: bool,
}

impl Output {
    /// kustomize renames a stack as it does its release, but not the name in `valuesFrom`.
    fn of(group: &Group, base: &Site) -> Self {
        let fits = |name: &&str| {
            group.instances.iter().all(|it| it.fill(name).as_ref() == Some(&it.object.id.name))
        };
        let common = group.instances.iter().map(|it| it.built_name.as_str()).find(fits);
        let stem = common.unwrap_or(text(&base.node, "metadata.name"));
        let is_taken = group.instances.iter().any(|instance| {
            let name = instance.fill(&format!("{stem}-values")).unwrap_or_default();
            let mut references = items(&instance.object.node, "spec.valuesFrom").iter();
            instance.releases.cluster.object(&instance.secret(&name)).is_some()
                || references
                    .any(|it| text(it, "name") == name && text(it, "kind") == names::SECRET)
        });
        let suffix = if is_taken { "stack" } else { "values" };
        Self { name: format!("{stem}-{suffix}"), is_default: common.is_some() && !is_taken }
    }
}

/// These are the site's lines without what has moved. With an `output`, its `valuesFrom` names that.
fn remainder(
    site: &Site,
    split: Option<&Split>,
    group: &Group,
    output: Option<&Output>,
    is_base: bool,
) -> Vec<String> {
    let kept =
        split.map_or_else(|| site.lines.iter().cloned().map(Some).collect(), Split::remainder);
    let lines = Vec::from_iter(kept.iter().map(|line| line.clone().unwrap_or_default()));
    let gone = kept.iter().enumerate().filter(|(_, line)| line.is_none());
    let mut edits = Vec::from_iter(gone.map(|(at, _)| (at..at + 1, Vec::new())));
    let spec = outline::find(&site.lines, &["spec"])
        .and_then(|it| it.entries(&site.lines))
        .unwrap_or_default();
    let (Some(output), Some(last)) = (output, spec.last()) else {
        // A key with nothing under it is a null, with which a patch would delete the whole spec.
        let emptied = outline::find(&site.lines, &["spec"])
            .filter(|it| !lines[it.body()].iter().any(|line| is_code(line)));
        edits.extend(emptied.map(|it| (it.head..it.head + 1, Vec::new())));
        return apply(&lines, edits);
    };

    let ours = format!("- {{kind: {}, name: {}}}", names::SECRET, word(&output.name));
    let written = items(&site.node, "spec.valuesFrom");
    let staying = written.len() - if is_base { group.converted.len() } else { 0 };
    let list = |items: Vec<String>| {
        indented([vec!["valuesFrom:".to_owned()], indented(items, 2)].concat(), last.indent)
    };
    edits.push(
        match spec.iter().find(|it| it.key == "valuesFrom").map(|it| (it, it.items(&site.lines))) {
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

fn stack(base: &Site, group: &Group, output: &Output, layer: Option<Vec<String>>) -> Vec<String> {
    let names = ["name", "namespace"].into_iter().filter_map(|key| {
        Some(format!("{key}: {}", word(base.node.get("metadata")?.get(key)?.as_str()?)))
    });
    let mut lines = vec![
        "---".to_owned(),
        format!("apiVersion: {}", names::API_VERSION),
        format!("kind: {}", names::VALUE_STACK),
        format!("metadata: {{{}}}", Vec::from_iter(names).join(", ")),
        "spec:".to_owned(),
    ];
    lines.extend(
        (!output.is_default).then(|| format!("  output: {{name: {}}}", word(&output.name))),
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
fn addition(site: &Site, listing: &Listing, users: &[&Instance], layer: &[String]) -> String {
    let has_namesake = users.iter().any(|user| {
        let namesakes =
            user.unit.objects().iter().filter(|it| {
                it.id.kind == user.object.id.kind && it.id.name == user.object.id.name
            });
        namesakes.count() > 1
    });
    let patch =
        format!("- op: add\n      path: /spec/layers/-\n      value: {{{}}}", layer.join(", "));
    patch_of_stacks(site, listing, has_namesake, &patch)
}

fn patch_of_stacks(site: &Site, listing: &Listing, names_namespace: bool, patch: &str) -> String {
    let chosen = |key: &str| match field(&listing.node, "target") {
        Some(target) => Some(field(target, key)?.as_str()?.to_owned()),
        None if key == "namespace" && !names_namespace => None,
        // A target's names are regular expressions.
        None => {
            Some(regex::escape(site.node.get("metadata")?.get(key)?.as_str()?).replace("\\-", "-"))
        }
    };
    let target = ["name", "namespace"]
        .into_iter()
        .filter_map(|key| Some(format!(", {key}: {}", word(&chosen(key)?))));
    format!(
        "- target: {{kind: {}{}}}\n  patch: |\n    {patch}",
        names::VALUE_STACK,
        String::from_iter(target)
    )
}
