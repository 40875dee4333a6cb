//! Kubernetes objects are read from files, directories and standard input.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use walkdir::WalkDir;

use crate::api::{Failure, Meta, ObjectId, Reason, crd, group_of, names};
use crate::files::{File, pattern};
use crate::render::sops;
use crate::render::template::Delimiters;
use crate::values::{self, Limits, Node, Origin, Step, Surprises};
use crate::workspace::disk::{self, Earlier};
use crate::workspace::parallel;

/// One stream may hold a whole cluster's objects, so it is allowed far more than a values file.
pub const MAX_BYTES: u64 = 256 << 20;
pub const TREE_LIMITS: Limits = Limits { depth: 128, nodes: 10_000_000 };

/// A manifest has no `Debug`, since it may be a Secret.
#[derive(Clone)]
pub struct Manifest {
    /// The object is as it was written.
    pub object: Json,
    /// The metadata has the default namespace if the object names none.
    pub meta: Meta,
    origin: Arc<Origin>,
    line: u32,
    pub is_encrypted: bool,
}

impl Manifest {
    pub fn new(
        mut object: Json,
        default_namespace: &str,
        origin: Arc<Origin>,
        line: u32,
    ) -> Result<Self, Failure> {
        drop_nulls(&mut object["metadata"]);
        let mut meta: Meta =
            serde_path_to_error::deserialize(&object["metadata"]).map_err(|error| {
                // Serde's own message would quote the value, and an annotation can hold a Secret's data.
                let message = match error.path().iter().len() {
                    0 => "metadata is absent or not a map; give the object a name there".into(),
                    _ => format!(
                        "metadata.{} has the wrong type; quote it if it is text",
                        error.path()
                    ),
                };
                Failure::new(Reason::InvalidSpec, message).at_line(&origin, line)
            })?;
        if meta.namespace.is_empty() {
            meta.namespace = default_namespace.to_owned();
        }
        Ok(Self { object, meta, origin, line, is_encrypted: false })
    }

    pub fn api_version(&self) -> &str {
        self.object["apiVersion"].as_str().unwrap_or_default()
    }

    /// The file has the name that it was given by.
    pub fn file(&self) -> &str {
        &self.origin.file
    }

    pub fn place(&self) -> String {
        self.origin.at(self.line)
    }

    pub fn blame(&self, failure: Failure) -> Failure {
        failure.at_line(&self.origin, self.line)
    }

    /// The core group's name is empty.
    pub fn group(&self) -> &str {
        group_of(self.api_version())
    }

    pub fn kind(&self) -> &str {
        self.object["kind"].as_str().unwrap_or_default()
    }

    pub fn id(&self) -> ObjectId {
        self.meta.id(self.kind())
    }

    /// A HelmRelease names these in `valuesFrom`.
    pub fn values_from(&self) -> impl Iterator<Item = ObjectId> {
        let references = self.object["spec"]["valuesFrom"].as_array().into_iter().flatten();
        references.filter_map(|it| {
            Some(ObjectId::new(it["kind"].as_str()?, &self.meta.namespace, it["name"].as_str()?))
        })
    }

    /// This decodes one of valfold's kinds, and refuses what the API server would.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        let invalid = |message: String| self.blame(Failure::new(Reason::InvalidSpec, message));
        if self.api_version() != names::API_VERSION {
            return Err(invalid(format!("set apiVersion to {}", names::API_VERSION)));
        }
        let mut object = serde_json::json!({"metadata": self.meta, "spec": self.object["spec"]});
        drop_nulls(&mut object);
        serde_path_to_error::deserialize(object).map_err(|error| invalid(error.to_string()))
    }
}

/// The API server takes a null field for an absent one, except inside free-form YAML.
fn drop_nulls(json: &mut Json) {
    const FREE_FORM: [&str; 3] = ["values", "resources", "list"];
    match json {
        Json::Array(items) => items.iter_mut().for_each(drop_nulls),
        Json::Object(map) => map.retain(|key, value| {
            if !FREE_FORM.contains(&key.as_str()) {
                drop_nulls(value);
            }
            !value.is_null()
        }),
        _ => {}
    }
}

/// A loader says how manifests are read.
pub struct Loader<'a> {
    pub default_namespace: &'a str,
    /// These files are taken as they were, not as they are.
    pub earlier: &'a Earlier,
    pub surprises: Option<&'a Surprises>,
}

struct Found {
    path: PathBuf,
    is_named: bool,
    /// This takes the place of what the disk holds.
    content: Option<File>,
}

