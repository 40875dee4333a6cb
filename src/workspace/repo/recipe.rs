//! A recipe holds all that kustomize reads for one Kustomization, with what Flux adds to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::kustomize::Directory;
use super::origins::pin;
use super::replay::parse_manifests;
use super::sources::without_user;
use super::tree::{Blob, Tree, join};
use super::{UNKNOWN, absent, field, invalid, is_set, items, text};
use crate::api::{Failure, Reason, group_of, names};
use crate::files::File;
use crate::files::pattern::directory_and_name;
use crate::values::{self, Node, Value};
use crate::workspace::local::manifests::TREE_LIMITS;

pub const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
pub const GENERATORS: [&str; 2] = ["configMapGenerator", "secretGenerator"];
const GENERATED: [&str; 2] = [names::CONFIG_MAP, names::SECRET];
/// With these fields, an object may get a name that no file spells out.
const RENAMING: [&str; 6] =
    ["namePrefix", "nameSuffix", "replacements", "vars", "transformers", "generators"];
/// valfold reads or writes these fields of a kustomization, a plugin's settings and their lists.
const FIELDS: &str = "bases components configMapGenerator configurations crds env envs files \
    generators images namePrefix nameSuffix namespace openapi patch patches patchesJson6902 \
    patchesStrategicMerge path paths replacements resources secretGenerator target targetFilePath \
    transformers validators vars";
const NO_SCHEMA: &str = "valfold-no-schema.json";
const DEEPEST: usize = 100;

#[derive(Default)]
pub struct Recipe {
    directory: String,
    /// These are all the files that are read, by their paths in the tree.
    pub files: BTreeMap<String, Arc<Blob>>,
    /// These take the place of the files of their paths.
    pub kustomizations: BTreeMap<String, Json>,
    /// The steps are in the order in which kustomize takes them.
    pub steps: Vec<Step>,
    /// Each of these tells of something that is left out, since it is not at hand.
    pub gaps: BTreeSet<String>,
    /// These are the names of the parts that are left out, as they are written.
    pub left_out: Vec<String>,
    pub may_rename: bool,
}

pub enum Step {
    /// This file holds objects.
    Resources(String),
    PatchFile(String),
    Patch(Entry),
    /// The entry makes an object of this kind.
    Generator(Entry, &'static str),
}

/// An entry is a part of a kustomization file.
pub struct Entry {
    pub file: String,
    /// This JSON pointer leads to it.
    pub pointer: String,
    pub node: Node,
}

impl Recipe {
    /// `spec` is that of a Flux Kustomization.
    pub fn new(tree: &Tree, spec: &Node) -> Result<Self, Failure> {
        let path = text(spec, "path");
        let directory =
            join("", path).ok_or_else(|| invalid(format!("{path} leaves the source")))?;
        if !tree.is_directory(&directory) {
            let missing = || Failure::new(Reason::FileNotFound, format!("{path} is no directory"));
            return Err(tree.gaps_at(&directory).next().cloned().unwrap_or_else(missing));
        }
        let mut reader = Reader { tree, recipe: Self::default(), seen: BTreeSet::new(), depth: 0 };
        let (file, mut root) = match kustomization_in(tree, &directory) {
            Some(file) => (file.clone(), reader.parse(&file)?),
            None => (format!("{directory}/{}", FILE_NAMES[0]), reader.generate(&directory)),
        };
        add_spec(&mut root, spec, |name| {
            join(&directory, name).is_some_and(|it| tree.is_directory(&it))
        });
        let file = file.trim_start_matches('/');
        reader.kustomization(file, respell(&root)?)?;
        let mut recipe = Self { directory, ..reader.recipe };
        if !recipe.needs_schema()
            && let Some(root) = recipe.kustomizations.get_mut(file)
        {
            root["openapi"] = json!({"path": NO_SCHEMA});
            let path = join(&recipe.directory, NO_SCHEMA).unwrap_or_default();
            recipe.kustomizations.insert(path, json!({"definitions": {}}));
        }
        Ok(recipe)
    }

