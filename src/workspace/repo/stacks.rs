//! A cluster's stacks and sets are rendered from its objects and sources.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde_json::json;

use super::origins::{Variable, pin};
use super::sources::{EXTERNAL, referred};
use super::unit::{Object, Unit};
use super::{Cluster, Releases, entries, field, items, text};
use crate::api::{Failure, ObjectId, Position, SourceKind, flux, names};
use crate::render::set::marks;
use crate::render::{Access, Rendered, sops};
use crate::values::{Indexes, Node, Origin, Path, Value};
use crate::workspace::local::manifests::TREE_LIMITS;
use crate::workspace::local::{Local, Manifest};

static VARIABLE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\bvars((?:\.\w+)+)").ok());

pub struct Stacks {
    pub local: Local,
    /// Each output has the stack that names it.
    pub writers: BTreeMap<ObjectId, ObjectId>,
    /// Sets make these objects.
    pub made: BTreeMap<ObjectId, Arc<Object>>,
    pub gaps: BTreeSet<String>,
}

impl Stacks {
    pub fn of(cluster: &Cluster) -> Result<Self, Failure> {
        let (mut manifests, mut gaps) = (Vec::new(), BTreeSet::new());
        let mut sources = BTreeSet::from([cluster.synced_source()]);
        for unit in cluster.units.values() {
            sources.extend(unit.source());
            for object in unit.objects() {
                sources.extend(flux_sources(object));
                let mut manifest = as_applied(object, unit)?;
                if let Some(source) = absent_schema(object, cluster) {
                    gaps.insert(format!(
                        "{source} has no checkout, so no stack is checked against its schema"
                    ));
                    manifest.object["spec"]["schema"].take();
                }
                manifests.push(manifest);
            }
        }
        let artifact = |id: &ObjectId| Some((id.clone(), cluster.tree(id).ok()?.artifact.clone()));
        let artifacts = sources.iter().filter_map(artifact).collect();
        let (checkouts, access) = (cluster.repository.stand_ins.clone(), cluster.access());
        let engine = cluster.repository.options().engine.clone();
        let mut local =
            Local::with_artifacts(manifests, checkouts, artifacts, None, access, engine)?;
        local.appliers =
            cluster.units.values().filter_map(|it| Some((it.id.clone(), applier(it)?))).collect();
        let writer = |id: &ObjectId| Some((local.stack(id).ok()?.output_id(), id.clone()));
        let writers = local.stack_ids().filter_map(writer).collect();
        let mut made = BTreeMap::new();
        for manifest in local.generated() {
            let set = marks::owner(&manifest.meta).unwrap_or_else(|| manifest.id());
            let origin = Arc::new(Origin { source: set.to_string(), file: manifest.file().into() });
            let node = Node::from_json(&manifest.object, origin, false, TREE_LIMITS)?;
            if manifest.kind() == names::KUSTOMIZATION {
                gaps.insert(format!("{} is made by {set}, and is not followed", manifest.id()));
            }
            made.insert(manifest.id(), Object::new(node, &set, 0, BTreeSet::new()));
        }
        made.retain(|_, object| object.is_of_flux_or_core());
        Ok(Self { local, writers, made, gaps })
    }
}

/// The object is one of these sources, makes them or has layers from them.
fn flux_sources(Object { id, node, .. }: &Object) -> impl Iterator<Item = ObjectId> {
    let made = items(node, "spec.artifacts").iter().filter_map(|it| it.get("name")?.as_str());
    let made = made.map(|name| ObjectId::new(EXTERNAL, &id.namespace, name));
    let layers = items(node, "spec.layers").iter().filter_map(|it| it.get("sourceRef"));
    let named = layers.map(|it| referred(it, &id.namespace)).chain([id.clone()]);
    named.filter(|it| SourceKind::is_flux(&it.kind)).chain(made)
}

/// A stack takes its schema from this source, which has no checkout.
fn absent_schema(Object { id, node, .. }: &Object, cluster: &Cluster) -> Option<ObjectId> {
    let source = referred(field(node, "spec.schema.sourceRef")?, &id.namespace);
    let reads_flux = id.kind == names::VALUE_STACK && SourceKind::is_flux(&source.kind);
    (reads_flux && cluster.tree(&source).is_err()).then_some(source)
}

