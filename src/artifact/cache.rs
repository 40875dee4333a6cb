//! All stacks share one download of an artifact. Nobody waits on it: they are woken when it ends.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::Url;

use super::{Fetcher, FilesToKeep, Hosts, Snapshot};
use crate::api::flux::Artifact;
use crate::api::{Failure, ObjectId, Reason};
use crate::files::{Files, Pattern, WeightedCache, weighted_cache};
use crate::memory::Charge;

/// A failed download answers other requests for this long before it is tried again.
const FAILURE_LIFE: Duration = Duration::from_millis(500);
/// If commits outpace the downloads, this many of a source run to their end and the rest are skipped.
const MOST_RUNNING: usize = 3;
/// A reader with more globs than this gets a download of its own, if the artifact is not kept
/// whole, so that it slows no other.
const MOST_SHARED_GLOBS: usize = 256;
/// A snapshot of this size gives too little to be dropped for another's sake.
const SMALL: u64 = 16 << 10;

/// The cache learns through this what stacks read, and reports the end of each download.
pub trait Observer: Send + Sync {
    /// The result holds the patterns of each read of the source.
    fn reads(&self, source: &ObjectId) -> Vec<Vec<Pattern>>;
    /// A download has ended. `fingerprint` gives `None` for patterns that it cannot answer.
    fn arrived(&self, source: &ObjectId, fingerprint: &dyn Fn(&[Pattern]) -> Option<blake3::Hash>);
}

/// Whoever holds a download keeps its files in memory, even after the cache has let go.
pub struct Download {
    source: ObjectId,
    digest: String,
    url: Url,
    ended: OnceLock<(Instant, Result<Snapshot, Failure>)>,
}

impl Download {
    /// The result is `None` while the download runs.
    pub fn files(&self, patterns: &[Pattern]) -> Option<Result<Arc<Files>, Failure>> {
        Some(match &self.ended.get()?.1 {
            Ok(snapshot) => snapshot.files_for(&self.source, patterns)?,
            Err(failure) => Err(failure.clone()),
        })
    }

    fn weight(&self) -> u64 {
        self.snapshot().and_then(|it| it.files.charge.as_ref()).map_or(0, Charge::bytes)
    }

    fn snapshot(&self) -> Option<&Snapshot> {
        self.ended.get()?.1.as_ref().ok()
    }

    /// A download serves patterns if it answers for them, or may yet.
    fn serves(&self, patterns: &[Pattern], url: &Url, awaited: bool) -> bool {
        match self.ended.get() {
            Some((_, Ok(snapshot))) => {
                snapshot.covers(patterns) || snapshot.overflowed_by(patterns)
            }
            _ if self.url != *url => false,
            Some((at, Err(failure))) => {
                awaited || failure.reason == Reason::LimitExceeded || at.elapsed() < FAILURE_LIFE
            }
            None => true,
        }
    }
}

type Key = (ObjectId, String);

pub struct Artifacts {
    pub fetcher: Arc<Fetcher>,
    hosts: Hosts,
    observer: Box<dyn Observer>,
    /// The downloads that anyone holds are listed oldest first. Two sources never share one.
    downloads: Mutex<HashMap<ObjectId, Vec<Weak<Download>>>>,
    retained: WeightedCache<Key, Arc<Download>>,
}

impl Artifacts {
    pub fn new(fetcher: Arc<Fetcher>, hosts: Hosts, observer: Box<dyn Observer>) -> Arc<Self> {
        let retained =
            weighted_cache(fetcher.limits.cache_size(), |it: &Arc<Download>| 1024 + it.weight());
        Arc::new_cyclic(|this: &Weak<Self>| {
            let this = this.clone();
            fetcher.memory.on_shortage(move || this.upgrade().iter().for_each(|it| it.trim()));
            Self { fetcher, hosts, observer, downloads: Mutex::default(), retained }
        })
    }

    /// Lets go of the largest artifacts that no one is using, so that the many small ones stay.
    fn trim(&self) {
        let is_large = || self.retained.weight() > self.retained.capacity() / 8;
        if !is_large() {
            return;
        }
        // The cache has one reference, and this iteration another.
        let unused = self.retained.iter().filter(|(_, it)| Arc::strong_count(it) <= 2);
        let mut unused = Vec::from_iter(unused.map(|(key, it)| (it.weight(), key)));
        unused.sort_unstable();
        for (_, key) in unused.iter().rev().take_while(|(bytes, _)| *bytes > SMALL && is_large()) {
            self.retained.remove(key);
        }
    }

