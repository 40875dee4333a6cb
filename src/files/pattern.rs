//! A pattern is an entry of `valuesFiles`: a path, a directory, or a glob of `*` and `**`.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::api::{Failure, Reason};

const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// A pattern is a normalised path in which only `*` and `**` are special. Its flag says whether
/// the content of its matches is wanted, or only their names.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pattern(Arc<str>, bool);

impl Pattern {
    pub fn new(text: &str) -> Result<Self, Failure> {
        let mut kept = Vec::new();
        for part in parts(text) {
            if part != ".." {
                kept.push(part);
                continue;
            }
            let problem = match kept.pop() {
                None => "leaves the source",
                Some(parent) if parent.contains('*') => "has .. after a *",
                Some(_) => continue,
            };
            let message = format!("{text:?} {problem}; write paths from the root of the source");
            return Err(Failure::new(Reason::InvalidSpec, message));
        }
        Ok(Self(kept.join("/").into(), true))
    }

    pub fn for_names(self) -> Self {
        Self(self.0, false)
    }

    pub fn opens_files(&self) -> bool {
        self.1
    }

    /// This estimates the bytes that it takes.
    pub fn weight(&self) -> u64 {
        (self.0.len() + 2 * size_of::<Self>()) as u64
    }

    /// A glob's worst case is its length times the path's, and so may count as several tries.
    pub(super) fn tries_for(&self, path_length: usize) -> u64 {
        const STEPS_PER_TRY: usize = 4096;
        (1 + usize::from(self.is_glob()) * self.0.len() * path_length / STEPS_PER_TRY) as u64
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_glob(&self) -> bool {
        self.0.contains('*')
    }

    /// Every match starts with this text.
    pub fn prefix(&self) -> &str {
        self.0.split('*').next().unwrap_or_default()
    }

    /// Every match has these among its [`index_keys`].
    pub(super) fn index_keys(&self) -> impl Iterator<Item = IndexKey> {
        let location = match directory_and_name(&self.0) {
            _ if !self.is_glob() => Some(self.as_str()),
            (directory, name) => (!directory.contains('*') && name != "**").then_some(directory),
        };
        let whole_words = words(&self.0).filter(|word| !word.contains('*'));
        location.map(IndexKey::location).into_iter().chain(whole_words.map(IndexKey::word))
    }

    /// A glob matches any file; a plain path matches itself or, as a directory, its values files.
    pub fn matches(&self, path: &str) -> bool {
        if let Some((_, ending)) = self.0.rsplit_once('*') {
            // A glob with few index keys is tried on many files, and most lack some of its fixed text.
            let has = |fixed: &str| path.contains(fixed.trim_matches('/'));
            if !path.ends_with(ending.trim_start_matches('/')) || !self.0.rsplit('*').all(has) {
                return false;
            }
            let pattern: Vec<&str> = self.0.split('/').collect();
            let path: Vec<&str> = path.split('/').collect();
            return wildcard(
                &pattern,
                &path,
                |part| *part == "**",
                |part, name| matches_name(part, name),
            );
        }
        path == &*self.0 || (directory_and_name(path).0 == &*self.0 && is_values_file(path))
    }

    /// This tells whether a layer means to take this match. Dotfiles and kustomization files
    /// configure other tools, so a directory or a name that starts with `*` passes over them, as in
    /// a shell.
    pub fn means(&self, path: &str) -> bool {
        let is_special = |name: &&str| name.starts_with('.') || KUSTOMIZATIONS.contains(name);
        let is_spelled =
            |name| parts(&self.0).any(|own| !own.starts_with('*') && matches_name(own, name));
        path.split('/').filter(is_special).all(is_spelled)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_empty() { "." } else { &self.0 })
    }
}

/// An index key is a hash of something in a path that a pattern can insist on. A collision only
/// adds a path to try.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct IndexKey(u32);

impl IndexKey {
    fn word(text: &str) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(text) as u32)
    }

    /// A location is the path itself, or the directory that holds it.
    fn location(path: &str) -> Self {
        Self(!Self::word(path).0)
    }
}

pub(super) fn index_keys(path: &str) -> impl Iterator<Item = IndexKey> {
    [path, directory_and_name(path).0]
        .map(IndexKey::location)
        .into_iter()
        .chain(words(path).map(IndexKey::word))
}

fn words(path: &str) -> impl Iterator<Item = &str> {
    path.split(['/', '.', '-', '_']).filter(|word| !word.is_empty())
}

fn parts(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|part| !matches!(*part, "" | "."))
}

