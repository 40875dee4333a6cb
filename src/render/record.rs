//! What a stack read and skipped, for its status.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::api::{Input, InputSource, Read};
use crate::files::Pattern;

const FINGERPRINT_DIGITS: usize = 16;

/// What one layer looked for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Query {
    pub read: Read,
    pub patterns: Vec<Pattern>,
}

#[derive(Default)]
pub(super) struct Record {
    entries: Vec<Entry>,
    by_source: HashMap<InputSource, usize>,
}

#[derive(Default)]
pub(super) struct Entry {
    input: Input,
    contents: Vec<u8>,
}

impl Record {
    pub fn of(&mut self, source: &InputSource) -> &mut Entry {
        let index = *self.by_source.entry(source.clone()).or_insert(self.entries.len());
        if index == self.entries.len() {
            let input = Input { source: source.clone(), ..Input::default() };
            self.entries.push(Entry { input, contents: Vec::new() });
        }
        &mut self.entries[index]
    }

    /// The inputs come in the order of their first use.
    pub fn finish(self) -> Vec<Input> {
        self.entries.into_iter().map(Entry::finish).collect()
    }
}

impl Entry {
    /// Notes the revision, and returns whether it agrees with what was noted before.
    pub fn at_revision(&mut self, revision: &Option<String>) -> bool {
        let earlier = std::mem::replace(&mut self.input.revision, revision.clone());
        earlier.is_none() || earlier == *revision
    }

    pub fn found_by(&mut self, read: Option<&Read>) {
        if let Some(selector) = read.and_then(Read::selector) {
            self.input.selector = Some(selector.to_string());
        }
    }

    /// Adds to the fingerprint. It is never called for a Secret.
    pub fn hashed(&mut self, name: &str, content: blake3::Hash) {
        self.contents.extend(name.as_bytes().iter().chain(&[0]).chain(content.as_bytes()));
    }

    pub fn note(&mut self, name: &str, is_used: bool) {
        let names = if is_used { &mut self.input.files } else { &mut self.input.skipped };
        names.push(name.to_owned());
    }

    pub fn skipped(&mut self, name: impl ToString) {
        self.input.skipped.push(name.to_string());
    }

    fn finish(self) -> Input {
        let Self { mut input, contents } = self;
        for names in [&mut input.files, &mut input.skipped] {
            let mut seen = HashSet::new();
            names.retain(|name| seen.insert(name.clone()));
        }
        input.fingerprint = (!contents.is_empty())
            .then(|| blake3::hash(&contents).to_hex()[..FINGERPRINT_DIGITS].to_owned());
        input
    }
}
