//! A layer with its paths parsed, and what it must ask for.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::str::FromStr;
use std::sync::Arc;

use super::content::Contents;
use super::objects::Picker;
use super::template;
use super::{Need, substitute};
use crate::api::{
    self, Failure, Layer, ListStrategy, ObjectId, Position, Read, Reason, SourceKind, ValueStack,
    names,
};
use crate::files::Pattern;
use crate::values::{ListRule, Node, Origin, Path, PathPattern, Strategy, Value};

const NO_PATH: &str = "this gives no path; make it a string that is not empty, or a list of them";

pub(super) struct Prepared<'a> {
    pub spec: &'a Layer,
    pub position: Position,
    pub read: Option<Read>,
    pub source: Option<ObjectId>,
    pub from: Option<Path>,
    pub target: Option<Path>,
    pub allowed: Option<Vec<PathPattern>>,
    pub picker: Picker,
    /// Whether `patterns` must wait for the variables.
    pub is_computed: bool,
    pub patterns: Vec<Pattern>,
    /// The layers that read one source in one round share their need.
    pub need: Option<Rc<Need>>,
}

pub(super) fn prepare<'a>(
    stack: &ValueStack,
    layers: &'a [Layer],
    position: fn(usize) -> Position,
) -> Result<Vec<Prepared<'a>>, Failure> {
    let positions = (0..).map(position);
    (layers.iter().zip(positions))
        .map(|(layer, at)| Prepared::new(stack, layer, at).map_err(|failure| failure.in_layer(at)))
        .collect()
}

impl<'a> Prepared<'a> {
    pub fn new(stack: &ValueStack, spec: &'a Layer, position: Position) -> Result<Self, Failure> {
        check(stack, spec)?;
        let home = &stack.metadata.namespace;
        let is_computed = spec.values_files.iter().flatten().any(|file| is_computed(spec, file));
        let patterns = match &spec.values_files {
            Some(_) if is_computed => Vec::new(),
            Some(files) => files.iter().map(|file| Pattern::new(file)).collect::<Result<_, _>>()?,
            None => vec![Pattern::new(if spec.as_map { "*" } else { names::DEFAULT_KEY })?],
        };
        let read = spec.read(home);
        let (source, need) = match read.clone() {
            Some(Read::Source(id)) => (Some(id), None),
            Some(Read::Selection { kinds, namespace, selector }) => {
                (None, Some(Need::Selection { kinds, namespace, selector }))
            }
            Some(Read::Objects(objects)) => (None, Some(super::objects::need(&objects))),
            None => (None, None),
        };
        let objects = spec.objects.as_deref();
        let allowed = (spec.allowed_paths.as_ref())
            .map(|paths| paths.iter().map(|path| parse("allowedPaths", path)).collect());
        Ok(Self {
            spec,
            position,
            read,
            source,
            from: spec.from_path.as_deref().map(|path| parse("fromPath", path)).transpose()?,
            target: spec
                .target_path
                .as_deref()
                .map(|path| parse("targetPath", path))
                .transpose()?,
            allowed: allowed.transpose()?,
            picker: Picker::new(objects.and_then(|objects| objects.json_path.as_deref()))?,
            is_computed,
            patterns,
            need: need.map(Rc::new),
        })
    }

