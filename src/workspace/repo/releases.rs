//! Each HelmRelease of a cluster gets its values as helm-controller composes them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::origins::{Tracer, Variable};
use super::stacks::Stacks;
use super::unit::Object;
use super::variables::{classify, is_encrypted, placeholders, secret_keys};
use super::{Chart, Cluster, UNKNOWN, absent, field, invalid};
use crate::api::flux::{ReleaseSpec, ValuesReference};
use crate::api::{Failure, ObjectId, Reason, names};
use crate::render::schema::release;
use crate::render::sops;
use crate::values::{self, Node, Origin, Value};

const SKIP: &str = "go on without it with --missing skip";

pub struct Releases<'a> {
    pub cluster: &'a Cluster<'a>,
    pub(super) tracer: Tracer<'a>,
    pub(super) stacks: Option<Stacks>,
    failure: Option<Failure>,
}

pub struct Release {
    /// This Kustomization or set applies it.
    pub applier: ObjectId,
    pub object: Node,
    pub chart: Chart,
    pub values: Node,
    /// If origins were asked for, the values were each of these on their way, the earliest first.
    pub states: Vec<Node>,
    /// Tokens stand for the secrets in these keys of the values.
    pub secret_keys: BTreeSet<String>,
    /// These inputs are not at hand.
    pub left_out: BTreeMap<String, LeftOut>,
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub struct LeftOut {
    /// Each entry of `valuesFrom` that reads it has a key, and perhaps a `targetPath`.
    pub uses: Vec<(String, Option<String>)>,
    /// These are the hashes of what is read of it, if that is encrypted.
    pub ciphertexts: Vec<blake3::Hash>,
}

/// An input is what one entry of `valuesFrom` gives.
enum Input {
    /// The last of these states is its content. An optional key that is absent has none.
    Found(Vec<Node>),
    Absent,
    Encrypted(blake3::Hash),
}

impl<'a> Releases<'a> {
    /// These are the releases of what is built of the cluster.
    pub fn of(cluster: &'a Cluster<'a>) -> Self {
        let stacks = cluster.has_stacks().then(|| Stacks::of(cluster)).transpose();
        let failure = stacks.as_ref().err().cloned();
        Self { cluster, tracer: Tracer::new(cluster), stacks: stacks.ok().flatten(), failure }
    }

    pub fn ids(&self) -> BTreeSet<&ObjectId> {
        let made = self.stacks.iter().flat_map(|stacks| stacks.made.values());
        let all = self.cluster.of_kind(names::HELM_RELEASE).chain(made).map(|object| &object.id);
        all.filter(|id| id.kind == names::HELM_RELEASE).collect()
    }

    pub fn has(&self, id: &ObjectId) -> bool {
        self.object(id).is_some()
    }

    /// If this holds, all that the Kustomization or set applies is known.
    pub fn is_whole(&self, applier: &ObjectId) -> bool {
        match self.cluster.units.get(applier) {
            Some(unit) => unit.failure().is_none(),
            None => self.failures().is_empty(),
        }
    }

    /// If this holds, the Kustomization is built without a part, such as a remote base.
    pub fn lacks_a_part(&self, applier: &ObjectId) -> bool {
        let recipe = self.cluster.units.get(applier).and_then(|it| it.recipe.as_ref().ok());
        recipe.is_some_and(|recipe| !recipe.gaps.is_empty())
    }

    /// These Kustomizations, sets and invalid stacks fail, so some releases may be missing.
    pub fn failures(&self) -> Vec<(ObjectId, Failure)> {
        let mut failures = self.cluster.failures();
        failures.extend(self.failure.clone().map(|it| (self.cluster.root.id.clone(), it)));
        if let Some(Stacks { local, .. }) = &self.stacks {
            failures.extend(
                local.stack_ids().filter_map(|id| Some((id.clone(), local.stack(id).err()?))),
            );
        }
        failures
    }

    /// Each line tells of something that could not be followed so far.
    pub fn gaps(&self) -> BTreeSet<String> {
        let of_stacks =
            self.stacks.iter().flat_map(|it| it.gaps.iter().cloned().chain(it.local.warnings()));
        self.cluster.gaps().into_iter().chain(of_stacks).collect()
    }

