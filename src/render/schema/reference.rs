//! Finds what an `$id` names and where a `$ref` leads, by Helm's rules. It fetches nothing.

use std::collections::HashMap;
use std::ptr;

use jsonschema::Draft;
use serde_json::Value as Json;

use super::{draft, url};

/// Helm gives every schema this address.
const DOCUMENT: &str = "file:///values.schema.json";

pub enum Target<'a> {
    Local(&'a Json),
    /// The validator has the drafts' meta-schemas built in.
    MetaSchema(String),
    Anything,
    /// This names what cannot be checked here, and why.
    Unchecked(String),
}

/// A resource is the whole document, or a subschema that has an `$id`.
struct Resource<'a> {
    root: &'a Json,
    url: String,
    draft: Draft,
    anchors: HashMap<String, &'a Json>,
}

pub struct Resolver<'a> {
    document: &'a Json,
    resources: Vec<Resource<'a>>,
    by_url: HashMap<String, usize>,
    /// This has the resource of each subschema that has been checked.
    owners: HashMap<*const Json, usize>,
    /// This counts the resources that declare each dynamic anchor.
    dynamic_anchors: HashMap<&'a str, usize>,
}

impl<'a> Resolver<'a> {
    pub fn new(document: &'a Json) -> Result<Self, String> {
        let (by_url, owners, dynamic_anchors) = Default::default();
        let mut resolver =
            Self { document, resources: Vec::new(), by_url, owners, dynamic_anchors };
        resolver.add(document, None)?;
        Ok(resolver)
    }

