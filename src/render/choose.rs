//! Decides which sources and files a layer takes, and in what order.

use std::collections::HashSet;

use super::Source;
use crate::api::{Failure, Reason, SourceKind, names};
use crate::files::{File, Pattern};

const DEFAULT_ORDER: i64 = 50;
/// A message lists this many of an object's keys.
const KEYS_SHOWN: usize = 5;

#[derive(Default)]
pub(super) struct Chosen<'a> {
    pub files: Vec<(&'a str, &'a File)>,
    /// These patterns match nothing.
    pub absent: Vec<&'a Pattern>,
}

/// A named file applies where it is named, and any other where it first matches. The search stops
/// once it has more than `most` files.
pub(super) fn files<'a>(source: &'a Source, patterns: &'a [Pattern], most: usize) -> Chosen<'a> {
    let named = |pattern: &Pattern| source.files.entry(pattern.as_str());
    let mut taken: HashSet<&str> =
        patterns.iter().filter_map(named).map(|(path, _)| path).collect();
    let mut chosen = Chosen::default();
    for pattern in patterns {
        if let Some((path, file)) = named(pattern).filter(|_| !pattern.is_glob()) {
            chosen.files.push((path, file));
            continue;
        }
        let is_meant = |path: &str| !SourceKind::is_flux(&source.id.kind) || pattern.means(path);
        let mut matches =
            source.files.matching(pattern).filter(|(path, _)| is_meant(path)).peekable();
        if matches.peek().is_none() {
            chosen.absent.push(pattern);
        }
        let room = most.saturating_add(1).saturating_sub(chosen.files.len());
        chosen.files.extend(matches.filter(|(path, _)| taken.insert(path)).take(room));
    }
    chosen
}

/// The order is by the annotation `valfold.dev/order`, then name, then kind.
pub(super) fn in_order<'a>(
    sources: impl Iterator<Item = &'a Source>,
    home: &str,
) -> Result<Vec<&'a Source>, Failure> {
    let mut sources: Vec<&Source> = sources.collect();
    sources.sort_by_key(|source| (&source.id.name, &source.id.kind));
    let rank = |source: &'a Source| {
        let order = source.meta.annotation(names::ORDER).map_or(Ok(DEFAULT_ORDER), str::parse);
        order.map(|order| (order, source)).map_err(|_| {
            let message = format!("set {} to a whole number, such as \"60\"", names::ORDER);
            Failure::new(Reason::InvalidValues, message).at(source.id.seen_from(home))
        })
    };
    let mut ranked = sources.into_iter().map(rank).collect::<Result<Vec<_>, _>>()?;
    ranked.sort_by_key(|(order, _)| *order);
    Ok(ranked.into_iter().map(|(_, source)| source).collect())
}

pub(super) fn not_found(source: &Source, pattern: &Pattern, home: &str) -> Failure {
    let name = source.id.seen_from(home);
    let advice = "correct valuesFiles, or set optional: true";
    let message = if SourceKind::is_flux(&source.id.kind) {
        let lacks = if pattern.is_glob() { "no file that matches" } else { "no file" };
        let revision = source.revision.as_ref().map(|at| format!(" at {at}")).unwrap_or_default();
        let note = if source.id.kind == SourceKind::HelmChart.as_str() {
            "A chart's files are under its top directory, as in <chart>/values.yaml, and Helm leaves \
             out what .helmignore matches"
        } else {
            "Flux leaves out symlinks, what its ignore rules match (.sourceignore, spec.ignore), what \
             is outside sparseCheckout or prefix, and submodules without recurseSubmodules. A packaged chart's files are under its top directory"
        };
        format!("{name} has {lacks} {pattern}{revision}; {advice}. {note}")
    } else if source.files.paths().len() == 0 || source.files.matching(pattern).next().is_some() {
        let empty =
            if pattern.is_glob() { "every key".into() } else { format!("the key {pattern}") };
        format!("{empty} of {name} is absent or blank; fill it in, or set optional: true")
    } else {
        let mut keys: Vec<&str> = source.files.paths().take(KEYS_SHOWN).collect();
        keys.extend((source.files.paths().len() > KEYS_SHOWN).then_some("..."));
        format!("{name} has no key {pattern} (it has [{}]); {advice}", keys.join(", "))
    };
    Failure::new(Reason::FileNotFound, message)
}
