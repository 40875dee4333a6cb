//! Leader election on a Lease.
//!
//! Every write carries the `resourceVersion` that was read, and all timing is on this process's
//! monotonic clock, so replicas need not agree on the time. A leader stops one renew deadline after
//! it *sent* its last good renewal. A standby takes over one lease duration, which is longer, after
//! it *saw* the Lease last change.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{
    Api,
    api::PostParams,
    runtime::{WatchStreamExt, watcher::watch_object},
};
use sha2::{Digest, Sha256};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::api;

/// How long a stopping process tries to hand the Lease over.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);
const LONGEST_LEASE: Duration = Duration::from_hours(24);

#[derive(clap::Args, Clone, Debug)]
pub struct LeaseOptions {
    /// Work only while holding a Lease, so that replicas can stand by.
    #[arg(long, value_name = "BOOL", action = clap::ArgAction::Set, num_args = 0..=1,
        require_equals = true, default_value_t = false, default_missing_value = "true")]
    pub enable_leader_election: bool,

    /// Give the Lease up when stopping, so that a standby need not wait for it to expire.
    #[arg(long, value_name = "BOOL", action = clap::ArgAction::Set, num_args = 0..=1,
        require_equals = true, default_value_t = true, default_missing_value = "true")]
    pub leader_election_release_on_cancel: bool,

    /// How long a standby waits for a silent leader.
    #[arg(long, value_name = "DURATION", default_value = "35s")]
    pub leader_election_lease_duration: api::Duration,

    /// How long a leader goes on working without having renewed the Lease.
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    pub leader_election_renew_deadline: api::Duration,

    /// The time between renewals.
    #[arg(long, value_name = "DURATION", default_value = "5s")]
    pub leader_election_retry_period: api::Duration,
}

#[derive(Clone, Copy)]
struct Timing {
    lease: Duration,
    renew: Duration,
    retry: Duration,
}

impl Timing {
    fn new(options: &LeaseOptions) -> Result<Self, String> {
        let lease = options.leader_election_lease_duration.0;
        let renew = options.leader_election_renew_deadline.0;
        let retry = options.leader_election_retry_period.0;
        if Duration::ZERO < retry && retry < renew && renew < lease && lease <= LONGEST_LEASE {
            return Ok(Self { lease, renew, retry });
        }
        Err(format!(
            "leader election needs 0 < --leader-election-retry-period ({retry:?}) < \
             --leader-election-renew-deadline ({renew:?}) < \
             --leader-election-lease-duration ({lease:?}) <= 24h"
        ))
    }
}

/// The right to write. Once lost it never returns; the process must exit.
#[derive(Clone)]
pub struct Leadership(Option<Arc<Term>>);

impl Leadership {
    pub fn is_held(&self) -> bool {
        self.0.as_ref().is_none_or(|term| Instant::now() < *term.deadline.borrow())
    }

    /// Resolves when the right has ended; never when election is off.
    pub async fn lost(&self) {
        match &self.0 {
            Some(term) => term.ended().await,
            None => std::future::pending().await,
        }
    }

    /// Ends the right and lets a standby take over. Call it when no write is in flight.
    pub async fn release(&self) {
        let Some(term) = &self.0 else { return };
        term.end();
        if term.release_on_cancel {
            match within(RELEASE_TIMEOUT, term.candidate.release()).await {
                Ok(()) => tracing::info!(lease = term.candidate.name, "released the lease"),
                Err(error) => tracing::warn!(error, "cannot release the lease; it will expire"),
            }
        }
    }
}

/// Waits until this process leads the shard that `selector` names.
pub async fn acquire(
    mut config: kube::Config,
    options: &LeaseOptions,
    namespace: &str,
    selector: Option<&str>,
) -> Result<Leadership, String> {
    if !options.enable_leader_election {
        return Ok(Leadership(None));
    }
    let timing = Timing::new(options)?;
    // The client's own retries would outlast the deadline.
    config.default_retry = false;
    let client = kube::Client::try_from(config).map_err(|error| error.to_string())?;
    let candidate = Candidate {
        leases: Api::namespaced(client, namespace),
        name: lease_name(selector),
        identity: identity()?,
        timing,
    };
    tracing::info!(
        lease = candidate.name,
        namespace,
        identity = candidate.identity,
        "waiting for the lease"
    );
    let claimed = candidate.campaign().await;
    tracing::info!(lease = candidate.name, "acquired the lease");
    let term = Arc::new(Term {
        candidate,
        deadline: watch::Sender::new(claimed + timing.renew),
        release_on_cancel: options.leader_election_release_on_cancel,
    });
    tokio::spawn(term.clone().renew_until_ended());
    Ok(Leadership(Some(term)))
}

pub fn lease_name(selector: Option<&str>) -> String {
    match selector.filter(|selector| !selector.is_empty()) {
        Some(selector) => format!("valfold-{}", hex::encode(&Sha256::digest(selector)[..5])),
        None => "valfold".into(),
    }
}

/// The Pod's name and a random part, since a restarted container is another candidate.
fn identity() -> Result<String, String> {
    let mut random = [0; 8];
    getrandom::fill(&mut random).map_err(|_| "the system gives no random bytes")?;
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "valfold".into());
    Ok(format!("{host}_{}", hex::encode(random)))
}

