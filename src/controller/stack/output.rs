//! Owns a stack's output: reads, writes and repairs it. Every write is conditional on what was read.

use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;

use super::current::Stack;
use crate::api::{Failure, Meta, ObjectId, Reason, names};
use crate::cluster::{ApiError, Detail, Raw};
use crate::controller::heavy;
use crate::controller::index::Interest;
use crate::controller::runner::Interrupt;
use crate::plan::changes::changed_paths;
use crate::plan::output::{self, Content, Data, LiveOutput};
use crate::render::{self, Rendered, source_from_object};

#[derive(Default)]
pub struct Output {
    /// The other fields describe the object of this kind and name.
    id: Option<ObjectId>,
    live: Option<LiveOutput>,
    /// This is what was last published.
    last: Option<Content>,
    /// A write was refused as out of date, or went unanswered, so the watch cannot be believed.
    distrust_watch: bool,
}

/// What a publish did to the output's bytes.
pub enum Written {
    Nothing,
    /// The last published bytes were put back.
    Repaired,
    /// The values changed at these paths.
    Changed(Vec<String>),
}

impl Output {
    /// Whether the watch shows the version that was last read or written.
    pub fn is_as_remembered(&self, stack: &Stack<'_>) -> bool {
        let watched = stack.cx.watches.objects(&stack.output.kind).get(&stack.output);
        !self.distrust_watch
            && self.id.as_ref() == Some(&stack.output)
            && watched.as_ref().map(|meta| &meta.resource_version)
                == self.live.as_ref().map(|live| &live.meta.resource_version)
    }

    /// Whether the status has lost its record of the output, or a key that no release names is left.
    pub fn needs_upkeep(&self, stack: &Stack<'_>) -> bool {
        let has_spare_key =
            self.live.as_ref().zip(self.last.as_ref()).is_some_and(|(live, last)| {
                live.digests.len() > 1
                    && output::patch(&stack.object, live, last, None, &named_keys(stack)).is_some()
            });
        has_spare_key || stack.object.status.output.is_none()
    }

    /// Whether a release may be running on what is, or was, under the output's name.
    pub fn has_earlier(&self) -> bool {
        self.live.is_some() || self.was_published()
    }

    pub fn last(&self) -> Option<&Content> {
        self.last.as_ref()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.live.as_ref()?.meta.annotation(key)
    }

    pub fn was_published(&self) -> bool {
        self.last.is_some()
    }

    pub fn differs_from(&self, stack: &Stack<'_>, rendered: &Rendered) -> bool {
        let content = Content::new(&stack.object, rendered);
        !self.last.as_ref().is_some_and(|last| last.has_bytes_of(&content))
    }

    /// Gives the output's token, if it holds what this stack last published.
    pub fn token(&self, stack: &Stack<'_>) -> Option<&str> {
        let (live, last) = (self.live.as_ref()?, self.last.as_ref()?);
        let is_ours =
            self.id.as_ref() == Some(&stack.output) && live.owner() == Some(&stack.id.name);
        live.token().filter(|_| is_ours && live.holds(last))
    }

    /// Whether it is damaged, and its last bytes are no longer known.
    pub fn is_lost(&self, stack: &Stack<'_>) -> bool {
        self.to_repair(stack).is_some_and(|last| !stack.last_outputs.has(&stack.id, &last.digest))
    }

    /// Brings what is known of the output up to date, and makes sure that it is this stack's.
    pub async fn observe(&mut self, stack: &Stack<'_>) -> Result<(), Failure> {
        if self.id.as_ref() != Some(&stack.output) {
            *self = Self { id: Some(stack.output.clone()), ..Self::default() };
        }
        if !self.is_as_remembered(stack) {
            self.fetch(stack).await?;
        }
        if self.last.is_none() {
            // The digest of a secret output is not in the status, but that there was one is.
            let status = &stack.object.status;
            let recorded = status.output.as_ref().filter(|recorded| {
                recorded.kind == stack.object.spec.output.kind && recorded.name == stack.output.name
            });
            let digest = status.digest.clone().unwrap_or_default();
            self.last = recorded.map(|recorded| Content {
                key: recorded.key.clone(),
                digest,
                secret_keys: false,
            });
        }
        self.check_owner(stack).await
    }

