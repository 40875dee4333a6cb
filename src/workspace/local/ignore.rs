//! Which of a checkout's files Flux would leave out of the artifact.

use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

const GIT_FILES: [&str; 4] = [".git/", ".gitignore", ".gitmodules", ".gitattributes"];
/// Flux applies these only as long as the source has no rule of its own.
const DEFAULTS: &str = "*.jpg *.jpeg *.gif *.png *.wmv *.flv *.tar.gz *.zip .github/ .circleci/ \
    .travis.yml .gitlab-ci.yml appveyor.yml .drone.yml cloudbuild.yaml codeship-services.yml \
    codeship-steps.yml .goreleaser.yml .sops.yaml .flux.yaml";

/// Runs of rules that all exclude or all include, each with its directory, the last run first.
pub(super) struct Rules(Vec<(PathBuf, Gitignore)>);

impl Rules {
    /// `files` are the texts of ignore files with their directories, in rising precedence.
    pub fn new(files: &[(&str, String)], has_defaults: bool) -> Self {
        let is_rule = |line: &&str| !line.starts_with('#') && !line.trim().is_empty();
        let own = (files.iter()).flat_map(|(directory, text)| {
            text.lines().filter(is_rule).map(move |line| (*directory, line))
        });
        let mut rules: Vec<(&str, &str)> = own.collect();
        if has_defaults {
            let defaults = DEFAULTS.split_whitespace().filter(|_| rules.is_empty());
            let first: Vec<_> =
                GIT_FILES.into_iter().chain(defaults).map(|rule| ("", rule)).collect();
            rules.splice(..0, first);
        }
        let runs =
            rules.chunk_by(|a, b| a.0 == b.0 && a.1.starts_with('!') == b.1.starts_with('!'));
        let compile = |run: &[(&str, &str)]| {
            let mut builder = GitignoreBuilder::new(".");
            for (_, rule) in run {
                // For Flux too, a malformed rule matches nothing.
                let _ = builder.add_line(None, rule);
            }
            Some((PathBuf::from(run.first()?.0), builder.build().ok()?))
        };
        Self(runs.rev().filter_map(compile).collect())
    }

    /// Unlike in Git, a later `!` rule brings back a file whose directory is excluded.
    pub fn excludes(&self, path: &str) -> bool {
        let verdict = self.0.iter().find_map(|(directory, run)| {
            let found = run
                .matched_path_or_any_parents(Path::new(path).strip_prefix(directory).ok()?, false);
            (!found.is_none()).then(|| found.is_ignore())
        });
        verdict.unwrap_or(false)
    }
}