    fn resource_of(&self, schema: &Json) -> &Resource<'a> {
        &self.resources[self.owners.get(&ptr::from_ref(schema)).copied().unwrap_or(0)]
    }

    pub fn draft_of(&self, schema: &Json) -> Draft {
        self.resource_of(schema).draft
    }

    /// Puts the place of `schema`, and then `pointer`, before a message.
    fn at(&self, schema: &Json, pointer: &str, problem: String) -> String {
        format!("at #{}{pointer}, {problem}", pointer_to(schema, self.document).unwrap_or_default())
    }

    /// Checks a schema and its subschemas, and records their `$id`s and anchors.
    fn add(&mut self, schema: &'a Json, parent: Option<usize>) -> Result<(), String> {
        if self.owners.contains_key(&ptr::from_ref(schema)) {
            return Ok(());
        }
        let owner = self.enter(schema, parent).map_err(|why| self.at(schema, "", why))?;
        self.owners.insert(schema, owner);
        let draft = self.resources[owner].draft;
        draft::check(schema, draft).map_err(|(pointer, why)| self.at(schema, &pointer, why))?;

        let dynamic = dynamic_anchor(schema, draft);
        dynamic.into_iter().for_each(|name| *self.dynamic_anchors.entry(name).or_default() += 1);
        let plain = match draft {
            Draft::Draft201909 | Draft::Draft202012 => schema["$anchor"].as_str().map(String::from),
            _ => draft::id(schema, draft).map(url::fragment).filter(|it| !is_pointer(it)),
        };
        for name in plain.into_iter().chain(dynamic.filter(|it| !it.is_empty()).map(String::from)) {
            let other = self.resources[owner].anchors.insert(name.clone(), schema);
            if other.is_some_and(|other| !ptr::eq(other, schema)) {
                return Err(self.at(
                    schema,
                    "",
                    format!("the anchor {name} is used a second time"),
                ));
            }
        }
        let mut children = draft::children(schema, draft).into_iter();
        children.try_for_each(|(_, _, child)| self.add(child, Some(owner)))
    }

    /// Returns the resource that the schema is in, which is a new one if it has an `$id`.
    fn enter(&mut self, schema: &'a Json, parent: Option<usize>) -> Result<usize, String> {
        let outer = parent.map(|parent| &self.resources[parent]);
        let (base, inherited) =
            outer.map_or((DOCUMENT, Draft::Draft202012), |it| (&it.url, it.draft));
        let id = |draft| draft::id(schema, draft)?.split('#').next().filter(|id| !id.is_empty());
        let draft = match schema["$schema"].as_str().map(|url| (url, draft::named(url))) {
            Some((_, Some((draft, _)))) if parent.is_none() || id(draft).is_some() => draft,
            Some((url, None)) if parent.is_none() => {
                return Err(format!("$schema is {url:?}; name a draft from 4 to 2020-12"));
            }
            _ => inherited,
        };
        if let (Some(parent), None) = (parent, id(draft)) {
            return Ok(parent);
        }
        let id = id(draft).unwrap_or_default();
        let url = url::join(base, id).ok_or_else(|| format!("the $id {id:?} is not a URL"))?;
        if self.by_url.insert(url.clone(), self.resources.len()).is_some() {
            return Err(format!("the $id {id:?} is used a second time"));
        }
        self.resources.push(Resource { root: schema, url, draft, anchors: HashMap::new() });
        Ok(self.resources.len() - 1)
    }

    /// Follows the reference that `schema` has under `keyword`.
    pub fn resolve(&mut self, schema: &'a Json, keyword: &str) -> Result<Target<'a>, String> {
        let written = &schema[keyword];
        let refuse =
            |this: &Self, why| this.at(schema, "", format!("the {keyword} {written} {why}"));
        let url = written.as_str().and_then(|it| url::join(&self.resource_of(schema).url, it));
        let url = url.ok_or_else(|| refuse(self, "is not a URL"))?;
        let fragment = url::fragment(written.as_str().unwrap_or_default());
        let known = if url == DOCUMENT { Some(0) } else { self.by_url.get(&url).copied() };
        let Some(mut owner) = known else {
            return external(&url, &fragment).ok_or_else(|| {
                refuse(
                    self,
                    "leads to a file, and Helm reads none from a chart; copy that part here",
                )
            });
        };
        let resource = &self.resources[owner];
        let target = match is_pointer(&fragment) {
            false => resource.anchors.get(&fragment).copied(),
            true => fragment.split('/').skip(1).try_fold(resource.root, |outer, token| {
                owner = self.owners.get(&ptr::from_ref(outer)).copied().unwrap_or(owner);
                outer.pointer(&format!("/{token}"))
            }),
        };
        let target = target.ok_or_else(|| refuse(self, "leads to nothing in the schema"))?;
        // A pointer may lead under a keyword that the draft does not know, such as `$defs` in draft 7.
        self.add(target, Some(owner))?;
        let is_dynamic =
            keyword != "$ref" && dynamic_anchor(target, self.draft_of(target)) == Some(&fragment);
        Ok(if is_dynamic { self.outermost(&fragment, target) } else { Target::Local(target) })
    }

    /// A dynamic reference leads to the outermost resource on the validator's way that has its anchor.
    fn outermost(&self, anchor: &str, nearest: &'a Json) -> Target<'a> {
        let top = &self.resources[0];
        match top.anchors.get(anchor).copied().unwrap_or(top.root) {
            found if dynamic_anchor(found, top.draft) == Some(anchor) => Target::Local(found),
            _ if self.dynamic_anchors.get(anchor) == Some(&1) => Target::Local(nearest),
            _ => Target::Unchecked(format!(
                "the dynamic reference #{anchor}, which has several targets"
            )),
        }
    }
}

/// Helm fetches a URL on the web, lets a URN allow anything, and fails on the rest.
fn external<'a>(url: &str, fragment: &str) -> Option<Target<'a>> {
    match (url.split_once(':')?.0, draft::named(url)) {
        (_, Some((_, url))) => {
            Some(Target::MetaSchema(format!("{url}#{}", url::escape(fragment.as_bytes(), ""))))
        }
        ("http" | "https", _) => {
            Some(Target::Unchecked(format!("{url}, since valfold fetches nothing")))
        }
        ("urn", _) if fragment.is_empty() => Some(Target::Anything),
        _ => None,
    }
}

/// Draft 2019-09 has one dynamic anchor, which has no name.
fn dynamic_anchor(schema: &Json, draft: Draft) -> Option<&str> {
    match draft {
        Draft::Draft201909 => (schema["$recursiveAnchor"] == true).then_some(""),
        Draft::Draft202012 => schema["$dynamicAnchor"].as_str(),
        _ => None,
    }
}

fn is_pointer(fragment: &str) -> bool {
    fragment.is_empty() || fragment.starts_with('/')
}

fn pointer_to(target: &Json, from: &Json) -> Option<String> {
    match from {
        _ if ptr::eq(target, from) => Some(String::new()),
        Json::Object(map) => map.iter().find_map(|(key, child)| {
            let rest = pointer_to(target, child)?;
            Some(format!("/{}{rest}", key.replace('~', "~0").replace('/', "~1")))
        }),
        Json::Array(list) => (list.iter().enumerate())
            .find_map(|(index, child)| Some(format!("/{index}{}", pointer_to(target, child)?))),
        _ => None,
    }
}
