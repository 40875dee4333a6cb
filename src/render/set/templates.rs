//! A set's templates, and the objects that they give for one row.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::Value as Json;

use super::{Expander, Generated, Identity, Lines, Written, marks, patterns, quoting};
use crate::api::syntax::{check_namespace, check_type};
use crate::api::{Failure, Meta, Reason, ResourcesFrom, ValueStack, names, tree_bytes};
use crate::render::template::Evaluator;
use crate::render::{choose, sops};
use crate::values::{Node, Origin};

/// This depth is well within what our JSON reader and the API server's take.
const DEEPEST: usize = 100;
/// The controller makes a tree of each object that it applies. A real one takes far less.
const LARGEST_TREE: u64 = 32 << 20;
/// What else an object's metadata has is the API server's to set.
const OWN_METADATA: [&str; 6] =
    ["name", "namespace", "labels", "annotations", "finalizers", "ownerReferences"];

pub(super) enum Template {
    Native(Node),
    Text(Bytes, Arc<Origin>),
}

impl Expander<'_> {
    pub(super) fn templates(&self) -> Result<Vec<Template>, Failure> {
        let resources = self.set.spec.resources.unpack()?;
        let inline = resources.iter().enumerate().map(|(index, json)| {
            let origin = self.origin(format!("spec.resources[{index}]"));
            match json.as_str() {
                Some(text) => Ok(Template::Text(text.to_owned().into(), origin)),
                None => self.node(json, &origin).map(Template::Native),
            }
        });
        let mut templates = inline.collect::<Result<Vec<_>, _>>()?;
        if let Some(from) = &self.set.spec.resources_from {
            templates
                .extend(self.template_files(from).map_err(|why| why.at("spec.resourcesFrom"))?);
        }
        Ok(templates)
    }

    fn template_files(&self, from: &ResourcesFrom) -> Result<Vec<Template>, Failure> {
        let (source, patterns) = (self.source(&from.source_ref)?, patterns(&from.files)?);
        let (name, most) = (source.id.seen_from(self.home()), self.engine.limits.max_files);
        let chosen = choose::files(source, &patterns, most);
        if let Some(pattern) = chosen.absent.first() {
            let message = format!("{name} has no file that matches {pattern}; correct files");
            return Err(Failure::new(Reason::FileNotFound, message));
        }
        if chosen.files.len() > most {
            let message =
                format!("more than {most} files match; narrow files, or raise --max-files");
            return Err(Failure::new(Reason::LimitExceeded, message));
        }
        let template = |(path, file): (&str, _)| {
            let origin = Arc::new(Origin { source: name.clone(), file: path.to_owned() });
            self.engine.check_size(file, &origin)?;
            Ok(Template::Text(file.bytes.clone(), origin))
        };
        chosen.files.into_iter().map(template).collect()
    }

    pub(super) fn generate(
        &self,
        evaluator: &mut Evaluator,
        templates: &[Template],
        identity: &Identity,
    ) -> Result<Vec<Generated>, Failure> {
        evaluator.guard = Some(quoting::fence);
        let mut documents = Vec::new();
        for template in templates {
            match template {
                Template::Native(node) => documents.push(evaluator.strings(node)?),
                Template::Text(text, at) => documents.extend(evaluator.documents(text, at, false)?),
            }
        }
        if let Some(sealed) = documents.iter().find(|node| sops::is_encrypted(node)) {
            let message = "a set does not decrypt; read this file in a layer of a stack instead";
            return Err(Failure::new(Reason::DecryptionFailed, message)
                .at_line(&sealed.origin, sealed.line));
        }
        let fenced: Vec<Json> = documents.iter().map(Node::to_json).collect();
        let read_as_templates = quoting::TemplateReads::of(&fenced);
        let finish = |(node, fenced): (&Node, &Json)| {
            let object = read_as_templates.unfence(fenced);
            let generated = object.and_then(|object| self.finish(object, node, identity));
            generated.map_err(|why| {
                Failure::new(Reason::TemplateFailed, why).at_line(&node.origin, node.line)
            })
        };
        documents.iter().zip(&fenced).map(finish).collect()
    }

    fn finish(&self, mut object: Json, node: &Node, row: &Identity) -> Result<Generated, String> {
        let text = |json: &Json| json.as_str().unwrap_or_default().to_owned();
        let (api_version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        check_type(&api_version, &kind).map_err(|why| format!("{why}; correct the template"))?;
        if depth(node) > DEEPEST {
            return Err(format!("the object is nested more than {DEEPEST} deep; flatten it"));
        }
        let is_secret = (api_version.as_str(), kind.as_str()) == ("v1", names::SECRET);
        let maps = ["metadata/labels", "metadata/annotations"].into_iter();
        for path in maps.chain(is_secret.then_some("stringData")) {
            if object
                .pointer(&format!("/{path}"))
                .is_some_and(|it| !it.is_object() && !it.is_null())
            {
                return Err(format!(
                    "{} is not a map; write it as key: value",
                    path.replace('/', ".")
                ));
            }
        }
        let Some(metadata) = object["metadata"].as_object_mut() else {
            return Err("the object has no metadata; give it a name".into());
        };
        metadata.retain(|field, value| OWN_METADATA.contains(&field.as_str()) && !value.is_null());
        metadata.entry("namespace").or_insert(self.home().into());
        let meta: Meta = serde_path_to_error::deserialize(&object["metadata"])
            .map_err(|why| format!("metadata.{} is not a string; add | string", why.path()))?;
        if matches!(meta.name.as_str(), "" | "." | "..") || meta.name.contains(['/', '%']) {
            return Err(format!("{:?} is not an object name; correct metadata.name", meta.name));
        }
        check_namespace(&meta.namespace)?;

        object.as_object_mut().and_then(|fields| fields.remove("status"));
        if is_secret {
            encode_string_data(&mut object)?;
        }
        marks::mark(&mut object, self.set, row);
        let json = object.to_string();
        if tree_bytes(json.as_bytes()) > LARGEST_TREE {
            return Err("the object is too large, or has too many values; split it".into());
        }
        let stack = (kind == names::VALUE_STACK).then(|| ValueStack::deserialize(&object).ok());
        let has_lines = self.lines == Lines::Keep && kind == names::VALUE_STACK;
        Ok(Generated {
            written: has_lines.then(|| Written(node.clone())),
            output_id: stack.flatten().map_or_else(|| meta.id(&kind), |it| it.output_id()),
            id: meta.id(&kind),
            api_version,
            origin: node.place(),
            hash: blake3::hash(json.as_bytes()).to_hex()[..32].to_owned(),
            json: json.into(),
        })
    }
}

fn depth(node: &Node) -> usize {
    1 + node.children().map(depth).max().unwrap_or(0)
}

/// The API server does not track `stringData`, so it could be neither repaired nor removed.
fn encode_string_data(secret: &mut Json) -> Result<(), String> {
    let plain = secret.as_object_mut().and_then(|fields| fields.remove("stringData"));
    for (key, value) in plain.iter().filter_map(Json::as_object).flatten() {
        let text =
            value.as_str().filter(|_| secret["data"].is_null() || secret["data"].is_object());
        let text = text.ok_or_else(|| format!("stringData.{key} is not a string; add | string"))?;
        secret["data"][key] = BASE64_STANDARD.encode(text).into();
    }
    Ok(())
}
