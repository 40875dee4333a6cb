//! What Kubernetes allows in a name, a data key or a label.

use std::sync::LazyLock;

use regex::Regex;

use super::{Failure, Reason};

pub const NAME_PATTERN: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
pub const NAMESPACE_PATTERN: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
pub const KEY_PATTERN: &str = r"^\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*$";
const LABEL_PATTERN: &str = r"^[a-zA-Z0-9]([-._a-zA-Z0-9]*[a-zA-Z0-9])?$";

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

pub fn check_data_key(key: &str) -> Result<(), String> {
    KEY.check(key)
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