    /// Loading Kubernetes' schema is three quarters of a usual build, and it tells kustomize only
    /// how a patch's lists merge into those of Kubernetes' own kinds.
    fn needs_schema(&self) -> bool {
        fn has_list(node: &Node) -> bool {
            node.as_list().is_some() || node.children().any(has_list)
        }
        let merges_lists = |patch: &Node| {
            let group = group_of(text(patch, "apiVersion"));
            let is_custom = group.contains('.') && !group.ends_with(".k8s.io");
            !is_custom && patch.as_map().is_some() && has_list(patch)
        };
        let mut patches = self.steps.iter().filter_map(|step| match step {
            Step::PatchFile(path) => Some(self.files[path].text()),
            Step::Patch(entry) => entry.node.as_str(),
            Step::Resources(_) | Step::Generator(..) => None,
        });
        self.may_rename
            || self.kustomizations.values().any(|it| !it["openapi"].is_null())
            || patches
                .any(|it| parse_patches(it).is_none_or(|patches| patches.iter().any(merges_lists)))
    }

    /// `kustomizations` are the recipe's own, or edited ones.
    pub fn directory(&self, kustomizations: &BTreeMap<String, Json>) -> Result<Directory, Failure> {
        let mut files = BTreeMap::new();
        for (path, blob) in &self.files {
            files.insert(path.clone(), blob.file()?.clone());
        }
        files.extend(kustomizations.iter().map(|(at, it)| (at.clone(), File::new(it.to_string()))));
        Ok(Directory { root: self.directory.clone(), files })
    }
}

pub fn parse_patches(text: &str) -> Option<Vec<Node>> {
    values::parse_documents(text.as_bytes(), UNKNOWN.clone(), false, TREE_LIMITS).ok()
}

fn shapes_releases(object: &Node) -> bool {
    let group = group_of(text(object, "apiVersion"));
    group.ends_with(".fluxcd.io")
        || group == names::GROUP
        || GENERATED.contains(&text(object, "kind"))
}

pub fn kustomization_in(tree: &Tree, directory: &str) -> Option<String> {
    FILE_NAMES.iter().filter_map(|name| join(directory, name)).find(|path| tree.get(path).is_some())
}

pub fn set(map: &mut Node, key: &str, node: Node) {
    if let Value::Map(map) = &mut map.value {
        Arc::make_mut(map).insert(key.into(), node);
    }
}

fn set_list(map: &mut Node, key: &str, items: Vec<Node>) {
    set(map, key, map.with_value(Value::List(Arc::new(items))));
}

/// Flux edits the kustomization file itself, so its `targetNamespace` replaces the file's.
fn add_spec(root: &mut Node, spec: &Node, exists: impl Fn(&str) -> bool) {
    for (from, to) in [
        ("targetNamespace", "namespace"),
        ("namePrefix", "namePrefix"),
        ("nameSuffix", "nameSuffix"),
    ] {
        field(spec, from).into_iter().for_each(|node| set(root, to, node.clone()));
    }
    let is_kept = |component: &&Node| {
        !is_set(spec, "ignoreMissingComponents") || component.as_str().is_some_and(&exists)
    };
    let components = items(spec, "components").iter().filter(is_kept);
    let components = items(root, "components").iter().chain(components).cloned().collect();
    set_list(root, "components", components);
    set_list(root, "patches", [items(root, "patches"), items(spec, "patches")].concat());
    let mut images = items(root, "images").to_vec();
    for image in items(spec, "images") {
        match images.iter_mut().find(|it| text(it, "name") == text(image, "name")) {
            Some(earlier) => *earlier = image.clone(),
            None => images.push(image.clone()),
        }
    }
    set_list(root, "images", images);
}

/// kustomize would fetch what has such a name.
fn is_remote(name: &str) -> bool {
    let name = name.to_lowercase();
    let host = name.split(['/', ':']).next().unwrap_or_default();
    name.contains("://") || name.starts_with("git::") || host == "github.com" || host.contains('@')
}

/// kustomize takes a text that it cannot parse for a name, so this one must be harmless as that.
fn is_inline(directory: &str, name: &Node) -> bool {
    name.as_str().is_some_and(|text| {
        let is_url = ["http:", "https:"].iter().any(|it| text.to_lowercase().starts_with(it));
        text.contains(['\n', '{'])
            && !(is_url || text.starts_with('/'))
            && join(directory, text).is_some()
    })
}

/// kustomize ignores the case of fields, so each gets the spelling under which it is checked.
fn respell(node: &Node) -> Result<Node, Failure> {
    let Some(map) = node.as_map() else { return Ok(node.clone()) };
    let mut spelled = node.with_value(Value::Map(Arc::default()));
    for (key, child) in map {
        // Go also takes `ſ` for `s`, and the Kelvin sign for `k`.
        let folded = key.to_lowercase().to_uppercase();
        let key =
            FIELDS.split(' ').find(|it| it.eq_ignore_ascii_case(&folded)).unwrap_or(key.as_str());
        if key == "<<" || spelled.get(key).is_some() {
            let failure = invalid(format!("{key} may set a field twice; remove it"));
            return Err(failure.at_line(&child.origin, child.line));
        }
        let child = match child.as_list() {
            Some(_) => child.try_map_children(respell)?,
            None => child.clone(),
        };
        set(&mut spelled, key, child);
    }
    Ok(spelled)
}

struct Reader<'a> {
    tree: &'a Tree,
    recipe: Recipe,
    /// These kustomization files have been entered.
    seen: BTreeSet<String>,
    depth: usize,
}

