//! The command line fetches Flux's artifacts from outside the cluster.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use reqwest::Url;
use serde::Deserialize;

use super::{LiveCluster, tunnel};
use crate::api::flux::Availability;
use crate::api::flux::{Artifact, SourceStatus};
use crate::api::{Failure, ObjectId, Reason};
use crate::artifact::tls::MutualTls;
use crate::artifact::{ArtifactLimits, Fetcher, FilesToKeep, Hosts, Snapshot};
use crate::files::Pattern;
use crate::memory::Memory;
use crate::render::{Source, missing_source};
use crate::workspace::memo::Memo;

/// A large artifact takes another download for files that the first did not keep.
type Attempts = Mutex<Vec<Result<Snapshot, Failure>>>;

pub struct Downloads {
    hosts: Hosts,
    limits: ArtifactLimits,
    max_file_size: u64,
    tls: Option<MutualTls>,
    /// The fetcher is made when it is first needed.
    fetcher: OnceLock<Result<Arc<Fetcher>, Failure>>,
    done: Memo<ObjectId, Arc<Attempts>>,
}

impl Downloads {
    pub fn new(
        hosts: Hosts,
        limits: ArtifactLimits,
        max_file_size: u64,
        tls: Option<MutualTls>,
    ) -> Self {
        Self { hosts, limits, max_file_size, tls, fetcher: OnceLock::new(), done: Memo::default() }
    }

    fn fetcher(&self) -> Result<Arc<Fetcher>, Failure> {
        let failed =
            |error| Failure::new(Reason::ArtifactFailed, format!("cannot download: {error}"));
        let make = || {
            Fetcher::new(self.limits, self.max_file_size, Memory::new(u64::MAX), self.tls.clone())
                .map_err(failed)
        };
        self.fetcher.get_or_init(make).clone()
    }

    /// Tenants write these URLs, so a laptop trusts them no more than the controller does. A host
    /// that the user's `*_LOCALHOST` replaces is never contacted, and so needs no trust.
    fn check(&self, id: &ObjectId, url: &str) -> Result<Url, Failure> {
        let host = Url::parse(url).ok().and_then(|url| url.host_str().map(str::to_owned));
        let mut hosts = self.hosts.clone();
        hosts.allowed.extend(host.filter(|host| self.hosts.stand_in(host).is_some()));
        hosts.check(id, url)
    }
}

impl LiveCluster {
    /// An artifact that the controller would not use is a failure.
    pub fn newest(&self, id: &ObjectId) -> Result<Artifact, Failure> {
        let source = self.object(id)?.ok_or_else(|| missing_source(id))?;
        let status = SourceStatus::deserialize(&source.object["status"]).unwrap_or_default();
        let standing = Availability::of(source.meta.generation, &status);
        let usable = status.artifact.filter(|_| !matches!(standing, Availability::Unusable { .. }));
        usable.ok_or_else(|| standing.failure(id))
    }

    /// Downloads a source's artifact, to see whether that works.
    pub fn try_download(&self, id: &ObjectId) -> Result<(), Failure> {
        self.block_on(self.download(id, &self.newest(id)?, &[])).map(drop)
    }

    pub(in crate::workspace) fn artifact(
        &self,
        id: &ObjectId,
        patterns: &[Pattern],
    ) -> Result<Source, Failure> {
        let artifact = self.newest(id)?;
        let done = self.downloads.done.get(id, Arc::default);
        let mut done = done.lock();
        let files = loop {
            let known = done.iter().find_map(|download| match download {
                Ok(snapshot) => snapshot.files_for(id, patterns),
                Err(failure) => Some(Err(failure.clone())),
            });
            match known {
                Some(files) => break files?,
                None => done.push(self.block_on(self.download(id, &artifact, patterns))),
            }
        };
        Ok(Source {
            id: id.clone(),
            meta: Arc::default(),
            revision: Some(artifact.revision),
            files,
        })
    }

    async fn download(
        &self,
        id: &ObjectId,
        artifact: &Artifact,
        patterns: &[Pattern],
    ) -> Result<Snapshot, Failure> {
        let url = self.downloads.check(id, &artifact.url)?;
        let forwarded = tunnel::open(&self.api, &url).await.map_err(|why| {
            let message = format!(
                "cannot reach the artifact of {id} by port-forward: {why}; without one, pass --source {}=DIR \
                 or set SOURCE_CONTROLLER_LOCALHOST",
                id.name
            );
            Failure::new(Reason::ArtifactFailed, message)
        })?;
        let to_keep = FilesToKeep { needed: patterns.to_vec(), ..FilesToKeep::default() };
        self.downloads.fetcher()?.fetch(id, artifact, forwarded.unwrap_or(url), to_keep).await
    }
}