impl Loader<'_> {
    /// Documents that are no objects, such as values files, are passed over.
    pub fn load(&self, paths: &[PathBuf]) -> Result<Vec<Manifest>, Failure> {
        let mut files = Vec::new();
        for path in paths {
            if disk::is_stdin(path) || !path.is_dir() {
                files.extend(self.found(path.clone(), true));
                continue;
            }
            let walk = WalkDir::new(path).sort_by_file_name().into_iter();
            for entry in walk.filter_entry(|it| it.depth() == 0 || may_hold_manifests(it.path())) {
                let found = entry.map_err(|error| unreadable(path, error))?.into_path();
                if pattern::is_values_file(&found.to_string_lossy()) && found.is_file() {
                    files.extend(self.found(found, false));
                }
            }
            for (name, content) in self.earlier.under(path) {
                let gone = path.join(&name);
                let mut within = gone.ancestors().take_while(|ancestor| ancestor != path);
                let counts = pattern::is_values_file(&name) && within.all(may_hold_manifests);
                if counts && content.is_some() && !gone.is_file() {
                    files.push(Found { path: gone.clone(), is_named: false, content });
                }
            }
        }
        let read = parallel::map(&files, |found| self.read(found));
        Ok(read.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
    }

    /// The result is `None` for a file that was not there yet.
    fn found(&self, path: PathBuf, is_named: bool) -> Option<Found> {
        let content = match self.earlier.of(&path) {
            Some(earlier) => Some(earlier.clone()?),
            None => None,
        };
        Some(Found { path, is_named, content })
    }

    fn read(&self, Found { path, is_named, content }: &Found) -> Result<Vec<Manifest>, Failure> {
        let origin = Arc::new(Origin { source: String::new(), file: disk::name(path) });
        let file = content.clone().map_or_else(|| disk::read(path, MAX_BYTES), Ok);
        let file = file.map_err(|error| unreadable(path, error))?;
        if file.size > MAX_BYTES {
            let message = format!("the manifests are larger than {MAX_BYTES} bytes; split them");
            return Err(Failure::new(Reason::LimitExceeded, message).at(origin));
        }
        // Values files and templates may lie among manifests, and are judged by the stacks that use them.
        let is_manifest = |text: &str| *is_named || text.contains("apiVersion");
        let text = match values::decode(&file.bytes, &origin) {
            Ok(text) if is_manifest(&text) => text,
            Err(error) if is_manifest(&String::from_utf8_lossy(&file.bytes)) => {
                return Err(error.into());
            }
            _ => return Ok(Vec::new()),
        };
        let separated = values::separate_json_values(&text);
        let yaml = separated.as_bytes();
        let documents = match self.surprises {
            Some(surprises) => {
                let hook = &mut surprises.watch(&origin, is_inline_value);
                values::parse_documents_with(yaml, origin.clone(), true, TREE_LIMITS, hook)
            }
            None => values::parse_documents(yaml, origin.clone(), true, TREE_LIMITS),
        };
        if !is_named && is_template_of_a_set(&text, documents.as_deref().ok()) {
            return Ok(Vec::new());
        }
        let mut manifests = Vec::new();
        for document in documents? {
            collect(&document, self.default_namespace, &mut manifests)?;
        }
        Ok(manifests)
    }
}

/// A chart's templates look like manifests, but are not YAML.
fn may_hold_manifests(path: &Path) -> bool {
    let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    !is_hidden && !path.join("Chart.yaml").is_file()
}

/// This tells whether a path in a manifest lies inside the `values` of a layer. No Secret has such
/// a path.
fn is_inline_value(path: &values::Path) -> bool {
    matches!(path.steps(), [Step::Key(spec), _, Step::Index(_), Step::Key(field), _, ..]
        if &**spec == "spec" && &**field == "values")
}

fn unreadable(path: &Path, error: impl std::fmt::Display) -> Failure {
    Failure::new(Reason::FileNotFound, format!("cannot read {}: {error}", disk::name(path)))
}

/// A set's template has tags, and either is no YAML without them or has one in an object's name or
/// namespace.
fn is_template_of_a_set(text: &str, documents: Option<&[Node]>) -> bool {
    let has_tag = |text: &str| Delimiters::Angles.occur_in(text);
    let Some(documents) = documents else {
        return has_tag(text) && !text.contains(names::VALUE_STACK_SET);
    };
    let metadata = documents.iter().filter_map(|document| document.get("metadata"));
    let mut address =
        metadata.flat_map(|metadata| [metadata.get("name"), metadata.get("namespace")]);
    address.any(|part| part.and_then(Node::as_str).is_some_and(has_tag))
}

fn collect(node: &Node, default_namespace: &str, into: &mut Vec<Manifest>) -> Result<(), Failure> {
    let text = |field| node.get(field).and_then(Node::as_str);
    let kind = text("kind").unwrap_or_default();
    if let Some(items) =
        node.get("items").and_then(Node::as_list).filter(|_| kind.ends_with("List"))
    {
        return items.iter().try_for_each(|item| collect(item, default_namespace, into));
    }
    let is_ours = text("apiVersion").is_some_and(|version| group_of(version) == names::GROUP);
    if is_ours && !is_known(kind) {
        let message = format!("{} has no kind {kind:?}; correct it", names::GROUP);
        return Err(Failure::new(Reason::InvalidSpec, message).at_line(&node.origin, node.line));
    }
    if [names::VALUE_STACK, names::VALUE_STACK_SET].contains(&kind) && !is_ours {
        let message = format!("set apiVersion to {}", names::API_VERSION);
        return Err(Failure::new(Reason::InvalidSpec, message).at_line(&node.origin, node.line));
    }
    let has_name = node.get("metadata").is_some_and(|metadata| metadata.get("name").is_some());
    if is_ours || has_name && !kind.is_empty() {
        let manifest =
            Manifest::new(node.to_json(), default_namespace, node.origin.clone(), node.line)?;
        into.push(Manifest { is_encrypted: sops::is_encrypted(node), ..manifest });
    }
    Ok(())
}

/// The usual kind is told without the cost of deriving every schema.
fn is_known(kind: &str) -> bool {
    static DEFINITIONS: LazyLock<Vec<Json>> = LazyLock::new(crd::all);
    kind == names::VALUE_STACK || DEFINITIONS.iter().any(|one| one["spec"]["names"]["kind"] == kind)
}
