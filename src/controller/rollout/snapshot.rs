//! What a stack under a policy was rendered from, so that an earlier result can be made again.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::channels::{stack_of_output, writer};
use crate::api::{Meta, ObjectId, SourceKind, ValueStack, flux, names};
use crate::controller::heavy;
use crate::controller::inputs::Seen;
use crate::files::{Files, weighted_cache};
use crate::plan::rollout::{Input, InputHash, stable_hash};
use crate::plan::source::Record;
use crate::render::{self, Answer, Inputs, Need, Source};

pub struct Snapshot {
    pub stack: Arc<ValueStack>,
    /// These hold only the files that were asked for, and no Secret that rotates.
    pub answers: Inputs,
    pub artifacts: BTreeMap<ObjectId, Arc<Record>>,
    /// They are in the order of their ids.
    pub inputs: Vec<Input>,
    pub input_hash: InputHash,
    weight: u64,
}

impl Snapshot {
    pub async fn take(stack: &Arc<ValueStack>, seen: &Seen) -> Self {
        let spec = serde_json::to_vec(&stack.spec).unwrap_or_default();
        let own = Input {
            id: stack.id(),
            content: stable_hash([&*spec]),
            version: None,
            through: writer(&stack.metadata),
            rotates: false,
        };
        let (mut inputs, mut answers, mut weight) = (vec![own], Inputs::new(), spec.len() as u64);
        for (need, answer) in seen.answers.iter().flat_map(|it| it.iter()) {
            let mut answer = answer.clone();
            let first = inputs.len();
            match (need, &mut answer) {
                // The schema gate reads these, and they give no value.
                (Need::Releases(_) | Need::ReleaseInput(_), _) => continue,
                (Need::Applier, Ok(Answer::Objects(given))) => {
                    let content = stable_hash([serde_json::json!(given).to_string().as_bytes()]);
                    inputs.extend(flux::applied_by(&stack.metadata).map(|id| Input {
                        through: Some(id.clone()),
                        id,
                        content,
                        version: None,
                        rotates: false,
                    }));
                }
                (_, Ok(Answer::Sources(sources))) => {
                    for source in sources {
                        trim(source, need, &stack.metadata.namespace).await;
                        weight += source.files.weight();
                        inputs.push(of_source(source));
                    }
                }
                (_, Ok(Answer::Objects(objects))) => {
                    weight += objects.iter().map(render::objects::weight).sum::<u64>();
                    inputs.extend(objects.iter().map(|it| of_object(need, it)));
                }
                (_, Err(_)) => {}
            }
            if !inputs[first..].iter().any(|it| it.rotates) {
                answers.insert(need.clone(), answer);
            }
        }
        // A source is asked once in each round, each time for other files.
        inputs.sort_by(|a, b| (&a.id, a.content).cmp(&(&b.id, b.content)));
        inputs.dedup();
        inputs.dedup_by(|next, kept| {
            let is_same = next.id == kept.id;
            kept.content = kept.content.wrapping_add(if is_same { next.content } else { 0 });
            is_same
        });
        let (stack, artifacts) = (stack.clone(), seen.artifacts.clone());
        Self { input_hash: InputHash::of(&inputs), stack, answers, artifacts, inputs, weight }
    }
}

/// Keeps only the files that were asked for. The copy holds neither an artifact nor its charge.
async fn trim(source: &mut Source, need: &Need, namespace: &str) {
    let patterns = match need {
        Need::Source { id, patterns } if SourceKind::is_flux(&id.kind) => Some(patterns.clone()),
        _ => None,
    };
    let files = source.files.clone();
    let is_heavy = patterns.as_ref().is_some_and(|it| !files.is_quick_search(it));
    let search = move || -> Option<Files> {
        let found = match &patterns {
            Some(patterns) => {
                files.check_search(patterns).ok().map(|()| files.matching_any(patterns))?
            }
            None => files.iter().collect(),
        };
        Some(found.into_iter().map(|(path, file)| (path.to_owned(), file.clone())).collect())
    };
    source.files =
        Arc::new(heavy::run(namespace, is_heavy, search).await.flatten().unwrap_or_default());
}

fn of_source(Source { id, meta, files, .. }: &Source) -> Input {
    let token = meta.annotation(names::TOKEN).filter(|_| meta.annotation(names::STACK).is_some());
    let is_secret = id.kind == names::SECRET;
    // A Secret's data is never hashed, since approvals are made of these hashes.
    let content = match is_secret {
        true => stable_hash([token.unwrap_or(&meta.resource_version).as_bytes()]),
        false => {
            stable_hash(files.iter().flat_map(|(path, it)| [path.as_bytes(), it.hash.as_bytes()]))
        }
    };
    match SourceKind::is_flux(&id.kind) {
        true => Input {
            id: id.clone(),
            content,
            version: None,
            through: Some(id.clone()),
            rotates: false,
        },
        false => {
            Input { rotates: is_secret && token.is_none(), ..edited(id.clone(), meta, content) }
        }
    }
}

fn of_object(need: &Need, object: &serde_json::Value) -> Input {
    let meta = Meta::deserialize(&object["metadata"]).unwrap_or_default();
    let kind = if let Need::Objects(reference) = need { &*reference.kind } else { "" };
    edited(meta.id(kind), &meta, stable_hash([meta.resource_version.as_bytes()]))
}

fn edited(id: ObjectId, meta: &Meta, content: u64) -> Input {
    let through = stack_of_output(meta).or_else(|| writer(meta));
    Input { id, content, version: meta.resource_version.parse().ok(), through, rotates: false }
}

type Entry = Arc<[Arc<Snapshot>]>;

pub struct Snapshots(crate::files::WeightedCache<ObjectId, Entry>);

impl Snapshots {
    pub fn new(bytes: u64) -> Self {
        Self(weighted_cache(bytes, |entry| entry.iter().map(|it| 1024 + it.weight).sum()))
    }

    pub fn get(&self, stack: &ObjectId, input_hash: InputHash) -> Option<Arc<Snapshot>> {
        self.0.get(stack)?.iter().find(|it| it.input_hash == input_hash).cloned()
    }

    /// Adds the newest snapshot, and drops those that nobody may ask for.
    pub fn keep(&self, stack: &ObjectId, newest: Snapshot, is_needed: impl Fn(InputHash) -> bool) {
        let earlier = self.0.get(stack).unwrap_or_default();
        let kept = earlier
            .iter()
            .filter(|it| it.input_hash != newest.input_hash && is_needed(it.input_hash));
        let kept = Vec::from_iter(kept.cloned());
        self.0.insert(stack.clone(), kept.into_iter().chain([Arc::new(newest)]).collect());
    }
}
