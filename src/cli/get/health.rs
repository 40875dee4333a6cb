//! The Lease tells whether the controller answers, and its configuration whether the webhook does.

use std::collections::BTreeSet;

use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration as Configuration;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde::Serialize;

use crate::api::names;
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

/// The controller runs in Flux's namespace, or else beside its objects.
pub fn controller(live: &LiveCluster, namespaces: &[&str], shown: &[&Manifest]) -> Health {
    let (mut leases, mut why) = (Vec::new(), "it has no Lease".to_owned());
    for namespace in namespaces.iter().filter(|it| !it.is_empty()) {
        let api = Api::<Lease>::namespaced(live.api.client().clone(), namespace);
        match live.block_on(api.list(&ListParams::default())) {
            Ok(listed) => leases.extend(listed),
            Err(error) => why = ApiError::from(error).failure("list Leases").message,
        }
    }
    let shards = BTreeSet::from_iter(shown.iter().map(|it| it.meta.labels.get(SHARD)));
    let mut problems = None;
    for shard in shards {
        let selector = shard.map_or(format!("!{SHARD}"), |key| format!("{SHARD}={key}"));
        // A Lease outlives its controller, so one that is in use excuses the others.
        let names = [lease_name(None), lease_name(Some(&selector))];
        let own = leases.iter().filter(|lease| names.contains(&lease.name_any()));
        let silences: Option<Vec<_>> = own.map(|it| silence(it, Timestamp::now())).collect();
        if silences.as_ref().is_none_or(|it| !it.is_empty()) {
            problems.get_or_insert_with(BTreeSet::new).extend(silences.into_iter().flatten());
        }
    }
    problems.map_or_else(|| Health::unknown("controller", why), Health::unless)
}

fn silence(lease: &Lease, now: Timestamp) -> Option<String> {
    let spec = lease.spec.clone().unwrap_or_default();
    let renewed = spec.renew_time.map_or(Timestamp::UNIX_EPOCH, |time| time.0);
    let is_held = spec.holder_identity.is_some_and(|holder| !holder.is_empty())
        && now.as_second() - renewed.as_second()
            <= spec.lease_duration_seconds.unwrap_or_default().into();
    let (namespace, name) = (lease.namespace().unwrap_or_default(), lease.name_any());
    (!is_held).then(|| {
        format!(
            "the controller does not answer, so statuses may be old: Lease/{namespace}/{name} was last renewed at {renewed:.0}; look at its Pod"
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