/// kustomize-controller adds `commonMetadata` and its own labels.
fn as_applied(Object { id, node, .. }: &Object, unit: &Unit) -> Result<Manifest, Failure> {
    let mut object = node.to_json();
    for key in ["labels", "annotations"] {
        let common = entries(&unit.spec, &format!("commonMetadata.{key}"));
        let own = object["metadata"][key].as_object().cloned().unwrap_or_default();
        let common = common.map(|(name, value)| (name.to_owned(), value.to_json()));
        object["metadata"][key] = own.into_iter().chain(common).collect();
    }
    object["metadata"]["labels"][flux::KUSTOMIZATION_NAME] = json!(unit.id.name);
    object["metadata"]["labels"][flux::KUSTOMIZATION_NAMESPACE] = json!(unit.id.namespace);
    let origin = Arc::new(Origin { source: id.to_string(), file: String::new() });
    let mut manifest = Manifest::new(object, "default", origin, 0)?;
    manifest.is_encrypted = sops::is_encrypted(node);
    Ok(manifest)
}

/// The variables that no object holds are its own, as if it had those of `--var` in its spec.
fn applier(unit: &Unit) -> Option<flux::Applier> {
    let known = unit.variables.known.iter();
    let own = known.filter(|(_, it)| it.object.as_ref().is_none_or(|id| *id == unit.id));
    let from = items(&unit.spec, "postBuild.substituteFrom").iter().map(Node::to_json);
    let post_build = json!({
        "substitute": BTreeMap::from_iter(own.map(|(name, it)| (name, &it.value))),
        "substituteFrom": Vec::from_iter(from),
    });
    let spec = json!({"sourceRef": unit.spec.get("sourceRef")?.to_json(), "postBuild": post_build});
    Some(flux::Applier::new(&unit.id, &serde_json::from_value(spec).ok()?))
}

impl Cluster<'_> {
    /// If the cluster installs valfold from Git, that Deployment says which sources are shared.
    pub(super) fn access(&self) -> Access {
        let objects = self.units.values().flat_map(|unit| unit.objects());
        let deployments = objects.filter(|it| text(&it.node, "kind") == "Deployment");
        let containers =
            deployments.flat_map(|it| items(&it.node, "spec.template.spec.containers"));
        let arguments = containers.flat_map(|it| items(it, "args")).filter_map(Node::as_str);
        let lists = arguments.filter_map(|it| it.strip_prefix("--shared-source-namespaces="));
        let mut access = self.repository.options().access.clone();
        let namespaces = lists.flat_map(|it| it.split(',')).map(str::to_owned);
        let shared = &mut access.shared_source_namespaces;
        shared.extend(namespaces);
        // An install from a registry has no Deployment in Git.
        for Object { id, node, .. } in
            self.units.values().flat_map(|it| it.objects()).map(|it| &**it)
        {
            let strings = |path| items(node, path).iter().filter_map(Node::as_str);
            if id.kind == names::HELM_RELEASE {
                shared.extend(strings("spec.values.sharedSourceNamespaces").map(str::to_owned));
            } else if id.kind == names::KUSTOMIZATION
                && strings("spec.components").any(|it| it.ends_with("/share-flux-system"))
            {
                shared.push("flux-system".into());
            }
        }
        access
    }
}

