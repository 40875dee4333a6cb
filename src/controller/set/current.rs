//! A set as one pass sees it. The steps of the pass share this, and only read it.

use std::sync::Arc;
use std::time::Instant;

use crate::api::{Failure, ObjectId, ValueStackSet};
use crate::cluster::Account;
use crate::controller::context::Context;
use crate::controller::queue::Wakes;
use crate::controller::reporter::Reporter;
use crate::plan::Force;
use crate::render::set::{Generated, Row};

pub struct Set<'a> {
    pub cx: &'a Context,
    pub id: ObjectId,
    pub object: Arc<ValueStackSet>,
    pub account: Account,
    pub wakes: Wakes,
    pub as_of: Instant,
    pub is_forced: bool,
}

impl<'a> Set<'a> {
    pub fn new(cx: &'a Context, object: &Arc<ValueStackSet>, wakes: Wakes, force: &Force) -> Self {
        let ValueStackSet { metadata, spec, status } = &**object;
        let handled = status.last_handled_force_at.as_deref();
        Self {
            account: cx.account(&metadata.namespace, spec.service_account_name.as_deref()),
            is_forced: force.is_requested(metadata, status.header.observed_generation, handled),
            as_of: wakes.changed_at,
            object: object.clone(),
            id: object.id(),
            cx,
            wakes,
        }
    }

    pub fn last_change(&self) -> Instant {
        self.cx.index.queue(&self.id.kind).wakes(&self.id).unwrap_or(self.wakes).changed_at
    }

    pub fn reporter(&self) -> Reporter<'_> {
        Reporter::new(self.cx, &self.id, &self.object.metadata)
    }

    pub async fn kind_will_stay(&self, api_version: &str, kind: &str) -> Result<bool, Failure> {
        let found = self.cx.api.kind_will_stay(api_version, kind).await;
        found.map_err(|error| error.failure(format_args!("look up {api_version}")))
    }
}

pub fn objects(rows: &[Row]) -> impl Iterator<Item = &Generated> {
    rows.iter().flat_map(|row| row.objects.iter().flatten())
}
