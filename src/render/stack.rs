//! One round of rendering a stack: what it still needs, or else its result.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::mem::take;
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::fold::{Applied, Fold, Tree};
use super::prepared::{self, Prepared};
use super::{Engine, Inputs, Need, Query, applier, content, digest, emit, schema, secret_keys};
use crate::api::{Failure, Input, Layer, ObjectId, OutputKind, Position, Reason, ValueStack};
use crate::values::{ListRule, Node, Value};

#[derive(Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "a step is taken apart at once, never stored")]
pub enum Step {
    /// The caller answers all of these, and renders again.
    Needs(Vec<Need>),
    Done(Rendered),
}

impl Step {
    /// Asks for those of `needs` that have no answer yet, if there are any.
    pub(super) fn asking(
        needs: impl Iterator<Item = impl Borrow<Need>>,
        inputs: &Inputs,
    ) -> Option<Self> {
        let mut seen = HashSet::new();
        let open = needs.filter(|need| !inputs.contains_key(need.borrow()));
        let open = open.map(|need| need.borrow().clone()).filter(|need| seen.insert(need.clone()));
        Some(open.collect()).filter(|open: &Vec<Need>| !open.is_empty()).map(Self::Needs)
    }
}

/// A stack's result has no `Debug`, since its text may be secret. One that comes from a worker
/// has no trees, and no `rules`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Rendered {
    #[serde(skip, default = "no_values")]
    pub values: Node,
    pub text: String,
    /// `sha256:<hex>` of the text.
    pub digest: String,
    /// Whether anything secret shaped the values, so that no hash of them may be shown.
    pub secret: bool,
    /// Whether a secret's value decided which keys or items there are, so that none may be shown.
    pub secret_keys: bool,
    pub inputs: Vec<Input>,
    /// What the layers looked for, whether or not they found it.
    pub queries: Vec<Query>,
    /// What was merged, lowest precedence first. Merging it again under `rules` gives `values`.
    #[serde(skip)]
    pub applied: Vec<Applied>,
    #[serde(skip)]
    pub rules: Vec<ListRule>,
    /// Expressions saw this as `vars`.
    #[serde(skip, default = "no_values")]
    pub variables: Node,
    /// The Secrets, encrypted files and template tags that [`Engine::skip_missing`] passed over.
    pub left_out: Vec<String>,
    /// What the schema gate noticed without refusing it.
    pub warnings: Vec<String>,
}

fn no_values() -> Node {
    Node::empty_map(Arc::default())
}

pub fn render(stack: &ValueStack, inputs: &Inputs, engine: &Engine) -> Result<Step, Failure> {
    stack.validate()?;
    super::access::refuse_shared_keys(inputs, &stack.metadata.namespace)?;
    if let Some(step) = Step::asking(applier::needs(stack, inputs), inputs) {
        return Ok(step);
    }
    let stack = &*applier::resolve(stack, inputs)?;
    let gate = schema::Stage::new(stack)?;
    let (mut fold, mut schema_need) = (Fold::new(stack, inputs, engine)?, None);
    let mut outcome = merge(&mut fold, gate.as_ref(), &mut schema_need);
    let reads_secret_keys =
        secret_keys::among(inputs).any(|it| !matches!(it, Need::ReleaseInput(_)));
    // A rule for lists lets a mere value decide which items there are.
    let evaluator = &fold.contents.evaluator;
    let may_match_secret = evaluator.ever_read_secret && !stack.spec.lists.is_empty();
    if reads_secret_keys || evaluator.secret_shape || may_match_secret {
        let mut fold = Fold::new(stack, inputs, engine)?;
        fold.contents.evaluator.uses_stand_ins = true;
        let stand_in = (!reads_secret_keys).then(|| merge(&mut fold, gate.as_ref(), &mut None));
        outcome = secret_keys::confirm(outcome, stand_in, computes_paths(stack));
    }
    let (gate, rendered) = match (gate, outcome?) {
        (Some(gate), Step::Done(rendered)) => (gate, rendered),
        (_, step) => return Ok(step),
    };

    let may_name_keys = !rendered.secret_keys && secret_keys::among(inputs).next().is_none();
    let files = schema_need.and_then(|need| inputs.get(&need));
    let verdict = gate.judge(rendered, files, inputs, engine);
    match verdict.map_err(|failure| failure.in_layer(Position::Schema)) {
        Ok(Step::Done(rendered)) if !may_name_keys => {
            Ok(Step::Done(Rendered { warnings: Vec::new(), ..rendered }))
        }
        Err(failure) if !may_name_keys => Err(secret_keys::redacted(failure)),
        verdict => verdict,
    }
}

