//! A set's spec and inputs become rows of objects.

mod axes;
pub mod marks;
mod opened;
mod quoting;
mod templates;
mod written;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::inputs::one_source;
use super::template::{Delimiters, Evaluator};
use super::{Engine, Inputs, Need, Source, objects};
use crate::api::{
    Failure, ObjectId, Place, Reason, SourceRef, ValueStackSet, group_of, tree_bytes,
};
use crate::files::Pattern;
use crate::values::{Map, Node, Origin};
use axes::Item;
use templates::Template;
pub use written::Written;

/// What all objects of a set may take together, as JSON.
const MOST_BYTES: usize = 64 << 20;
/// After this many rows have run into a limit, the fault is the template's and not theirs.
const MOST_RUNAWAY_ROWS: usize = 5;

/// What tells a row from the others across changes of its content, by axis. An axis whose item
/// has nothing of the sort is left out.
pub type Identity = BTreeMap<String, String>;

/// An object's API group and address, which hold for every version of its kind.
pub type Address = (String, ObjectId);

#[derive(Serialize, Deserialize)]
pub struct Row {
    /// Status shows the row by this name: `app=web, region=eu`.
    pub name: String,
    pub identity: Identity,
    pub objects: Result<Vec<Generated>, Failure>,
    /// The objects from which the `collect` axes took something, such as `Service/web`. Only the
    /// first row lists them. One that drops out changes the rows without removing any.
    pub collected: Vec<String>,
}

impl Row {
    /// This estimates the bytes that the controller holds for the row, its watches included.
    pub fn weight(&self) -> u64 {
        const PER_ITEM: usize = 1024;
        let objects = match &self.objects {
            Ok(objects) => objects.iter().map(|it| it.json.len() + PER_ITEM).sum(),
            Err(failure) => failure.message.len(),
        };
        let names = self.identity.values().chain(&self.collected).chain([&self.name]);
        (objects + PER_ITEM + names.map(|it| it.len() + size_of::<String>()).sum::<usize>()) as u64
    }
}

/// Whether to remember where each value of a stack was written, which takes a tree for each.
#[derive(Clone, Copy, PartialEq)]
pub enum Lines {
    Keep,
    Drop,
}

#[derive(Serialize, Deserialize)]
pub struct Generated {
    pub api_version: String,
    /// The object is in the set's namespace if the template names none.
    pub id: ObjectId,
    /// What releases name in `valuesFrom` to get its values: a stack's output, or itself.
    pub output_id: ObjectId,
    /// Where its template starts.
    pub origin: String,
    pub hash: String,
    /// Only a stack has this, and only under [`Lines::Keep`].
    #[serde(skip)]
    pub written: Option<Written>,
    /// The object is held as text, which takes a tenth of a tree's memory.
    json: Box<str>,
}

impl Generated {
    pub fn object(&self) -> Json {
        serde_json::from_str(&self.json).unwrap_or_default()
    }

    pub fn tree_bytes(&self) -> u64 {
        tree_bytes(self.json.as_bytes())
    }

    pub fn address(&self) -> Address {
        (group_of(&self.api_version).to_owned(), self.id.clone())
    }

    pub fn place(&self) -> Place {
        let (kind, namespace) = (self.id.kind.clone(), self.id.namespace.clone());
        Place { api_version: self.api_version.clone(), kind, namespace }
    }
}

/// What to read first. Of the files of an axis, this asks for no more than the names.
pub fn needs(set: &ValueStackSet) -> Result<Vec<Need>, Failure> {
    needs_opening(set, |_| Ok(false))
}

/// Everything that [`expand`] reads, if the templates in `inputs` show that to be more than they have.
pub fn more_needs(set: &ValueStackSet, inputs: &Inputs) -> Result<Option<Vec<Need>>, Failure> {
    let home = &set.metadata.namespace;
    let all = needs_opening(set, |axis| opened::uses_content(&set.spec, home, inputs, axis))?;
    let is_known = |need| inputs.contains_key(need);
    Ok((!all.iter().all(is_known)).then_some(all))
}

