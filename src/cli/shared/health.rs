//! The Lease tells whether the controller answers, and its configuration whether the webhook does.

use std::collections::BTreeSet;

use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration as Configuration;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde::Serialize;

use crate::api::{ObjectId, names};
use crate::cluster::ApiError;
use crate::cluster::lease::lease_name;
use crate::render::set::marks::SHARD;
use crate::workspace::live::LiveCluster;
use crate::workspace::local::Manifest;

/// A controller that has no webhook pauses by itself, and one that has lost it does not.
pub const NO_WEBHOOK: &str =
    "no webhook is installed, so releases have the holds, and at best a pause that races Flux";

#[derive(Serialize)]
pub struct Health {
    /// This is `None` if the user cannot see it, or there is nothing to see.
    pub answers: Option<bool>,
    pub message: Option<String>,
}

impl Health {
    fn unknown(part: &str, why: impl std::fmt::Display) -> Self {
        let message = Some(format!("cannot tell whether the {part} answers: {why}"));
        Self { answers: None, message }
    }

    fn unless(problems: BTreeSet<String>) -> Self {
        let message = (!problems.is_empty()).then(|| Vec::from_iter(problems).join("; "));
        Self { answers: Some(message.is_none()), message }
    }
}

/// These are the Leases of valfold's controllers.
pub struct Leases {
    found: Vec<Lease>,
    /// The Leases of a namespace could not be listed, for this reason.
    pub refusal: Option<String>,
}

pub struct Leader {
    pub pod: String,
    pub lease: ObjectId,
    pub version: Option<String>,
}

impl Leases {
    /// The controller runs in Flux's namespace, or else beside its objects.
    pub fn read(live: &LiveCluster, namespaces: &[&str]) -> Self {
        let (mut found, mut refusal) = (Vec::new(), None);
        for namespace in BTreeSet::from_iter(namespaces.iter().filter(|it| !it.is_empty())) {
            let api = Api::<Lease>::namespaced(live.api.client().clone(), namespace);
            match live.block_on(api.list(&ListParams::default())) {
                Ok(listed) => found.extend(listed),
                Err(error) => refusal = Some(ApiError::from(error).failure("list Leases").message),
            }
        }
        found.retain(|lease| lease.name_any().starts_with(&lease_name(None)));
        Self { found, refusal }
    }

    pub fn leaders(&self) -> impl Iterator<Item = Leader> {
        self.found.iter().filter(|it| silence(it, Timestamp::now()).is_none()).filter_map(|lease| {
            let holder = lease.spec.as_ref()?.holder_identity.as_ref()?;
            let version = lease.annotations().get(names::CONTROLLER_VERSION).cloned();
            Some(Leader { pod: holder.split('_').next()?.to_owned(), lease: id(lease), version })
        })
    }

    /// Whether the controllers of these objects answer.
    pub fn health(&self, shown: &[&Manifest]) -> Health {
        let shards = BTreeSet::from_iter(shown.iter().map(|it| it.meta.labels.get(SHARD)));
        let mut problems = None;
        for shard in shards {
            let selector = shard.map_or(format!("!{SHARD}"), |key| format!("{SHARD}={key}"));
            // A Lease outlives its controller, so one that is in use excuses the others.
            let names = [lease_name(None), lease_name(Some(&selector))];
            let own = self.found.iter().filter(|lease| names.contains(&lease.name_any()));
            let silences: Option<Vec<_>> = own.map(|it| silence(it, Timestamp::now())).collect();
            if silences.as_ref().is_none_or(|it| !it.is_empty()) {
                problems.get_or_insert_with(BTreeSet::new).extend(silences.into_iter().flatten());
            }
        }
        let why = self.refusal.as_deref().unwrap_or("it has no Lease");
        problems.map_or_else(|| Health::unknown("controller", why), Health::unless)
    }
}

fn id(lease: &Lease) -> ObjectId {
    ObjectId::new("Lease", &lease.namespace().unwrap_or_default(), &lease.name_any())
}

fn silence(lease: &Lease, now: Timestamp) -> Option<String> {
    let spec = lease.spec.clone().unwrap_or_default();
    let renewed = spec.renew_time.map_or(Timestamp::UNIX_EPOCH, |time| time.0);
    let is_held = spec.holder_identity.is_some_and(|holder| !holder.is_empty())
        && now.as_second() - renewed.as_second()
            <= spec.lease_duration_seconds.unwrap_or_default().into();
    (!is_held).then(|| {
        format!(
            "the controller does not answer, so statuses may be old: {} was last renewed at {renewed:.0}; look at its Pod",
            id(lease)
        )
    })
}

pub fn webhook(live: &LiveCluster) -> Health {
    let api = Api::<Configuration>::all(live.api.client().clone());
    let listed = match live.block_on(api.list(&ListParams::default())) {
        Ok(listed) => listed.items,
        Err(error) => {
            let failure = ApiError::from(error).failure("list MutatingWebhookConfigurations");
            return Health::unknown("webhook", failure.message);
        }
    };
    let is_ours = |it: &&Configuration| {
        it.webhooks.iter().flatten().any(|webhook| webhook.name.ends_with(names::GROUP))
    };
    let ours = Vec::from_iter(listed.iter().filter(is_ours));
    if ours.is_empty() {
        return Health { answers: None, message: Some(NO_WEBHOOK.into()) };
    }
    let problem = |it: &Configuration| {
        let finding = match it.annotations().get(names::WEBHOOK_REACHABLE).map(String::as_str) {
            Some("true") => return None,
            Some(_) => "does not reach",
            None => "has not yet been seen to reach",
        };
        Some(format!(
            "the API server {finding} the webhook {}, so a release may upgrade before it is paused; look at the controller's log",
            it.name_any()
        ))
    };
    Health::unless(ours.into_iter().filter_map(problem).collect())
}
