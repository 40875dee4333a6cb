//! Knows what each draft of JSON Schema means by its keywords, and which schemas it allows.

use std::sync::OnceLock;

use jsonschema::Draft::{self, Draft4, Draft6, Draft7, Draft201909, Draft202012};
use jsonschema::Validator;
use serde_json::{Map, Value as Json, json};

use super::format::{FORMATS, is_uri_reference};
use super::pattern;

const META_SCHEMAS: [(Draft, &str); 5] = [
    (Draft4, "http://json-schema.org/draft-04/schema"),
    (Draft6, "http://json-schema.org/draft-06/schema"),
    (Draft7, "http://json-schema.org/draft-07/schema"),
    (Draft201909, "https://json-schema.org/draft/2019-09/schema"),
    (Draft202012, "https://json-schema.org/draft/2020-12/schema"),
];

/// These keywords hold subschemas, from the given draft on.
const CONTAINERS: [(Draft, &str); 5] = [
    (Draft4, "definitions properties patternProperties dependencies additionalProperties"),
    (Draft4, "not allOf anyOf oneOf items additionalItems"),
    (Draft6, "propertyNames contains"),
    (Draft7, "if then else"),
    (Draft201909, "$defs dependentSchemas unevaluatedProperties unevaluatedItems contentSchema"),
];

/// These keywords judge a value without a subschema, from the given draft on.
const ASSERTIONS: [(Draft, &str); 5] = [
    (Draft4, "type enum multipleOf maximum exclusiveMaximum minimum exclusiveMinimum"),
    (Draft4, "maxLength minLength maxItems minItems uniqueItems"),
    (Draft4, "maxProperties minProperties required"),
    (Draft6, "const"),
    (Draft201909, "maxContains minContains dependentRequired"),
];

fn lists(table: &[(Draft, &str)], draft: Draft, keyword: &str) -> bool {
    table.iter().any(|(since, words)| draft >= *since && words.split(' ').any(|it| it == keyword))
}

fn is_container(draft: Draft, keyword: &str) -> bool {
    lists(&CONTAINERS, draft, keyword) || draft >= Draft202012 && keyword == "prefixItems"
}

/// Says whether the keyword holds its subschemas by name.
pub fn holds_map(keyword: &str) -> bool {
    const MAPS: &str =
        "definitions $defs properties patternProperties dependencies dependentSchemas";
    MAPS.split(' ').any(|it| it == keyword)
}

/// Finds the draft whose meta-schema is at `url`, and its usual URL. Helm takes either scheme.
pub fn named(url: &str) -> Option<(Draft, &'static str)> {
    let name = url.trim_start_matches("http://").trim_start_matches("https://");
    match name.trim_end_matches('#') {
        "json-schema.org/schema" => META_SCHEMAS.last().copied(),
        name => META_SCHEMAS.into_iter().find(|it| it.1.split("://").nth(1) == Some(name)),
    }
}

/// Up to draft 7, a `$ref` switches off the keywords beside it.
pub fn is_bare_reference(schema: &Json, draft: Draft) -> bool {
    draft <= Draft7 && schema.get("$ref").is_some()
}

pub fn id(schema: &Json, draft: Draft) -> Option<&str> {
    let keyword = if draft == Draft4 { "id" } else { "$id" };
    schema[keyword].as_str().filter(|_| !is_bare_reference(schema, draft))
}

/// Lists each subschema with its keyword, and with its name if the keyword holds a map.
pub fn children(schema: &Json, draft: Draft) -> Vec<(&str, &str, &Json)> {
    let mut children = Vec::new();
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        let keyword = keyword.as_str();
        match value {
            _ if !is_container(draft, keyword) => {}
            Json::Object(map) if holds_map(keyword) => {
                children.extend(map.iter().map(|(name, child)| (keyword, name.as_str(), child)));
            }
            Json::Array(list) => children.extend(list.iter().map(|child| (keyword, "", child))),
            child => children.push((keyword, "", child)),
        }
    }
    children.retain(|(_, _, child)| child.is_object() || child.is_boolean());
    children
}

/// Returns the keyword by which draft 2020-12 applies the same subschemas, if they apply at all.
pub fn applicator<'a>(schema: &Json, draft: Draft, keyword: &'a str) -> Option<&'a str> {
    let is_tuple = schema["items"].is_array();
    match keyword {
        _ if is_bare_reference(schema, draft) => None,
        "definitions" | "$defs" | "contentSchema" => None,
        "then" | "else" if schema["if"].is_null() || schema["if"] == (keyword == "else") => None,
        "items" if is_tuple => Some("prefixItems"),
        "additionalItems" => is_tuple.then_some("items"),
        _ => Some(keyword),
    }
}