/// Each source is asked for once, and so at one revision.
fn needs_opening(
    set: &ValueStackSet,
    opens: impl Fn(&str) -> Result<bool, Failure>,
) -> Result<Vec<Need>, Failure> {
    set.validate()?;
    let mut wanted: BTreeMap<ObjectId, BTreeSet<Pattern>> = BTreeMap::new();
    let mut want = |source: &SourceRef, paths: &[String], suffix: &str, opens: bool| {
        let paths: Vec<String> = paths.iter().map(|path| format!("{path}{suffix}")).collect();
        let patterns =
            patterns(&paths)?.into_iter().map(|it| if opens { it } else { it.for_names() });
        wanted.entry(source.id(&set.metadata.namespace)).or_default().extend(patterns);
        Ok::<_, Failure>(())
    };
    let mut needs = Vec::new();
    for axis in &set.spec.matrix {
        needs.extend(axis.objects.iter().map(|wanted| objects::need(&wanted.reference)));
        axis.files
            .iter()
            .try_for_each(|of| want(&of.source_ref, &of.paths, "", opens(&axis.name)?))?;
        axis.directories
            .iter()
            .try_for_each(|of| want(&of.source_ref, &of.paths, "/**/*", false))?;
    }
    set.spec.resources_from.iter().try_for_each(|it| want(&it.source_ref, &it.files, "", true))?;
    let source = |(id, patterns)| Need::Source { id, patterns: Vec::from_iter(patterns) };
    needs.extend(wanted.into_iter().map(source));
    Ok(needs)
}

/// Fails as a whole only where no row can be trusted.
pub fn expand(
    set: &ValueStackSet,
    inputs: &Inputs,
    engine: &Engine,
    lines: Lines,
) -> Result<Vec<Row>, Failure> {
    let expander = Expander { set, inputs, engine, lines };
    let axes = set.spec.matrix.iter().enumerate().map(|(index, axis)| {
        expander.items(axis).map_err(|failure| failure.at(format_args!("spec.matrix[{index}]")))
    });
    let axes = axes.collect::<Result<Vec<_>, _>>()?;
    let templates = expander.templates()?;
    let count = axes.iter().map(Vec::len).fold(1, usize::saturating_mul);
    if count > engine.limits.max_rows {
        let message = format!(
            "the matrix has {count} rows, more than {}; narrow an axis, or raise --max-rows",
            engine.limits.max_rows
        );
        return Err(Failure::new(Reason::LimitExceeded, message));
    }

    let (mut rows, mut bytes, mut runaways) = (Vec::<Row>::new(), 0, 0);
    for number in 0..count {
        let Some(row) = expander.row(&combination(&axes, number), &templates) else {
            continue;
        };
        match &row.objects {
            Ok(objects) => bytes += objects.iter().map(|object| object.json.len()).sum::<usize>(),
            Err(failure) if failure.reason == Reason::LimitExceeded => {
                runaways += 1;
                if runaways > MOST_RUNAWAY_ROWS {
                    return Err(failure.clone().at(format_args!("row {} and others", row.name)));
                }
            }
            Err(_) => {}
        }
        if bytes > MOST_BYTES {
            let message = format!("the set's objects take over {MOST_BYTES} bytes; split the set");
            return Err(Failure::new(Reason::LimitExceeded, message));
        }
        rows.push(row);
    }
    if let Some(first) = rows.first_mut() {
        first.collected = axes.into_iter().flatten().flat_map(|item| item.collected).collect();
    }
    fail_conflicting_rows(&mut rows, &set.metadata.namespace);
    Ok(rows)
}

/// The last axis varies fastest.
fn combination(axes: &[Vec<Item>], mut number: usize) -> Vec<&Item> {
    let mut items = Vec::new();
    for axis in axes.iter().rev() {
        items.push(&axis[number % axis.len()]);
        number /= axis.len();
    }
    items.reverse();
    items
}

