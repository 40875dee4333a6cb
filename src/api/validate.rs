//! The checks that the CRD makes, for the CLI, and those that a CRD cannot make.

use std::sync::LazyLock;

use regex::Regex;

use super::{
    Failure, Layer, ListStrategy, ObjectsRef, Reason, SourceKind, SourceRef, ValueStack, names,
};

pub const NAME_PATTERN: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
pub const NAMESPACE_PATTERN: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
pub const KEY_PATTERN: &str = r"^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$";
const LABEL_PATTERN: &str = r"^[a-zA-Z0-9]([-._a-zA-Z0-9]*[a-zA-Z0-9])?$";
const MOST_ITEMS: usize = 256;

struct Syntax {
    what: &'static str,
    longest: usize,
    pattern: LazyLock<Regex>,
}

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns above are valid")
}

static NAME: Syntax =
    Syntax { what: "object name", longest: 253, pattern: LazyLock::new(|| compile(NAME_PATTERN)) };
static NAMESPACE: Syntax = Syntax {
    what: "namespace",
    longest: 63,
    pattern: LazyLock::new(|| compile(NAMESPACE_PATTERN)),
};
static KEY: Syntax =
    Syntax { what: "data key", longest: 253, pattern: LazyLock::new(|| compile(KEY_PATTERN)) };
static LABEL: Syntax =
    Syntax { what: "label", longest: 63, pattern: LazyLock::new(|| compile(LABEL_PATTERN)) };

impl Syntax {
    fn check(&self, text: &str) -> Result<(), String> {
        let Self { what, longest, pattern } = self;
        require(text.len() <= *longest, || {
            format!("the {what} may have at most {longest} characters")
        })?;
        require(pattern.is_match(text), || {
            format!("{text:?} is not a valid {what}; it must match {}", pattern.as_str())
        })
    }
}

pub fn require<M: Into<String>>(holds: bool, message: impl FnOnce() -> M) -> Result<(), String> {
    if holds { Ok(()) } else { Err(message().into()) }
}

pub fn check_name(name: &str, namespace: Option<&str>) -> Result<(), String> {
    NAME.check(name)?;
    namespace.map_or(Ok(()), |namespace| NAMESPACE.check(namespace))
}

pub fn check_namespace(namespace: &str) -> Result<(), String> {
    NAMESPACE.check(namespace)
}

pub fn check_type(api_version: &str, kind: &str) -> Result<(), String> {
    check_label_key(api_version).map_err(|_| format!("{api_version:?} is not an apiVersion"))?;
    LABEL.check(kind).map_err(|_| format!("{kind:?} is not a kind"))
}

pub fn check_label_key(key: &str) -> Result<(), String> {
    match key.split_once('/') {
        Some((prefix, name)) => NAME.check(prefix).and_then(|()| LABEL.check(name)),
        None => LABEL.check(key),
    }
}

pub fn check_label_value(value: &str) -> Result<(), String> {
    if value.is_empty() { Ok(()) } else { LABEL.check(value) }
}

pub(super) fn invalid(field: impl std::fmt::Display) -> impl FnOnce(String) -> Failure {
    move |message| Failure::new(Reason::InvalidSpec, message).at(field)
}

impl ValueStack {
    pub fn validate(&self) -> Result<(), Failure> {
        let spec = &self.spec;
        check_name(&self.metadata.name, Some(&self.metadata.namespace))
            .map_err(invalid("metadata"))?;
        require(!spec.layers.is_empty(), || "a stack needs a layer")
            .map_err(invalid("spec.layers"))?;
        for (field, length) in [
            ("spec.layers", spec.layers.len()),
            ("spec.variables", spec.variables.len()),
            ("spec.lists", spec.lists.len()),
            ("spec.triggers", spec.triggers.len()),
        ] {
            require(length <= MOST_ITEMS, || format!("at most {MOST_ITEMS} items are allowed"))
                .map_err(invalid(field))?;
        }
        for (field, layers) in [("layers", &spec.layers), ("variables", &spec.variables)] {
            for (index, layer) in layers.iter().enumerate() {
                layer.validate().map_err(invalid(format_args!("spec.{field}[{index}]")))?;
            }
        }
        for (index, rule) in spec.lists.iter().enumerate() {
            require(
                (rule.strategy == ListStrategy::Merge) == rule.key.is_some(),
                || "the strategy merge needs a key, and no other takes one",
            )
            .map_err(invalid(format_args!("spec.lists[{index}]")))?;
        }
        for (index, trigger) in spec.triggers.iter().enumerate() {
            check_name(&trigger.name, trigger.namespace.as_deref())
                .map_err(invalid(format_args!("spec.triggers[{index}]")))?;
        }
        if let Some(keys) = spec.decryption.as_ref().map(|decryption| &decryption.secret_ref) {
            check_name(&keys.name, keys.namespace.as_deref())
                .map_err(invalid("spec.decryption.secretRef"))?;
        }
        if let Some(schema) = &spec.schema {
            schema.source_ref.validate().map_err(invalid("spec.schema.sourceRef"))?;
        }
        if let Some(account) = &spec.service_account_name {
            NAME.check(account).map_err(invalid("spec.serviceAccountName"))?;
        }
        self.validate_output().map_err(invalid("spec.output"))
    }

