//! The `sops` key says which values are encrypted and how they are authenticated.

use regex::RegexBuilder;

use super::invalid;
use crate::values::{Error, Node, Path, Step};

/// This limit keeps a file from spending much memory on its pattern.
const PATTERN_BYTES: usize = 1 << 20;

pub struct Metadata<'a> {
    pub mac: &'a Node,
    pub last_modified: &'a str,
    pub mac_only_encrypted: bool,
    /// There is no rule where comments decide, which the parser does not report.
    rule: Option<Rule<'a>>,
}

struct Rule<'a> {
    /// If this is false, the keys that match are the ones left in the clear.
    encrypts: bool,
    matches: Box<dyn Fn(&str) -> bool + 'a>,
}

impl<'a> Metadata<'a> {
    pub fn read(sops: &'a Node) -> Result<Self, Error> {
        let missing = |field| invalid(sops, format!("sops.{field} is missing; restore the file"));
        Ok(Self {
            mac: sops.get("mac").ok_or_else(|| missing("mac"))?,
            last_modified: text(sops, "lastmodified").ok_or_else(|| missing("lastmodified"))?,
            mac_only_encrypted: sops.get("mac_only_encrypted").and_then(Node::as_bool)
                == Some(true),
            rule: rule(sops),
        })
    }

    /// This tells whether sops would have encrypted the value at `path`, if that can be told.
    pub fn encrypts(&self, path: &Path) -> Option<bool> {
        let rule = self.rule.as_ref()?;
        Some(keys(path).any(&rule.matches) == rule.encrypts)
    }
}

/// sops leaves list indexes out of a path.
pub fn keys(path: &Path) -> impl Iterator<Item = &str> {
    path.steps().iter().filter_map(|step| match step {
        Step::Key(key) => Some(&**key),
        Step::Index(_) => None,
    })
}

fn text<'a>(sops: &'a Node, field: &str) -> Option<&'a str> {
    sops.get(field)?.as_str().filter(|text| !text.is_empty())
}

fn rule(sops: &Node) -> Option<Rule<'_>> {
    for (prefix, encrypts) in [("encrypted", true), ("unencrypted", false)] {
        if text(sops, &format!("{prefix}_comment_regex")).is_some() {
            return None;
        }
        if let Some(suffix) = text(sops, &format!("{prefix}_suffix")) {
            return Some(Rule { encrypts, matches: Box::new(move |key| key.ends_with(suffix)) });
        }
        if let Some(pattern) = text(sops, &format!("{prefix}_regex")) {
            let pattern = RegexBuilder::new(pattern).size_limit(PATTERN_BYTES).build().ok()?;
            return Some(Rule { encrypts, matches: Box::new(move |key| pattern.is_match(key)) });
        }
    }
    Some(Rule { encrypts: false, matches: Box::new(|key| key.ends_with("_unencrypted")) })
}