impl Reader<'_> {
    fn take(&mut self, path: &str) -> Option<Arc<Blob>> {
        let blob = self.tree.get(path)?.clone();
        self.recipe.files.insert(path.to_owned(), blob.clone());
        Some(blob)
    }

    fn parse(&mut self, path: &str) -> Result<Node, Failure> {
        let blob = self.take(path).ok_or_else(|| invalid(format!("{path} is absent")))?;
        let (bytes, origin) = (&blob.file()?.bytes, blob.origin.clone());
        let mut documents = values::parse_documents(bytes, origin.clone(), false, TREE_LIMITS)?;
        documents.truncate(1);
        respell(&values::merge_documents(documents, origin)?)
    }

    /// Flux takes every YAML file, and every directory that has a kustomization file as a whole.
    fn generate(&mut self, directory: &str) -> Node {
        self.recipe.gaps.extend(self.tree.gaps_at(directory).map(|gap| gap.message.clone()));
        let (start, mut root) = (directory.len(), Node::empty_map(UNKNOWN.clone()));
        let resource = |path: &str| {
            let parents = path.match_indices('/').map(|(end, _)| &path[..end]);
            let mut parents = parents.filter(|parent| parent.len() > start);
            let whole = parents.find(|parent| kustomization_in(self.tree, parent).is_some());
            let is_yaml = path.ends_with(".yaml") || path.ends_with(".yml");
            let name = whole.or(is_yaml.then_some(path))?[start..].trim_start_matches('/');
            Some(root.with_value(Value::String(format!("./{name}").into())))
        };
        let mut resources =
            Vec::from_iter(self.tree.below(directory).filter_map(|it| resource(it.0)));
        resources.dedup();
        set_list(&mut root, "resources", resources);
        root
    }

    fn kustomization(&mut self, file: &str, mut node: Node) -> Result<(), Failure> {
        self.seen.insert(file.to_owned());
        self.recipe.may_rename |= RENAMING.iter().any(|key| field(&node, key).is_some());
        let directory = directory_and_name(file).0;
        let listed = |node: &Node, key: &str, inner: &str| {
            let entry = |(index, node): (usize, &Node)| {
                let pointer = format!("/{key}/{index}{inner}");
                Entry { file: file.to_owned(), pointer, node: node.clone() }
            };
            Vec::from_iter(items(node, key).iter().enumerate().map(entry))
        };
        self.parts(directory, &mut node, "resources")?;
        self.parts(directory, &mut node, "bases")?;
        for (key, kind) in GENERATORS.into_iter().zip(GENERATED) {
            for entry in listed(&node, key, "") {
                self.generator_files(directory, &entry.node)?;
                self.recipe.steps.push(Step::Generator(entry, kind));
            }
        }
        self.parts(directory, &mut node, "components")?;
        if !self.recipe.gaps.is_empty() {
            self.drop_idle_patches(directory, &mut node);
        }
        for entry in listed(&node, "patchesStrategicMerge", "") {
            let step = match is_inline(directory, &entry.node) {
                true => Step::Patch(entry),
                false => Step::PatchFile(self.file(directory, &entry.node)?),
            };
            self.recipe.steps.push(step);
        }
        for entry in
            ["patches", "patchesJson6902"].iter().flat_map(|it| listed(&node, it, "/patch"))
        {
            let step = match (field(&entry.node, "path"), field(&entry.node, "patch").cloned()) {
                (Some(name), _) => Step::PatchFile(self.file(directory, name)?),
                (None, Some(node)) => Step::Patch(Entry { node, ..entry }),
                (None, None) => continue,
            };
            self.recipe.steps.push(step);
        }
        self.settings(directory, &mut node)?;

        // kustomize refuses a file that holds nothing, so Flux adds this to one without resources.
        let mut json = node.to_json();
        if items(&node, "resources").is_empty() {
            json["buildMetadata"] = json!(["originAnnotations"]);
        }
        self.recipe.kustomizations.insert(file.to_owned(), json);
        Ok(())
    }

    /// A patch without a target fails the build if its object was left out. So those go that are
    /// for kinds which shape no release.
    fn drop_idle_patches(&self, directory: &str, node: &mut Node) {
        let is_idle = |entry: &Node| {
            let written = field(entry, "path").or(field(entry, "patch")).unwrap_or(entry);
            let written = written.as_str().unwrap_or_default();
            let file = join(directory, written).and_then(|path| self.tree.get(&path));
            let patches = parse_patches(file.map_or(written, |file| file.text()));
            field(entry, "target").is_none()
                && patches.is_some_and(|all| {
                    all.iter().all(|it| it.get("kind").is_some() && !shapes_releases(it))
                })
        };
        for key in ["patchesStrategicMerge", "patches"] {
            if let Some(list) = field(node, key).and_then(Node::as_list) {
                set_list(node, key, list.iter().filter(|it| !is_idle(it)).cloned().collect());
            }
        }
    }

    /// This reads the files and directories of a list, and drops from it what is not at hand.
    fn parts(&mut self, directory: &str, node: &mut Node, key: &str) -> Result<(), Failure> {
        let Some(list) = field(node, key) else { return Ok(()) };
        let not_a_list =
            || invalid(format!("write {key} as a list")).at_line(&list.origin, list.line);
        let (mut kept, mut gaps) = (Vec::new(), Vec::new());
        for name in list.as_list().ok_or_else(not_a_list)?.iter().filter(|name| !name.is_null()) {
            match self.part(directory, name) {
                Err(failure) if failure.reason == Reason::SourceNotFound => {
                    self.recipe.left_out.extend(name.as_str().map(str::to_owned));
                    gaps.push(failure.message)
                }
                read => kept.push(read.map(|()| name.clone())?),
            }
        }
        let more = (gaps.len() > 1)
            .then(|| format!("; {} more of that list are left out", gaps.len() - 1));
        self.recipe
            .gaps
            .extend(gaps.first().map(|first| format!("{first}{}", more.unwrap_or_default())));
        set_list(node, key, kept);
        Ok(())
    }

    fn kustomization_at(&self, directory: &str, name: &Node) -> Option<String> {
        let path = name.as_str().filter(|name| !name.starts_with('/') && !is_remote(name))?;
        kustomization_in(self.tree, &join(directory, path)?)
    }

    fn part(&mut self, directory: &str, name: &Node) -> Result<(), Failure> {
        match self.kustomization_at(directory, name) {
            Some(file) if self.seen.contains(&file) => {}
            Some(_) if self.depth > DEEPEST => return Err(invalid("bases nest too deeply")),
            Some(file) => {
                self.depth += 1;
                let read = self.parse(&file).and_then(|node| self.kustomization(&file, node));
                self.depth -= 1;
                read?;
            }
            None => {
                let path = self.file(directory, name)?;
                self.recipe.steps.push(Step::Resources(path));
            }
        }
        Ok(())
    }

    /// Every name passes here, so kustomize meets none that it would fetch or find outside the tree.
    fn file(&mut self, directory: &str, name: &Node) -> Result<String, Failure> {
        let written = name.as_str().unwrap_or_default();
        let path = join(directory, written).filter(|_| !written.starts_with('/'));
        let failure = match path {
            _ if is_remote(written) => {
                absent(format!("{} is remote, and is not fetched", without_user(written)))
            }
            Some(path) if self.take(&path).is_some() => return Ok(path),
            Some(path) => self.tree.gaps_at(&path).next().cloned().unwrap_or_else(|| {
                let what = "is neither a file in the artifact nor a directory with a kustomization";
                Failure::new(Reason::FileNotFound, format!("{written} {what}"))
            }),
            None => invalid(format!("{written} leaves the source")),
        };
        Err(if name.line == 0 { failure } else { failure.at_line(&name.origin, name.line) })
    }

    /// These files tell kustomize how to work. Those that configure its plugins may name more.
    fn settings(&mut self, directory: &str, node: &mut Node) -> Result<(), Failure> {
        let replacements = items(node, "replacements").iter().filter_map(|it| field(it, "path"));
        let plain = items(node, "configurations").iter().chain(items(node, "crds"));
        for name in plain.chain(replacements).chain(field(node, "openapi.path")) {
            self.file(directory, name)?;
        }
        for key in ["generators", "transformers", "validators"] {
            let Some(list) = field(node, key).and_then(Node::as_list) else { continue };
            // kustomize runs those that are inline first.
            let (inline, named): (Vec<&Node>, Vec<&Node>) =
                list.iter().partition(|it| it.as_str().is_some_and(|it| it.contains(['\n', '{'])));
            let (mut plugins, mut entered) = (Vec::new(), BTreeSet::new());
            for text in inline {
                plugins.extend(parse_plugins(text.as_str().unwrap_or_default(), text)?);
            }
            for name in named {
                plugins.extend(self.plugins(directory, name, &mut entered)?);
            }
            // kustomize gets the very settings that were checked, and not the files that hold them.
            let mut checked = Vec::new();
            for plugin in plugins {
                self.plugin_files(directory, &plugin)?;
                checked.push(node.with_value(Value::String(plugin.to_json().to_string().into())));
            }
            set_list(node, key, checked);
        }
        Ok(())
    }

    /// A directory that patched its plugins' settings could make them name any file.
    fn plugins(
        &mut self,
        directory: &str,
        name: &Node,
        entered: &mut BTreeSet<String>,
    ) -> Result<Vec<Node>, Failure> {
        let Some(file) = self.kustomization_at(directory, name) else {
            let path = self.file(directory, name)?;
            return parse_plugins(self.recipe.files[&path].text(), name);
        };
        if entered.len() > DEEPEST || !entered.insert(file.clone()) {
            return Err(invalid(format!("{file} is listed twice, or among too many; remove it")));
        }
        let (node, mut plugins) = (self.parse(&file)?, Vec::new());
        let is_plain = |key: &str| ["apiVersion", "kind", "metadata", "resources"].contains(&key);
        if !node.as_map().is_some_and(|map| map.keys().all(|key| is_plain(key))) {
            return Err(absent(format!("{file} edits plugins' settings, and is not followed")));
        }
        for name in items(&node, "resources") {
            plugins.extend(self.plugins(directory_and_name(&file).0, name, entered)?);
        }
        Ok(plugins)
    }

    fn plugin_files(&mut self, directory: &str, plugin: &Node) -> Result<(), Failure> {
        let replacements = items(plugin, "replacements").iter().filter_map(|it| field(it, "path"));
        let patches = items(plugin, "paths").iter().filter(|it| !is_inline(directory, it));
        let single = ["path", "targetFilePath"].into_iter().filter_map(|key| field(plugin, key));
        for name in patches.chain(replacements).chain(single) {
            self.file(directory, name)?;
        }
        self.generator_files(directory, plugin)
    }

    /// Only an entry of `files` may start with a key and `=`.
    fn generator_files(&mut self, directory: &str, generator: &Node) -> Result<(), Failure> {
        for entry in items(generator, "files") {
            let path = entry.as_str().and_then(|entry| entry.rsplit('=').next());
            self.file(directory, &entry.with_value(Value::String(path.unwrap_or("").into())))?;
        }
        for name in items(generator, "envs").iter().chain(field(generator, "env")) {
            self.file(directory, name)?;
        }
        Ok(())
    }
}

/// The text is that of a kustomization's `entry`, whose place its nodes get. Lists are unpacked.
fn parse_plugins(text: &str, entry: &Node) -> Result<Vec<Node>, Failure> {
    fn unpack(node: &Node) -> Vec<Node> {
        match field(node, "items") {
            Some(list) => list.children().flat_map(unpack).collect(),
            None => Vec::from_iter(node.as_map().map(|_| node.clone())),
        }
    }
    let refuse =
        || invalid("this plugin's settings are no YAML").at_line(&entry.origin, entry.line);
    let documents = parse_manifests(text, UNKNOWN.clone()).ok_or_else(refuse)?;
    let plugins = documents.iter().flat_map(unpack);
    plugins.map(|it| respell(&pin(&it, &entry.origin, entry.line))).collect()
}
