//! Paths lead into a tree, in the syntax of `helm --set`. Patterns match them.

use std::fmt::{self, Write};
use std::str::FromStr;

use smol_str::SmolStr;

use super::Node;

/// A path adds to the depth of what is put at it, so its length is bounded too.
const MAX_STEPS: usize = 200;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Step {
    Key(SmolStr),
    Index(usize),
}

/// A path looks like `a.b[0].example\.com/name`. The default is the root, which prints as nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Path(Vec<Step>);

/// A pattern is a path in which `*` or `[*]` is any one key or list item. `\*` is the key `*`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct PathPattern(Vec<Option<Step>>);

impl Step {
    pub fn get<'a>(&self, node: &'a Node) -> Option<&'a Node> {
        match self {
            Self::Key(key) => node.get(key),
            Self::Index(index) => node.as_list()?.get(*index),
        }
    }
}

impl Path {
    pub fn steps(&self) -> &[Step] {
        &self.0
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, step: Step) {
        self.0.push(step);
    }

    pub fn pop(&mut self) -> Option<Step> {
        self.0.pop()
    }

    pub fn join(&self, step: Step) -> Self {
        self.0.iter().cloned().chain([step]).collect()
    }

    pub fn get<'a>(&self, root: &'a Node) -> Option<&'a Node> {
        self.0.iter().try_fold(root, |node, step| step.get(node))
    }

    /// A sentence can use these words for any path, the root included.
    pub fn in_words(&self) -> String {
        if self.is_root() { "the top level".into() } else { self.to_string() }
    }
}

impl FromIterator<Step> for Path {
    fn from_iter<I: IntoIterator<Item = Step>>(steps: I) -> Self {
        Self(steps.into_iter().collect())
    }
}

impl PathPattern {
    pub fn matches(&self, path: &Path) -> bool {
        self.0.len() == path.0.len() && self.agrees_with(path)
    }

    /// This tells whether `path` is a match or lies inside one.
    pub fn covers(&self, path: &Path) -> bool {
        self.0.len() <= path.0.len() && self.agrees_with(path)
    }

    /// This tells whether a match could lie inside `path`.
    pub fn reaches_below(&self, path: &Path) -> bool {
        self.0.len() > path.0.len() && self.agrees_with(path)
    }

    fn agrees_with(&self, path: &Path) -> bool {
        self.0.iter().zip(&path.0).all(|(own, step)| own.as_ref().is_none_or(|own| own == step))
    }
}

impl FromStr for Path {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(read_steps(text, false)?.into_iter().flatten().collect())
    }
}

impl FromStr for PathPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        read_steps(text, true).map(Self)
    }
}

/// `None` is a wildcard.
fn read_steps(text: &str, wildcards: bool) -> Result<Vec<Option<Step>>, String> {
    let invalid = |why: &str| format!("'{text}' is not a path such as a.b[0].c: {why}");
    let mut steps = Vec::new();
    let mut rest = text;
    while !rest.is_empty() || steps.is_empty() {
        if steps.len() == MAX_STEPS {
            return Err(format!("a path has more than {MAX_STEPS} steps; shorten it"));
        }
        if let Some(inside) = rest.strip_prefix('[') {
            let (index, after) = inside.split_once(']').ok_or_else(|| invalid("a ] is missing"))?;
            steps.push(match index.parse() {
                Ok(index) => Some(Step::Index(index)),
                Err(_) if wildcards && index == "*" => None,
                Err(_) => return Err(invalid("an index is a whole number from 0 up")),
            });
            rest = after;
            continue;
        }
        if !steps.is_empty() {
            rest = rest.strip_prefix('.').ok_or_else(|| invalid("put a . or [ after ]"))?;
        }
        let (key, after) = read_key(rest).map_err(invalid)?;
        let is_wildcard = wildcards && key == "*" && rest.starts_with('*');
        steps.push((!is_wildcard).then(|| Step::Key(key.into())));
        rest = after;
    }
    Ok(steps)
}

fn read_key(text: &str) -> Result<(String, &str), &'static str> {
    let mut key = String::new();
    let mut chars = text.chars();
    while !chars.as_str().starts_with(['.', '[']) {
        match chars.next() {
            Some('\\') => key.push(chars.next().ok_or("it ends in a backslash")?),
            Some('=' | ',') => return Err("put a backslash before = and ,"),
            Some(c) => key.push(c),
            None => break,
        }
    }
    if key.is_empty() { Err("a key is empty") } else { Ok((key, chars.as_str())) }
}

fn write_step(f: &mut fmt::Formatter<'_>, position: usize, step: Option<&Step>) -> fmt::Result {
    let dot = if position == 0 { "" } else { "." };
    match step {
        None => write!(f, "{dot}*"),
        Some(Step::Index(index)) => write!(f, "[{index}]"),
        Some(Step::Key(key)) if key.is_empty() => write!(f, "{dot}\"\""),
        Some(Step::Key(key)) if &**key == "*" => write!(f, "{dot}\\*"),
        Some(Step::Key(key)) => {
            f.write_str(dot)?;
            key.chars().try_for_each(|c| match c {
                '.' | '[' | '\\' | '=' | ',' => write!(f, "\\{c}"),
                // Paths go into logs and onto terminals, where these would act.
                c if c.is_control() => write!(f, "{}", c.escape_default()),
                c => f.write_char(c),
            })
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(at, step)| write_step(f, at, Some(step)))
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(at, step)| write_step(f, at, step.as_ref()))
    }
}
