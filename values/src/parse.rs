//! This module builds a tree from YAML events, as Helm 4 reads a values file.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use libyaml_safer::{EventData, ScalarStyle};

use super::events::{Events, surviving_parser};
use super::limits::{Budget, Size};
use super::{
    Error, ErrorKind, Limits, Map, Node, Origin, Path, Step, Value, decode, merge, scalar,
};

/// A hook sees each scalar as it was written.
pub struct Scalar<'a> {
    /// Quotes and escapes are already undone.
    pub text: &'a str,
    /// A plain scalar is unquoted and untagged, so its text decides its type.
    pub plain: bool,
    pub key: bool,
    pub line: u32,
    /// The path includes any `<<`. A key has the path of its map.
    pub path: &'a Path,
    events: &'a Events<'a>,
}

impl Scalar<'_> {
    /// The scalar covers these bytes of the text, once that is UTF-8.
    pub fn span(&self) -> Range<usize> {
        self.events.span()
    }
}

/// A hook looks on as a file is read, in the order of the text.
pub trait Hook {
    /// This sees each scalar with the node that Helm makes of it, and may give another in its
    /// place. That one counts against the limits. A secret one is no key in a public file.
    fn scalar(&mut self, scalar: &Scalar, node: &Node) -> Result<Option<Node>, Error>;

    /// The key at `path` on `line` discards the one on `earlier_line`.
    fn duplicate_key(&mut self, _path: &Path, _earlier_line: u32, _line: u32) {}

    /// An alias puts `node` at `path`. Its scalars are not shown again.
    fn alias(&mut self, _path: &Path, _node: &Node) {}
}

/// This reads a values file: a map, its documents merged in order.
pub fn parse(
    bytes: &[u8],
    origin: Arc<Origin>,
    secret: bool,
    limits: Limits,
) -> Result<Node, Error> {
    merge_documents(read(bytes, &origin, secret, limits, None)?, origin)
}

/// This reads each document that is not empty or null, whatever its root is.
pub fn parse_documents(
    bytes: &[u8],
    origin: Arc<Origin>,
    secret: bool,
    limits: Limits,
) -> Result<Vec<Node>, Error> {
    read(bytes, &origin, secret, limits, None)
}

/// This does what [`parse_documents`] does, with a hook.
pub fn parse_documents_with(
    bytes: &[u8],
    origin: Arc<Origin>,
    secret: bool,
    limits: Limits,
    hook: &mut dyn Hook,
) -> Result<Vec<Node>, Error> {
    read(bytes, &origin, secret, limits, Some(hook))
}

/// This makes one map of a values file's documents.
pub fn merge_documents(documents: Vec<Node>, origin: Arc<Origin>) -> Result<Node, Error> {
    let mut merged = Node::empty_map(origin);
    for document in documents {
        if document.as_map().is_none() {
            let message = format!(
                "the top level is {}, not a map; write values as 'key: value'",
                document.kind()
            );
            return Err(Error::at(ErrorKind::Invalid, &document, message));
        }
        merge(&mut merged, &document, &[])?;
    }
    Ok(merged)
}

fn read(
    bytes: &[u8],
    origin: &Arc<Origin>,
    secret: bool,
    limits: Limits,
    hook: Option<&mut dyn Hook>,
) -> Result<Vec<Node>, Error> {
    let text = decode(bytes, origin)?;
    let mut reader = Reader {
        events: Events::new(&text, origin),
        origin,
        secret,
        hook: hook.map(|hook| hook as _),
        budget: Budget::new(limits),
        anchors: HashMap::new(),
        path: Path::default(),
        saw_non_finite: false,
    };
    surviving_parser(|| reader.documents()).unwrap_or_else(|| {
        let message = "invalid YAML here or just below; check tags and escapes";
        Err(reader.error(ErrorKind::Invalid, message))
    })
}

struct Reader<'a> {
    events: Events<'a>,
    origin: &'a Arc<Origin>,
    secret: bool,
    hook: Option<&'a mut dyn Hook>,
    budget: Budget,
    anchors: HashMap<String, Node>,
    /// The path is kept only for a hook.
    path: Path,
    saw_non_finite: bool,
}

