//! The report says what moved, what did not and why, and what to do before pushing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::cli::manifests::address;
use crate::cli::style::{Palette, Tint, count};
use crate::workspace::repo::{Fate, Migration};

const RENOVATE: &str = r#""helm-values": {"managerFilePatterns": ["/(^|[/.])values\\.ya?ml$/"]}"#;

/// The files are not written yet.
pub fn write(migration: &Migration, directory: &Path, is_dry_run: bool) -> String {
    let mut alike: BTreeMap<(String, &Fate), Vec<&str>> = BTreeMap::new();
    for (cluster, id, fate) in &migration.releases {
        alike.entry((address(id), fate)).or_default().push(cluster);
    }
    let (mut moved, mut left) = (Vec::new(), Vec::new());
    for ((name, fate), clusters) in &alike {
        let name = format!("{name} in {}", clusters.join(", "));
        match fate {
            Fate::Moved(inline) => {
                moved.push(name);
                moved.extend(
                    inline.iter().map(|(path, why)| format!("  {path} stays inline: {why}")),
                );
            }
            Fate::Left(why) => left.push(format!("{name}: {why}")),
            Fate::Done => {}
        }
    }
    let staying = migration.staying.iter().map(|(place, why)| format!("{place}: {why}"));
    let shared =
        migration.shared.iter().map(|(id, namespaces)| format!("{id} with {}", list(namespaces)));
    let mut out = String::new();
    let palette = Palette::stdout();
    for (title, lines) in [
        (if is_dry_run { "Would move:" } else { "Moved:" }, moved),
        ("Left:", left),
        ("Patches that keep their values, which apply over the layers:", staying.collect()),
        ("Shared:", shared.collect()),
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
    for id in &migration.unshared {
        steps.push(format!("Run valfold with --shared-source-namespaces={}, since {id} has no manifest to share it in.", id.namespace));
    }
    if migration.values_files.iter().any(|path| path.ends_with(".values.yaml")) {
        steps.push(format!("If Renovate updates images, give it {RENOVATE}"));
    }
    steps
}

fn summary(migration: &Migration, directory: &Path, is_dry_run: bool) -> String {
    let tally =
        |is_it: fn(&Fate) -> bool| migration.releases.iter().filter(|it| is_it(&it.2)).count();
    let (moved, done) = (tally(|it| matches!(it, Fate::Moved(_))), tally(|it| *it == Fate::Done));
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