pub fn directory_and_name(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// This drops `.` and empty parts. It returns `None` for a path that is absolute or holds `..`.
pub fn normalise(path: &str) -> Option<String> {
    let parts: Vec<&str> = parts(path).collect();
    (!path.starts_with('/') && !parts.contains(&"..")).then(|| parts.join("/"))
}

pub fn is_values_file(path: &str) -> bool {
    [".yaml", ".yml", ".json"].iter().any(|extension| path.ends_with(extension))
}

/// This tells whether `name` matches `pattern`, in which `*` stands for any text.
pub fn matches_name(pattern: &str, name: &str) -> bool {
    wildcard(pattern.as_bytes(), name.as_bytes(), |byte| *byte == b'*', |a, b| a == b)
}

/// The search returns only to the latest star, so no pattern takes exponential time.
pub fn wildcard<P, T>(
    pattern: &[P],
    text: &[T],
    is_star: impl Fn(&P) -> bool,
    same: impl Fn(&P, &T) -> bool,
) -> bool {
    let (mut in_pattern, mut in_text, mut latest_star) = (0, 0, None);
    while let Some(item) = text.get(in_text) {
        match (pattern.get(in_pattern), latest_star) {
            (Some(part), _) if is_star(part) => {
                in_pattern += 1;
                latest_star = Some((in_pattern, in_text));
            }
            (Some(part), _) if same(part, item) => {
                (in_pattern, in_text) = (in_pattern + 1, in_text + 1)
            }
            (_, Some((after_star, swallowed))) => {
                (in_pattern, in_text) = (after_star, swallowed + 1);
                latest_star = Some((in_pattern, in_text));
            }
            (_, None) => return false,
        }
    }
    pattern.iter().skip(in_pattern).all(is_star)
}

#[cfg(test)]
pub(super) mod tests {
    use fastrand::Rng;

    use super::*;

    fn random_text(random: &mut Rng, pieces: &[&str]) -> String {
        let part = |random: &mut Rng| -> String {
            (0..random.usize(1..3)).map(|_| *random.choice(pieces).unwrap()).collect()
        };
        (0..random.usize(1..4)).map(|_| part(random)).collect::<Vec<_>>().join("/")
    }

    pub fn random_path(random: &mut Rng) -> String {
        random_text(random, &["a", "b", "-", "a_", "é", ".yaml", "*"])
    }

    pub fn random_pattern(random: &mut Rng) -> Pattern {
        let text = random_text(random, &["a", "b", "-", "a_", "é", ".yaml", "*", "*", "**"]);
        Pattern::new(if random.u8(..50) == 0 { "." } else { &text }).unwrap()
    }

    #[test]
    fn only_stars_are_special() {
        for (pattern, path, expected) in [
            ("./a//b.yaml", "a/b.yaml", true),
            ("a/b/../*.yaml", "a/c.yaml", true),
            ("a/*.yaml", "a/b.yaml", true),
            ("a/*.yaml", "a/b/c.yaml", false),
            ("a/**/*.yaml", "a/c.yaml", true),
            ("a/**/*.yaml", "a/b/b/c.yaml", true),
            ("**/c.yaml", "c.yaml", true),
            ("a/**", "a/b/c.txt", true),
            ("**/a/b/**/*.yaml", "a/b/c.yaml", true),
            ("*/a/*.yaml", "a/b/c.yaml", false),
            ("a/", "a/b.json", true),
            ("a", "a/README.md", false),
            ("a", "a/b/c.yaml", false),
            (".", "c.yml", true),
            ("[ab]?*.yaml", "ax.yaml", false),
            ("[ab]?*.yaml", "[ab]?.yaml", true),
        ] {
            assert_eq!(Pattern::new(pattern).unwrap().matches(path), expected, "{pattern} {path}");
        }
        for text in ["a/../../b.yaml", "/../a", "a/*/../b.yaml", "**/.."] {
            assert!(Pattern::new(text).is_err(), "{text}");
        }
    }

    #[test]
    fn files_of_other_tools_are_meant_only_where_they_are_spelled() {
        for (pattern, path, expected) in [
            ("d", "d/.sops.yaml", false),
            ("d/*.sops.yaml", "d/.sops.yaml", false),
            ("d/*.sops.yaml", "d/db.sops.yaml", true),
            ("d/*.yaml", "d/kustomization.yaml", false),
            ("**/*.yaml", ".ci/a.yaml", false),
            (".config", ".config/a.yaml", true),
            (".config", ".config/.a.yaml", false),
            ("d/.*.yaml", "d/.a.yaml", true),
            ("*/kustomization.yaml", "d/kustomization.yaml", true),
        ] {
            assert_eq!(Pattern::new(pattern).unwrap().means(path), expected, "{pattern} {path}");
        }
    }
}
