//! `diff --release` compares what a HelmRelease gets today with what it would get from the stack.
//!
//! helm-controller upgrades when the values that it composes change, so those are compared whole.

use serde_json::Value as Json;

use super::compare::{Finding, Findings, Target, changes};
use crate::api::{ObjectId, ValueStack, names};
use crate::cli::{Error, consumers};
use crate::render::objects::name_of;
use crate::render::schema::Consumer;
use crate::values::{Change, Node, Value};
use crate::workspace::live::LiveCluster;
use crate::workspace::local::Local;

pub struct Sides<'a> {
    /// This side reads the manifests, and the cluster for what they lack.
    pub planned: &'a Local,
    /// This side reads the cluster alone.
    pub today: &'a Local,
    pub live: &'a LiveCluster,
    /// The user may name the one release to compare with.
    pub name: Option<&'a str>,
}

impl Sides<'_> {
    pub fn compare(&self, id: &ObjectId) -> Result<Findings, Error> {
        let (stack, rendered) = (self.planned.stack(id)?, self.planned.render(id)?);
        let output = &rendered.values;
        let mut readers = self.planned.releases(&stack.output_id())?;
        readers.retain(|release| self.name.is_none_or(|name| name == name_of(release)));
        if readers.is_empty() {
            let name = self.name.unwrap_or(&id.name);
            let running = self.running(&stack, name)?.ok_or_else(|| {
                Error::Message(format!(
                    "no HelmRelease reads the output, and the cluster has none named {name}; pass \
                     --release=NAME"
                ))
            })?;
            return self.findings(&stack, name, Some(running), output);
        }
        let mut findings = Vec::new();
        for release in &readers {
            let name = name_of(release);
            let consumer = Consumer::new(&stack, release).ok_or_else(|| {
                let key = stack.spec.output.key();
                Error::Message(format!(
                    "HelmRelease/{name} does not read the output as values; set valuesKey to {key}, \
                     and no targetPath"
                ))
            })?;
            let planned = consumers::compose(self.planned, &stack, &consumer, output)?;
            if planned.partial {
                return Err(Error::Message(format!(
                    "HelmRelease/{name} names a valuesFrom that is absent or unreadable; add it to \
                     the manifests or the cluster"
                )));
            }
            let running = self.running(&stack, name)?;
            findings.extend(self.findings(&stack, name, running, &planned.values)?);
        }
        Ok(findings)
    }

    fn running(&self, stack: &ValueStack, name: &str) -> Result<Option<Json>, Error> {
        let id = ObjectId::new(names::HELM_RELEASE, &stack.metadata.namespace, name);
        Ok(self.live.object(&id)?.map(|release| release.object))
    }

    fn findings(
        &self,
        stack: &ValueStack,
        name: &str,
        running: Option<Json>,
        planned: &Node,
    ) -> Result<Findings, Error> {
        let consumer = running.as_ref().and_then(|release| Consumer::as_it_stands(stack, release));
        let today = consumer.map(|it| consumers::compose(self.today, stack, &it, planned));
        let findings = match today.transpose()? {
            None => {
                vec![Finding::Note("the cluster has no such release, so it is installed".into())]
            }
            Some(today) if today.partial => vec![Finding::Note(
                "a valuesFrom of the release is absent or unreadable today, so it gets no values"
                    .into(),
            )],
            Some(today) => {
                let changes = changes(&today.values, planned).into_iter();
                changes.filter(|change| !is_same_to_helm(change)).map(Finding::Key).collect()
            }
        };
        let target = Target::new(None, &stack.id(), vec![name.to_owned()]);
        Ok(findings.into_iter().map(|finding| (finding, target.clone())).collect())
    }
}

/// Helm holds every number as a float.
fn is_same_to_helm(change: &Change) -> bool {
    match [&change.old, &change.new].map(|side| side.as_ref().map(|node| &node.value)) {
        [Some(Value::Number(old)), Some(Value::Number(new))] => old.as_f64() == new.as_f64(),
        _ => false,
    }
}
