//! Reads ConfigMaps, Secrets and ValueLayers. Only those that a stack uses are ever fetched whole.

use std::sync::Arc;
use std::time::Instant;

use futures::{StreamExt, TryStreamExt, stream};
use quick_cache::sync::Cache;

use super::Reader;
use crate::api::{Failure, LabelSelector, Meta, ObjectId, Reason, SourceKind};
use crate::cluster::index::collection;
use crate::cluster::kinds::slim;
use crate::cluster::{ApiError, Detail, Interest, Raw};
use crate::files::weighted_cache;
use crate::render::{Source, source_from_object};

const CONCURRENT_READS: usize = 16;
const MOST_SELECTIONS: usize = 32;

type Matches = (Instant, Arc<Vec<Arc<Meta>>>);

#[derive(Clone)]
struct ByBytes;

impl quick_cache::Weighter<ObjectId, Source> for ByBytes {
    fn weight(&self, _: &ObjectId, source: &Source) -> u64 {
        1024 + source.files.weight()
    }
}

pub struct Contents {
    objects: Cache<ObjectId, Source, ByBytes>,
    /// The latest answer to each selector, with when it was asked.
    selections: Cache<(ObjectId, LabelSelector), Matches>,
}

impl Contents {
    pub fn new(bytes: u64) -> Self {
        Self { objects: weighted_cache(bytes, ByBytes), selections: Cache::new(MOST_SELECTIONS) }
    }

    fn at_version(&self, id: &ObjectId, meta: &Meta) -> Option<Source> {
        self.objects.get(id).filter(|held| held.meta.resource_version == meta.resource_version)
    }
}

impl Reader<'_> {
    /// For an object in another namespace. `meta` is awaited only if it could grant access.
    pub(super) async fn check_access(
        &self,
        id: &ObjectId,
        meta: impl Future<Output = Result<Option<Arc<Meta>>, ApiError>>,
    ) -> Result<(), Failure> {
        let access = &self.sources.settings.access;
        let mut found = None;
        if !access.no_cross_namespace_refs {
            self.sources.index.subscribe(self.who, id, Interest::Object);
            found = meta.await.map_err(|error| error.failure(format_args!("read {id}")))?;
        }
        access.check(&self.who.namespace, id, found.as_deref())
    }

    pub async fn object(
        &self,
        id: &ObjectId,
        interest: Interest,
    ) -> Result<Option<Source>, Failure> {
        let store = self.sources.objects(&id.kind);
        if id.namespace != self.who.namespace {
            self.check_access(id, store.read(id, self.since)).await?;
        }
        self.sources.index.subscribe(self.who, id, interest);
        if store.is_confirmed(id, self.since) {
            let Some(meta) = store.get(id) else { return self.allowed(id, None) };
            if let Some(source) = self.sources.contents.at_version(id, &meta) {
                return self.allowed(id, Some(source));
            }
        }
        self.allowed(id, self.download(id).await?)
    }

    /// The version that was read may be newer than the one that granted access.
    fn allowed(&self, id: &ObjectId, found: Option<Source>) -> Result<Option<Source>, Failure> {
        let meta = found.as_ref().map(|source| &*source.meta);
        self.sources.settings.access.check(&self.who.namespace, id, meta).map(|()| found)
    }

    async fn download(&self, id: &ObjectId) -> Result<Option<Source>, Failure> {
        let (store, asked_at) = (self.sources.objects(&id.kind), Instant::now());
        let found = self.sources.api.get(&store.path(id), Detail::Whole).await;
        let found = found.map_err(|error| error.failure(format_args!("read {id}")))?;
        let source = found.map(|object| source_from_object(&id.kind, object)).transpose()?;
        let source = source.map(|mut source| {
            source.meta = Arc::new(slim(Arc::unwrap_or_clone(source.meta)));
            source
        });
        match &source {
            Some(source) => self.sources.contents.objects.insert(id.clone(), source.clone()),
            None => _ = self.sources.contents.objects.remove(id),
        }
        store.confirm(id, source.as_ref().map(|source| Meta::clone(&source.meta).into()), asked_at);
        Ok(source)
    }

    pub(super) async fn selection(
        &self,
        kinds: &[SourceKind],
        namespace: &str,
        selector: &LabelSelector,
    ) -> Result<Vec<Source>, Failure> {
        let settings = &self.sources.settings;
        let home = self.who.namespace.as_str();
        let mut matches = Vec::new();
        if namespace == home || !settings.access.no_cross_namespace_refs {
            for kind in kinds.iter().map(|kind| kind.as_str()) {
                let found = self.list(collection(kind, namespace), selector).await?;
                matches.extend(found.iter().map(|meta| Source {
                    id: meta.id(kind),
                    meta: meta.clone(),
                    revision: None,
                    files: Arc::default(),
                }));
            }
        }
        let matches = settings.access.visible(home, namespace, matches)?;
        let too_much = |what: String| {
            Failure::new(Reason::LimitExceeded, format!("the selector matches more than {what}"))
        };
        if matches.len() > settings.max_files {
            let limit = settings.max_files;
            return Err(too_much(format!("{limit} objects; narrow it, or raise --max-files")));
        }

        let reads = stream::iter(matches).map(|Source { id, meta, .. }| async move {
            self.sources.index.subscribe(self.who, &id, Interest::Object);
            match self.sources.contents.at_version(&id, &meta) {
                Some(source) => Ok(Some(source)),
                None => self.download(&id).await,
            }
        });
        let mut reads = reads.buffer_unordered(CONCURRENT_READS);
        let (mut sources, mut room) =
            (Vec::new(), self.sources.artifacts.fetcher.limits.cache_size);
        while let Some(read) = reads.try_next().await? {
            let Some(source) = read.filter(|source| selector.matches(&source.meta.labels)) else {
                continue;
            };
            room = room.checked_sub(source.files.weight()).ok_or_else(|| {
                too_much("fits the cache; narrow it, or raise --cache-size".to_owned())
            })?;
            sources.push(source);
        }
        settings.access.visible(home, namespace, sources)
    }

    async fn list(
        &self,
        topic: ObjectId,
        selector: &LabelSelector,
    ) -> Result<Arc<Vec<Arc<Meta>>>, Failure> {
        let Self { sources, who, .. } = *self;
        // A new subscriber has missed the events since anyone else asked.
        let is_new = sources.index.subscribe(who, &topic, Interest::Labels(selector.clone()));
        let path = sources.objects(&topic.kind).resource.collection_path(&topic.namespace);
        let key = (topic, selector.clone());
        let known = sources.contents.selections.get(&key);
        if let Some((_, matches)) = known.filter(|(at, _)| !is_new && *at >= self.since) {
            return Ok(matches);
        }
        let asked_at = Instant::now();
        let found =
            match sources.api.list::<Raw>(&path, &selector.to_string(), Detail::Metadata).await {
                Err(error) if error.is_not_found() => Vec::new(),
                found => {
                    found.map_err(|error| error.failure(format_args!("list {}s", key.0.kind)))?
                }
            };
        let matches =
            Arc::new(Vec::from_iter(found.into_iter().map(|raw| Arc::new(slim(raw.metadata)))));
        sources.contents.selections.insert(key, (asked_at, matches.clone()));
        Ok(matches)
    }
}
