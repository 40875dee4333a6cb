//! Prometheus metrics.
//!
//! An object costs one small record, and its series exist only during a scrape. The histogram has
//! few buckets, and a condition that is false has no series, since both multiply by the fleet.

use std::{collections::BTreeMap, fmt, time::Duration};

use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet, text},
    metrics::MetricType,
    registry::Registry,
};
use smol_str::SmolStr;

use crate::api::rollout::PolicyStatus;
use crate::api::{ObjectId, names};

/// These are upper bounds, in seconds.
const BUCKETS: [f64; 5] = [0.01, 0.1, 1.0, 10.0, f64::INFINITY];
const REVIEW_BUCKETS: [f64; 6] = [0.001, 0.005, 0.025, 0.1, 1.0, f64::INFINITY];

/// Figures that others keep, read at the moment of a scrape.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gauges {
    pub queue_depth: u64,
    pub downloads: u64,
    pub download_failures: u64,
    pub downloaded_bytes: u64,
    pub cache_bytes: u64,
    pub leader: bool,
    /// This is `None` while the webhook is off.
    pub webhook_reachable: Option<bool>,
}

#[derive(Default)]
pub struct Metrics {
    records: Mutex<Records>,
}

impl Metrics {
    pub fn reconciled(&self, id: &ObjectId, took: Duration) {
        let seconds = took.as_secs_f64();
        let mut records = self.records.lock();
        let object = records.objects.entry(Key::new(id)).or_default();
        object.seconds += seconds;
        object.passes[BUCKETS.partition_point(|bound| *bound < seconds)] += 1;
    }

    pub fn reviewed(&self, took: Duration) {
        let (seconds, mut records) = (took.as_secs_f64(), self.records.lock());
        records.review_seconds += seconds;
        records.reviews[REVIEW_BUCKETS.partition_point(|bound| *bound < seconds)] += 1;
    }

    pub fn state(
        &self,
        id: &ObjectId,
        ready_reason: &str,
        held: bool,
        stale: bool,
        suspended: bool,
    ) {
        let mut records = self.records.lock();
        let object = records.objects.entry(Key::new(id)).or_default();
        object.state = Some(Readiness { reason: ready_reason.into(), held, stale, suspended });
        // Counters that start at zero let `increase` see the first publish.
        records.writes.entry(id.namespace.as_str().into()).or_default();
    }

    pub fn rollout(&self, id: &ObjectId, status: &PolicyStatus) {
        self.records.lock().rollouts.insert(Key::new(id), status.clone());
    }

    /// Drops the series of an object that is gone, and of its namespace if it was the last.
    pub fn forget(&self, id: &ObjectId) {
        let (mut records, namespace) = (self.records.lock(), id.namespace.as_str());
        records.objects.remove(&Key::new(id));
        records.rollouts.remove(&Key::new(id));
        let next = records.objects.range(Key::new(&ObjectId::new("", namespace, ""))..).next();
        if next.is_none_or(|(key, _)| &*key.namespace != namespace) {
            records.writes.remove(namespace);
        }
    }

    pub fn published(&self, namespace: &str) {
        self.records.lock().writes.entry(namespace.into()).or_default().publishes += 1;
    }

    pub fn signalled(&self, namespace: &str) {
        self.records.lock().writes.entry(namespace.into()).or_default().signals += 1;
    }

    /// The OpenMetrics text of a scrape.
    pub fn encode(&self, gauges: &Gauges) -> String {
        // Copying is much quicker than encoding, and reconciles wait for this lock.
        let records = self.records.lock().clone();
        let mut registry = Registry::default();
        registry.register_collector(Box::new(Scrape { records, gauges: *gauges }));
        let mut page = String::new();
        if let Err(error) = text::encode(&mut page, &registry) {
            tracing::error!(%error, "cannot encode the metrics");
        }
        page
    }
}

#[derive(Clone, Debug, Default)]
struct Records {
    objects: BTreeMap<Key, Object>,
    rollouts: BTreeMap<Key, PolicyStatus>,
    /// The key is the namespace.
    writes: BTreeMap<SmolStr, Writes>,
    review_seconds: f64,
    reviews: [u64; REVIEW_BUCKETS.len()],
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    namespace: SmolStr,
    kind: SmolStr,
    name: SmolStr,
}

