//! Flux hands a `valuesFrom` entry with a `targetPath` to Helm as `--set path=text`.

use std::str::Chars;
use std::sync::Arc;

use crate::values::{self, Node, Number, Path, Step, Value};

/// The result lists what the text sets, and is `None` if Helm refuses it. A comma starts another
/// `path=value`.
pub(super) fn parse(mut path: Path, node: &Node) -> Option<Vec<(Path, Node)>> {
    let text = node.as_str()?;
    let quoted = ['"', '\''].iter().any(|quote| text.starts_with(*quote) && text.ends_with(*quote));
    let mut rest = if quoted { text.trim_matches(['"', '\'']) } else { text }.chars();
    let scalar = |text: String| {
        node.with_value(match (text.to_ascii_lowercase().as_str(), text.parse()) {
            _ if quoted => Value::String(text.into()),
            ("true", _) => Value::Bool(true),
            ("false", _) => Value::Bool(false),
            ("null", _) => Value::Null,
            (_, Ok(n)) if text == "0" || !text.starts_with('0') => Value::Number(Number::Signed(n)),
            _ => Value::String(text.into()),
        })
    };
    let mut assignments = Vec::new();
    loop {
        if let Some(inside) = rest.as_str().strip_prefix('{') {
            rest = inside.chars();
            let (mut items, mut is_open) = (Vec::new(), true);
            while is_open {
                let (item, end) = read_until(&mut rest, &[',', '}']);
                is_open = end? == ',';
                items.push(scalar(item));
            }
            rest = rest.as_str().strip_prefix(',').unwrap_or(rest.as_str()).chars();
            assignments.push((path, node.with_value(Value::List(Arc::new(items)))));
        } else {
            assignments.push((path, scalar(read_until(&mut rest, &[',']).0)));
        }
        let key = rest.as_str();
        if read_until(&mut rest, &['=']).1.is_none() {
            // Helm drops a last key that ends in a dot, as in "Hello, world."
            let is_dropped = key.strip_suffix('.').is_some_and(|key| key.parse::<Path>().is_ok());
            return (key.is_empty() || is_dropped).then_some(assignments);
        }
        // Keys are shown, so a piece of a password must not become one.
        if node.secret {
            return None;
        }
        path = key[..key.len() - rest.as_str().len() - 1].parse().ok()?;
    }
}

/// The text loses its escapes, and comes with the mark that ended it.
fn read_until(rest: &mut Chars, marks: &[char]) -> (String, Option<char>) {
    let mut text = String::new();
    loop {
        match rest.next() {
            Some('\\') => text.extend(rest.next()),
            Some(letter) if !marks.contains(&letter) => text.push(letter),
            end => return (text, end),
        }
    }
}

/// Helm refuses a path that leads through a value of another type.
pub(super) fn assign(root: &mut Node, path: &Path, node: &Node) -> Option<()> {
    let mut held = Some(&*root);
    let is_empty_key =
        node.as_str() == Some("") && matches!(path.steps().last(), Some(Step::Key(_)));
    for (depth, steps) in path.steps().windows(2).enumerate() {
        let parent = held;
        held = parent.and_then(|parent| steps[0].get(parent));
        // Helm adds no list item for a key without a value, only the list.
        if is_empty_key && held.is_none() && matches!(steps[0], Step::Index(_)) {
            let list = parent.cloned().unwrap_or(node.with_value(Value::List(Arc::default())));
            let path = Path::from_iter(path.steps()[..depth].to_vec());
            return values::merge_at(root, &path, &list, &[]).ok();
        }
        match (&steps[0], &steps[1], held.map(|node| &node.value)) {
            (_, _, None) | (Step::Index(_), Step::Key(_), _) => {}
            (Step::Index(_), _, Some(Value::Null)) => {}
            (_, Step::Key(_), Some(Value::Map(_))) | (_, Step::Index(_), Some(Value::List(_))) => {}
            _ => return None,
        }
    }
    values::merge_at(root, path, node, &[]).ok()
}
