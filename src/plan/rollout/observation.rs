//! What a pass tells of a stack, and the record that a write leaves on the output.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::change::{Channel, Position, Span, history_of};
use crate::api::ObjectId;

/// A stack's spec, or a source or an object that it reads.
#[derive(Debug, Clone, PartialEq)]
pub struct Input {
    pub id: ObjectId,
    /// This is a hash of what was read. For a Secret it owes nothing to the data.
    pub content: u64,
    /// This is an object's resource version. The spec and Flux's sources have none.
    pub version: Option<u64>,
    /// Commits change it through this channel.
    pub through: Option<ObjectId>,
    /// It is a Secret, and no stack's output, so an edit of it is a rotation.
    pub rotates: bool,
}

impl Input {
    pub(super) fn edit(&self, after: Option<u64>) -> Option<Span> {
        let until = Position(self.version?, None);
        Some(Span {
            history: history_of(&self.id),
            after: after.map(|it| Position(it, None)),
            until,
        })
    }
}

/// Stands for all of a result's inputs but those that rotate. It is the same in every process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct InputHash(u64);

impl InputHash {
    pub fn of(inputs: &[Input]) -> Self {
        let parts = inputs.iter().filter(|it| !it.rotates);
        let parts =
            parts.map(|it| stable_hash([it.id.to_string().as_bytes(), &it.content.to_le_bytes()]));
        Self(parts.fold(0, u64::wrapping_add))
    }

    /// Names these inputs of a stack until its next write. `last_write` is a count or a time.
    pub(super) fn tag(self, stack: &ObjectId, last_write: u64) -> u64 {
        stable_hash([
            stack.to_string().as_bytes(),
            &self.0.to_le_bytes(),
            &last_write.to_le_bytes(),
        ])
    }
}

pub(super) fn parse_tags(text: &str) -> HashSet<u64> {
    text.split(',').filter_map(|it| u64::from_str_radix(it.trim(), 16).ok()).collect()
}

pub(super) fn format_tags(tags: impl IntoIterator<Item = u64>) -> String {
    Vec::from_iter(tags.into_iter().map(|it| format!("{it:x}"))).join(",")
}

pub fn stable_hash<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
    }
    let mut bytes = [0; 8];
    hasher.finalize_xof().fill(&mut bytes);
    u64::from_le_bytes(bytes)
}

/// A rendered result. The digest covers the output's key and bytes.
#[derive(Debug, Clone, PartialEq)]
pub struct RenderResult {
    pub input_hash: InputHash,
    pub digest: Arc<str>,
}

/// The annotation [`crate::api::names::ROLLOUT`]. It is written with the bytes, so it outlasts a
/// crash and a restore, and only someone who may write the output itself can forge it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WriteRecord {
    /// The bytes were written then, in milliseconds since 1970.
    pub time: u64,
    /// This counts the writes that were no mere rotation.
    pub writes: u64,
    pub input_hash: InputHash,
    /// These two tell of the result before, by which a revert is known.
    pub earlier_input_hash: Option<InputHash>,
    pub earlier_digest: Option<Arc<str>>,
    pub out_of_turn: bool,
}

impl WriteRecord {
    pub fn written_at(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.time)
    }
}

/// The stack as one pass has read it from the newest artifacts. Nothing here is from its status,
/// which a tenant may be able to write, but `was_waiting`.
#[derive(Debug, Clone)]
pub struct Observation {
    pub as_of: Instant,
    pub inputs: Vec<Input>,
    /// Their `seen` is not set.
    pub channels: Vec<Channel>,
    /// This is the result's digest, unless the stack does not render.
    pub digest: Option<Arc<str>>,
    /// This is the output's digest, unless there has been no output.
    pub published: Option<Arc<str>>,
    pub record: Option<WriteRecord>,
    /// These channels have edited a release of the stack, which is paused for that.
    pub editors: Vec<ObjectId>,
    /// A rollout held the stack before this process began.
    pub was_waiting: bool,
    /// These stacks change as one, if there are several.
    pub group: Arc<[ObjectId]>,
    /// `dependsOn` puts these stacks first.
    pub after: Vec<ObjectId>,
    /// A write upgrades these releases and workloads.
    pub consumers: Vec<ObjectId>,
    /// This is a hash of the policies that cover the stack, and of its wave in each.
    pub waves: u64,
}