impl Key {
    fn new(id: &ObjectId) -> Self {
        Self { namespace: (&id.namespace).into(), kind: (&id.kind).into(), name: (&id.name).into() }
    }

    fn labels(&self) -> [(&str, &str); 3] {
        [("kind", &self.kind), ("name", &self.name), ("namespace", &self.namespace)]
    }
}

#[derive(Clone, Debug, Default)]
struct Object {
    seconds: f64,
    passes: [u64; BUCKETS.len()],
    state: Option<Readiness>,
}

#[derive(Clone, Debug)]
struct Readiness {
    reason: SmolStr,
    held: bool,
    stale: bool,
    suspended: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Writes {
    publishes: u64,
    signals: u64,
}

#[derive(Debug)]
struct Scrape {
    records: Records,
    gauges: Gauges,
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let page = &mut encoder;
        self.process(page)?;
        self.writes(page, "valfold_publishes", "Outputs written.", |writes| writes.publishes)?;
        self.writes(page, "valfold_signals", "HelmReleases woken.", |writes| writes.signals)?;
        self.readiness(page)?;
        self.condition(page, "valfold_held", "A change is held back.", |state| state.held)?;
        let help = "A source fails and serves its old artifact.";
        self.condition(page, "valfold_source_stale", help, |state| state.stale)?;
        let help = "The object is suspended.";
        self.condition(page, "valfold_suspended", help, |state| state.suspended)?;
        self.rollouts(page)?;
        self.webhook(page)?;
        self.durations(page)
    }
}

