//! Ignore rules leave files out. Flux and Helm each have a dialect, and neither is Git's.

use std::str::Chars;

use crate::files::pattern::wildcard;

const GIT_FILES: &str = ".git/ .gitignore .gitmodules .gitattributes";
/// Flux applies these only as long as the source has no rule of its own.
const DEFAULTS: &str = "*.jpg *.jpeg *.gif *.png *.wmv *.flv *.tar.gz *.zip .github/ .circleci/ \
    .travis.yml .gitlab-ci.yml appveyor.yml .drone.yml cloudbuild.yaml codeship-services.yml \
    codeship-steps.yml **/.goreleaser.yml **/.sops.yaml **/.flux.yaml";

pub(super) enum Rules {
    Flux(Vec<Rule>),
    Helm(Vec<Rule>),
}

pub(super) struct Rule {
    /// The rule applies below this directory, which is empty or ends in a slash.
    directory: String,
    is_negated: bool,
    is_for_directories: bool,
    /// The rule's text is split at its slashes. A single part matches a name at any depth.
    parts: Vec<Part>,
}

enum Part {
    Empty,
    AnyDirectories,
    Name(Vec<Token>),
    Malformed,
}

enum Token {
    Star,
    OneOf { is_negated: bool, ranges: Vec<(char, char)> },
}

impl Rules {
    /// `files` holds each ignore file's directory and text, in rising precedence.
    pub fn of_flux(files: &[(String, String)], has_defaults: bool) -> Self {
        let own = files.iter().flat_map(|(directory, text)| {
            let lines = text.split('\n').map(|line| line.strip_suffix('\r').unwrap_or(line));
            lines.filter(|line| is_rule(line)).map(move |line| Rule::new(directory, line))
        });
        let has_own = own.clone().next().is_some();
        let defaults = GIT_FILES.split(' ').chain(DEFAULTS.split(' ').filter(|_| !has_own));
        let defaults = defaults.filter(|_| has_defaults).map(|line| Rule::new("", line));
        Self::Flux(defaults.chain(own).collect())
    }

    pub fn of_helm(text: &str) -> Self {
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        let lines = lines.filter(|line| is_rule(line)).chain(["templates/.?*"]);
        Self::Helm(lines.map(|line| Rule::new("", line)).collect())
    }

    pub fn exclude(&self, path: &str) -> bool {
        let names: Vec<&str> = path.split('/').collect();
        match self {
            // Unlike in Git, a later `!` rule brings back a file whose directory is excluded.
            Self::Flux(rules) => rules
                .iter()
                .rfind(|rule| path.starts_with(&rule.directory) && rule.matches_in_flux(&names))
                .is_some_and(|rule| !rule.is_negated),
            // For Helm, a `!` rule excludes whatever it does not match.
            Self::Helm(rules) => (1..=names.len()).any(|end| {
                let is_directory = end < names.len();
                let matches = |rule: &Rule| rule.matches_in_helm(&names[..end], is_directory);
                rules.iter().any(|rule| matches(rule) != rule.is_negated)
            }),
        }
    }
}

fn is_rule(line: &str) -> bool {
    !line.starts_with('#') && !line.trim().is_empty()
}

impl Rule {
    fn new(directory: &str, line: &str) -> Self {
        let text = line.strip_prefix('!').unwrap_or(line);
        let text = if text.ends_with("\\ ") { text } else { text.trim_end_matches(' ') };
        let path = text.strip_suffix('/').unwrap_or(text);
        let part = |part| match part {
            "" => Part::Empty,
            "**" if path.contains('/') => Part::AnyDirectories,
            _ if path.contains('/') && part.contains("**") => Part::Malformed,
            _ => tokens(part).map_or(Part::Malformed, Part::Name),
        };
        Self {
            directory: directory.to_owned(),
            is_negated: line.starts_with('!'),
            is_for_directories: text.ends_with('/'),
            parts: path.split('/').map(part).collect(),
        }
    }

