//! Runs the gate while a stack is rendered: it asks for its inputs, then gives its verdict.

use super::Location;
use super::release::{Consumer, Release};
use crate::api::{Failure, Layer, Position, Reason, SchemaRef, ValueStack};
use crate::render::inputs::one_source;
use crate::render::prepared::Prepared;
use crate::render::{Answer, Engine, Inputs, Need, Rendered, Step};

pub(in crate::render) struct Stage<'a> {
    stack: &'a ValueStack,
    spec: &'a SchemaRef,
    location: Location,
    layer: Layer,
}

impl<'a> Stage<'a> {
    pub fn new(stack: &'a ValueStack) -> Result<Option<Self>, Failure> {
        let Some(spec) = &stack.spec.schema else { return Ok(None) };
        let location =
            Location::new(spec.path.as_deref()).map_err(|it| it.in_layer(Position::Schema))?;
        let layer = Layer { source_ref: Some(spec.source_ref.clone()), ..Layer::default() };
        Ok(Some(Self { stack, spec, location, layer }))
    }

    /// The schema's files are asked for along with the layers', so that a source that holds both is
    /// read once, at one revision.
    pub fn as_layer(&self) -> Result<Prepared<'_>, Failure> {
        let layer = Prepared::new(self.stack, &self.layer, Position::Schema);
        let layer = layer.map_err(|failure| failure.in_layer(Position::Schema))?;
        Ok(Prepared { patterns: self.location.patterns()?, ..layer })
    }

    /// Lets `rendered` pass, with any warnings. `files` answers the need of [`Self::as_layer`].
    pub fn judge(
        &self,
        mut rendered: Rendered,
        files: Option<&Result<Answer, Failure>>,
        inputs: &Inputs,
        engine: &Engine,
    ) -> Result<Step, Failure> {
        let home = &self.stack.metadata.namespace;
        let name = self.spec.source_ref.id(home).seen_from(home);
        let absent =
            || Failure::new(Reason::SourceNotFound, format!("{name} does not exist; create it"));
        let source = match one_source(files).and_then(|found| found.ok_or_else(absent)) {
            Err(failure) if engine.skip_missing && failure.reason == Reason::SourceNotFound => {
                rendered.warnings.push(format!("the schema was not checked: {}", failure.message));
                return Ok(Step::Done(rendered));
            }
            source => source?,
        };
        let limits = engine.limits.tree();
        let gate = engine.gates.get(source, home, &self.location, limits)?;

        let need = Need::Releases(self.stack.output_id());
        let objects = match inputs.get(&need) {
            None if gate.is_chart() => return Ok(Step::Needs(vec![need])),
            Some(Err(failure)) => return Err(failure.clone()),
            Some(Ok(Answer::Objects(objects))) => objects.as_slice(),
            _ => &[],
        };
        let consumers: Vec<_> =
            objects.iter().filter_map(|it| Consumer::new(self.stack, it)).collect();
        if let Some(step) = Step::asking(consumers.iter().flat_map(Consumer::needs), inputs) {
            return Ok(step);
        }
        let releases = consumers.iter().map(|it| it.release(&rendered.values, inputs, limits));
        let mut releases = releases.collect::<Result<Vec<_>, _>>()?;
        releases.sort_by(|a, b| a.name.cmp(&b.name));
        if releases.is_empty() {
            releases.push(Release::alone(&rendered.values));
        }
        releases.iter_mut().for_each(|release| release.partial |= !rendered.left_out.is_empty());
        rendered.warnings.extend(gate.check(
            &rendered.values,
            &releases,
            self.spec.unknown_keys,
        )?);
        Ok(Step::Done(rendered))
    }
}