impl Scrape {
    fn process(&self, page: &mut DescriptorEncoder) -> fmt::Result {
        let now = &self.gauges;
        // A standby queues every object for the day that it leads, which is no backlog.
        let backlog = if now.leader { now.queue_depth } else { 0 };
        for (name, help, value) in [
            ("valfold_leader", "This process does the work.", u64::from(now.leader)),
            ("valfold_queue_depth", "Objects waiting for a reconcile.", backlog),
            ("valfold_cache_bytes", "Size of the cached artifacts.", now.cache_bytes),
        ] {
            page.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)?;
        }
        for (name, help, value) in [
            ("valfold_downloads", "Artifact downloads.", now.downloads),
            ("valfold_download_failures", "Artifact downloads that failed.", now.download_failures),
            ("valfold_downloaded_bytes", "Bytes of artifacts downloaded.", now.downloaded_bytes),
        ] {
            page.encode_descriptor(name, help, None, MetricType::Counter)?
                .encode_counter::<NoLabelSet, _, u64>(&value, None)?;
        }
        Ok(())
    }

    fn rollouts(&self, page: &mut DescriptorEncoder) -> fmt::Result {
        let (name, help) = ("valfold_rollout_phase", "The phase that a policy is in.");
        let mut family = page.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for (key, status) in &self.records.rollouts {
            let ([_, name, namespace], phase) = (key.labels(), format!("{:?}", status.phase));
            family.encode_family(&[name, namespace, ("phase", &phase)])?.encode_gauge(&1_u64)?;
        }
        let (name, help) = ("valfold_rollout_stacks", "The stacks of the latest rollout.");
        let mut family = page.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for (key, status) in &self.records.rollouts {
            let [_, name, namespace] = key.labels();
            for wave in &status.waves {
                let counts = [wave.waiting, wave.in_flight, wave.failed, wave.done];
                for (state, count) in
                    ["waiting", "in_flight", "failed", "done"].into_iter().zip(counts)
                {
                    family
                        .encode_family(&[name, namespace, ("wave", &wave.name), ("state", state)])?
                        .encode_gauge(&u64::from(count))?;
                }
            }
        }
        Ok(())
    }

    fn webhook(&self, page: &mut DescriptorEncoder) -> fmt::Result {
        let Some(is_reachable) = self.gauges.webhook_reachable else { return Ok(()) };
        // Only the leader probes.
        if self.gauges.leader {
            let (name, help) = ("valfold_webhook_reachable", "The API server reaches the webhook.");
            page.encode_descriptor(name, help, None, MetricType::Gauge)?
                .encode_gauge(&u64::from(is_reachable))?;
        }
        let Records { review_seconds, reviews, .. } = self.records;
        let buckets: Vec<_> = REVIEW_BUCKETS.into_iter().zip(reviews).collect();
        let (name, help) = ("valfold_webhook_duration_seconds", "How long reviews took.");
        page.encode_descriptor(name, help, None, MetricType::Histogram)?
            .encode_histogram::<NoLabelSet>(review_seconds, reviews.iter().sum(), &buckets, None)
    }

    fn writes(
        &self,
        page: &mut DescriptorEncoder,
        name: &str,
        help: &str,
        count: fn(&Writes) -> u64,
    ) -> fmt::Result {
        let mut family = page.encode_descriptor(name, help, None, MetricType::Counter)?;
        for (namespace, writes) in &self.records.writes {
            family
                .encode_family(&[("namespace", &**namespace)])?
                .encode_counter::<NoLabelSet, _, u64>(&count(writes), None)?;
        }
        Ok(())
    }

    fn states(&self) -> impl Iterator<Item = (&Key, &Readiness)> {
        self.records.objects.iter().filter_map(|(key, object)| Some((key, object.state.as_ref()?)))
    }

    fn readiness(&self, page: &mut DescriptorEncoder) -> fmt::Result {
        let help = "Whether the object is Ready, with the condition's reason.";
        let mut family = page.encode_descriptor("valfold_ready", help, None, MetricType::Gauge)?;
        for (key, state) in self.states() {
            let [kind, name, namespace] = key.labels();
            family
                .encode_family(&[kind, name, namespace, ("reason", &state.reason)])?
                .encode_gauge(&u64::from(&*state.reason == names::SUCCEEDED))?;
        }
        Ok(())
    }

    fn condition(
        &self,
        page: &mut DescriptorEncoder,
        name: &str,
        help: &str,
        is_true: fn(&Readiness) -> bool,
    ) -> fmt::Result {
        let mut family = page.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for (key, _) in self.states().filter(|(_, state)| is_true(state)) {
            family.encode_family(&key.labels())?.encode_gauge(&1_u64)?;
        }
        Ok(())
    }

    /// The histogram has Flux's name, so that its dashboards show our kinds too.
    fn durations(&self, page: &mut DescriptorEncoder) -> fmt::Result {
        let (name, help) = ("gotk_reconcile_duration_seconds", "How long reconciles took.");
        let mut family = page.encode_descriptor(name, help, None, MetricType::Histogram)?;
        for (key, object) in &self.records.objects {
            let buckets: [_; BUCKETS.len()] =
                std::array::from_fn(|index| (BUCKETS[index], object.passes[index]));
            let count = object.passes.iter().sum();
            family.encode_family(&key.labels())?.encode_histogram::<NoLabelSet>(
                object.seconds,
                count,
                &buckets,
                None,
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_are_cumulative_and_include_their_bound() {
        let metrics = Metrics::default();
        for millis in [10, 500, 60_000] {
            metrics.reconciled(
                &ObjectId::new("ValueStack", "apps", "web"),
                Duration::from_millis(millis),
            );
        }
        let page = metrics.encode(&Gauges::default());
        let counts: Vec<_> = page
            .lines()
            .filter(|line| line.starts_with("gotk_reconcile_duration_seconds_bucket"))
            .filter_map(|line| line.rsplit(' ').next())
            .collect();
        assert_eq!(counts, ["1", "1", "2", "2", "3"], "{page}");
        assert!(page.contains(r#"le="+Inf""#), "{page}");
    }

    #[test]
    fn a_namespace_is_forgotten_with_its_last_object() {
        let metrics = Metrics::default();
        for (namespace, name) in [("apps", "web"), ("apps", "db"), ("other", "mail")] {
            metrics.state(
                &ObjectId::new("ValueStack", namespace, name),
                "Succeeded",
                true,
                false,
                false,
            );
            metrics.published(namespace);
        }
        metrics.forget(&ObjectId::new("ValueStack", "apps", "web"));
        let page = metrics.encode(&Gauges::default());
        assert!(page.contains(r#"valfold_publishes_total{namespace="apps"} 2"#), "{page}");
        assert!(!page.contains("web"), "{page}");

        metrics.forget(&ObjectId::new("ValueStack", "apps", "db"));
        let page = metrics.encode(&Gauges::default());
        assert!(!page.contains("apps") && page.contains("other"), "{page}");
    }
}
