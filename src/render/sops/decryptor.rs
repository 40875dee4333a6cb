//! Decrypts values as the parser meets them, and checks the MAC over them all.

use std::sync::Arc;

use sha2::{Digest, Sha256, Sha512};
use smol_str::SmolStr;

use super::cipher::{Cipher, Plaintext, is_ciphertext};
use super::metadata::{Metadata, keys};
use super::{METADATA, invalid};
use crate::values::{Error, Hook, Node, Number, Path, Scalar, Step, Value};

const ADVICE: &str = "restore the file, and change it only with 'sops edit'";

pub struct Decryptor<'a> {
    cipher: &'a Cipher,
    metadata: &'a Metadata<'a>,
    mac: Sha512,
    /// This stands for a comment, which sops turns into an item inside a list. It is known by its
    /// address.
    comment: Arc<Vec<Node>>,
    /// This is the first thing that sops never writes and that the MAC would not notice.
    tampering: Option<(u32, &'static str)>,
    /// This is the first value whose plaintext is not UTF-8.
    pub not_text: Option<Node>,
}

impl<'a> Decryptor<'a> {
    pub fn new(cipher: &'a Cipher, metadata: &'a Metadata<'a>) -> Self {
        let mut mac = Sha512::new();
        if metadata.mac_only_encrypted {
            mac.update(Sha256::digest("sops"));
        }
        Self { cipher, metadata, mac, comment: Arc::default(), tampering: None, not_text: None }
    }

    /// This checks what was read, and clears it of comments.
    pub fn finish(self, documents: &mut [Node]) -> Result<(), Error> {
        let recorded = self.metadata.mac;
        if let Some((line, what)) = self.tampering {
            let message = format!("{what} was added after encryption; {ADVICE}");
            return Err(Error { line, ..invalid(recorded, message) });
        }
        let text = recorded.as_str().unwrap_or_default();
        let expected = self.cipher.open(text, self.metadata.last_modified).map(|mac| mac.bytes);
        if expected != Some(hex::encode_upper(self.mac.finalize()).into_bytes()) {
            let message =
                format!("the MAC does not match: the file was changed after encryption; {ADVICE}");
            return Err(invalid(recorded, message));
        }
        documents.iter_mut().for_each(|document| drop_comments(document, &self.comment));
        Ok(())
    }

    fn decrypt(&mut self, scalar: &Scalar, node: &Node) -> Option<Value> {
        let context: String = keys(scalar.path).flat_map(|key| [key, ":"]).collect();
        let Plaintext { bytes, kind } = self.cipher.open(scalar.text, &context)?;
        let text = || str::from_utf8(&bytes).ok();
        let value = match kind {
            "comment" if matches!(scalar.path.steps().last(), Some(Step::Index(_))) => {
                return Some(Value::List(self.comment.clone()));
            }
            "str" | "bytes" | "time" => match text() {
                Some(text) => Value::String(text.into()),
                None => self.not_text.get_or_insert_with(|| node.clone()).value.clone(),
            },
            "int" => Value::Number(Number::Signed(text()?.parse().ok()?)),
            "float" => Value::Number(float(text()?, !scalar.plain)?),
            "bool" => Value::Bool(text()?.to_ascii_lowercase().parse().ok()?),
            _ => return None,
        };
        match value {
            Value::Bool(flag) => self.mac.update(spell(flag)),
            _ => self.mac.update(&bytes),
        }
        Some(value)
    }

    /// This tells whether `node` holds nothing that was encrypted, or that would be at `path`.
    fn stays_clear(&self, path: &Path, node: &Node) -> bool {
        let below = |(key, child): (&SmolStr, _)| {
            self.stays_clear(&path.join(Step::Key(key.clone())), child)
        };
        !node.secret
            && self.metadata.encrypts(path) != Some(true)
            && node.as_map().into_iter().flatten().all(below)
            && node.as_list().into_iter().flatten().all(|item| self.stays_clear(path, item))
    }

    /// This adds a value that is in the clear to the MAC, in sops' spelling.
    fn authenticate(&mut self, value: &Value) {
        match value {
            _ if self.metadata.mac_only_encrypted => {}
            Value::Bool(flag) => self.mac.update(spell(*flag)),
            Value::Number(Number::Float(n)) => self.mac.update(n.to_string()),
            Value::Number(n) => self.mac.update(n.to_string()),
            Value::String(text) => self.mac.update(&**text),
            Value::Null | Value::List(_) | Value::Map(_) => {}
        }
    }
}

impl Hook for Decryptor<'_> {
    fn scalar(&mut self, scalar: &Scalar, node: &Node) -> Result<Option<Node>, Error> {
        let path = scalar.path;
        if scalar.key || node.is_null() || keys(path).next() == Some(METADATA) {
            return Ok(None);
        }
        let sealed = is_ciphertext(scalar.text);
        if !self.metadata.encrypts(path).unwrap_or(sealed) || scalar.text.is_empty() {
            self.authenticate(&node.value);
            return Ok(None);
        }
        let Some(value) = self.decrypt(scalar, node) else {
            let fault = if sealed { "was changed or moved" } else { "was added in the clear" };
            return Err(invalid(node, format!("{path} {fault} after encryption; {ADVICE}")));
        };
        Ok(Some(Node { secret: true, ..node.with_value(value) }))
    }

    fn duplicate_key(&mut self, _: &Path, _: u32, line: u32) {
        self.tampering.get_or_insert((line, "a duplicate key"));
    }

    fn alias(&mut self, path: &Path, node: &Node) {
        if !self.metadata.mac_only_encrypted || !self.stays_clear(path, node) {
            self.tampering.get_or_insert((node.line, "an alias"));
        }
    }
}

fn spell(flag: bool) -> &'static str {
    if flag { "True" } else { "False" }
}

/// In JSON, sops holds every number as a float, and prints the whole ones back as integers.
fn float(text: &str, in_json: bool) -> Option<Number> {
    let integer = text.parse().map(Number::Signed).or(text.parse().map(Number::Unsigned));
    integer.ok().filter(|_| in_json || text == "-0").or(text.parse().ok().map(Number::Float))
}

fn drop_comments(node: &mut Node, comment: &Arc<Vec<Node>>) {
    match &mut node.value {
        Value::Map(map) => {
            Arc::make_mut(map).values_mut().for_each(|child| drop_comments(child, comment));
        }
        Value::List(items) => {
            let items = Arc::make_mut(items);
            items
                .retain(|item| !matches!(&item.value, Value::List(it) if Arc::ptr_eq(it, comment)));
            items.iter_mut().for_each(|item| drop_comments(item, comment));
        }
        _ => {}
    }
}
