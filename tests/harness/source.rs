//! The stand-in for source-controller: Flux sources whose commits the caller makes.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::artifacts::{Fault, Shelf, tarball};
use super::cluster::Cluster;
use super::namespace::Namespace;
use super::object::Object;
use super::text::{digest, text};

pub const SOURCE_KINDS: [&str; 5] =
    ["GitRepository", "OCIRepository", "Bucket", "HelmChart", "ExternalArtifact"];

pub(super) const TIME: &str = "2026-01-01T00:00:00Z";

/// A Flux source. It is also the [`Object`] that it is.
pub struct Source {
    object: Object,
    cluster: Cluster,
    kind: String,
    prefix: String,
    files: Mutex<BTreeMap<String, Vec<u8>>>,
    commits: AtomicUsize,
}

impl Namespace {
    /// A GitRepository with a first commit.
    #[track_caller]
    pub fn git(&self, name: &str, files: &[(&str, &str)]) -> Source {
        let source = self.source("GitRepository", name);
        source.commit(files);
        source
    }

    /// A source of one of [`SOURCE_KINDS`] that has no artifact yet. Nothing ever fetches its spec's address.
    #[track_caller]
    pub fn source(&self, kind: &str, name: &str) -> Source {
        let spec = match kind {
            "GitRepository" => {
                json!({"interval": "1h", "url": format!("https://git.invalid/{name}")})
            }
            "OCIRepository" => {
                json!({"interval": "1h", "url": format!("oci://registry.invalid/{name}")})
            }
            "Bucket" => {
                json!({"interval": "1h", "endpoint": "bucket.invalid", "bucketName": name})
            }
            "HelmChart" => {
                json!({"interval": "1h", "chart": name, "sourceRef": {"kind": "HelmRepository", "name": "charts"}})
            }
            _ => json!({}),
        };
        let api_version = "source.toolkit.fluxcd.io/v1";
        Source {
            object: self.apply_json(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})),
            cluster: self.cluster.clone(),
            kind: kind.into(),
            prefix: format!("/{}/{}/{name}", kind.to_lowercase(), self.name),
            files: Mutex::default(),
            commits: AtomicUsize::new(0),
        }
    }
}

impl Source {
    /// Publishes a new revision in which these files are added or replaced.
    #[track_caller]
    pub fn commit(&self, files: &[(&str, &str)]) {
        for (path, content) in files {
            self.stage(path, content.as_bytes());
        }
        self.publish(self.pack());
    }

    /// Publishes a new revision without these files.
    #[track_caller]
    pub fn remove(&self, paths: &[&str]) {
        self.files.lock().retain(|path, _| !paths.contains(&path.as_str()));
        self.commit(&[]);
    }

    /// Adds or replaces a file in the next revision.
    pub fn stage(&self, path: &str, content: &[u8]) {
        self.files.lock().insert(path.into(), content.into());
    }

    /// The archive of the files as they are now.
    pub fn pack(&self) -> Vec<u8> {
        tarball(self.files.lock().iter().map(|(path, content)| (path.as_str(), content.as_slice())))
    }

    /// Publishes any bytes as a new revision.
    #[track_caller]
    pub fn publish(&self, archive: Vec<u8>) {
        self.announce(self.store(archive));
    }

    /// Serves `archive` as a new revision, and returns its `status.artifact` for [`Self::announce`].
    pub fn store(&self, archive: Vec<u8>) -> Value {
        let number = self.commits.fetch_add(1, Ordering::Relaxed) + 1;
        let commit = digest(format!("{} {number}", self.prefix).as_bytes());
        let short = &commit["sha256:".len()..][..40];
        let revision = match self.kind.as_str() {
            "GitRepository" => format!("main@sha1:{short}"),
            "HelmChart" => format!("1.0.{number}"),
            "Bucket" => commit.clone(),
            _ => format!("latest@{commit}"),
        };
        let file = format!("{short}.tar.gz");
        let artifact = json!({
            "url": format!("http://{}{}/{file}", self.cluster.artifacts().address, self.prefix),
            "path": format!("{}/{file}", &self.prefix[1..]),
            "revision": revision,
            "digest": digest(&archive),
            "size": archive.len(),
            "lastUpdateTime": TIME,
        });
        self.shelf(|shelf| shelf.files.insert(file, archive.into()));
        artifact
    }

    /// Writes a ready status with this `artifact`.
    #[track_caller]
    pub fn announce(&self, artifact: Value) {
        self.patch_status(self.ready_status(artifact));
    }

    #[track_caller]
    pub fn ready_status(&self, artifact: Value) -> Value {
        let mut status = self.observed("True", "Succeeded", "stored artifact");
        status["artifact"] = artifact;
        status
    }

    /// Reports a failed fetch. As in Flux, the last artifact stays.
    #[track_caller]
    pub fn fail(&self, message: &str) {
        self.patch_status(self.observed("False", "FetchFailed", message));
    }

    /// Drops the artifact from the status, as source-controller does when it starts with empty
    /// storage, and returns it for [`Self::announce`].
    #[track_caller]
    pub fn withdraw(&self) -> Value {
        let artifact = self.artifact();
        let mut status = self.observed("Unknown", "Progressing", "building artifact");
        status["artifact"] = Value::Null;
        self.patch_status(status);
        artifact
    }

    #[track_caller]
    pub fn artifact(&self) -> Value {
        self.status()["artifact"].take()
    }

    #[track_caller]
    pub fn revision(&self) -> String {
        text(&self.artifact()["revision"]).into()
    }

    /// Makes every download meet `fault`, until [`Self::heal`].
    pub fn break_downloads(&self, fault: Fault) {
        self.shelf(|shelf| shelf.fault = Some(fault));
    }

    pub fn heal(&self) {
        self.shelf(|shelf| shelf.fault = None);
    }

    /// How many requests for this source's files have arrived, failed ones included.
    pub fn downloads(&self) -> usize {
        self.shelf(|shelf| shelf.downloads)
    }

    fn shelf<T>(&self, visit: impl FnOnce(&mut Shelf) -> T) -> T {
        self.cluster.artifacts().shelf(&self.prefix, visit)
    }

    #[track_caller]
    fn observed(&self, ready: &str, reason: &str, message: &str) -> Value {
        let generation = self.get()["metadata"]["generation"].take();
        let mut status = json!({"conditions": [{
            "type": "Ready", "status": ready, "reason": reason, "message": message,
            "observedGeneration": generation, "lastTransitionTime": TIME,
        }]});
        if self.kind != "ExternalArtifact" {
            status["observedGeneration"] = generation;
        }
        status
    }
}

impl std::ops::Deref for Source {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.object
    }
}