    /// These variables were filled into a node of a release that has its origins.
    pub fn variables(&self, node: &Node) -> Vec<Variable> {
        self.tracer.variables(node)
    }

    /// This stack writes the object.
    pub(super) fn writer_of(&self, output: &ObjectId) -> Option<&ObjectId> {
        self.stacks.as_ref()?.writers.get(output)
    }

    pub(super) fn object(&self, id: &ObjectId) -> Option<&Arc<Object>> {
        self.cluster.object(id).or_else(|| self.stacks.as_ref()?.made.get(id))
    }

    /// Origins cost a second run of kustomize for each Kustomization on the way.
    pub fn release(&self, id: &ObjectId, with_origins: bool) -> Result<Release, Failure> {
        let object = self.object(id).ok_or_else(|| absent(format!("there is no {id}")))?;
        let traced = with_origins.then(|| self.tracer.trace(object));
        let node = traced.as_ref().map_or(&object.node, |traced| &traced.node);
        let empty = Node::empty_map(UNKNOWN.clone());
        let mut inline = field(node, "spec.values").unwrap_or(&empty).clone();
        if inline.as_map().is_none() {
            return Err(invalid(format!("spec.values is {}; write a map", inline.kind())));
        }
        let references = field(node, "spec.valuesFrom").map_or(json!([]), Node::to_json);
        let spec = ReleaseSpec::deserialize(json!({"valuesFrom": references}))
            .map_err(|error| invalid(format!("spec.valuesFrom: {error}")))?;

        let (mut values, mut states, mut left_out) =
            (empty, Vec::new(), BTreeMap::<String, LeftOut>::new());
        for reference in &spec.values_from {
            let source = ObjectId::new(&reference.kind, &id.namespace, &reference.name);
            let (why, hash, is_needed) = match self.input(&source, reference, with_origins)? {
                Input::Found(own) if own.is_empty() => continue,
                Input::Found(own) => {
                    let added = own
                        .last()
                        .and_then(|it| release::add(&mut values, &mut inline, reference, it));
                    let message = || {
                        format!("Helm cannot set {source} {} at its targetPath", reference.key())
                    };
                    added.ok_or_else(|| Failure::new(Reason::InvalidValues, message()))?;
                    let earlier = own.into_iter().filter(|_| release::target(reference).is_none());
                    states.extend(earlier.chain([values.clone()]));
                    continue;
                }
                Input::Absent => ("is not in Git", None, !reference.optional),
                Input::Encrypted(hash) => ("is encrypted", Some(hash), true),
            };
            let gap = format!("{source} {why}");
            self.allow(is_needed, || format!("{gap}; {SKIP}"))?;
            let LeftOut { uses, ciphertexts } = left_out.entry(gap).or_default();
            uses.push((reference.key().to_owned(), reference.target_path.clone()));
            ciphertexts.extend(hash);
        }
        values::merge(&mut values, &inline, &[])?;
        let written =
            traced.iter().flat_map(|it| &it.states).filter_map(|it| field(it, "spec.values"));
        states.extend(written.cloned());

        let mut unknown = BTreeSet::new();
        [&values, node].into_iter().for_each(|it| placeholders(it, &mut unknown));
        for name in unknown {
            let gap = format!("the value of ${{{name}}} is encrypted or not in Git");
            self.allow(true, || format!("{gap}; pass --var {name}=VALUE, or {SKIP}"))?;
            left_out.entry(gap).or_default().ciphertexts.extend(self.ciphertext_of(object, &name));
        }
        if sops::is_encrypted(node) {
            let gap = format!("{id} has encrypted values");
            self.allow(true, || format!("{gap}; decrypt its file, or {SKIP}"))?;
            left_out.insert(gap, LeftOut::default());
        }
        let unset = |name| format!("${{{name}}} is not set, so Flux fills in nothing");
        Ok(Release {
            applier: object.applier.clone(),
            object: classify(node),
            chart: self.chart(object),
            values: classify(&values),
            states: states.iter().filter(|_| with_origins).map(classify).collect(),
            secret_keys: secret_keys(&values),
            left_out,
            warnings: object.unset.iter().map(unset).collect(),
        })
    }