impl Releases<'_> {
    pub fn stacks(&self) -> Option<&Local> {
        self.stacks.as_ref().map(|it| &it.local)
    }

    /// The stack's values were each of these in turn. Their origins are places in the checkouts.
    pub(super) fn states_of_stack(
        &self,
        id: &ObjectId,
        rendered: &Rendered,
    ) -> Result<Vec<Node>, Failure> {
        let stack = self.cluster.object(id).map(|stack| self.tracer.trace(stack).node);
        let variables = self.relocate(&rendered.variables, &id.namespace, None);
        let (mut values, mut states) = (Node::empty_map(Arc::default()), Vec::new());
        let mut indexes = Indexes::default();
        for applied in &rendered.applied {
            let inline = match (applied.layer, &stack) {
                (Position::Layers(index), Some(stack)) => items(stack, "spec.layers").get(index),
                _ => None,
            };
            let mut applied = applied.clone();
            applied.values = match inline.and_then(|layer| field(layer, "values")) {
                Some(written) => self.over_written(&applied.values, written, &variables),
                None => self.relocate(&applied.values, &id.namespace, Some(&variables)),
            };
            applied.merge_into(&mut values, &rendered.rules, &mut indexes, &mut |_, _| {})?;
            states.push(values.clone());
        }
        Ok(states)
    }

    /// An inline layer has the shape in which it was written, up to its expressions.
    fn over_written(&self, node: &Node, written: &Node, variables: &Node) -> Node {
        if let (Some(template), true) = (written.as_str(), node != written) {
            let origin = self.with_variables(written, template, variables).origin;
            return pin(node, &origin, written.line);
        }
        let mut keys = node.as_map().into_iter().flat_map(|map| map.keys());
        let mut listed = written.as_list().unwrap_or_default().iter();
        let children = node.map_children(|child| {
            let twin = keys.next().map_or_else(|| listed.next(), |key| written.get(key));
            twin.map_or_else(|| child.clone(), |twin| self.over_written(child, twin, variables))
        });
        Node { origin: written.origin.clone(), line: written.line, ..children }
    }

    /// A stack names a file by its source, as seen from `home`.
    fn relocate(&self, node: &Node, home: &str, variables: Option<&Node>) -> Node {
        let id = match Vec::from_iter(node.origin.source.split('/'))[..] {
            [kind, name] => ObjectId::new(kind, home, name),
            [kind, namespace, name] => ObjectId::new(kind, namespace, name),
            _ => return node.map_children(|child| self.relocate(child, home, variables)),
        };
        let text = match SourceKind::is_flux(&id.kind) {
            true => (self.cluster.tree(&id).ok())
                .and_then(|tree| tree.get(&node.origin.file).map(|blob| self.tracer.text_of(blob))),
            false => self.object(&id).and_then(|it| self.key(it, &node.origin.file, true)),
        };
        let text = text.filter(|_| node.line > 0);
        self.relocate_from(node, &node.origin, text.as_ref(), home, variables)
    }

    /// The nodes that have `origin` were written in `text`.
    fn relocate_from(
        &self,
        node: &Node,
        origin: &Arc<Origin>,
        text: Option<&Node>,
        home: &str,
        variables: Option<&Node>,
    ) -> Node {
        if node.origin != *origin {
            return self.relocate(node, home, variables);
        }
        let moved = node.map_children(|it| self.relocate_from(it, origin, text, home, variables));
        let Some(text) = text else { return moved };
        let place = self.tracer.inside(&node.with_value(Value::Null), text);
        let moved = Node { origin: place.origin, line: place.line, ..moved };
        let line = variables.filter(|_| !node.secret).zip(self.tracer.line(&moved));
        let Some((variables, line)) = line else { return moved };
        self.with_variables(&moved, &line, variables)
    }

    /// The node gets the variables that the expressions in `template` name.
    fn with_variables(&self, node: &Node, template: &str, variables: &Node) -> Node {
        let expressions = template.split("{{").skip(1).filter_map(|rest| rest.split("}}").next());
        let found =
            expressions.flat_map(|it| VARIABLE.iter().flat_map(move |name| name.captures_iter(it)));
        let variable = |found: regex::Captures| {
            let value =
                found[1][1..].parse::<Path>().ok().and_then(|path| path.get(variables).cloned());
            Variable { name: found[0].to_owned(), value, variables: Vec::new() }
        };
        let named = Vec::from_iter(found.map(variable));
        let is_unfilled = node.as_str().is_some_and(|text| text != template && text.contains("{{"));
        if named.is_empty() || is_unfilled {
            node.clone()
        } else {
            self.tracer.templated(node, named)
        }
    }
}
