//! What a worker is told and what it answers: a line of JSON each way. The bytes of a job's files
//! follow its line.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Write};
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::api::{
    Failure, Meta, Object, ObjectId, SetSpec, SourceKind, StackSpec, ValueStack, ValueStackSet,
    names,
};
use crate::files::File;
use crate::render::set::{self, Lines, Row};
use crate::render::{self, Answer, Engine, Inputs, Need, Source, Step, objects};

#[derive(Serialize, Deserialize)]
pub enum Task {
    Render(Meta, Box<StackSpec>),
    Expand(Meta, Box<SetSpec>),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// A result comes without its trees.
    Step(Box<Step>),
    Rows(Vec<Row>),
    Failed(Failure),
}

/// A job has no `Debug`, since its inputs may be secret.
#[derive(Serialize, Deserialize)]
pub struct Job {
    task: Task,
    inputs: Vec<(Need, Result<Found, Failure>)>,
}

#[derive(Serialize, Deserialize)]
enum Found {
    Sources(Vec<Excerpt>),
    Objects(Vec<serde_json::Value>),
}

/// An excerpt is the part of a source that a job may read.
#[derive(Serialize, Deserialize)]
struct Excerpt {
    id: ObjectId,
    meta: Arc<Meta>,
    revision: Option<String>,
    files: BTreeMap<String, Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    size: u64,
    hash: String,
    native: bool,
    length: usize,
    #[serde(skip)]
    bytes: Bytes,
}

impl Task {
    pub fn render(stack: &ValueStack) -> Self {
        Self::Render(stack.metadata.clone(), Box::new(stack.spec.clone()))
    }

    pub fn expand(set: &ValueStackSet) -> Self {
        Self::Expand(set.metadata.clone(), Box::new(set.spec.clone()))
    }
}

impl Job {
    pub fn new(task: Task, inputs: &Inputs) -> Result<Self, Failure> {
        render::cost::check_searches(inputs)?;
        let opened = match &task {
            Task::Render(..) => None,
            Task::Expand(meta, spec) => Some(set::opened_files(spec, &meta.namespace, inputs)?),
        };
        let excerpt = |need: &Need, source: &Source| {
            let files: BTreeMap<&str, &File> = match need {
                Need::Source { id, patterns } if SourceKind::is_flux(&id.kind) => {
                    source.files.matching_any(patterns)
                }
                _ => source.files.iter().collect(),
            };
            let opened = opened.as_ref().map(|opened| {
                let own = opened.iter().filter(|(id, _)| *id == source.id);
                source.files.matching_any(own.map(|(_, pattern)| pattern))
            });
            let entry = |(path, file): (&str, &File)| {
                let is_opened = opened.as_ref().is_none_or(|opened| opened.contains_key(path));
                let bytes = if is_opened { file.bytes.clone() } else { Bytes::new() };
                let (size, native, hash) = (file.size, file.native, file.hash.to_string());
                (path.to_owned(), Entry { size, hash, native, length: bytes.len(), bytes })
            };
            let Source { id, meta, revision, .. } = source.clone();
            Excerpt { id, meta, revision, files: files.into_iter().map(entry).collect() }
        };
        let found = |need, answer: &Answer| match answer {
            Answer::Sources(all) => {
                Found::Sources(all.iter().map(|it| excerpt(need, it)).collect())
            }
            Answer::Objects(all) => Found::Objects(all.clone()),
        };
        let inputs = inputs.iter().map(|(need, answer)| {
            (need.clone(), answer.as_ref().map(|it| found(need, it)).map_err(Failure::clone))
        });
        Ok(Self { task, inputs: inputs.collect() })
    }

    /// The fingerprint follows the spec and what the inputs hold, not their revisions or order.
    pub fn fingerprint(&self) -> blake3::Hash {
        fn hash(part: impl Serialize) -> [u8; 32] {
            blake3::hash(&serde_json::to_vec(&part).unwrap_or_default()).into()
        }
        let mut parts = vec![match &self.task {
            Task::Render(meta, spec) => hash((&meta.uid, spec)),
            Task::Expand(meta, spec) => hash((&meta.uid, spec)),
        }];
        for (need, found) in &self.inputs {
            match found {
                Ok(Found::Sources(all)) => {
                    let part =
                        |it: &Excerpt| hash((&it.id, it.meta.annotation(names::ORDER), &it.files));
                    parts.extend(all.iter().map(part));
                }
                Ok(Found::Objects(all)) => parts.push(hash(objects::tidy(all))),
                Err(failure) => parts.push(hash((need, failure))),
            }
        }
        parts.sort_unstable();
        blake3::hash(parts.as_flattened())
    }

    pub(super) fn write(&self, to: &mut impl Write) -> io::Result<()> {
        write_line(to, self)?;
        for (_, found) in &self.inputs {
            let Ok(Found::Sources(all)) = found else { continue };
            all.iter()
                .flat_map(|it| it.files.values())
                .try_for_each(|it| to.write_all(&it.bytes))?;
        }
        to.flush()
    }

    pub(super) fn read(from: &mut impl BufRead) -> io::Result<Self> {
        let mut job: Self = read_line(from)?;
        for (_, found) in &mut job.inputs {
            let Ok(Found::Sources(all)) = found else { continue };
            for entry in all.iter_mut().flat_map(|it| it.files.values_mut()) {
                let mut bytes = vec![0; entry.length];
                from.read_exact(&mut bytes)?;
                entry.bytes = bytes.into();
            }
        }
        Ok(job)
    }

    pub(super) fn run(self, engine: &Engine) -> Reply {
        let answer = |found| match found {
            Found::Sources(all) => Answer::Sources(all.into_iter().map(Source::from).collect()),
            Found::Objects(all) => Answer::Objects(all),
        };
        let inputs =
            self.inputs.into_iter().map(|(need, found)| (need, found.map(answer))).collect();
        match self.task {
            Task::Render(metadata, spec) => {
                let stack = Object { metadata, spec: *spec, status: Default::default() };
                render::render(&stack, &inputs, engine).map(|step| Reply::Step(Box::new(step)))
            }
            Task::Expand(metadata, spec) => {
                let set = Object { metadata, spec: *spec, status: Default::default() };
                set::expand(&set, &inputs, engine, Lines::Drop).map(Reply::Rows)
            }
        }
        .unwrap_or_else(Reply::Failed)
    }
}

impl From<Excerpt> for Source {
    fn from(Excerpt { id, meta, revision, files }: Excerpt) -> Self {
        let file = |(path, Entry { size, hash, native, bytes, .. })| {
            let hash = blake3::Hash::from_hex(hash).expect("the parent wrote a hash");
            (path, File { bytes, size, hash, native })
        };
        Self { id, meta, revision, files: Arc::new(files.into_iter().map(file).collect()) }
    }
}

pub(super) fn write_line(to: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *to, message)?;
    to.write_all(b"\n")
}

pub(super) fn read_line<T: DeserializeOwned>(from: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    from.read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}
