//! Decides which sources a namespace may read in another.

use crate::api::{Failure, Meta, ObjectId, Reason, SourceKind, names};
use crate::files::pattern::matches_name;
use crate::render::sops::Keys;
use crate::render::{Answer, Inputs, Need, Source};

#[derive(Debug, Clone, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Access {
    /// Namespaces whose Flux sources every stack may read
    #[arg(long, value_name = "NAMESPACES", value_delimiter = ',')]
    pub shared_source_namespaces: Vec<String>,
    /// Refuse every source in another namespace, shared or not
    #[arg(long, value_name = "BOOL", action = clap::ArgAction::Set, num_args = 0..=1)]
    #[arg(require_equals = true, default_value_t = false, default_missing_value = "true")]
    pub no_cross_namespace_refs: bool,
}

impl Access {
    /// `meta` is `None` for an object that does not exist. The refusal does not tell the two apart.
    pub fn check(
        &self,
        reader_namespace: &str,
        id: &ObjectId,
        meta: Option<&Meta>,
    ) -> Result<(), Failure> {
        if self.allows(reader_namespace, id, meta) {
            return Ok(());
        }
        let alternative = if SourceKind::is_flux(&id.kind) {
            let component = " (the install's component share-flux-system does)";
            let component = if id.namespace == "flux-system" { component } else { "" };
            format!(", or add {} to --shared-source-namespaces{component}", id.namespace)
        } else {
            String::new()
        };
        let problem = format!("{id} is absent or not shared with the namespace {reader_namespace}");
        Err(self.refusal(reader_namespace, &id.namespace, &problem, &alternative))
    }

    /// This keeps those matches of a selector over `namespace` that the reader may see.
    pub fn visible(
        &self,
        reader_namespace: &str,
        namespace: &str,
        mut matches: Vec<Source>,
    ) -> Result<Vec<Source>, Failure> {
        matches.retain(|source| self.allows(reader_namespace, &source.id, Some(&source.meta)));
        if namespace == reader_namespace || !matches.is_empty() {
            return Ok(matches);
        }
        let problem = format!(
            "no match in the namespace {namespace} is shared with the namespace {reader_namespace}"
        );
        Err(self.refusal(reader_namespace, namespace, &problem, ""))
    }

    fn allows(&self, reader: &str, id: &ObjectId, meta: Option<&Meta>) -> bool {
        let in_shared_namespace =
            SourceKind::is_flux(&id.kind) && self.shared_source_namespaces.contains(&id.namespace);
        let shared = (meta.and_then(|meta| meta.annotation(names::SHARE_WITH)))
            .is_some_and(|list| list.split(',').any(|entry| matches_name(entry.trim(), reader)));
        id.namespace == reader || !self.no_cross_namespace_refs && (in_shared_namespace || shared)
    }

    fn refusal(&self, reader: &str, namespace: &str, problem: &str, alternative: &str) -> Failure {
        let message = if self.no_cross_namespace_refs {
            format!(
                "--no-cross-namespace-refs forbids reading the namespace {namespace}; use a source \
                 in {reader}"
            )
        } else {
            format!("{problem}; annotate it with {}: \"{reader}\"{alternative}", names::SHARE_WITH)
        };
        Failure::new(Reason::AccessDenied, message)
    }
}

/// Another namespace's Secret with an age key is shared for decryption only. Every read passes
/// through `inputs`, so this one check covers layers, selectors, variables and schemas. A set reads no Secret.
pub(super) fn refuse_shared_keys(inputs: &Inputs, home: &str) -> Result<(), Failure> {
    let read = inputs.iter().flat_map(|input| match input {
        (Need::Source { patterns, .. }, _) if patterns.is_empty() => &[],
        (_, Ok(Answer::Sources(found))) => found.as_slice(),
        _ => &[],
    });
    let keys = read.filter(|Source { id, files, .. }| {
        id.kind == names::SECRET && id.namespace != home && files.paths().any(Keys::reads)
    });
    let Some(id) = keys.map(|source| &source.id).min() else { return Ok(()) };
    let message = format!(
        "{id} holds an age key, so another namespace may name it only in spec.decryption; \
         keep values in a Secret of their own"
    );
    Err(Failure::new(Reason::AccessDenied, message))
}
