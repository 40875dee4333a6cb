//! Reads ConfigMaps, Secrets and ValueLayers. Only those that a stack uses are ever fetched whole.

use std::sync::Arc;
use std::time::Instant;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value as Json;

use super::Reader;
use crate::api::{Failure, LabelSelector, Meta, ObjectId, Reason, SourceKind, flux};
use crate::cluster::{ApiError, Detail, Raw};
use crate::controller::heavy;
use crate::controller::index::{Interest, Topic};
use crate::render::{Source, objects, source_from_object};
use crate::worker::Death;

const CONCURRENT_READS: usize = 16;
/// A tree of this size takes a millisecond to take apart.
const LARGE_OBJECT: u64 = 1 << 20;

impl Reader<'_> {
    /// Checks an object in another namespace. `meta` is awaited only if it could grant access.
    pub(super) async fn check_access(
        &self,
        id: &ObjectId,
        meta: impl Future<Output = Result<Option<Arc<Meta>>, ApiError>>,
    ) -> Result<(), Failure> {
        let access = &self.cx.access;
        let mut found = None;
        if !access.no_cross_namespace_refs {
            self.cx.index.subscribe(self.who, id, Interest::Object);
            found = meta.await.map_err(|error| error.failure(format_args!("read {id}")))?;
        }
        access.check(&self.who.namespace, id, found.as_deref())
    }

    pub async fn object(
        &self,
        id: &ObjectId,
        interest: Interest,
    ) -> Result<Option<Source>, Failure> {
        let store = self.cx.watches.objects(&id.kind);
        if id.namespace != self.who.namespace {
            self.check_access(id, store.read(id, self.as_of)).await?;
        }
        self.cx.index.subscribe(self.who, id, interest);
        if store.is_confirmed(id, self.as_of) {
            let Some(meta) = store.get(id) else { return self.allowed(id, None) };
            if let Some(source) = self.cx.watches.contents.at_version(id, &meta) {
                return self.allowed(id, Some(source));
            }
        }
        self.allowed(id, self.download(id).await?)
    }

    /// The version that was read may be newer than the one that granted access.
    fn allowed(&self, id: &ObjectId, found: Option<Source>) -> Result<Option<Source>, Failure> {
        let meta = found.as_ref().map(|source| &*source.meta);
        self.cx.access.check(&self.who.namespace, id, meta).map(|()| found)
    }

    async fn download(&self, id: &ObjectId) -> Result<Option<Source>, Failure> {
        let (store, asked_at) = (self.cx.watches.objects(&id.kind), Instant::now());
        let found = self.api.get(&store.path(id), Detail::Whole).await;
        let found = found.map_err(|error| error.failure(format_args!("read {id}")))?;
        let source = match found {
            Some(object) => Some(self.source(id, object).await?),
            None => None,
        };
        match &source {
            Some(source) => self.cx.watches.contents.objects.insert(id.clone(), source.clone()),
            None => _ = self.cx.watches.contents.objects.remove(id),
        }
        store.confirm(id, source.as_ref().map(|source| Meta::clone(&source.meta).into()), asked_at);
        Ok(source)
    }

    async fn source(&self, id: &ObjectId, object: Json) -> Result<Source, Failure> {
        let (was_last_applied, kind) = (flux::was_last_applied(&object), id.kind.clone());
        let written_at = flux::written_at(&object).map(Box::from);
        let (mut charge, bytes) =
            (self.cx.memory.charge(&self.who.namespace), objects::weight(&object));
        charge.resize(bytes)?;
        let convert = move || source_from_object(&kind, object);
        let source = heavy::run(&self.who.namespace, bytes > LARGE_OBJECT, convert);
        let queue = self.cx.index.queue(&self.who.kind);
        let source = queue.aside_if_slow(self.who, source).await;
        let mut source =
            source.ok_or_else(|| Death::Panicked.failure(&self.cx.options.limits))??;
        source.meta = Arc::new(Meta {
            was_last_applied,
            written_at,
            ..Arc::unwrap_or_clone(source.meta).slim()
        });
        charge.resize(source.files.weight())?;
        if let Some(files) = Arc::get_mut(&mut source.files) {
            files.charge = Some(charge);
        }
        Ok(source)
    }

    pub(super) async fn selection(
        &self,
        kinds: &[SourceKind],
        namespace: &str,
        selector: &LabelSelector,
    ) -> Result<Vec<Source>, Failure> {
        let (access, limit) = (&self.cx.access, self.cx.options.limits.max_files);
        let home = self.who.namespace.as_str();
        let mut matches = Vec::new();
        if namespace == home || !access.no_cross_namespace_refs {
            for kind in kinds.iter().map(|kind| kind.as_str()) {
                let found = self.list(kind, namespace, selector).await?;
                matches.extend(found.iter().map(|meta| Source {
                    id: meta.id(kind),
                    meta: meta.clone(),
                    revision: None,
                    files: Arc::default(),
                }));
            }
        }
        let matches = access.visible(home, namespace, matches)?;
        let too_much = |what: String| {
            Failure::new(Reason::LimitExceeded, format!("the selector matches more than {what}"))
        };
        if matches.len() > limit {
            return Err(too_much(format!("{limit} objects; narrow it, or raise --max-files")));
        }

        let reads = stream::iter(matches).map(|Source { id, meta, .. }| async move {
            self.cx.index.subscribe(self.who, &id, Interest::Object);
            match self.cx.watches.contents.at_version(&id, &meta) {
                Some(source) => Ok(Some(source)),
                None => self.download(&id).await,
            }
        });
        let mut reads = reads.buffer_unordered(CONCURRENT_READS);
        let (mut sources, mut room) = (Vec::new(), self.cx.options.artifacts.cache_size());
        while let Some(read) = reads.try_next().await? {
            let Some(source) = read.filter(|source| selector.matches(&source.meta.labels)) else {
                continue;
            };
            room = room.checked_sub(source.files.weight()).ok_or_else(|| {
                too_much("fits the cache; narrow it, or raise --cache-size".to_owned())
            })?;
            sources.push(source);
        }
        access.visible(home, namespace, sources)
    }

    async fn list(
        &self,
        kind: &str,
        namespace: &str,
        selector: &LabelSelector,
    ) -> Result<Arc<Vec<Arc<Meta>>>, Failure> {
        let (cx, topic) = (self.cx, Topic::collection(kind, namespace));
        // A new subscriber has missed the events since anyone else asked.
        let is_new =
            cx.index.subscribe(self.who, topic.clone(), Interest::Labels(selector.clone()));
        let path = cx.watches.objects(kind).resource.collection_path(namespace);
        let key = (topic, selector.clone());
        let known = cx.watches.contents.selections.get(&key);
        if let Some((_, matches)) = known.filter(|(at, _)| !is_new && *at >= self.as_of) {
            return Ok(matches);
        }
        let asked_at = Instant::now();
        let found =
            self.api.list_if_served::<Raw>(&path, &selector.to_string(), Detail::Metadata).await;
        let found = found.map_err(|error| error.failure(format_args!("list {kind}s")))?;
        let matches =
            Arc::new(Vec::from_iter(found.into_iter().map(|raw| Arc::new(raw.metadata.slim()))));
        cx.watches.contents.selections.insert(key, (asked_at, matches.clone()));
        Ok(matches)
    }
}
