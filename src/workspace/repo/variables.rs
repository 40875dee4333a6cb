//! A Kustomization's `postBuild` variables are gathered from the cluster's objects, and filled in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::recipe::set;
use super::{Cluster, entries, field, invalid, is_set, items, text};
use crate::api::{Failure, ObjectId, names};
use crate::render::UNKNOWN_VARIABLE as PLACEHOLDER;
use crate::render::envsubst::{self, Expression, Malformed};
use crate::values::{MASK, Node, Value};

const CIPHERTEXT: &str = "ENC[AES256_GCM,";
const TOKEN: &str = "valfoldsecret";
static TOKENS: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(&format!("(?i){TOKEN}[0-9a-f]{{0,16}}")).ok());

#[derive(Default, PartialEq)]
pub struct Variables {
    pub known: BTreeMap<String, Definition>,
    /// `substituteFrom` names these objects, which are not in Git.
    pub absent: Vec<ObjectId>,
    /// Flux leaves the text alone if there is no variable.
    pub is_active: bool,
}

#[derive(PartialEq)]
pub struct Definition {
    pub value: String,
    /// This ConfigMap, Secret or Kustomization sets it. Without one, the command line does.
    pub object: Option<ObjectId>,
}

impl Definition {
    pub fn is_secret(&self) -> bool {
        self.object.as_ref().is_some_and(|id| id.kind == names::SECRET)
    }
}

pub fn is_encrypted(text: &str) -> bool {
    text.contains(CIPHERTEXT)
}

/// These objects hold a Kustomization's variables.
pub fn sources<'a>(id: &'a ObjectId, spec: &'a Node) -> impl Iterator<Item = (ObjectId, bool)> {
    items(spec, "postBuild.substituteFrom").iter().map(|it| {
        (ObjectId::new(text(it, "kind"), &id.namespace, text(it, "name")), is_set(it, "optional"))
    })
}

impl Variables {
    /// `id` and `spec` are a Kustomization's.
    pub fn of(cluster: &Cluster, id: &ObjectId, spec: &Node) -> Self {
        let mut all = Self::default();
        if field(spec, "postBuild").is_none() {
            return all;
        }
        let given = &cluster.repository.options().variables;
        let mut define = |name: &str, value: &str, object: Option<&ObjectId>| {
            if !(is_encrypted(value) && given.contains_key(name)) {
                let definition =
                    Definition { value: value.replace('\n', ""), object: object.cloned() };
                all.known.insert(name.to_owned(), definition);
            }
        };
        given.iter().for_each(|(name, value)| define(name, value, None));
        for (source, is_optional) in sources(id, spec) {
            let Some(object) = cluster.object(&source) else {
                all.is_active |= !is_optional;
                all.absent.push(source);
                continue;
            };
            all.is_active |= object.data().next().is_some();
            object.data().for_each(|(name, value)| define(name, &value, Some(&source)));
        }
        for (name, value) in entries(spec, "postBuild.substitute") {
            all.is_active = true;
            match value.as_str() {
                Some(value) => define(name, value, Some(id)),
                None if value.is_null() => {}
                None => define(name, &value.to_json().to_string(), Some(id)),
            }
        }
        all.is_active |= !all.absent.is_empty() && !given.is_empty();
        all
    }

    /// Flux refuses all of a Kustomization's objects for one such name.
    pub fn check_names(&self) -> Result<(), Failure> {
        let is_invalid = |name: &&String| {
            name.starts_with(|c: char| c.is_ascii_digit())
                || name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        };
        let refuse = |name| {
            invalid(format!("Flux refuses the variable name {name:?}; use letters, digits and _"))
        };
        self.known.keys().find(is_invalid).map(refuse).map_or(Ok(()), Err)
    }

    /// The text comes with the names of the variables that Flux fills with nothing.
    pub fn fill(
        &self,
        text: &str,
        concealer: &Concealer,
    ) -> Result<(String, BTreeSet<String>), Malformed> {
        let mut unset = BTreeSet::new();
        let mut fill = |expression: &Expression| match self.known.get(expression.name) {
            Some(it) if is_encrypted(&it.value) => format!("{PLACEHOLDER}{}>", expression.name),
            Some(it) if it.value.contains(PLACEHOLDER) || it.value.contains(TOKEN) => {
                it.value.clone()
            }
            Some(it) if it.is_secret() => concealer.conceal(expression.apply(&it.value)),
            Some(it) => expression.apply(&it.value),
            None if expression.has_default() => expression.apply(""),
            None if self.absent.is_empty() => {
                unset.insert(expression.name.to_owned());
                expression.apply("")
            }
            None => format!("{PLACEHOLDER}{}>", expression.name),
        };
        Ok((envsubst::expand(text, &mut fill)?, unset))
    }
}

/// This adds the names of the variables for which placeholders stand in a value.
pub fn placeholders(node: &Node, names: &mut BTreeSet<String>) {
    let keys = node.as_map().into_iter().flat_map(|map| map.keys()).map(|key| key.as_str());
    for text in keys.chain(node.as_str()) {
        let starts = text.split(PLACEHOLDER).skip(1);
        names.extend(starts.filter_map(|rest| Some(rest.split_once('>')?.0.to_owned())));
    }
    node.children().for_each(|child| placeholders(child, names));
}

/// A Secret's variable may reach a value through patches, other variables and ConfigMaps. A token
/// travels in its place, so no way can leak it, and a change of the secret is still a change.
pub struct Concealer {
    key: Option<[u8; 32]>,
}

impl Concealer {
    pub fn new(shows_secrets: bool) -> Result<Self, Failure> {
        let mut key = [0; 32];
        getrandom::fill(&mut key).map_err(|error| invalid(error.to_string()))?;
        Ok(Self { key: (!shows_secrets).then_some(key) })
    }

    fn conceal(&self, text: String) -> String {
        match self.key.filter(|_| !text.is_empty()) {
            Some(key) => {
                format!("{TOKEN}{:.16}", blake3::keyed_hash(&key, text.as_bytes()).to_hex())
            }
            None => text,
        }
    }
}

/// These keys hold tokens, which `classify` masks.
pub fn secret_keys(node: &Node) -> BTreeSet<String> {
    let keys = node.as_map().into_iter().flat_map(|map| map.keys());
    let own = keys.filter(|key| key.contains(TOKEN)).map(|key| key.to_string());
    own.chain(node.children().flat_map(secret_keys)).collect()
}

/// A string that holds a token or ciphertext becomes secret, and a key gets a mask for a token.
pub fn classify(node: &Node) -> Node {
    let has_token = |text: &str| text.contains(TOKEN) && TOKENS.iter().any(|it| it.is_match(text));
    match &node.value {
        Value::String(text) if has_token(text) || is_encrypted(text) => node.classified(),
        Value::Map(map) if map.keys().any(|key| has_token(key)) => {
            let masked =
                |key: &str| TOKENS.iter().map(|it| it.replace_all(key, MASK)).collect::<String>();
            // Keys that look alike get further stars, in an order that no token decides.
            let mut entries =
                Vec::from_iter(map.iter().map(|(key, it)| (masked(key), classify(it))));
            entries.sort_by_cached_key(|(_, child)| child.masked().to_json().to_string());
            let mut all = node.with_value(Value::Map(Arc::default()));
            for (mut key, child) in entries {
                while all.get(&key).is_some() {
                    key.push('*');
                }
                set(&mut all, &key, child);
            }
            all
        }
        _ => node.map_children(classify),
    }
}
