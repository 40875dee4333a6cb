//! Reads, writes and repairs a stack's output. Every write is conditional on what was read.

use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;

use super::decide::Decided;
use super::memory::State;
use super::pass::{Pass, Stop};
use crate::api::{Failure, Meta, OutputStatus, Reason, names};
use crate::cluster::{ApiError, Detail, Interest, Raw};
use crate::controller::heavy;
use crate::plan::changes::changed_paths;
use crate::plan::output::{self, Content, Data, Live};
use crate::plan::status::Publication;
use crate::render::{self, Rendered, source_from_object};

impl Pass<'_> {
    /// Whether the watch shows the version that was last read or written.
    pub fn output_is_as_remembered(&self) -> bool {
        let watched = self.cx.sources.objects(&self.output.kind).get(&self.output);
        let version = |meta: &Meta| meta.resource_version.clone();
        !self.memory.distrust_watch
            && self.memory.output.as_ref() == Some(&self.output)
            && watched.as_deref().map(version)
                == self.memory.live.as_ref().map(|live| version(&live.meta))
    }

    /// Whether it still has an earlier key that no release names any more.
    pub fn output_is_untidy(&self) -> bool {
        let (Some(live), Some(last)) = (&self.memory.live, &self.memory.last) else { return false };
        live.digests.len() > 1
            && output::patch(self.stack, live, last, None, &self.named_keys()).is_some()
    }

    /// Brings `memory.live` and `memory.last` up to date, and makes sure that the output is ours.
    pub async fn look_at_output(&mut self) -> Result<(), Stop> {
        if self.memory.output.as_ref() != Some(&self.output) {
            self.memory.output = Some(self.output.clone());
            (self.memory.live, self.memory.last) = (None, None);
        }
        if !self.output_is_as_remembered() {
            self.fetch_output().await?;
        }
        if self.memory.last.is_none() {
            // The digest of a secret output is not in the status, but that there was one is.
            let status = &self.stack.status;
            let recorded = status.output.as_ref().filter(|recorded| {
                recorded.kind == self.stack.spec.output.kind && recorded.name == self.output.name
            });
            self.memory.last = recorded.map(|recorded| Content {
                key: recorded.key.clone(),
                digest: status.digest.clone().unwrap_or_default(),
            });
        }
        self.check_owner().await
    }

    async fn fetch_output(&mut self) -> Result<(), Failure> {
        let (id, asked_at) = (&self.output, Instant::now());
        let store = self.cx.sources.objects(&id.kind);
        let found = self.cx.api.get(&store.path(id), Detail::Whole).await;
        let found = found.map_err(|error| error.failure(format_args!("read {id}")))?;
        let found = found.map(|object: Value| {
            let meta = serde::Deserialize::deserialize(&object["metadata"]).unwrap_or_default();
            source_from_object(&id.kind, object).map(|source| (meta, source.files))
        });
        let found: Option<(Meta, _)> = found.transpose()?;
        store.confirm(id, found.as_ref().map(|(meta, _)| meta.clone().into()), asked_at);
        self.memory.distrust_watch = false;
        self.memory.live = found.map(|(mut meta, files)| {
            meta.annotations.remove(output::LAST_APPLIED);
            let digests =
                files.iter().map(|(key, file)| (key.to_owned(), render::digest(&file.bytes)));
            let live = Live { meta: self.shared(meta), digests: digests.collect() };
            let has_bytes = |last: &Content| self.stacks.texts.has(self.id, &last.digest);
            if !self.memory.last.as_ref().is_some_and(has_bytes)
                && live.owner() == Some(&self.id.name)
            {
                self.memory.last = live.claimed().or(self.memory.last.take());
            }
            if let Some(last) = self.memory.last.as_ref().filter(|last| live.holds(last))
                && let Some(file) = files.get(&last.key)
            {
                self.stacks.texts.insert(self.id, &last.digest, &file.bytes);
            }
            live
        });
        Ok(())
    }

    async fn check_owner(&self) -> Result<(), Stop> {
        let Some(live) = &self.memory.live else { return Ok(()) };
        let belongs = match live.owner() {
            Some(owner) if owner == self.id.name => return Ok(()),
            Some(owner) if !owner.is_empty() => {
                let owner = self.id.sibling(owner);
                self.cx.index.subscribe(self.id, &owner, Interest::Object);
                let found =
                    self.cx.api.get::<Raw>(&self.stacks.store.path(&owner), Detail::Metadata).await;
                if found.map_err(|error| error.failure(format_args!("read {owner}")))?.is_none() {
                    return Ok(());
                }
                format!("belongs to the stack {}", owner.name)
            }
            _ => "exists and is not valfold's".to_owned(),
        };
        let message = format!(
            "{}/{} {belongs}; pick another output.name, or hand it over with the annotation {}: {}",
            self.output.kind,
            self.output.name,
            names::STACK,
            self.id.name,
        );
        Err(Failure::new(Reason::OutputConflict, message).into())
    }

    pub fn content(&self, rendered: &Rendered) -> Content {
        Content { key: self.stack.spec.output.key().to_owned(), digest: rendered.digest.clone() }
    }

    /// The output's token, if it holds what this stack last published.
    pub fn intact_token(&self) -> Option<&str> {
        let (live, last) = (self.memory.live.as_ref()?, self.memory.last.as_ref()?);
        let is_ours = self.memory.output.as_ref() == Some(&self.output)
            && live.owner() == Some(&self.id.name);
        live.token().filter(|_| is_ours && live.holds(last))
    }

    pub async fn publish(&mut self, rendered: Rendered) -> Result<(), Stop> {
        let content = self.content(&rendered);
        let is_news = self.is_news(&rendered);
        let earlier = if is_news { self.last_text().await? } else { None };
        let written = self.write(content, &rendered.text, is_news).await?;

        let changed = match earlier {
            Some(old) if written => {
                let (new, limits) = (rendered.text, self.cx.engine.limits.tree());
                let is_heavy = (old.len() + new.len()) as u64 > heavy::INLINE_BYTES;
                let compare = move || changed_paths(old.as_bytes(), new.as_bytes(), limits);
                Some(heavy::run(is_heavy, compare).await.unwrap_or_default())
            }
            _ => (written && is_news).then(Vec::new),
        };
        // Not on every pass, or a restart would write.
        let is_edited = self.stack.metadata.generation != self.stack.status.observed_generation;
        if !rendered.warnings.is_empty() && (is_news || is_edited) {
            self.warn("SchemaWarning", rendered.warnings.join("\n"));
        }
        let digest = (!rendered.secret).then_some(rendered.digest);
        let output = OutputStatus {
            kind: self.stack.spec.output.kind,
            name: self.output.name.clone(),
            key: self.stack.spec.output.key().to_owned(),
            generation: self.stack.metadata.generation,
            triggered: None,
        };
        let mut publication = Publication { output, digest, inputs: rendered.inputs, changed };
        if written {
            self.announce(Some(&publication).filter(|_| is_news));
        }
        let unreported = self.memory.unreported.take().and_then(|earlier| earlier.changed);
        publication.changed = publication.changed.or(unreported);
        self.memory.unreported = Some(publication);
        self.memory.vanished = None;
        Ok(())
    }

    /// While there is nothing new to publish, keeps the output at its last published bytes.
    pub async fn repair(&mut self, decided: Decided) -> Decided {
        let is_ours =
            self.memory.live.as_ref().is_none_or(|live| live.owner() == Some(&self.id.name));
        if self.memory.distrust_watch || !is_ours {
            return decided;
        }
        let Some(last) = self.memory.last.clone() else { return decided };
        let is_waiting = matches!(decided, Err(Stop::Wait(_)));
        if self.intact_token().is_some() {
            if !is_waiting && !self.stacks.texts.has(self.id, &last.digest) {
                // Now is the last chance to get them.
                self.fetch_output().await?;
            }
            return decided;
        }
        if let Some(text) = self.stacks.texts.get(self.id, &last.digest) {
            self.write(last, &text, false).await?;
            self.announce(None);
            return decided;
        }
        let lost = format!(
            "{}/{} was edited or deleted, and valfold no longer has its last bytes, so it stays that \
             way until this ends",
            self.output.kind, self.output.name
        );
        match decided {
            Err(Stop::Failed(failure)) => {
                Err(Failure::new(failure.reason, format!("{}. {lost}", failure.message)).into())
            }
            Ok((State::Held(mut hold), until)) => {
                hold.message = format!("{}. {lost}", hold.message);
                Ok((State::Held(hold), until))
            }
            other => other,
        }
    }

    async fn last_text(&mut self) -> Result<Option<String>, Stop> {
        let Some(last) = self.memory.last.clone() else { return Ok(None) };
        if self.intact_token().is_some() && !self.stacks.texts.has(self.id, &last.digest) {
            self.fetch_output().await?;
            self.check_owner().await?;
        }
        Ok(self.stacks.texts.get(self.id, &last.digest))
    }

    /// Returns whether it wrote the bytes, and so a new token.
    async fn write(&mut self, content: Content, text: &str, is_news: bool) -> Result<bool, Stop> {
        let live = self.memory.live.as_ref();
        let is_there = live.is_some_and(|live| live.holds(&content));
        let token = if is_there { String::new() } else { new_token()? };
        let data = Data { text, token: Some(&token) };
        let body = match live {
            None => Some(output::object(self.stack, &content, data)),
            Some(live) => output::patch(
                self.stack,
                live,
                &content,
                (!is_there).then_some(data),
                &self.named_keys(),
            ),
        };
        if let Some(body) = body {
            self.confirm_stack().await?;
            if is_news {
                self.let_settle()?;
                self.confirm_inputs()?;
            }
            self.send(&body, &content).await?;
        }
        self.stacks.texts.insert(self.id, &content.digest, text.as_bytes());
        self.memory.last = Some(content);
        Ok(!is_there)
    }

    async fn send(&mut self, body: &Value, content: &Content) -> Result<(), Stop> {
        self.cx.check_lease()?;
        let store = self.cx.sources.objects(&self.output.kind);
        let answer = match &self.memory.live {
            None => {
                self.cx
                    .api
                    .create(&store.resource.collection_path(&self.output.namespace), body)
                    .await
            }
            Some(_) => self.cx.api.merge_patch(&store.path(&self.output), body).await,
        };
        let written = answer.map_err(|error| self.refused(&error, content))?;
        let mut digests = self.memory.live.take().map(|live| live.digests).unwrap_or_default();
        digests.retain(|(key, _)| body["data"].get(key).is_none() && *key != content.key);
        digests.reserve_exact(1);
        digests.push((content.key.clone(), content.digest.clone()));
        store.observe(written.clone());
        self.memory.live = Some(Live { meta: self.shared(written.metadata), digests });
        Ok(())
    }

    /// The watch's copy of the output's metadata, if that is the same, so that only one is held.
    fn shared(&self, meta: Meta) -> Arc<Meta> {
        let watched = self.cx.sources.objects(&self.output.kind).get(&self.output);
        watched.filter(|watched| **watched == meta).unwrap_or_else(|| Arc::new(meta))
    }

    fn refused(&mut self, error: &ApiError, content: &Content) -> Stop {
        let is_outdated =
            error.is_conflict() || (error.is_not_found() && self.memory.live.is_some());
        self.memory.distrust_watch = is_outdated || !error.is_refusal();
        if is_outdated {
            return Stop::Wait(Some(Instant::now()));
        }
        if !error.is_refusal() && self.memory.last.as_ref() != Some(content) {
            // It may have been written, so the output itself must say what was last published.
            self.memory.last = None;
        }
        let name = format!("{}/{}", self.output.kind, self.output.name);
        if error.code == Some(422) && error.message.contains("immutable") {
            let message = format!("{name} is immutable; delete it, or pick another output.name");
            return Failure::new(Reason::OutputConflict, message).into();
        }
        // Not `AccessDenied`: a quota or a namespace's deletion is refused in the same way.
        Failure::new(Reason::ApiFailed, format!("cannot write {name}: {error}")).into()
    }

    fn named_keys(&self) -> Vec<&str> {
        let references = self.consumers.iter().flat_map(|(_, release)| &release.spec.values_from);
        references.filter(|input| input.names(&self.output)).map(|input| input.key()).collect()
    }
}

/// Random, since a hash would repeat when a change is reverted, and would tell of secret values.
fn new_token() -> Result<String, Failure> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| {
        Failure::new(Reason::ApiFailed, format!("the system gives no randomness: {error}"))
    })?;
    Ok(hex::encode(bytes))
}