/// Returns the keywords that need no subschema, in the terms of draft 2020-12, but for `pattern`.
pub fn assertions(schema: &Json, draft: Draft) -> Map<String, Json> {
    let mut assertions = Map::new();
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        let value = match keyword.as_str() {
            // Helm checks `const` before it follows the reference.
            keyword if is_bare_reference(schema, draft) && keyword != "const" => continue,
            "exclusiveMaximum" if value == true => schema["maximum"].clone(),
            "exclusiveMinimum" if value == true => schema["minimum"].clone(),
            "exclusiveMaximum" | "exclusiveMinimum" if value == false => continue,
            "format" if draft <= Draft7 && FORMATS.iter().any(|it| value == it.0) => value.clone(),
            "dependencies" => {
                let keys = value.as_object().into_iter().flatten().filter(|it| it.1.is_array());
                keys.map(|(key, required)| (key.clone(), required.clone())).collect()
            }
            keyword if lists(&ASSERTIONS, draft, keyword) => value.clone(),
            _ => continue,
        };
        assertions.insert(keyword.clone(), value);
    }
    assertions
}

/// Checks one schema, without its subschemas, since those may follow other drafts.
/// An error has a JSON pointer from the schema, and what is wrong there.
pub fn check(schema: &Json, draft: Draft) -> Result<(), (String, String)> {
    check_with_meta_schema(&without_children(schema, draft), draft)?;
    // Helm's meta-schemas keep draft 4's demand for distinct options up to draft 7.
    if let Some(options) = schema.get("enum").filter(|_| draft <= Draft7) {
        check_with_meta_schema(&json!({"enum": options}), Draft4)?;
    }
    for keyword in ["$id", "$ref"] {
        if draft >= Draft6 && schema[keyword].as_str().is_some_and(|it| !is_uri_reference(it)) {
            return Err((format!("/{keyword}"), format!("{} is not a URL", schema[keyword])));
        }
    }
    if let Some(pattern) = schema["pattern"].as_str() {
        translate(pattern).map_err(|why| ("/pattern".into(), why))?;
    }
    let keys = schema["patternProperties"].as_object().filter(|_| draft >= Draft7);
    for (pattern, _) in keys.into_iter().flatten() {
        translate(pattern).map_err(|why| ("/patternProperties".into(), why))?;
    }
    Ok(())
}

pub fn translate(pattern: &str) -> Result<String, String> {
    pattern::translate(pattern)
        .map_err(|why| format!("Helm refuses the pattern '{pattern}': {why}"))
}

fn check_with_meta_schema(schema: &Json, draft: Draft) -> Result<(), (String, String)> {
    static VALIDATORS: [OnceLock<Option<Validator>>; 5] = [const { OnceLock::new() }; 5];
    let found = META_SCHEMAS.iter().zip(&VALIDATORS).find(|(meta, _)| meta.0 == draft);
    let validator = found.and_then(|((_, url), cell)| {
        let options =
            || jsonschema::options().offline().with_draft(draft).should_validate_formats(false);
        cell.get_or_init(|| options().build(&json!({"$ref": url})).ok()).as_ref()
    });
    let Some(Err(error)) = validator.map(|it| it.validate(schema)) else { return Ok(()) };
    let pointer = error.instance_path().to_string();
    let value = match schema.pointer(&pointer) {
        Some(Json::Object(_)) | None => "the map".into(),
        Some(Json::Array(_)) => "the list".into(),
        Some(scalar) => scalar.to_string(),
    };
    let problem = match error.kind().keyword() {
        "anyOf" => format!("JSON Schema does not allow {value} here"),
        _ => error.masked_with(value).to_string(),
    };
    Err((pointer, problem))
}

fn without_children(schema: &Json, draft: Draft) -> Json {
    let Json::Object(keywords) = schema else { return schema.clone() };
    let blank = |child: &Json| if child.is_object() { json!({}) } else { child.clone() };
    let copy = |keyword: &str, value: &Json| match value {
        // Helm's meta-schema for draft 6 says nothing of `examples`.
        _ if keyword == "examples" && draft == Draft6 => json!([]),
        _ if !is_container(draft, keyword) => value.clone(),
        Json::Object(map) if holds_map(keyword) => {
            map.iter().map(|(name, child)| (name.clone(), blank(child))).collect()
        }
        Json::Array(list) => list.iter().map(blank).collect(),
        child => blank(child),
    };
    keywords.iter().map(|(keyword, value)| (keyword.clone(), copy(keyword, value))).collect()
}
