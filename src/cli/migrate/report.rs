//! The report says what moved, what did not and why, and what to do before pushing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::cli::manifests::address;
use crate::cli::style::{Palette, Tint, count};
use crate::workspace::repo::{Migration, ReleaseResult};

const RENOVATE: &str = r#""helm-values": {"managerFilePatterns": ["/(^|[/.])values\\.ya?ml$/"]}"#;

/// The files are not written yet.
pub fn write(migration: &Migration, directory: &Path, is_dry_run: bool) -> String {
    let mut alike: BTreeMap<(String, &ReleaseResult), Vec<&str>> = BTreeMap::new();
    for (cluster, id, result) in &migration.releases {
        alike.entry((address(id), result)).or_default().push(cluster);
    }
    let (mut moved, mut reasons) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for ((name, result), clusters) in &alike {
        let name = format!("{name} in {}", clusters.join(", "));
        match result {
            ReleaseResult::Moved(inline) => {
                moved.push(name);
                moved.extend(
                    inline.iter().map(|(path, why)| format!("  {path} stays inline: {why}")),
                );
            }
            ReleaseResult::Left(why) => reasons.entry(why).or_default().push(name),
            ReleaseResult::Done => {}
        }
    }
    let left = reasons.iter().flat_map(|(why, names)| match &names[..] {
        [name] => vec![format!("{name}: {why}")],
        _ => [format!("For each of these, {why}:")]
            .into_iter()
            .chain(names.iter().map(|it| format!("  {it}")))
            .collect(),
    });
    let staying = migration.staying.iter().map(|(place, why)| format!("{place}: {why}"));
    let shared =
        migration.shared.iter().map(|(id, namespaces)| format!("{id} with {}", list(namespaces)));
    let mut out = String::new();
    let palette = Palette::stdout();
    for (title, lines) in [
        (if is_dry_run { "Would move:" } else { "Moved:" }, moved),
        ("Left:", left.collect()),
        ("Patches that keep their values, which apply over the layers:", staying.collect()),
        ("Shared:", shared.collect()),
        (
            "A release that you add later needs a stack to get:",
            Vec::from_iter(migration.wide_files.iter().cloned()),
        ),
        ("Before you push:", steps(migration)),
    ] {
        if !lines.is_empty() {
            out += &format!("{}\n", palette.paint(Tint::Strong, title));
            out.extend(
                lines.iter().map(|line| format!("  {}\n", palette.paint(Tint::Plain, line))),
            );
            out.push('\n');
        }
    }
    format!("{out}{}\n", palette.paint(Tint::Strong, &summary(migration, directory, is_dry_run)))
}

fn list(names: &BTreeSet<String>) -> String {
    Vec::from_iter(names.iter().map(String::as_str)).join(", ")
}

fn steps(migration: &Migration) -> Vec<String> {
    let mut steps = Vec::new();
    if !migration.without_valfold.is_empty() {
        steps.push(format!("valfold must be running in {}.", list(&migration.without_valfold)));
    }
    if migration.needs_webhook {
        steps.push(
            "valfold's webhook must be on, since a Kustomization's own patch becomes a layer."
                .to_owned(),
        );
    }
    for id in &migration.unshared {
        steps.push(format!("Run valfold with --shared-source-namespaces={}, since {id} has no manifest to share it in.", id.namespace));
    }
    if migration.values_files.iter().any(|path| path.ends_with(".values.yaml")) {
        steps.push(format!("If Renovate updates images, give it {RENOVATE}"));
    }
    steps
}

fn summary(migration: &Migration, directory: &Path, is_dry_run: bool) -> String {
    let tally = |is_it: fn(&ReleaseResult) -> bool| {
        migration.releases.iter().filter(|it| is_it(&it.2)).count()
    };
    let (moved, done) =
        (tally(|it| matches!(it, ReleaseResult::Moved(_))), tally(|it| *it == ReleaseResult::Done));
    let all = count(migration.releases.len(), "HelmRelease");
    let already = if done == 0 { String::new() } else { format!("; stacks already feed {done}") };
    if moved == 0 {
        return format!("Nothing to move in {all}{already}");
    }
    let lines = |text: &str| text.lines().count() as isize;
    let growth = migration.files.iter().map(|(path, text)| {
        lines(text.as_deref().unwrap_or_default())
            - lines(&std::fs::read_to_string(directory.join(path)).unwrap_or_default())
    });
    let (files, growth) = (count(migration.files.len(), "file"), growth.sum::<isize>());
    let (verb, end) = if is_dry_run {
        ("would move", "Nothing is written")
    } else {
        ("moved", "To undo it, run git checkout -f")
    };
    format!(
        "{moved} of {all} {verb} with the same values ({files}, {growth:+} lines){already}. {end}"
    )
}