    /// Evaluates `valuesFiles`. An entry may give a path or a list of paths.
    pub fn compute_patterns(&mut self, contents: &mut Contents) -> Result<(), Failure> {
        let Contents { evaluator, variables, .. } = contents;
        evaluator.guard = Some(|text| match text.contains('*') {
            true => Err("an expression yields a *; write patterns in valuesFiles itself".into()),
            false => Ok(text.to_owned()),
        });
        // A path must be known, since the files that it names may hold anything.
        let lacks_variables = std::mem::take(&mut evaluator.lacks_variables);
        for (index, entry) in self.spec.values_files.iter().flatten().enumerate() {
            let file = format!("{}.valuesFiles[{index}]", self.position);
            let like = Node::empty_map(Arc::new(Origin { source: String::new(), file }));
            let failure = |message| Failure::new(Reason::TemplateFailed, message).at(&like.origin);
            let written = like.with_value(Value::String(entry.as_str().into()));
            let is_filled = self.spec.substitute && !template::is_template(entry);
            let result = match is_filled {
                true => substitute::strings(&written, variables)?,
                false => evaluator.strings(&written)?,
            };
            let stars = |text: &str| text.matches('*').count();
            if is_filled && result.as_str().map(stars) > Some(stars(entry)) && !result.secret {
                return Err(failure("a variable yields a *; write patterns in valuesFiles itself"));
            }
            if evaluator.read_secret || result.has_secret() {
                return Err(failure(
                    "a path may not depend on a secret, since paths are shown; use a public variable",
                ));
            }
            for path in result.as_list().unwrap_or(std::slice::from_ref(&result)) {
                let path = path.as_str().filter(|it| (1..=Layer::LONGEST_PATH).contains(&it.len()));
                let path = path.ok_or_else(|| failure(NO_PATH))?;
                if path.split('/').any(|part| part == "..") && is_computed(self.spec, entry) {
                    return Err(failure(
                        "a computed path may not hold ..; write it from the root of the source",
                    ));
                }
                self.patterns.push(Pattern::new(path).map_err(|why| why.at(&like.origin))?);
            }
            if self.patterns.len() > Layer::MOST_PATHS {
                return Err(failure("a layer takes at most 2000 paths; use a pattern"));
            }
        }
        (evaluator.guard, evaluator.lacks_variables) = (None, lacks_variables);
        Ok(())
    }
}

pub(super) fn is_computed(layer: &Layer, path: &str) -> bool {
    template::is_template(path) || layer.substitute && path.contains("${")
}

fn check(stack: &ValueStack, layer: &Layer) -> Result<(), Failure> {
    let (home, output) = (&stack.metadata.namespace, stack.output_id());
    let object = layer.objects.as_deref().filter(|objects| objects.api_version == "v1");
    let named = (layer.source_ref.as_ref().map(|source| source.id(home))).or_else(|| {
        let namespace = object?.namespace.as_ref().unwrap_or(home);
        Some(ObjectId::new(&object?.kind, namespace, object?.name.as_ref()?))
    });
    if named.as_ref() == Some(&output) {
        let message =
            format!("{} is this stack's own output; rename one of them", output.seen_from(home));
        return Err(Failure::new(Reason::DependencyCycle, message));
    }
    let has_keys = |kind| matches!(kind, SourceKind::ConfigMap | SourceKind::Secret);
    let message = if layer.as_map && layer.source_ref.as_ref().is_some_and(|s| !has_keys(s.kind)) {
        "asMap takes the keys of a ConfigMap or Secret; for a file's text use literal"
    } else if layer.template && layer.objects.is_some() {
        "objects are data, never templates; read them under variables and use them in a template"
    } else {
        return Ok(());
    };
    Err(Failure::new(Reason::InvalidSpec, message))
}

fn parse<T: FromStr<Err = String>>(field: &str, text: &str) -> Result<T, Failure> {
    text.parse().map_err(|message| Failure::new(Reason::InvalidSpec, message).at(field))
}

pub(super) fn list_rules(rules: &[api::ListRule]) -> Result<Vec<ListRule>, Failure> {
    let convert = |(index, rule): (usize, &api::ListRule)| {
        let strategy = match rule.strategy {
            ListStrategy::Replace => Strategy::Replace,
            ListStrategy::Append => Strategy::Append,
            ListStrategy::Prepend => Strategy::Prepend,
            ListStrategy::Merge => Strategy::Merge,
        };
        let path = parse(&format!("spec.lists[{index}].path"), &rule.path)?;
        Ok(ListRule { path, strategy, key: rule.key.clone() })
    };
    rules.iter().enumerate().map(convert).collect()
}

/// Gives each of these layers its need, one for each source, and returns them all.
pub(super) fn ask_together(mut layers: Vec<&mut Prepared>) -> Vec<Rc<Need>> {
    let mut wanted: HashMap<ObjectId, BTreeSet<Pattern>> = HashMap::new();
    for layer in &layers {
        if let Some(id) = &layer.source {
            wanted.entry(id.clone()).or_default().extend(layer.patterns.iter().cloned());
        }
    }
    let need = |(id, patterns): (ObjectId, BTreeSet<Pattern>)| {
        (id.clone(), Rc::new(Need::Source { id, patterns: patterns.into_iter().collect() }))
    };
    let needs: HashMap<ObjectId, Rc<Need>> = wanted.into_iter().map(need).collect();
    for layer in &mut layers {
        if let Some(id) = &layer.source {
            layer.need = needs.get(id).cloned();
        }
    }
    layers.iter().filter_map(|layer| layer.need.clone()).collect()
}