    fn allow(&self, is_needed: bool, message: impl FnOnce() -> String) -> Result<(), Failure> {
        let may_skip = self.cluster.repository.options().engine.skip_missing;
        if is_needed && !may_skip { Err(absent(message())) } else { Ok(()) }
    }

    fn ciphertext_of(&self, object: &Object, variable: &str) -> Option<blake3::Hash> {
        let definition = self.cluster.units.get(&object.applier)?.variables.known.get(variable)?;
        Some(blake3::hash(definition.value.as_bytes()))
    }

    /// This is the text under a key of a ConfigMap or Secret.
    pub(super) fn key(&self, object: &Object, key: &str, with_origins: bool) -> Option<Node> {
        let (_, text) = object.data().filter(|(name, _)| *name == key).last()?;
        let traced = with_origins.then(|| self.tracer.trace(object).node);
        let node = traced.as_ref().unwrap_or(&object.node);
        let written = ["stringData", "data"].iter().find_map(|it| field(node, it)?.get(key))?;
        let secret = object.id.kind == names::SECRET;
        Some(Node { secret, ..written.with_value(Value::String(text.into())) })
    }

    fn input(
        &self,
        id: &ObjectId,
        reference: &ValuesReference,
        with_origins: bool,
    ) -> Result<Input, Failure> {
        let (key, is_text) = (reference.key(), release::target(reference).is_some());
        let string = |text: &str, secret| {
            let origin = Arc::new(Origin { source: id.seen_from(&id.namespace), file: key.into() });
            Node { value: Value::String(text.into()), origin, line: 0, secret }
        };
        let writer = self.stacks.as_ref().and_then(|it| Some((&it.local, it.writers.get(id)?)));
        let text = match (writer, self.object(id), &self.stacks) {
            (Some((local, stack)), ..) if local.stack(stack)?.spec.output.key() == key => {
                let rendered =
                    local.render(stack).map_err(|it| it.at(stack.seen_from(&id.namespace)))?;
                if !is_text {
                    let states = with_origins.then(|| self.states_of_stack(stack, &rendered));
                    let states = states.transpose()?.filter(|states| !states.is_empty());
                    return Ok(Input::Found(
                        states.unwrap_or_else(|| vec![rendered.values.clone()]),
                    ));
                }
                Some(string(&rendered.text, rendered.secret))
            }
            (_, Some(object), _) => self.key(object, key, with_origins),
            (Some(_), None, _) => None,
            // Only a generated credential is left, for which a placeholder stands.
            (None, None, Some(Stacks { local, .. })) => {
                let Some(source) = local.source(id)? else { return Ok(Input::Absent) };
                let file = source.files.get(key);
                file.map(|file| string(&String::from_utf8_lossy(&file.bytes), true))
            }
            (None, None, None) => return Ok(Input::Absent),
        };
        let text = match text {
            Some(text) => text,
            None if reference.optional => return Ok(Input::Found(Vec::new())),
            None => {
                return Err(Failure::new(Reason::FileNotFound, format!("{id} has no key {key}")));
            }
        };
        if let Some(ciphertext) = text.as_str().filter(|text| is_encrypted(text)) {
            return Ok(Input::Encrypted(blake3::hash(ciphertext.as_bytes())));
        }
        if is_text {
            return Ok(Input::Found(vec![text]));
        }
        let limits = self.cluster.repository.options().engine.limits.tree();
        let parse = |yaml: &str, origin| {
            release::first_document(yaml.as_bytes(), origin, text.secret, limits)
        };
        let traced = with_origins
            .then(|| self.tracer.read(&text, |it, origin| Some(vec![parse(it, origin).ok()?])));
        let plain = || {
            parse(text.as_str().unwrap_or_default(), string("", false).origin).map(|it| vec![it])
        };
        Ok(Input::Found(traced.flatten().map_or_else(plain, Ok)?))
    }
}
