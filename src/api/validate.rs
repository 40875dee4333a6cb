//! The checks that the CRD makes, for the CLI, and those that a CRD cannot make.

use super::layer::{
    LITERAL_NEEDS_TARGET, NAME_OR_SELECTOR, NEEDLESS_FILES, ONE_ORIGIN, SECRET_AS_OBJECT,
    SELECTOR_NEEDS_LABELS,
};
use super::syntax::{
    check_data_key, check_label_key, check_label_value, check_name, check_namespace, check_type,
    invalid, require,
};
use super::{Failure, Layer, ListStrategy, ObjectsRef, SourceKind, SourceRef, ValueStack, names};

const MOST_ITEMS: usize = 256;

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
            check_name(account, None).map_err(invalid("spec.serviceAccountName"))?;
        }
        self.validate_output().map_err(invalid("spec.output"))
    }

    fn validate_output(&self) -> Result<(), String> {
        let output = &self.spec.output;
        check_name(&self.output_id().name, None)?;
        check_data_key(output.key())?;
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
        let has_files = self.values.is_none() && self.objects.is_none();
        let origins = [
            self.source_ref.is_some(),
            self.source_selector.is_some(),
            self.values.is_some(),
            self.objects.is_some(),
            has_files && self.reads_own_source(),
        ];
        require(origins.into_iter().filter(|set| *set).count() == 1, || ONE_ORIGIN)?;
        if let Some(files) = &self.values_files {
            require(has_files, || NEEDLESS_FILES)?;
            let fits = |file: &String| (1..=Self::LONGEST_PATH).contains(&file.chars().count());
            require(
                (1..=Self::MOST_PATHS).contains(&files.len()) && files.iter().all(fits),
                || {
                    let (most, longest) = (Self::MOST_PATHS, Self::LONGEST_PATH);
                    format!("valuesFiles takes 1 to {most} paths of 1 to {longest} characters")
                },
            )?;
        }
        require(!self.literal || self.target_path.is_some(), || LITERAL_NEEDS_TARGET)?;
        require(!(self.template && self.substitute), || "set either template or substitute")?;
        require(
            !(self.objects.is_some() && self.substitute),
            || "objects are data, and take no substitute",
        )?;
        require(!(self.literal && self.as_map), || "set either literal or asMap")?;
        require(
            has_files || !(self.literal || self.as_map),
            || "literal and asMap need sourceRef or sourceSelector",
        )?;
        if let Some(selector) = &self.source_selector {
            selector.namespace.as_deref().map_or(Ok(()), check_namespace)?;
            require(
                selector.kinds.iter().all(|kind| SourceKind::SELECTABLE.contains(kind)),
                || "sourceSelector.kinds takes ConfigMap, Secret and ValueLayer",
            )?;
            require(
                !(selector.match_labels.is_empty() && selector.match_expressions.is_empty()),
                || SELECTOR_NEEDS_LABELS,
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
        require(self.kind != names::SECRET || self.api_version != "v1", || SECRET_AS_OBJECT)?;
        self.namespace.as_deref().map_or(Ok(()), check_namespace)?;
        match (self.name.as_deref(), &self.selector) {
            (Some(name), None) => {
                require(!matches!(name, "" | "." | "..") && name.len() <= 253, || {
                    format!("{name:?} is not an object name")
                })
            }
            (None, Some(selector)) => selector.validate(),
            _ => Err(NAME_OR_SELECTOR.to_owned()),
        }
    }
}