    /// Flux lets `**` skip to the first name that fits the next part, and never tries a later one.
    fn matches_in_flux(&self, file: &[&str]) -> bool {
        let end = file.len() - usize::from(self.is_for_directories);
        let mut names = file[self.directory.matches('/').count()..end].iter();
        if let [part] = self.parts.as_slice() {
            return names.any(|name| part.matches(name));
        }
        let (mut may_skip, mut has_matched) = (false, false);
        for part in &self.parts {
            if let Part::Name(_) | Part::Malformed = part {
                let reach = if may_skip { usize::MAX } else { 1 };
                has_matched = names.by_ref().take(reach).any(|name| part.matches(name));
                if !has_matched {
                    return false;
                }
            }
            may_skip = matches!(part, Part::AnyDirectories);
        }
        has_matched
    }

    fn matches_in_helm(&self, names: &[&str], is_directory: bool) -> bool {
        let (parts, names) = match self.parts.as_slice() {
            [Part::Empty, anchored @ ..] => (anchored, names),
            alone @ [_] => (alone, &names[names.len() - 1..]),
            parts => (parts, names),
        };
        (is_directory || !self.is_for_directories)
            && parts.len() == names.len()
            && parts.iter().zip(names).all(|(part, name)| part.matches(name))
    }
}

impl Part {
    fn matches(&self, name: &str) -> bool {
        let Self::Name(tokens) = self else { return false };
        let fits = |token: &Token, letter: &char| {
            matches!(token, Token::OneOf { is_negated, ranges }
                if ranges.iter().any(|(low, high)| (low..=high).contains(&letter)) != *is_negated)
        };
        wildcard(tokens, &Vec::from_iter(name.chars()), |it| matches!(it, Token::Star), fits)
    }
}

/// The syntax is that of Go's `filepath.Match`, in which braces and `[!` are plain text.
fn tokens(pattern: &str) -> Option<Vec<Token>> {
    let (mut tokens, mut rest) = (Vec::new(), pattern.chars());
    let only = |letter| Token::OneOf { is_negated: false, ranges: vec![(letter, letter)] };
    while let Some(letter) = rest.next() {
        tokens.push(match letter {
            '*' => Token::Star,
            '?' => Token::OneOf { is_negated: true, ranges: Vec::new() },
            '[' => class(&mut rest)?,
            '\\' => only(rest.next()?),
            _ => only(letter),
        });
    }
    Some(tokens)
}

fn class(rest: &mut Chars) -> Option<Token> {
    let skip = |rest: &mut Chars, mark| rest.as_str().starts_with(mark) && rest.next().is_some();
    let member = |rest: &mut Chars| match rest.next()? {
        '-' | ']' => None,
        '\\' => rest.next(),
        letter => Some(letter),
    };
    let (is_negated, mut ranges) = (skip(rest, '^'), Vec::new());
    while ranges.is_empty() || !skip(rest, ']') {
        let low = member(rest)?;
        ranges.push((low, if skip(rest, '-') { member(rest)? } else { low }));
    }
    Some(Token::OneOf { is_negated, ranges })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flux_differs_from_git() {
        for (rule, path, is_excluded) in [
            ("{a,b}.yaml", "a.yaml", false),
            ("{a,b}.yaml", "{a,b}.yaml", true),
            ("[!x].yaml", "a.yaml", false),
            ("[!x].yaml", "x.yaml", true),
            ("[^x].yaml", "a.yaml", true),
            ("[a-].yaml", "a.yaml", false),
            ("**/a/b", "a/a/b", false),
            ("a/**", "a", true),
            ("/**", "a", false),
            ("a/b**", "a/b", false),
            ("a/*/", "a/b", false),
            ("a/*/", "a/b/c", true),
            ("\u{feff}a", "a", false),
        ] {
            let rules = Rules::of_flux(&[(String::new(), rule.into())], true);
            assert_eq!(rules.exclude(path), is_excluded, "{rule} {path}");
        }
    }
}