impl Reader<'_> {
    fn documents(&mut self) -> Result<Vec<Node>, Error> {
        let mut documents = Vec::new();
        loop {
            match self.events.next()? {
                EventData::StreamEnd => return Ok(documents),
                EventData::DocumentStart { .. } => documents.extend(self.document()?),
                _ => {}
            }
        }
    }

    fn document(&mut self) -> Result<Option<Node>, Error> {
        self.anchors = HashMap::new();
        let event = self.events.next()?;
        let root = self.node(event, 0, false)?;
        // This check comes last, since Helm lets a duplicate key hide an infinity.
        if let Some(node) = self.saw_non_finite.then(|| find_non_finite(&root)).flatten() {
            let message = "Helm cannot take an infinity or NaN; quote it if it is meant as text";
            return Err(Error::at(ErrorKind::Invalid, node, message));
        }
        Ok(Some(root).filter(|root| !root.is_null()))
    }

    /// This reads the node that `event` starts, inside `depth` collections.
    fn node(&mut self, event: EventData, depth: usize, key: bool) -> Result<Node, Error> {
        let line = self.events.line;
        if !key {
            self.budget.spend(1).map_err(|message| self.error(ErrorKind::Limit, message))?;
        }
        let is_list = matches!(event, EventData::SequenceStart { .. });
        let (anchor, node) = match event {
            EventData::Alias { anchor } => return self.alias(&anchor, depth),
            EventData::Scalar { anchor, tag, value, style, .. } => {
                self.forget(anchor.as_deref());
                let unquoted = style == ScalarStyle::Plain;
                (anchor, self.scalar(&value, unquoted, tag.as_deref(), depth, key)?)
            }
            EventData::SequenceStart { anchor, .. } | EventData::MappingStart { anchor, .. } => {
                self.forget(anchor.as_deref());
                self.budget.reach(depth + 1).map_err(|why| self.error(ErrorKind::Limit, why))?;
                let value = if is_list { self.list(depth + 1) } else { self.map(depth + 1) }?;
                (anchor, Node { value, origin: self.origin.clone(), line, secret: self.secret })
            }
            _ => return Err(self.error(ErrorKind::Invalid, "invalid YAML: a value is missing")),
        };
        if let Some(anchor) = anchor {
            // A definition inside this node is the later one.
            self.anchors.entry(anchor).or_insert_with(|| node.clone());
        }
        Ok(node)
    }

    /// An anchor's old meaning ends where its new node starts, which also rules out cycles.
    fn forget(&mut self, anchor: Option<&str>) {
        if let Some(anchor) = anchor {
            self.anchors.remove(anchor);
        }
    }

    fn alias(&mut self, anchor: &str, depth: usize) -> Result<Node, Error> {
        let Some(node) = self.anchors.get(anchor).cloned() else {
            let name = if self.secret { "an alias".into() } else { format!("the alias *{anchor}") };
            let message = format!(
                "{name} has no finished anchor above it in this document; \
                 define one, or quote a value that starts with *"
            );
            return Err(self.error(ErrorKind::Invalid, message));
        };
        let node = self.admit(Node { line: self.events.line, ..node }, depth)?;
        if let Some(hook) = &mut self.hook {
            hook.alias(&self.path, &node);
        }
        Ok(node)
    }

    /// Measuring takes as long as the node is large, which is what it is then charged.
    fn admit(&mut self, node: Node, depth: usize) -> Result<Node, Error> {
        let mut size = Size::of(&node);
        size.nodes -= 1; // The place where it stands is paid for.
        self.budget.spend_on_copy(size, depth).map_err(|why| self.error(ErrorKind::Limit, why))?;
        Ok(node)
    }

    fn scalar(
        &mut self,
        text: &str,
        unquoted: bool,
        tag: Option<&str>,
        depth: usize,
        key: bool,
    ) -> Result<Node, Error> {
        let value = scalar::resolve(text, unquoted, tag)
            .map_err(|message| self.error(ErrorKind::Invalid, message))?;
        let line = self.events.line;
        let mut node = Node { value, origin: self.origin.clone(), line, secret: self.secret };
        if let Some(hook) = &mut self.hook {
            let plain = unquoted && tag.is_none();
            let scalar = Scalar { text, plain, key, line, path: &self.path, events: &self.events };
            if let Some(replacement) = hook.scalar(&scalar, &node)? {
                node = self.admit(replacement, depth)?;
            }
        }
        self.saw_non_finite |= find_non_finite(&node).is_some();
        Ok(node)
    }

    /// This reads a node one step further down the path.
    fn child(
        &mut self,
        event: EventData,
        depth: usize,
        step: impl FnOnce() -> Step,
    ) -> Result<Node, Error> {
        if self.hook.is_none() {
            return self.node(event, depth, false);
        }
        self.path.push(step());
        let node = self.node(event, depth, false);
        self.path.pop();
        node
    }

    fn list(&mut self, depth: usize) -> Result<Value, Error> {
        let mut items = Vec::new();
        loop {
            match self.events.next()? {
                EventData::SequenceEnd => {
                    items.shrink_to_fit();
                    return Ok(Value::List(Arc::new(items)));
                }
                event => items.push(self.child(event, depth, || Step::Index(items.len()))?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Value, Error> {
        let mut map = Map::new();
        // Overriding a key that `<<` brought in is no duplicate.
        let mut inherited = BTreeSet::new();
        loop {
            let event = self.events.next()?;
            if matches!(event, EventData::MappingEnd) {
                map.shrink_to_fit();
                return Ok(Value::Map(Arc::new(map)));
            }
            if is_merge_key(&event) {
                for (key, node) in self.entries_to_merge(depth)? {
                    inherited.insert(key.clone());
                    map.insert(key, node);
                }
                continue;
            }
            let line = self.events.line;
            let key = self.node(event, depth, true)?;
            if key.secret && !self.secret {
                let message = "an alias of a secret may not be a key, since keys are shown";
                return Err(Error::new(ErrorKind::Invalid, self.origin, line, message));
            }
            let key = scalar::key(key.value)
                .map_err(|message| Error::new(ErrorKind::Invalid, self.origin, line, message))?;
            let event = self.events.next()?;
            let node = Node { line, ..self.child(event, depth, || Step::Key(key.clone()))? };
            if let Some(earlier) = map.insert(key.clone(), node)
                && let Some(hook) = &mut self.hook
                && !inherited.remove(&key)
            {
                hook.duplicate_key(&self.path.join(Step::Key(key)), earlier.line, line);
            }
        }
    }

    /// This reads the value of `<<`: a map, or a written-out list of maps of which the first wins.
    fn entries_to_merge(&mut self, depth: usize) -> Result<Map, Error> {
        let event = self.events.next()?;
        let written_out = matches!(event, EventData::SequenceStart { .. });
        let node = self.child(event, depth, || Step::Key("<<".into()))?;
        let sources = node.as_list().filter(|_| written_out).unwrap_or(std::slice::from_ref(&node));
        let mut entries = Map::new();
        for source in sources.iter().rev() {
            let message = "<< takes a map or a list of maps, as in '<<: [*a, *b]'";
            let map =
                source.as_map().ok_or_else(|| Error::at(ErrorKind::Invalid, source, message))?;
            entries.extend(map.iter().map(|(key, node)| (key.clone(), node.clone())));
        }
        Ok(entries)
    }

    fn error(&self, kind: ErrorKind, message: impl Into<String>) -> Error {
        Error::new(kind, self.origin, self.events.line, message)
    }
}

fn is_merge_key(event: &EventData) -> bool {
    let EventData::Scalar { value, tag, plain_implicit, .. } = event else { return false };
    let tag = tag.as_deref().and_then(|tag| tag.strip_prefix(scalar::STANDARD_TAG));
    value == "<<" && (*plain_implicit || tag == Some("merge"))
}

fn find_non_finite(node: &Node) -> Option<&Node> {
    match node.value {
        Value::Number(number) => (!number.as_f64().is_finite()).then_some(node),
        Value::List(_) | Value::Map(_) => node.children().find_map(find_non_finite),
        _ => None,
    }
}