    fn validate_output(&self) -> Result<(), String> {
        let output = &self.spec.output;
        NAME.check(&self.output_id().name)?;
        KEY.check(output.key())?;
        output.labels.values().try_for_each(|value| check_label_value(value))?;
        output.labels.keys().chain(output.annotations.keys()).try_for_each(|key| {
            check_label_key(key)?;
            let ours = [names::STACK, names::DIGEST, names::TOKEN, names::MANAGED];
            require(!ours.contains(&key.as_str()), || format!("valfold sets {key}; remove it"))
        })
    }
}

impl Layer {
    fn validate(&self) -> Result<(), String> {
        let has_files = self.source_ref.is_some() || self.source_selector.is_some();
        let origins = [
            self.source_ref.is_some(),
            self.source_selector.is_some(),
            self.values.is_some(),
            self.objects.is_some(),
        ];
        require(
            origins.into_iter().filter(|set| *set).count() == 1,
            || "set exactly one of sourceRef, sourceSelector, values and objects",
        )?;
        if let Some(files) = &self.values_files {
            require(has_files, || "valuesFiles needs sourceRef or sourceSelector")?;
            let fits = |file: &String| (1..=4096).contains(&file.chars().count());
            require(
                (1..=2000).contains(&files.len()) && files.iter().all(fits),
                || "valuesFiles takes 1 to 2000 paths of 1 to 4096 characters",
            )?;
        }
        require(!self.literal || self.target_path.is_some(), || "literal needs targetPath")?;
        require(!(self.literal && self.as_map), || "set either literal or asMap")?;
        require(
            has_files || !(self.literal || self.as_map),
            || "literal and asMap need sourceRef or sourceSelector",
        )?;
        if let Some(selector) = &self.source_selector {
            selector.namespace.as_deref().map_or(Ok(()), |name| NAMESPACE.check(name))?;
            require(
                selector.kinds.iter().all(|kind| SourceKind::SELECTABLE.contains(kind)),
                || "sourceSelector.kinds takes ConfigMap, Secret and ValueLayer",
            )?;
            require(
                !(selector.match_labels.is_empty() && selector.match_expressions.is_empty()),
                || "sourceSelector needs matchLabels or matchExpressions",
            )?;
            selector.labels().validate()?;
        }
        self.source_ref.as_ref().map_or(Ok(()), SourceRef::validate)?;
        self.objects.as_deref().map_or(Ok(()), ObjectsRef::validate)
    }
}

impl SourceRef {
    pub fn validate(&self) -> Result<(), String> {
        check_name(&self.name, self.namespace.as_deref())
    }
}

impl ObjectsRef {
    pub fn validate(&self) -> Result<(), String> {
        check_type(&self.api_version, &self.kind)?;
        require(
            self.kind != names::SECRET || self.api_version != "v1",
            || "read a Secret with sourceRef or sourceSelector, which keep it secret",
        )?;
        self.namespace.as_deref().map_or(Ok(()), |namespace| NAMESPACE.check(namespace))?;
        match (self.name.as_deref(), &self.selector) {
            (Some(name), None) => {
                require(!matches!(name, "" | "." | "..") && name.len() <= 253, || {
                    format!("{name:?} is not an object name")
                })
            }
            (None, Some(selector)) => selector.validate(),
            _ => Err("set either name or selector".to_owned()),
        }
    }
}
