//! Reads files that `sops` encrypted with age, as `sops -d` would print them.

mod cipher;
mod data_key;
mod decryptor;
mod keys;
mod metadata;
mod shamir;

use std::sync::Arc;

pub use keys::Keys;

use crate::api::{Failure, Reason};
use crate::values::{self, Error, ErrorKind, Limits, Node, Origin, Value};
use cipher::Cipher;
use decryptor::Decryptor;
use metadata::Metadata;

/// Each document holds its metadata under this top-level key.
const METADATA: &str = "sops";
/// sops keeps the content of a file that it encrypted as binary under this key.
pub(super) const BINARY_CONTENT: &str = "data";

/// This tells whether sops wrote this file. A chart's own `sops:` settings do not count, nor does
/// an encrypted manifest further down, which is meant for some other reader.
pub fn is_encrypted(root: &Node) -> bool {
    let has = |field| root.get(METADATA).is_some_and(|sops| sops.get(field).is_some());
    has("mac") || has("lastmodified")
}

/// This tells whether the text holds a value that sops encrypted, in whatever format.
pub(super) fn has_ciphertext(text: &str) -> bool {
    text.contains(cipher::PREFIX)
}

/// This returns the content of a tree that has the shape of sops' binary format, decrypted or not.
pub(super) fn binary_content(root: &Node) -> Option<&Node> {
    let has_no_other =
        root.as_map()?.keys().all(|key| [METADATA, BINARY_CONTENT].contains(&&**key));
    root.get(BINARY_CONTENT).filter(|content| has_no_other && content.as_str().is_some())
}

/// This refuses sops' dotenv and INI formats, which YAML takes for a syntax error or for one
/// string.
pub(super) fn refuse_other_formats(text: &str, origin: &Origin) -> Result<(), Failure> {
    if !has_ciphertext(text) || !["sops_mac=", "[sops]"].iter().any(|mark| text.contains(mark)) {
        return Ok(());
    }
    let message = "sops encrypted this as dotenv or INI, which valfold does not read; encrypt YAML \
                   or JSON, or use sops --input-type binary --output-type json";
    Err(Failure::new(Reason::DecryptionFailed, message).at(origin))
}

/// This refuses ciphertext that has no sops metadata above it. A whole encrypted file inside a
/// longer one is meant for some other reader, and passes.
pub(super) fn refuse_stray_ciphertext(root: &Node) -> Result<(), Failure> {
    fn find(node: &Node) -> Option<&Node> {
        match node.as_str() {
            Some(text) => cipher::is_ciphertext(text).then_some(node),
            None if is_encrypted(node) => None,
            None => node.children().find_map(find),
        }
    }
    refuse_other_formats(root.as_str().unwrap_or_default(), &root.origin)?;
    let stray = root.as_str().is_some_and(has_ciphertext).then_some(root).or_else(|| find(root));
    let Some(node) = stray else { return Ok(()) };
    let message = "this value is sops ciphertext, but the file has no sops metadata for it; \
                   restore the file, and change it only with 'sops edit'";
    Err(Failure::new(Reason::DecryptionFailed, message).at(node.place()))
}

/// This returns the file's values, with the decrypted ones marked secret.
pub fn decrypt(
    bytes: &[u8],
    origin: Arc<Origin>,
    keys: &Keys,
    limits: Limits,
) -> Result<Node, Failure> {
    let (root, not_text) = open(bytes, origin, keys, limits)
        .map_err(|error| Failure::new(Reason::DecryptionFailed, error.to_string()))?;
    if let Some(node) = not_text {
        return Err(super::content::not_text(node.place()));
    }
    refuse_stray_ciphertext(&root).map(|()| root)
}

/// This also returns the first value whose plaintext is not UTF-8.
fn open(
    bytes: &[u8],
    origin: Arc<Origin>,
    keys: &Keys,
    limits: Limits,
) -> Result<(Node, Option<Node>), Error> {
    // The file is read twice: the metadata comes last, and the MAC needs the values in the order of
    // the text, which a tree does not keep.
    let sealed = values::parse_documents(bytes, origin.clone(), false, limits)?;
    let Some(sops) = sealed.iter().find_map(|document| document.get(METADATA)) else {
        let message = "the sops metadata is missing; encrypt the file with sops";
        return Err(Error::new(ErrorKind::Invalid, &origin, 0, message));
    };
    let metadata = Metadata::read(sops)?;
    let cipher = Cipher::new(&data_key::recover(sops, keys)?)
        .ok_or_else(|| invalid(sops, "the data key is damaged; restore the file"))?;

    let mut decryptor = Decryptor::new(&cipher, &metadata);
    let mut documents =
        values::parse_documents_with(bytes, origin.clone(), false, limits, &mut decryptor)?;
    let not_text = decryptor.not_text.take();
    decryptor.finish(&mut documents)?;
    for document in &mut documents {
        if let Value::Map(map) = &mut document.value {
            Arc::make_mut(map).remove(METADATA);
        }
    }
    Ok((values::merge_documents(documents, origin)?, not_text))
}

fn invalid(node: &Node, message: impl Into<String>) -> Error {
    Error::at(ErrorKind::Invalid, node, message)
}
