//! A stack as one pass sees it. The steps of the pass share this, and only read it.

use std::sync::Arc;
use std::time::Instant;

use super::last_outputs::LastOutputs;
use crate::api::{Failure, ObjectId, SourceKind, ValueStack};
use crate::controller::context::Context;
use crate::controller::index::Interest;
use crate::controller::queue::Wakes;
use crate::controller::reporter::Reporter;
use crate::controller::rollout::Membership;
use crate::controller::runner::Interrupt;
use crate::controller::watches::{Consumer, WatchedStack};
use crate::files::Pattern;

pub struct Stack<'a> {
    pub cx: &'a Context,
    pub last_outputs: &'a LastOutputs,
    pub id: ObjectId,
    pub object: Arc<ValueStack>,
    pub output: ObjectId,
    pub consumers: Vec<Consumer>,
    pub wakes: Wakes,
    pub as_of: Instant,
    /// The spec cannot be read, for this reason.
    pub problem: Option<Failure>,
    /// These rollout policies cover it.
    pub memberships: Vec<Membership>,
    /// New bytes are written with this record for the rollouts.
    pub write_record: Option<String>,
}

impl<'a> Stack<'a> {
    pub fn new(
        cx: &'a Context,
        last_outputs: &'a LastOutputs,
        stored: &WatchedStack,
        wakes: Wakes,
    ) -> Self {
        let output = stored.object.output_id();
        Self {
            consumers: cx.watches.releases.consumers(&output),
            memberships: cx.rollouts.memberships(&stored.object.metadata, &cx.namespace),
            write_record: None,
            as_of: wakes.changed_at,
            object: stored.object.clone(),
            problem: stored.problem.clone(),
            id: stored.object.id(),
            cx,
            last_outputs,
            output,
            wakes,
        }
    }

    pub fn latest_wakes(&self) -> Wakes {
        self.cx.index.queue(&self.id.kind).wakes(&self.id).unwrap_or(self.wakes)
    }

    pub fn handled(&self) {
        self.cx.index.queue(&self.id.kind).handled(&self.id, self.wakes.changed_at);
    }

    pub fn reporter(&self) -> Reporter<'_> {
        Reporter {
            consumers: &self.consumers,
            ..Reporter::new(self.cx, &self.id, &self.object.metadata)
        }
    }

    pub fn output_name(&self) -> String {
        self.output.seen_from(&self.id.namespace)
    }

    /// Has the stack woken when a chart of a release that Flux applies changes outside that release.
    pub fn follow_charts(&self) {
        let Context { index, watches, .. } = self.cx;
        let source = |id: &ObjectId| {
            SourceKind::is_flux(&id.kind).then(|| watches.sources(&id.kind).get(id))?
        };
        let managed =
            self.consumers.iter().filter(|it| it.applied_by.is_some() && !it.refuses_pause);
        for id in managed.filter_map(|it| it.chart_source()) {
            index.subscribe(&self.id, &id, Interest::Beside);
            let Some((chart, parent)) = source(&id).and_then(|it| Some((it.clone(), it.parent()?)))
            else {
                continue;
            };
            let patterns =
                Vec::from_iter(Pattern::new(&format!("{}/Chart.yaml", chart.spec.chart)));
            index.subscribe(&self.id, &parent, Interest::Files(patterns.clone()));
            // Under the strategy Revision, every commit makes a new chart.
            let newest = source(&parent).filter(|_| chart.spec.reconcile_strategy != "Revision");
            if let Some(files) = newest
                .and_then(|it| watches.artifacts.files(&parent, &it.artifact()?.digest, &patterns))
            {
                index.note_files(&self.id, &parent, &patterns, files.fingerprint(&patterns));
            }
        }
    }

    /// A lagging watch must not hide a suspension, or pair an old spec with new files.
    pub async fn confirm(&self) -> Result<(), Interrupt> {
        let current = self.cx.watches.stacks.read(&self.id, self.as_of).await;
        let current = current.map_err(|error| error.failure("read the stack"))?;
        let version = |stack: &ValueStack| (stack.metadata.uid.clone(), stack.metadata.generation);
        let is_same =
            current.is_some_and(|current| version(&current.object) == version(&self.object));
        if is_same { Ok(()) } else { Err(Interrupt::Wait(None)) }
    }
}
