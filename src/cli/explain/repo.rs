//! `valfold explain --repo` shows what each HelmRelease gets, and where each value came from.

use serde_json::{Value as Json, json};

use super::text::{WIDEST_COLUMN, as_block, block_header, override_note};
use super::{Args, located};
use crate::cli::repo::{ReleaseRef, describe};
use crate::cli::streams::{self, Output};
use crate::cli::style::{self, Palette, Tint, is_leaf};
use crate::cli::{Outcome, status};
use crate::values::{self, Node, Path, PathPattern, Step};
use crate::workspace::repo::{Release, Variable};

/// An entry is one place in the values. A collection's entry comes before those of its children.
struct Entry<'a> {
    path: Path,
    node: &'a Node,
    /// The latest comes first.
    overrode: Vec<&'a Node>,
    variables: Vec<Variable>,
}

pub fn run(args: &Args) -> Outcome {
    let repository = args.repo.open(&args.inputs)?;
    let key = args.key.as_ref();
    let work = |reference: &ReleaseRef, release: &Release| {
        let mut walk = Walk { reference, only: key, entries: Vec::new() };
        walk.children(&Path::default(), &release.values, &Vec::from_iter(&release.states));
        let is_set = key.is_none() || !walk.entries.is_empty();
        Ok(match args.output {
            Output::Text => (is_set, text(reference, release, &walk.entries), Json::Null),
            Output::Json => (is_set, String::new(), to_json(reference, release, &walk.entries)),
        })
    };
    args.repo.with_releases(&repository, true, work, |results, has_failures| {
        let shown = results.into_iter().map(|(_, result)| result).filter(|(is_set, ..)| *is_set);
        let (texts, jsons): (Vec<_>, Vec<_>) = shown.map(|(_, text, json)| (text, json)).unzip();
        match args.output {
            Output::Text => streams::print(&texts.join("\n")),
            Output::Json => streams::print_json(&Json::from_iter([("releases", jsons)])),
        }?;
        if let Some(key) = key.filter(|_| texts.is_empty() && !has_failures) {
            streams::warn(format_args!("no release gets {key}"));
        }
        Ok(status(has_failures, texts.is_empty()))
    })
}

struct Walk<'a> {
    reference: &'a ReleaseRef<'a>,
    only: Option<&'a PathPattern>,
    entries: Vec<Entry<'a>>,
}

fn is_same_place(a: &Node, b: &Node) -> bool {
    (&a.origin, a.line) == (&b.origin, b.line)
}

impl<'a> Walk<'a> {
    /// `earlier` has what stood at the parent's place in each state of the values.
    fn children(&mut self, path: &Path, parent: &'a Node, earlier: &[&'a Node]) {
        let keys = parent.as_map().into_iter().flat_map(|map| map.keys().cloned().map(Step::Key));
        let indexes = (0..parent.as_list().map_or(0, <[Node]>::len)).map(Step::Index);
        for (step, node) in keys.chain(indexes).zip(parent.children()) {
            let held = Vec::from_iter(earlier.iter().filter_map(|it| step.get(it)));
            self.visit(path.join(step), node, held);
        }
    }

    fn visit(&mut self, path: Path, node: &'a Node, mut held: Vec<&'a Node>) {
        let is_wanted = self.only.is_none_or(|only| only.covers(&path));
        if !is_wanted && !self.only.is_some_and(|only| only.reaches_below(&path)) {
            return;
        }
        // Maps merge, and anything else replaces what was there.
        let is_kept =
            |old: &Node| is_same_place(old, node) || old.as_map().and(node.as_map()).is_some();
        let mut overrode = Vec::new();
        for old in held.iter().copied().rev().filter(|old| !is_kept(old)) {
            if !overrode.iter().any(|known: &&Node| is_same_place(known, old)) {
                overrode.push(old);
            }
        }
        // Items are told by their indexes only while none comes or goes.
        let length = |it: &Node| it.as_list().map(<[Node]>::len);
        held.retain(|old| is_kept(old) && length(old) == length(node));
        let variables =
            if is_leaf(node) { self.reference.releases.variables(node) } else { Vec::new() };
        self.entries.push(Entry { path: path.clone(), node, overrode, variables });
        let count = self.entries.len();
        self.children(&path, node, &held);
        if !is_wanted && self.entries.len() == count {
            self.entries.pop();
        }
    }
}

