//! Keeps a row's text from becoming an expression, or YAML structure, in a stack.
//!
//! Where a piece of text lands is known only once the whole object is there. So each piece is
//! fenced as it is printed, and the fences are then replaced by what that place calls for.

use serde_json::Value as Json;

use crate::api::names;
use crate::render::template;

/// A noncharacter, which Unicode sets aside for a program's own use. Fences come in pairs.
const FENCE: char = '\u{fdd0}';

/// Fences a string that an expression yields. This is the evaluator's guard.
pub(super) fn fence(text: &str) -> Result<String, String> {
    if text.contains(FENCE) {
        return Err("an expression yields U+FDD0, which is no character; remove it".into());
    }
    Ok(format!("{FENCE}{text}{FENCE}"))
}

/// How a stack takes a string.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    Data,
    /// The string is a template that gives one value.
    Template,
    /// The string is a template that gives YAML text.
    TemplateFile,
    /// The string is YAML text, in which no quoting suits every place.
    Yaml,
    /// The string is a template to one layer, and perhaps data to another.
    Either,
    /// The string is part of another set, which evaluates it and may pass it on to a stack.
    InSet,
}

/// The sources that the template layers of a row's stacks read.
pub(super) struct TemplateReads {
    /// Each source is given by its kind and its name.
    named: Vec<(String, String)>,
    has_selector: bool,
}

impl TemplateReads {
    pub fn of(row: &[Json]) -> Self {
        let mut reads = Self { named: Vec::new(), has_selector: false };
        for spec in row.iter().filter(|object| is_stack(object)).map(|stack| field(stack, "spec")) {
            let layers = ["layers", "variables"].map(|name| field(spec, name).as_array());
            for layer in layers.into_iter().flatten().flatten().filter(|layer| is_template(layer)) {
                let source = field(layer, "sourceRef");
                reads.named.push((plain(field(source, "kind")), plain(field(source, "name"))));
                reads.has_selector |= !field(layer, "sourceSelector").is_null();
            }
        }
        reads
    }

    /// The object without its fences.
    pub fn unfence(&self, object: &Json) -> Result<Json, String> {
        let kind = plain(field(object, "kind"));
        let name = plain(field(field(object, "metadata"), "name"));
        let is_set = kind == names::VALUE_STACK_SET;
        let is_text_layer =
            kind == names::VALUE_LAYER && field(field(object, "spec"), "values").is_string();
        let is_read = [names::CONFIG_MAP, names::SECRET, names::VALUE_LAYER].contains(&&*kind)
            && (self.has_selector || self.named.contains(&(kind, name)));
        let is_stack = is_stack(object);
        fields(object, Use::Data, &|key, value| match key {
            "spec" if is_stack => fields(value, Use::Data, &|key, value| match (key, value) {
                ("layers" | "variables", Json::Array(layers)) => layers.iter().map(layer).collect(),
                _ => tree(value, Use::Data),
            }),
            "spec" if is_text_layer => tree(value, Use::Yaml),
            "spec" if is_set => tree(value, Use::InSet),
            "spec" | "data" | "stringData" if is_read => tree(value, Use::Either),
            _ => tree(value, Use::Data),
        })
    }
}

/// What a fenced key is in the finished object.
pub(super) fn bare(text: &str) -> String {
    text.replace(FENCE, "")
}

fn plain(json: &Json) -> String {
    bare(json.as_str().unwrap_or_default())
}

/// A key may come from the row too.
fn field<'a>(json: &'a Json, name: &str) -> &'a Json {
    let mut entries = json.as_object().into_iter().flatten();
    entries.find(|(key, _)| bare(key) == name).map_or(&Json::Null, |(_, value)| value)
}

fn is_stack(object: &Json) -> bool {
    plain(field(object, "kind")) == names::VALUE_STACK
}

fn is_template(layer: &Json) -> bool {
    *field(layer, "template") == true
}

fn layer(layer: &Json) -> Result<Json, String> {
    fields(layer, Use::Data, &|key, value| match key {
        "valuesFiles" if climbs_by_row(value) => {
            Err("a path with a row's text may not hold ..; write it from the root of the source"
                .into())
        }
        "valuesFiles" => tree(value, Use::Template),
        "values" if is_template(layer) && value.is_string() => tree(value, Use::TemplateFile),
        "values" if is_template(layer) => tree(value, Use::Template),
        "values" if value.is_string() => tree(value, Use::Yaml),
        _ => tree(value, Use::Data),
    })
}

/// A row's text must not lead a path out of the directory that the template names.
fn climbs_by_row(paths: &Json) -> bool {
    let mut paths = paths.as_array().into_iter().flatten().filter_map(Json::as_str);
    paths.any(|path| path.contains(FENCE) && bare(path).split('/').any(|part| part == ".."))
}

fn fields(
    json: &Json,
    keys: Use,
    convert: &dyn Fn(&str, &Json) -> Result<Json, String>,
) -> Result<Json, String> {
    let Json::Object(entries) = json else { return tree(json, keys) };
    let mut done = serde_json::Map::new();
    for (key, value) in entries {
        let key = string(key, keys)?;
        let value = convert(&key, value)?;
        if done.insert(key, value).is_some() {
            return Err("two keys come out equal; change one".into());
        }
    }
    Ok(done.into())
}

fn tree(json: &Json, usage: Use) -> Result<Json, String> {
    match json {
        Json::String(text) => string(text, usage).map(Json::String),
        Json::Array(items) => items.iter().map(|item| tree(item, usage)).collect(),
        Json::Object(_) => fields(json, usage, &|_, value| tree(value, usage)),
        _ => Ok(json.clone()),
    }
}

fn string(text: &str, usage: Use) -> Result<String, String> {
    if usage == Use::Data || !text.contains(FENCE) {
        return Ok(bare(text));
    }
    if usage == Use::Yaml {
        return Err(
            "a row's text would be parsed as YAML, since values is a string; write values \
                    as native YAML, or in a stack's layer with template: true"
                .into(),
        );
    }
    // The pieces alternate between the template's own text and a row's.
    let pieces: Vec<&str> = text.split(FENCE).collect();
    let own: Vec<&str> = pieces.iter().copied().step_by(2).collect();
    if !template::gaps_are_outside_tags(&own) {
        return Err(
            "a row's text would be inside a stack's tag or raw block, or follow a {; put it \
                    in the stack's variables, and use it from there"
                .into(),
        );
    }
    let piece = |(index, text): (usize, &&str)| match usage {
        _ if index.is_multiple_of(2) => Ok((*text).to_owned()),
        Use::TemplateFile => Ok(format!("{{{{ {} }}}}", Json::from(*text))),
        Use::Either if text.contains('{') => Err("a row's text has a {, and a stack reads this \
             object as a template; put the text in the stack's variables instead"
            .to_owned()),
        Use::InSet if text.contains(['{', '<']) => {
            Err("a row's text has a { or a <, and would be part \
             of another set; let that set read it through an axis instead"
                .to_owned())
        }
        _ => Ok(template::quote(text)),
    };
    pieces.iter().enumerate().map(piece).collect()
}