    /// Reads the last bytes back if the cache has dropped them, while the output still has them.
    pub async fn recall(&mut self, stack: &Stack<'_>) -> Result<(), Failure> {
        let is_dropped = |last: &Content| !stack.last_outputs.has(&stack.id, &last.digest);
        if self.token(stack).is_some() && self.last.as_ref().is_some_and(is_dropped) {
            self.fetch(stack).await?;
            self.check_owner(stack).await?;
        }
        Ok(())
    }

    pub async fn publish(
        &mut self,
        stack: &Stack<'_>,
        rendered: &Rendered,
    ) -> Result<Written, Interrupt> {
        let changes = self.differs_from(stack, rendered);
        let shows_keys = |last: &&Content| !last.secret_keys && !rendered.secret_keys;
        let last = self.last.as_ref().filter(shows_keys).filter(|_| changes);
        let old = last.and_then(|last| stack.last_outputs.get(&stack.id, &last.digest));
        if !self.write(stack, Content::new(&stack.object, rendered), &rendered.text).await? {
            return Ok(Written::Nothing);
        }
        let Some(old) = old else {
            return Ok(if changes { Written::Changed(Vec::new()) } else { Written::Repaired });
        };
        let (new, limits) = (rendered.text.clone(), stack.cx.engine.limits.tree());
        let is_heavy = (old.len() + new.len()) as u64 > render::cost::SMALL_BYTES;
        let compare = move || changed_paths(old.as_bytes(), new.as_bytes(), limits);
        Ok(Written::Changed(
            heavy::run(&stack.id.namespace, is_heavy, compare).await.unwrap_or_default(),
        ))
    }

    /// Puts the last published bytes back if they are damaged, and returns whether it did. Before
    /// a lasting hold or failure, it makes sure of having them.
    pub async fn repair(&mut self, stack: &Stack<'_>, is_lasting: bool) -> Result<bool, Interrupt> {
        if is_lasting {
            self.recall(stack).await?;
        }
        let Some(last) = self.to_repair(stack).cloned() else { return Ok(false) };
        let Some(text) = stack.last_outputs.get(&stack.id, &last.digest) else { return Ok(false) };
        self.write(stack, last, &text).await
    }

    fn to_repair(&self, stack: &Stack<'_>) -> Option<&Content> {
        let is_ours = self.live.as_ref().is_none_or(|live| live.owner() == Some(&stack.id.name));
        self.last
            .as_ref()
            .filter(|_| is_ours && !self.distrust_watch && self.token(stack).is_none())
    }

    async fn fetch(&mut self, stack: &Stack<'_>) -> Result<(), Failure> {
        let (id, asked_at) = (&stack.output, Instant::now());
        let store = stack.cx.watches.objects(&id.kind);
        self.distrust_watch = true;
        let found = stack.cx.api.get(&store.path(id), Detail::Whole).await;
        let found = found.map_err(|error| error.failure(format_args!("read {id}")))?;
        let found = found.map(|object: Value| {
            let meta = serde::Deserialize::deserialize(&object["metadata"]).unwrap_or_default();
            source_from_object(&id.kind, object).map(|source| (meta, source.files))
        });
        let found: Option<(Meta, _)> = found.transpose()?;
        store.confirm(id, found.as_ref().map(|(meta, _)| meta.clone().into()), asked_at);
        self.distrust_watch = false;
        self.live = found.map(|(mut meta, files)| {
            meta.annotations.remove(names::LAST_APPLIED);
            let digests =
                files.iter().map(|(key, file)| (key.to_owned(), render::digest(&file.bytes)));
            let live = LiveOutput { meta: Arc::new(meta), digests: digests.collect() };
            let has_bytes = |last: &Content| stack.last_outputs.has(&stack.id, &last.digest);
            if !self.last.as_ref().is_some_and(has_bytes) && live.owner() == Some(&stack.id.name) {
                self.last = live.claimed().or(self.last.take());
            }
            if let Some(last) = self.last.as_ref().filter(|last| live.holds(last))
                && let Some(file) = files.get(&last.key)
            {
                stack.last_outputs.insert(&stack.id, &last.digest, &file.bytes);
            }
            live
        });
        Ok(())
    }

