//! One pass's reads. Each subscribes first, and sees its object no older than the pass's `as_of`.

mod applier;
mod artifacts;
mod downloads;
mod objects;
mod rounds;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::Value as Json;

pub use applier::{ApplierInputs, KustomizationInputs};
pub use downloads::KeptDownloads;

use super::context::Context;
use super::index::{Interest, Topic};
use super::runner::Interrupt;
use crate::api::flux::{self, Artifact};
use crate::api::{Failure, InputSource, Meta, ObjectId, ObjectsRef, SourceKind, names};
use crate::cluster::{Account, Api, Detail};
use crate::memory::Charge;
use crate::plan::Hold;
use crate::plan::source::Record;
use crate::render::{self, Answer, Inputs, Need, Source};

pub struct Reader<'a> {
    cx: &'a Context,
    /// This object is woken when anything that is read here changes.
    who: &'a ObjectId,
    as_of: Instant,
    api: Api,
    /// This is for the objects and patterns that were read. Files carry their own charge.
    charge: Mutex<Charge>,
    options: ReadOptions<'a>,
    downloads: Mutex<Option<&'a mut KeptDownloads>>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
pub struct ReadOptions<'a> {
    pub account: Option<&'a str>,
    pub downloads: Option<&'a mut KeptDownloads>,
    /// The last good result was made from these sources.
    pub known: Vec<&'a InputSource>,
    /// No artifact older than these stands in for one that is slow to download.
    pub published: &'a [(ObjectId, Arc<Record>)],
    /// These objects stand in for the ones of their names.
    pub earlier: &'a [Source],
    /// These sources are read at an earlier artifact.
    pub pinned: &'a [(ObjectId, Artifact)],
    /// The stack's Kustomization gives it this.
    pub given: Option<&'a KustomizationInputs>,
    /// These answers stand in for reads.
    pub frozen: Option<&'a Inputs>,
    /// Whether [`Seen`] gets all the answers.
    pub keeps_answers: bool,
}

/// What the reads came across, whether or not they led to a result.
#[derive(Default)]
pub struct Seen {
    pub artifacts: BTreeMap<ObjectId, Arc<Record>>,
    /// These are the objects with a Kustomization's labels. All matches of an `objects` layer are named `*`.
    pub labelled: Vec<(ObjectId, Arc<Meta>)>,
    /// These are the ConfigMaps, Secrets and ValueLayers among them.
    pub applied: Vec<Source>,
    /// A newer artifact is on its way, and was not waited for any longer.
    pub download_hold: Option<Hold>,
    /// Several inputs changed while they were being read, so the result may mix two moments.
    pub is_inconsistent: bool,
    /// Each of these tells of a source that fails and still serves its old artifact.
    pub stale: Vec<String>,
    pub answers: Option<Arc<Inputs>>,
}

impl<'a> Reader<'a> {
    pub fn new(
        cx: &'a Context,
        who: &'a ObjectId,
        as_of: Instant,
        mut options: ReadOptions<'a>,
    ) -> Self {
        Self {
            cx,
            who,
            as_of,
            api: cx.api.paid_by(cx.memory.charge(&who.namespace)),
            charge: cx.memory.charge(&who.namespace).into(),
            downloads: Mutex::new(options.downloads.take()),
            options,
            seen: Mutex::default(),
        }
    }

    pub fn finish(self) -> Seen {
        let mut seen = self.seen.into_inner();
        seen.stale.sort();
        seen.stale.dedup();
        seen
    }