/// No order of rows is better than another, so all rows that make the same object fail.
fn fail_conflicting_rows(rows: &mut [Row], home: &str) {
    let mut claims: HashMap<Address, usize> = HashMap::new();
    let mut lost = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        for object in row.objects.iter().flatten() {
            let Some(earlier) = claims.insert(object.address(), index) else { continue };
            for (loser, rival) in [(earlier, index), (index, earlier)] {
                let name = object.id.seen_from(home);
                let message = match loser == rival {
                    true => format!("this row makes {name} twice; rename one"),
                    false => format!(
                        "the row {} makes {name} too; put the item of every axis into its name",
                        rows[rival].name
                    ),
                };
                lost.push((loser, Failure::new(Reason::OutputConflict, message)));
            }
        }
    }
    for (index, failure) in lost {
        rows[index].objects = Err(failure);
    }
}

fn patterns(paths: &[String]) -> Result<Vec<Pattern>, Failure> {
    paths.iter().map(|path| Pattern::new(path)).collect()
}

struct Expander<'a> {
    set: &'a ValueStackSet,
    inputs: &'a Inputs,
    engine: &'a Engine,
    lines: Lines,
}

impl<'a> Expander<'a> {
    fn home(&self) -> &'a str {
        &self.set.metadata.namespace
    }

    /// The origin of what is written in a field of the set.
    fn origin(&self, field: impl Into<String>) -> Arc<Origin> {
        Arc::new(Origin { source: self.set.id().seen_from(self.home()), file: field.into() })
    }

    fn node(&self, json: &Json, origin: &Arc<Origin>) -> Result<Node, Failure> {
        Ok(Node::from_json(json, origin.clone(), false, self.engine.limits.tree())?)
    }

    fn source(&self, reference: &SourceRef) -> Result<&'a Source, Failure> {
        let wanted = reference.id(self.home());
        let is_wanted = |need: &Need| matches!(need, Need::Source { id, .. } if *id == wanted);
        let answer = self.inputs.iter().find_map(|(need, it)| is_wanted(need).then_some(it));
        one_source(answer)?.ok_or_else(|| self.absent(&wanted))
    }

    fn absent(&self, id: &ObjectId) -> Failure {
        let message = format!("{} does not exist; create it", id.seen_from(self.home()));
        Failure::new(Reason::SourceNotFound, message)
    }

    /// Returns `None` if `when` leaves the row out.
    fn row(&self, items: &[&Item], templates: &[Template]) -> Option<Row> {
        let axes = self.set.spec.matrix.iter().zip(items);
        let name = axes.map(|(axis, item)| format!("{}={}", axis.name, item.label));
        let identity = items.iter().flat_map(|item| item.identity.clone()).collect();
        let objects = self.objects(items, &identity, templates).transpose()?;
        Some(Row {
            name: name.collect::<Vec<_>>().join(", "),
            identity,
            objects,
            collected: Vec::new(),
        })
    }

    fn objects(
        &self,
        items: &[&Item],
        identity: &Identity,
        templates: &[Template],
    ) -> Result<Option<Vec<Generated>>, Failure> {
        let own = json!({"name": self.set.metadata.name, "namespace": self.home()});
        let mut names = Map::from([("set".into(), self.node(&own, &Arc::default())?)]);
        for (axis, item) in self.set.spec.matrix.iter().zip(items) {
            names.insert(axis.name.as_str().into(), self.value_of(item)?);
        }
        let mut evaluator = Evaluator::new(self.engine, Delimiters::Angles, names);
        if let Some(when) = &self.set.spec.when
            && !evaluator.condition(when, &self.origin("spec.when"))?
        {
            return Ok(None);
        }
        self.generate(&mut evaluator, templates, identity).map(Some)
    }
}