    /// A download starts unless one already serves these patterns. `held` lists those that the
    /// caller was given before.
    pub fn request(
        self: &Arc<Self>,
        source: &ObjectId,
        artifact: &Artifact,
        patterns: &[Pattern],
        held: &[Arc<Download>],
    ) -> Result<Arc<Download>, Failure> {
        let url = self.hosts.check(source, &artifact.url)?;
        let key = (source.clone(), artifact.digest.clone());
        // The lookup marks the entry as in use.
        self.retained.get(&key);
        let mut all = self.downloads.lock();
        let known = all.entry(source.clone()).or_default();
        known.retain(|download| download.strong_count() > 0);
        let newest_first = || known.iter().rev().filter_map(Weak::upgrade);
        let usable = newest_first().find(|download| {
            let awaited = held.iter().any(|held| Arc::ptr_eq(held, download));
            download.digest == artifact.digest && download.serves(patterns, &url, awaited)
        });
        if let Some(download) = usable {
            return Ok(download);
        }
        let previous = newest_first().find_map(|old| Some(old.snapshot()?.files.clone()));
        let (source, digest) = key;
        let download = Arc::new(Download { source, digest, url, ended: OnceLock::new() });
        known.push(Arc::downgrade(&download));
        let to_keep = FilesToKeep { needed: patterns.to_vec(), wanted: Vec::new(), previous };
        tokio::spawn(self.clone().run(download.clone(), artifact.clone(), to_keep));
        Ok(download)
    }

    /// The observer is told of a source's new artifact once its files are here.
    pub fn refresh(self: &Arc<Self>, source: &ObjectId, artifact: &Artifact) {
        if self.is_busy(source, &artifact.digest) {
            return self.observer.arrived(source, &|_| None);
        }
        match self.request(source, artifact, &[], &[]) {
            Ok(download) if download.ended.get().is_none() => {}
            Ok(download) => {
                self.observer.arrived(source, &|read| download.snapshot()?.quick_fingerprint(read))
            }
            Err(_) => self.observer.arrived(source, &|_| None),
        }
    }

    /// Whether a download of this digest would have to share the line with too many others.
    pub fn is_busy(&self, source: &ObjectId, digest: &str) -> bool {
        let known = self.known(source);
        known.iter().all(|it| it.digest != digest)
            && known.iter().filter(|it| it.ended.get().is_none()).count() >= MOST_RUNNING
    }

    pub fn is_downloading(&self, source: &ObjectId) -> bool {
        self.known(source).iter().any(|it| it.ended.get().is_none())
    }

    /// Gives the files of an artifact that is here already.
    pub fn files(
        &self,
        source: &ObjectId,
        digest: &str,
        patterns: &[Pattern],
    ) -> Option<Arc<Files>> {
        self.known(source)
            .iter()
            .filter(|it| it.digest == digest)
            .find_map(|it| it.files(patterns)?.ok())
    }

    fn known(&self, source: &ObjectId) -> Vec<Arc<Download>> {
        self.downloads.lock().get(source).into_iter().flatten().filter_map(Weak::upgrade).collect()
    }

    /// The cache lets go of the source's other artifacts, except the latest that has arrived.
    pub fn keep_only(&self, source: &ObjectId, digests: &[&str]) {
        let mut all = self.downloads.lock();
        let known = all.get(source).into_iter().flatten().filter_map(Weak::upgrade);
        let mut known: Vec<_> = known.filter(|download| download.ended.get().is_some()).collect();
        if let Some(latest) = known.iter().rposition(|download| download.snapshot().is_some()) {
            let digest = known[latest].digest.clone();
            known.retain(|download| download.digest != digest);
        }
        for old in known.into_iter().filter(|download| !digests.contains(&download.digest.as_str()))
        {
            self.retained.remove(&(source.clone(), old.digest.clone()));
        }
        if all.get(source).is_some_and(|known| known.iter().all(|old| old.strong_count() == 0)) {
            all.remove(source);
        }
    }

    pub fn cached_bytes(&self) -> u64 {
        self.retained.weight()
    }

    async fn run(
        self: Arc<Self>,
        download: Arc<Download>,
        artifact: Artifact,
        mut to_keep: FilesToKeep,
    ) {
        let source = &download.source;
        let reads = self.observer.reads(source).into_iter();
        let is_modest = |read: &Vec<Pattern>| {
            read.iter().filter(|it| it.is_glob()).count() <= MOST_SHARED_GLOBS
        };
        to_keep.wanted = reads.filter(is_modest).flatten().collect();
        let outcome = self.fetcher.fetch(source, &artifact, download.url.clone(), to_keep).await;
        tracing::debug!(%source, artifact.revision, ok = outcome.is_ok(), "download ended");
        let reads = self.observer.reads(source);
        let search = move || {
            let known = outcome.as_ref().map(|it| it.fingerprints(reads)).unwrap_or_default();
            (outcome, known)
        };
        let (outcome, known) = tokio::task::spawn_blocking(search).await.unwrap_or_else(|_| {
            (
                Err(Failure::new(Reason::ArtifactFailed, "the search was interrupted")),
                HashMap::new(),
            )
        });
        download.ended.get_or_init(|| (Instant::now(), outcome));
        self.retained.insert((source.clone(), artifact.digest), download.clone());
        self.observer.arrived(source, &|read| {
            known.get(read).copied().or_else(|| download.snapshot()?.quick_fingerprint(read))
        });
    }
}