    async fn fetch(&self, need: &Need) -> Result<Answer, Interrupt> {
        if let Some(answer) = self.options.frozen.and_then(|it| it.get(need)) {
            return Ok(answer.clone()?);
        }
        let mut answer = match need {
            Need::Applier | Need::Variables(_) => {
                return Ok(KustomizationInputs::answer(self.options.given, need)?);
            }
            Need::Source { id, patterns } if SourceKind::is_flux(&id.kind) => {
                Answer::Sources(vec![self.artifact(id, patterns).await?])
            }
            Need::Source { id, .. } => {
                Answer::Sources(Vec::from_iter(self.object(id, Interest::Object).await?))
            }
            Need::ReleaseInput(id) => {
                Answer::Sources(Vec::from_iter(self.object(id, Interest::Beside).await?))
            }
            Need::Releases(output) => Answer::Objects(Box::pin(self.releases(output)).await?),
            Need::Selection { kinds, namespace, selector } => {
                Answer::Sources(Box::pin(self.selection(kinds, namespace, selector)).await?)
            }
            Need::Objects(reference) => {
                Answer::Objects(Box::pin(self.as_account(reference)).await?)
            }
        };
        let objects = if let Answer::Objects(objects) = &answer { &objects[..] } else { &[] };
        let bytes = need.weight() + objects.iter().map(render::objects::weight).sum::<u64>();
        self.charge.lock().add(bytes).map_err(Failure::from)?;
        if let Answer::Sources(sources) = &mut answer {
            for source in sources.iter_mut().filter(|it| {
                !SourceKind::is_flux(&it.id.kind) && flux::applied_by(&it.meta).is_some()
            }) {
                if let Some(earlier) = self.options.earlier.iter().find(|it| it.id == source.id) {
                    source.clone_from(earlier);
                }
                self.seen.lock().applied.push(source.clone());
            }
        }
        self.note_labelled(need, &answer);
        Ok(answer)
    }

    fn note_labelled(&self, need: &Need, answer: &Answer) {
        let found = match (need, answer) {
            (_, Answer::Sources(sources)) => {
                sources.iter().map(|it| (it.id.clone(), it.meta.clone())).collect()
            }
            (Need::Objects(wanted), Answer::Objects(objects)) => {
                let namespace = wanted.namespace.as_ref().unwrap_or(&self.who.namespace);
                let id =
                    ObjectId::new(&wanted.kind, namespace, wanted.name.as_deref().unwrap_or("*"));
                let meta = |object: &Json| {
                    let meta: Meta = serde::Deserialize::deserialize(&object["metadata"]).ok()?;
                    Some((
                        id.clone(),
                        Arc::new(Meta {
                            was_last_applied: flux::was_last_applied(object),
                            ..meta.slim()
                        }),
                    ))
                };
                objects.iter().filter_map(meta).collect()
            }
            _ => Vec::new(),
        };
        self.seen
            .lock()
            .labelled
            .extend(found.into_iter().filter(|(_, meta)| flux::applied_by(meta).is_some()));
    }

    async fn as_account(&self, reference: &ObjectsRef) -> Result<Vec<Json>, Failure> {
        let account = self.cx.account(&self.who.namespace, self.options.account);
        let account = Account { api: account.api.paid_by(self.charge.lock().another()), ..account };
        let objects = self.cx.watches.as_account.read(self.who, &account, reference).await?;
        // A ConfigMap may be another stack's output, which orders the two and may close a cycle.
        let is_config_map = reference.api_version == "v1" && reference.kind == names::CONFIG_MAP;
        for object in objects.iter().filter(|_| is_config_map) {
            let field = |name| object["metadata"][name].as_str().unwrap_or_default();
            let id = ObjectId::new(names::CONFIG_MAP, field("namespace"), field("name"));
            self.cx.index.subscribe(self.who, &id, Interest::Object);
        }
        Ok(objects)
    }

    /// The releases are read whole, since the watch keeps no `spec.values`.
    async fn releases(&self, output: &ObjectId) -> Result<Vec<Json>, Failure> {
        self.cx.index.subscribe(self.who, Topic::Consumers(output.clone()), Interest::Beside);
        let (watched, mut releases) = (&self.cx.watches.releases, Vec::new());
        let mut charge = self.cx.memory.charge(&self.who.namespace);
        for release in watched.consumers(output) {
            let id = &release.id;
            let found = self.api.get(&watched.store.path(id), Detail::Whole).await;
            let found = found.map_err(|error| error.failure(format_args!("read {id}")))?;
            charge.add(found.iter().map(render::objects::weight).sum())?;
            releases.extend(found);
        }
        Ok(releases)
    }
}
