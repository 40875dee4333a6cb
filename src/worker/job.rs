//! What a worker is told and what it answers: a line of JSON each way. The bytes of a job's files
//! follow its line.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Write};
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::api::{
    Failure, Meta, Object, ObjectId, Packed, SetSpec, SourceKind, StackSpec, ValueStack,
    ValueStackSet, names,
};
use crate::files::File;
use crate::render::set::{self, Lines, Row};
use crate::render::{self, Answer, Engine, Inputs, Need, Source, Step, objects};

/// The controller keeps each object's failure, and a condition shows no more than this.
const LONGEST_MESSAGE: usize = 32 << 10;

#[derive(Serialize, Deserialize)]
pub enum Task {
    Render(Meta, Box<StackSpec>),
    Expand(Meta, Box<SetSpec>),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// A result comes without its trees. A set names all that it needs, not only what it lacks.
    Step(Box<Step>),
    Rows(Vec<Row>),
    Failed(Failure),
}

/// A job is ready to be sent. It has no `Debug`, since its inputs may be secret.
pub struct Job {
    line: Vec<u8>,
    files: Vec<Bytes>,
    /// This follows the spec and what the inputs hold, not their revisions or order.
    pub fingerprint: blake3::Hash,
    pub(super) namespace: String,
    pub(super) has_secrets: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    task: Task,
    inputs: Vec<(Need, Result<Found, Failure>)>,
}

#[derive(Serialize, Deserialize)]
enum Found {
    Sources(Vec<Excerpt>),
    Objects(Packed<Vec<serde_json::Value>>),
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
        let (meta, spec) = match &task {
            Task::Render(meta, spec) => (meta, hash((&meta.uid, spec))),
            Task::Expand(meta, spec) => (meta, hash((&meta.uid, spec))),
        };
        let (namespace, mut parts) = (meta.namespace.clone(), vec![spec]);
        let (mut files, mut has_secrets) = (Vec::new(), false);
        let mut request = Request { task, inputs: Vec::new() };
        for (need, answer) in inputs {
            let found = match answer {
                Ok(Answer::Sources(all)) => {
                    let all = Vec::from_iter(all.iter().map(|it| Excerpt::new(need, it)));
                    for Excerpt { id, meta, files: entries, .. } in &all {
                        parts.push(hash((id, meta.annotation(names::ORDER), entries)));
                        files.extend(entries.values().map(|it| it.bytes.clone()));
                        has_secrets |= id.kind == names::SECRET;
                    }
                    Ok(Found::Sources(all))
                }
                Ok(Answer::Objects(all)) => {
                    parts.extend(all.chunks(1).map(|one| hash(objects::tidy(one))));
                    Ok(Found::Objects(Packed::new(all)))
                }
                Err(failure) => {
                    parts.push(hash((need, failure)));
                    Err(failure.clone())
                }
            };
            request.inputs.push((need.clone(), found));
        }
        parts.sort_unstable();
        let line = serde_json::to_vec(&request).unwrap_or_default();
        let fingerprint = blake3::hash(parts.as_flattened());
        Ok(Self { line, files, fingerprint, namespace, has_secrets })
    }

    /// The job holds so many bytes. Those of its files belong to their sources.
    pub fn own_bytes(&self) -> u64 {
        (self.line.capacity() + size_of_val(&*self.files)) as u64
    }

    pub fn size(&self) -> u64 {
        (self.line.len() + self.files.iter().map(Bytes::len).sum::<usize>()) as u64
    }

    pub(super) fn write(&self, to: &mut impl Write) -> io::Result<()> {
        let files = self.files.iter().map(|bytes| &bytes[..]);
        [&self.line[..], b"\n"].into_iter().chain(files).try_for_each(|it| to.write_all(it))?;
        to.flush()
    }
}

fn hash(part: impl Serialize) -> [u8; 32] {
    blake3::hash(&serde_json::to_vec(&part).unwrap_or_default()).into()
}

impl Excerpt {
    fn new(need: &Need, source: &Source) -> Self {
        let entry = |(path, file): (&str, &File)| {
            let File { bytes, size, hash, native } = file.clone();
            (
                path.to_owned(),
                Entry { size, hash: hash.to_string(), native, length: bytes.len(), bytes },
            )
        };
        let files = match need {
            Need::Source { id, patterns } if SourceKind::is_flux(&id.kind) => {
                let matching = |opens| {
                    source
                        .files
                        .matching_any(patterns.iter().filter(move |it| it.opens_files() == opens))
                };
                let name = |(path, file): (&str, &File)| entry((path, &File::unread(file.size)));
                let mut files = BTreeMap::from_iter(matching(false).into_iter().map(name));
                files.extend(matching(true).into_iter().map(entry));
                files
            }
            _ => source.files.iter().map(entry).collect(),
        };
        let Source { id, meta, revision, .. } = source.clone();
        Self { id, meta, revision, files }
    }
}

impl Request {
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
            Found::Sources(all) => Ok(Answer::Sources(all.into_iter().map(Source::from).collect())),
            Found::Objects(all) => all.unpack().map(Answer::Objects),
        };
        let inputs =
            self.inputs.into_iter().map(|(need, found)| (need, found.and_then(answer))).collect();
        match self.task {
            Task::Render(metadata, spec) => {
                let stack = Object { metadata, spec: *spec, status: Default::default() };
                render::render(&stack, &inputs, engine).map(|step| Reply::Step(Box::new(step)))
            }
            Task::Expand(metadata, spec) => {
                let set = Object { metadata, spec: *spec, status: Default::default() };
                set::more_needs(&set, &inputs).and_then(|needs| match needs {
                    Some(needs) => Ok(Reply::Step(Box::new(Step::Needs(needs)))),
                    None => set::expand(&set, &inputs, engine, Lines::Drop).map(Reply::Rows),
                })
            }
        }
        .unwrap_or_else(|mut failure| {
            failure.message.truncate(failure.message.floor_char_boundary(LONGEST_MESSAGE));
            Reply::Failed(failure)
        })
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
