//! One pass's reads. Each subscribes first, and sees its object no older than the pass's cause.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::Sources;
use super::rounds::Resolver;
use crate::api::flux::Artifact;
use crate::api::{Failure, Input, ObjectId, SourceKind, names};
use crate::artifact::Download;
use crate::cluster::index::releases_naming;
use crate::cluster::{Detail, Interest, Releases};
use crate::render::{Answer, Need, Source};

pub struct Reader<'a> {
    pub sources: &'a Sources,
    pub releases: &'a Releases,
    /// Who is woken when anything read here changes.
    pub who: &'a ObjectId,
    pub since: Instant,
    pub account: Option<&'a str>,
    /// [`Seen::downloads`] of the last pass, if that was pending.
    pub held: &'a [Arc<Download>],
    /// The inputs of the last good result.
    pub known: &'a [Input],
    /// Reads this source at an earlier artifact.
    pub pinned: Option<(&'a ObjectId, &'a Artifact)>,
    pub seen: Mutex<Seen>,
}

/// What the reads came across, whether or not they led to a result.
#[derive(Default)]
pub struct Seen {
    /// An artifact is on its way, and the reader will be woken. The result then means nothing.
    pub pending: bool,
    /// When to stop waiting for it.
    pub deadline: Option<Instant>,
    pub downloads: Vec<Arc<Download>>,
    pub artifacts: HashMap<ObjectId, Source>,
    /// What each source says that failed and still serves its old artifact.
    pub stale: Vec<String>,
}

impl Reader<'_> {
    pub fn finish(self) -> Seen {
        let mut seen = self.seen.into_inner();
        seen.stale.sort();
        seen.stale.dedup();
        seen
    }

    /// A ConfigMap may be another stack's output, which orders the two and may close a cycle.
    fn note_possible_outputs(&self, config_maps: &[serde_json::Value]) {
        for config_map in config_maps {
            let field = |name| config_map["metadata"][name].as_str().unwrap_or_default();
            let id = ObjectId::new(names::CONFIG_MAP, field("namespace"), field("name"));
            self.sources.index.subscribe(self.who, &id, Interest::Object);
        }
    }

    /// Read whole, since the watch keeps no `spec.values`.
    async fn releases(&self, output: &ObjectId) -> Result<Vec<serde_json::Value>, Failure> {
        self.sources.index.subscribe(self.who, &releases_naming(output), Interest::Beside);
        let mut releases = Vec::new();
        for (id, _) in self.releases.consumers(output) {
            let found = self.sources.api.get(&self.releases.store.path(&id), Detail::Whole).await;
            releases.extend(found.map_err(|error| error.failure(format_args!("read {id}")))?);
        }
        Ok(releases)
    }
}

impl Resolver for Reader<'_> {
    async fn fetch(&self, need: &Need) -> Result<Answer, Failure> {
        match need {
            Need::Source { id, patterns } if SourceKind::is_flux(&id.kind) => {
                Ok(Answer::Sources(vec![self.artifact(id, patterns).await?]))
            }
            Need::Source { id, .. } => {
                Ok(Answer::Sources(Vec::from_iter(self.object(id, Interest::Object).await?)))
            }
            Need::ReleaseInput(id) => {
                Ok(Answer::Sources(Vec::from_iter(self.object(id, Interest::Beside).await?)))
            }
            Need::Releases(output) => Box::pin(self.releases(output)).await.map(Answer::Objects),
            Need::Selection { kinds, namespace, selector } => {
                Box::pin(self.selection(kinds, namespace, selector)).await.map(Answer::Sources)
            }
            Need::Objects(reference) => {
                let account = self.sources.account(&self.who.namespace, self.account);
                let objects = self.sources.foreign.read(self.who, &account, reference);
                let objects = Box::pin(objects).await?;
                if reference.api_version == "v1" && reference.kind == names::CONFIG_MAP {
                    self.note_possible_outputs(&objects);
                }
                Ok(Answer::Objects(objects))
            }
        }
    }
}
