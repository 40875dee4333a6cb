//! Reads a schema of any draft into a graph of subschemas, with Helm's meaning made explicit.

use std::collections::{BTreeSet, HashMap};

use jsonschema::Draft;
use regex::RegexBuilder;
use serde_json::{Map, Value as Json};

use super::draft;
use super::reference::{Resolver, Target};

/// A pattern that compiles to more than this is left unchecked.
pub const PATTERN_BYTES: usize = 16 << 20;

/// An `Id` is a subschema's position in the graph.
pub type Id = usize;
pub const ROOT: Id = 0;

#[derive(Default)]
pub struct Graph<'a> {
    pub subschemas: Vec<Subschema<'a>>,
    /// This has each pattern's translation, unless that is too large to compile.
    pub patterns: HashMap<&'a str, Option<String>>,
    /// These name the parts that cannot be checked here, and why.
    pub unchecked: BTreeSet<String>,
}

/// All keywords in a subschema are those of draft 2020-12.
#[derive(Default)]
pub struct Subschema<'a> {
    pub assertions: Map<String, Json>,
    pub edges: Vec<Edge<'a>>,
    pub kind: Kind,
    /// The author wrote the subschema in this draft.
    pub draft: Draft,
}

#[derive(Default, Clone, Copy, PartialEq)]
pub enum Kind {
    #[default]
    Plain,
    /// The schema is `false`.
    Never,
    /// The schema welcomes keys that it does not name.
    Open,
    MetaSchema,
    /// The schema stands for rules that only Helm can apply.
    Unchecked,
}

/// An edge says that a keyword applies another subschema.
pub struct Edge<'a> {
    pub keyword: &'a str,
    /// This is a key or a translated pattern, if the keyword holds a map.
    pub name: String,
    pub to: Id,
}

impl<'a> Graph<'a> {
    pub fn new(document: &'a Json) -> Result<Self, String> {
        let mut builder = Builder {
            graph: Self::default(),
            resolver: Resolver::new(document)?,
            ids: HashMap::new(),
            pending: Default::default(),
        };
        builder.id_of(Target::Local(document));
        while let Some((id, schema)) = builder.pending.pop_front() {
            builder.graph.subschemas[id] = builder.read(schema)?;
        }
        Ok(builder.graph)
    }
}

struct Builder<'a> {
    graph: Graph<'a>,
    resolver: Resolver<'a>,
    ids: HashMap<*const Json, Id>,
    pending: std::collections::VecDeque<(Id, &'a Json)>,
}

impl<'a> Builder<'a> {
    fn id_of(&mut self, target: Target<'a>) -> Id {
        let (id, mut subschema) = (self.graph.subschemas.len(), Subschema::default());
        match target {
            Target::Local(schema) => match *self.ids.entry(schema).or_insert(id) {
                known if known != id => return known,
                _ => self.pending.push_back((id, schema)),
            },
            Target::MetaSchema(url) => {
                subschema.assertions.insert("$ref".into(), url.into());
                subschema.kind = Kind::MetaSchema;
            }
            Target::Anything => {}
            Target::Unchecked(what) => {
                self.graph.unchecked.insert(what);
                subschema.kind = Kind::Unchecked;
            }
        }
        self.graph.subschemas.push(subschema);
        id
    }

    fn read(&mut self, schema: &'a Json) -> Result<Subschema<'a>, String> {
        let draft = self.resolver.draft_of(schema);
        let mut assertions = draft::assertions(schema, draft);
        let mut targets = Vec::new();
        let too_large = |pattern| {
            let what = format!("the pattern '{pattern}', which is too large to compile");
            ("allOf", String::new(), Target::Unchecked(what))
        };
        let pattern = schema["pattern"].as_str();
        if let Some(pattern) = pattern.filter(|_| !draft::is_bare_reference(schema, draft)) {
            match self.translate(pattern)? {
                Some(translation) => drop(assertions.insert("pattern".into(), translation.into())),
                None => targets.push(too_large(pattern)),
            }
        }
        let mut knows_other_keys = true;
        for (keyword, name, child) in draft::children(schema, draft) {
            let Some(keyword) = draft::applicator(schema, draft, keyword) else { continue };
            let key = match keyword {
                "patternProperties" => self.translate(name)?,
                _ => Some(name.into()),
            };
            knows_other_keys &= key.is_some();
            targets.push(
                key.map_or_else(|| too_large(name), |it| (keyword, it, Target::Local(child))),
            );
        }
        targets.retain(|(keyword, ..)| knows_other_keys || *keyword != "additionalProperties");
        for (keyword, since, applicator) in [
            ("$ref", Draft::Draft4, "$ref"),
            ("$recursiveRef", Draft::Draft201909, "allOf"),
            ("$dynamicRef", Draft::Draft202012, "allOf"),
        ] {
            if draft >= since && schema.get(keyword).is_some() {
                targets.push((applicator, String::new(), self.resolver.resolve(schema, keyword)?));
            }
        }
        let edge = |(keyword, name, target)| Edge { keyword, name, to: self.id_of(target) };
        let kind = match schema {
            Json::Bool(false) => Kind::Never,
            _ if schema["x-kubernetes-preserve-unknown-fields"] == true => Kind::Open,
            _ => Kind::Plain,
        };
        Ok(Subschema { assertions, edges: targets.into_iter().map(edge).collect(), kind, draft })
    }

    fn translate(&mut self, pattern: &'a str) -> Result<Option<String>, String> {
        if let Some(known) = self.graph.patterns.get(pattern) {
            return Ok(known.clone());
        }
        let translation = Some(draft::translate(pattern)?).filter(|translation| {
            RegexBuilder::new(translation).size_limit(PATTERN_BYTES).build().is_ok()
        });
        self.graph.patterns.insert(pattern, translation.clone());
        Ok(translation)
    }
}