async fn within<T>(
    limit: Duration,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, String> {
    match timeout(limit, call).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(kube::Error::Api(status))) => Err(status.message),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err(format!("the API server did not answer within {limit:?}")),
    }
}

struct Term {
    candidate: Candidate,
    deadline: watch::Sender<Instant>,
    release_on_cancel: bool,
}

impl Term {
    fn end(&self) {
        self.deadline.send_modify(|deadline| *deadline = Instant::now().min(*deadline));
    }

    /// A renewal that is answered after the deadline does not revive the term.
    fn extend(&self, until: Instant) {
        self.deadline.send_modify(|deadline| {
            if Instant::now() < *deadline {
                *deadline = until;
            }
        });
    }

    async fn ended(&self) {
        let mut deadlines = self.deadline.subscribe();
        loop {
            let deadline = *deadlines.borrow_and_update();
            if deadline <= Instant::now() {
                return;
            }
            tokio::select! {
                () = sleep_until(deadline) => {}
                _ = deadlines.changed() => {}
            }
        }
    }

    async fn renew_until_ended(self: Arc<Self>) {
        let timing = self.candidate.timing;
        let renewals = async {
            loop {
                sleep(timing.retry).await;
                let sent = Instant::now();
                // The limit is half the deadline, so that one hung connection leaves time for another.
                match within(timing.renew / 2, self.candidate.renew()).await {
                    Ok(true) => self.extend(sent + timing.renew),
                    Ok(false) => return self.end(),
                    Err(error) => tracing::warn!(error, "cannot renew the lease"),
                }
            }
        };
        tokio::select! {
            biased;
            () = self.ended() => {}
            () = renewals => {}
        }
    }
}

/// Another holder's Lease as a standby last saw it.
struct OtherHolder {
    spec: LeaseSpec,
    expires: Instant,
}

/// This process, as it competes for one Lease.
struct Candidate {
    leases: Api<Lease>,
    name: String,
    identity: String,
    timing: Timing,
}

impl Candidate {
    /// Returns the moment before the winning claim was sent.
    async fn campaign(&self) -> Instant {
        let mut changes = pin!(watch_object(self.leases.clone(), &self.name).default_backoff());
        let mut other = None;
        loop {
            let sent = Instant::now();
            match within(self.timing.renew / 2, self.claim_if_free(&mut other)).await {
                Ok(true) => return sent,
                Ok(false) => {}
                Err(error) => tracing::warn!(error, "cannot acquire the lease"),
            }
            // The watch only shortens the wait, so its errors need no handling.
            tokio::select! {
                Some(_) = changes.next() => {}
                () = sleep(self.timing.retry) => {}
            }
        }
    }

    async fn claim_if_free(&self, other: &mut Option<OtherHolder>) -> kube::Result<bool> {
        let lease = self.leases.get_opt(&self.name).await?;
        // A deleted Lease says nothing: its holder may still be working, so it is still waited for.
        if let Some(lease) = &lease {
            let spec = lease.spec.clone().unwrap_or_default();
            if holder(lease).is_none_or(|holder| holder == self.identity) {
                *other = None;
            } else if other.as_ref().is_none_or(|other| other.spec != spec) {
                let seconds = spec.lease_duration_seconds.and_then(|n| u64::try_from(n).ok());
                let duration = seconds.map_or(self.timing.lease, Duration::from_secs);
                *other = Some(OtherHolder { spec, expires: Instant::now() + duration });
            }
        }
        if other.as_ref().is_some_and(|other| Instant::now() < other.expires) {
            return Ok(false);
        }
        match self.claim(lease).await {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            written => written.map(|()| true),
        }
    }

    /// Returns false if the Lease is no longer ours.
    async fn renew(&self) -> kube::Result<bool> {
        match self.leases.get_opt(&self.name).await? {
            Some(lease) if holder(&lease) != Some(&self.identity) => Ok(false),
            lease => self.claim(lease).await.map(|()| true),
        }
    }

    async fn claim(&self, current: Option<Lease>) -> kube::Result<()> {
        let exists = current.is_some();
        let mut lease = current.unwrap_or_default();
        let is_new_term = holder(&lease) != Some(&self.identity);
        let now = MicroTime(Timestamp::now());
        lease.metadata.name = Some(self.name.clone());
        let annotations = lease.metadata.annotations.get_or_insert_default();
        annotations.insert(api::names::CONTROLLER_VERSION.into(), env!("CARGO_PKG_VERSION").into());
        let spec = lease.spec.get_or_insert_default();
        if is_new_term {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(self.timing.lease.as_secs_f64().ceil() as i32);
        if exists {
            self.leases.replace(&self.name, &PostParams::default(), &lease).await.map(drop)
        } else {
            self.leases.create(&PostParams::default(), &lease).await.map(drop)
        }
    }

    async fn release(&self) -> kube::Result<()> {
        while let Some(mut lease) = self.leases.get_opt(&self.name).await?
            && holder(&lease) == Some(&self.identity)
        {
            lease.spec.get_or_insert_default().holder_identity = None;
            match self.leases.replace(&self.name, &PostParams::default(), &lease).await {
                // Our own last renewal came in between.
                Err(kube::Error::Api(status)) if status.is_conflict() => {}
                written => return written.map(drop),
            }
        }
        Ok(())
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}