fn computes_paths(stack: &ValueStack) -> bool {
    let computes =
        |it: &Layer| it.values_files.iter().flatten().any(|path| prepared::is_computed(it, path));
    stack.spec.all_layers().any(computes)
}

/// Merges the variables and then the layers, and notes under which need the gate's files come.
fn merge(
    fold: &mut Fold,
    gate: Option<&schema::Stage>,
    schema_need: &mut Option<Rc<Need>>,
) -> Result<Step, Failure> {
    let (stack, inputs) = (fold.stack, fold.inputs);
    let mut tree = Tree::new(prepared::list_rules(&stack.spec.lists)?);
    let mut variables = prepared::prepare(stack, &stack.spec.variables, Position::Variables)?;
    let mut layers = prepared::prepare(stack, &stack.spec.layers, Position::Layers)?;
    layers.extend(gate.map(schema::Stage::as_layer).transpose()?);

    // A source with a computed path is read once the variables are known, and then for all layers.
    let computed = layers.iter().filter(|layer| layer.is_computed);
    let late: HashSet<ObjectId> = computed.filter_map(|layer| layer.source.clone()).collect();
    let is_late = |layer: &Prepared| layer.source.as_ref().is_some_and(|id| late.contains(id));
    let early_variables =
        variables.iter_mut().filter(|layer| !layer.is_computed || layer.source.is_none());
    let early_layers = layers.iter_mut().filter(|layer| !is_late(layer));
    let mut needs = prepared::ask_together(early_variables.chain(early_layers).collect());
    needs.extend(content::key_need(stack).map(Rc::new));
    if let Some(step) = unanswered(&needs, inputs) {
        return Ok(step);
    }

    let mut vars = Tree::new(Vec::new());
    fold.contents.evaluator.define("stack", identity(stack));
    for layer in &mut variables {
        fold.contents.define_variables(&vars.root);
        if layer.is_computed {
            layer.compute_patterns(&mut fold.contents)?;
            if let Some(step) = unanswered(&prepared::ask_together(vec![layer]), inputs) {
                return Ok(step);
            }
        }
        fold.layer(layer, &mut vars)?;
        if fold.contents.evaluator.secret_shape {
            // Even the absence of a variable now tells something of a secret.
            tree.secret_from.get_or_insert_with(|| layer.position.to_string());
        }
        fold.contents.evaluator.lacks_variables = !fold.contents.left_out.is_empty();
    }
    fold.contents.define_variables(&vars.root);

    for layer in layers.iter_mut().filter(|layer| layer.is_computed) {
        layer.compute_patterns(&mut fold.contents)?;
    }
    let needs = prepared::ask_together(layers.iter_mut().filter(|layer| is_late(layer)).collect());
    if let Some(step) = unanswered(&needs, inputs) {
        return Ok(step);
    }
    *schema_need = layers.pop_if(|last| last.position == Position::Schema).and_then(|it| it.need);
    layers.iter().try_for_each(|layer| fold.layer(layer, &mut tree))?;
    finish(stack, tree, vars.root, fold).map(Step::Done)
}

/// What expressions see as `stack`.
fn identity(stack: &ValueStack) -> Node {
    let like = Node::empty_map(Arc::default());
    let fields = [("name", &stack.metadata.name), ("namespace", &stack.metadata.namespace)]
        .map(|(key, text)| (key.into(), like.with_value(Value::String(text.as_str().into()))));
    like.with_value(Value::Map(Arc::new(fields.into())))
}

fn unanswered(needs: &[Rc<Need>], inputs: &Inputs) -> Option<Step> {
    Step::asking(needs.iter().map(Rc::as_ref), inputs)
}

fn finish(
    stack: &ValueStack,
    tree: Tree,
    variables: Node,
    fold: &mut Fold,
) -> Result<Rendered, Failure> {
    if let (OutputKind::ConfigMap, Some(place)) = (stack.spec.output.kind, &tree.secret_from) {
        let message = "secret values may not go into a ConfigMap; set output.kind to Secret";
        return Err(Failure::new(Reason::AccessDenied, message).at(place));
    }
    fold.contents.variables.record(&mut fold.record, &stack.metadata.namespace);
    let text = emit(&tree.root, stack.spec.output.format)?;
    Ok(Rendered {
        digest: digest(text.as_bytes()),
        text,
        values: tree.root,
        secret: tree.secret_from.is_some(),
        secret_keys: false,
        inputs: take(&mut fold.record).finish(),
        queries: take(&mut fold.queries),
        applied: tree.applied,
        rules: tree.rules,
        variables,
        left_out: [
            &fold.contents.left_out[..],
            &fold.contents.evaluator.left_out,
            &fold.contents.variables.left_out,
        ]
        .concat(),
        warnings: Vec::new(),
    })
}