fn text(reference: &ReleaseRef, release: &Release, entries: &[Entry]) -> String {
    let palette = Palette::stdout();
    let mut out = String::new();
    let mut header =
        |tint, line: String| out += &format!("{}\n", palette.paint(tint, line.trim_end()));
    header(
        Tint::Strong,
        format!("# {} in {}, applied by {}", reference.id, reference.cluster(), release.applier),
    );
    header(Tint::Faint, format!("#   chart: {} {}", release.chart.name, release.chart.version));
    release.left_out.keys().for_each(|gap| header(Tint::Yellow, format!("#   left out: {gap}")));

    let (mut rows, mut dashes) = (Vec::new(), 0);
    for entry @ Entry { path, node, .. } in entries {
        let (depth, notes) = (path.steps().len(), notes(entry));
        let key = match path.steps().last() {
            Some(Step::Key(key)) => format!("{}: ", values::spell(key)),
            _ => String::new(),
        };
        dashes += usize::from(key.is_empty());
        if key.is_empty() && notes.is_empty() {
            continue;
        }
        let paragraph = as_block(node);
        let value = match paragraph {
            Some(text) => block_header(text).to_owned(),
            None if is_leaf(node) => style::inline(node),
            None => String::new(),
        };
        let indent = "  ".repeat(depth - usize::from(!key.is_empty()) - dashes);
        let line = format!("{indent}{}{key}{value}", "- ".repeat(std::mem::take(&mut dashes)));
        rows.push((line.trim_end().to_owned(), notes, paragraph, "  ".repeat(depth - 1)));
    }
    let widths = rows.iter().map(|(line, ..)| line.chars().count());
    let column = widths.max().unwrap_or(0).min(WIDEST_COLUMN);
    for (line, notes, paragraph, indent) in rows {
        let mut notes = notes.iter().map(|(tint, note)| palette.paint(*tint, note));
        let line = style::printable(&line);
        out +=
            &notes.next().map_or(format!("{line}\n"), |note| format!("{line:column$}  {note}\n"));
        for text in paragraph.iter().flat_map(|text| text.split_terminator('\n')) {
            out += &if text.is_empty() { "\n".to_owned() } else { format!("{indent}  {text}\n") };
        }
        // The notes stand further left than a block of text, or they would be read as part of it.
        let margin = if paragraph.is_some() { indent.len() } else { column + 2 };
        out.extend(notes.map(|note| format!("{:margin$}{note}\n", "")));
    }
    if is_leaf(&release.values) { out + "{}\n" } else { out }
}

fn notes(Entry { node, overrode, variables, .. }: &Entry) -> Vec<(Tint, String)> {
    let own = (is_leaf(node) || !overrode.is_empty())
        .then(|| (Tint::Faint, format!("# {}", node.place())));
    let variables =
        describe(variables, 1).into_iter().map(|line| (Tint::Cyan, format!("# {line}")));
    let earlier = overrode.iter().map(|old| override_note(old, node, &old.place()));
    own.into_iter().chain(variables).chain(earlier).collect()
}

fn to_json(reference: &ReleaseRef, release: &Release, entries: &[Entry]) -> Json {
    fn variable(Variable { name, value, variables }: &Variable) -> Json {
        let mut json = value.as_ref().map_or(json!({}), located);
        json["name"] = name.as_str().into();
        json["variables"] = variables.iter().map(variable).collect();
        json
    }
    let value = |entry: &Entry| {
        let mut json = located(entry.node);
        json["path"] = entry.path.to_string().into();
        json["overrides"] = entry.overrode.iter().map(|old| located(old)).collect();
        json["variables"] = entry.variables.iter().map(variable).collect();
        json
    };
    let listed = entries.iter().filter(|entry| is_leaf(entry.node) || !entry.overrode.is_empty());
    let mut json = json!({
        "cluster": reference.cluster(),
        "namespace": reference.id.namespace,
        "name": reference.id.name,
        "appliedBy": release.applier.to_string(),
        "chart": release.chart.name,
        "version": release.chart.version,
        "leftOut": Vec::from_iter(release.left_out.keys()),
    });
    json["values"] = listed.map(value).collect();
    json
}