    async fn check_owner(&self, stack: &Stack<'_>) -> Result<(), Failure> {
        let Some(live) = &self.live else { return Ok(()) };
        let belongs = match live.owner() {
            Some(owner) if owner == stack.id.name => return Ok(()),
            Some(owner) if !owner.is_empty() => {
                let (cx, owner) = (stack.cx, stack.id.sibling(owner));
                cx.index.subscribe(&stack.id, &owner, Interest::Object);
                let found =
                    cx.api.get::<Raw>(&cx.watches.stacks.path(&owner), Detail::Metadata).await;
                if found.map_err(|error| error.failure(format_args!("read {owner}")))?.is_none() {
                    return Ok(());
                }
                format!("belongs to the stack {}", owner.name)
            }
            _ => "exists and is not valfold's".to_owned(),
        };
        let message = format!(
            "{} {belongs}; pick another output.name, or hand it over with the annotation {}: {}",
            stack.output_name(),
            names::STACK,
            stack.id.name,
        );
        Err(Failure::new(Reason::OutputConflict, message))
    }

    /// Returns whether it wrote the bytes, and so a new token.
    async fn write(
        &mut self,
        stack: &Stack<'_>,
        content: Content,
        text: &str,
    ) -> Result<bool, Interrupt> {
        let is_there = self.live.as_ref().is_some_and(|live| live.holds(&content));
        let token = if is_there { String::new() } else { new_token()? };
        let data = Data { text, token: Some(&token) };
        let body = match &self.live {
            None => Some(output::object(&stack.object, &content, data)),
            Some(live) => output::patch(
                &stack.object,
                live,
                &content,
                (!is_there).then_some(data),
                &named_keys(stack),
            ),
        };
        if let Some(mut body) = body {
            if let Some(record) =
                stack.write_record.as_deref().filter(|_| self.last.as_ref() != Some(&content))
            {
                body["metadata"]["annotations"][names::ROLLOUT] = record.into();
            }
            stack.confirm().await?;
            self.send(stack, &body, &content).await?;
        }
        stack.last_outputs.insert(&stack.id, &content.digest, text.as_bytes());
        self.last = Some(content);
        Ok(!is_there)
    }

    async fn send(
        &mut self,
        stack: &Stack<'_>,
        body: &Value,
        content: &Content,
    ) -> Result<(), Interrupt> {
        let (cx, id) = (stack.cx, &stack.output);
        cx.check_lease()?;
        let store = cx.watches.objects(&id.kind);
        let answer = match &self.live {
            None => cx.api.create(&store.resource.collection_path(&id.namespace), body).await,
            Some(_) => cx.api.merge_patch(&store.path(id), body).await,
        };
        let written = answer.map_err(|error| self.refused(stack, &error, content))?;
        let mut digests = self.live.take().map(|live| live.digests).unwrap_or_default();
        digests.retain(|(key, _)| body["data"].get(key).is_none() && *key != content.key);
        digests.push((content.key.clone(), content.digest.clone()));
        store.observe(written.clone());
        self.live = Some(LiveOutput { meta: Arc::new(written.metadata), digests });
        Ok(())
    }

    fn refused(&mut self, stack: &Stack<'_>, error: &ApiError, content: &Content) -> Interrupt {
        let is_outdated = error.is_conflict() || (error.is_not_found() && self.live.is_some());
        self.distrust_watch = is_outdated || !error.is_refusal();
        if is_outdated {
            return Interrupt::Wait(Some(Instant::now()));
        }
        if !error.is_refusal() && self.last.as_ref() != Some(content) {
            // It may have been written, so the output itself must say what was last published.
            self.last = None;
        }
        let name = stack.output_name();
        if error.code == Some(422) && error.message.contains("immutable") {
            let message = format!("{name} is immutable; delete it, or pick another output.name");
            return Failure::new(Reason::OutputConflict, message).into();
        }
        // This is not `AccessDenied`, since a quota or a namespace's deletion is refused in the same way.
        Failure::new(Reason::ApiFailed, format!("cannot write {name}: {error}")).into()
    }
}

/// Gives the output's keys that releases read.
fn named_keys<'a>(stack: &'a Stack<'_>) -> Vec<&'a str> {
    let references = stack.consumers.iter().flat_map(|release| &release.spec.values_from);
    references.filter(|input| input.names(&stack.output)).map(|input| input.key()).collect()
}

/// A token is random, since a hash would repeat when a change is reverted, and would tell of secret values.
fn new_token() -> Result<String, Failure> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| {
        Failure::new(Reason::ApiFailed, format!("the system gives no randomness: {error}"))
    })?;
    Ok(hex::encode(bytes))
}
