//! Remembers what the ConfigMaps, Secrets and ValueLayers that Flux applies held before their latest edits.

use std::ops::Range;
use std::time::Instant;

use crate::api::{ObjectId, flux};
use crate::controller::queue::Wakes;
use crate::render::Source;

const MOST_VERSIONS: usize = 4;

#[derive(Default)]
pub struct EarlierObjects {
    /// The objects have been as these are since then.
    current: Option<(Instant, Vec<Source>)>,
    earlier: Vec<(Range<Instant>, Vec<Source>)>,
}

impl EarlierObjects {
    /// Between the first and the last of several edits, nobody saw what the objects held.
    pub fn note(&mut self, mut objects: Vec<Source>, wakes: Wakes) {
        objects.sort_by(|a, b| a.id.cmp(&b.id));
        let versions = |objects: &[Source]| {
            Vec::from_iter(objects.iter().map(|it| (it.id.clone(), it.revision.clone())))
        };
        if self.current.as_ref().is_some_and(|(_, current)| versions(current) == versions(&objects))
        {
            return;
        }
        if let Some((from, before)) = self.current.replace((wakes.edited_at, objects)) {
            self.earlier.insert(0, (from..wakes.unsettled.first_edit().unwrap_or(from), before));
            self.earlier.truncate(MOST_VERSIONS);
        }
    }

    /// The output has the objects as they are now, so nothing earlier can be asked for.
    pub fn forget(&mut self) {
        self.earlier = Vec::new();
    }

    /// Gives the times for which each of the `changed` objects is known.
    pub fn spans(&self, changed: &[&ObjectId]) -> Vec<Range<Instant>> {
        let has_all =
            |objects: &[Source]| changed.iter().all(|id| objects.iter().any(|it| it.id == **id));
        self.earlier
            .iter()
            .filter(|(_, objects)| has_all(objects))
            .map(|(span, _)| span.clone())
            .collect()
    }

    /// Gives each Kustomization's objects as they were at its time.
    pub fn at(&self, pins: &[(ObjectId, Instant)]) -> Vec<Source> {
        let of = |(by, at): &(ObjectId, Instant)| {
            let objects = self
                .earlier
                .iter()
                .filter(|(span, _)| span.contains(at))
                .flat_map(|(_, objects)| objects);
            Vec::from_iter(
                objects.filter(|it| flux::applied_by(&it.meta).as_ref() == Some(by)).cloned(),
            )
        };
        pins.iter().flat_map(of).collect()
    }
}
