//! Recovers the key of a file's values from the copies that it holds for its recipients.

use super::{Keys, invalid, shamir};
use crate::values::{Error, Node, Value};

/// The metadata lists the other kinds of master key in these fields.
const OTHER_KINDS: [(&str, &str); 6] = [
    ("pgp", "PGP"),
    ("kms", "AWS KMS"),
    ("gcp_kms", "GCP KMS"),
    ("azure_kv", "Azure Key Vault"),
    ("hc_vault", "Vault"),
    ("hckms", "Huawei Cloud KMS"),
];

pub fn recover(sops: &Node, keys: &Keys) -> Result<Vec<u8>, Error> {
    let groups = match list(sops, "key_groups") {
        [] => std::slice::from_ref(sops),
        groups => groups,
    };
    let mut shares = Vec::new();
    let mut closed = Vec::new();
    for group in groups {
        match open_group(group, keys)? {
            Some(share) => shares.push(share),
            None => closed.push(group),
        }
    }
    if groups.len() == 1 {
        return shares.pop().ok_or_else(|| invalid(sops, no_key(&closed, keys)));
    }
    let needed = match sops.get("shamir_threshold").map(|node| &node.value) {
        Some(Value::Number(threshold)) => threshold.as_f64() as usize,
        _ => groups.len(),
    };
    if shares.len() < needed {
        let (opened, advice) = (shares.len(), no_key(&closed, keys));
        let message = format!("{needed} key groups are needed and {opened} opened: {advice}");
        return Err(invalid(sops, message));
    }
    shamir::combine(&shares)
        .ok_or_else(|| invalid(sops, "the key groups are damaged; restore the file"))
}

fn list<'a>(node: &'a Node, field: &str) -> &'a [Node] {
    node.get(field).and_then(Node::as_list).unwrap_or_default()
}

fn text<'a>(node: &'a Node, field: &str) -> &'a str {
    node.get(field).and_then(Node::as_str).unwrap_or_default().trim()
}

fn open_group(group: &Node, keys: &Keys) -> Result<Option<Vec<u8>>, Error> {
    let mut outcome = Ok(None);
    for entry in list(group, "age") {
        match keys.open(text(entry, "recipient"), text(entry, "enc")) {
            Some(Ok(share)) => return Ok(Some(share)),
            Some(Err(_)) => {
                let message = "the data key for this recipient is damaged; restore the file";
                outcome = Err(invalid(entry, message));
            }
            None => {}
        }
    }
    outcome
}

fn no_key(groups: &[&Node], keys: &Keys) -> String {
    let age = groups.iter().flat_map(|group| list(group, "age"));
    let others = OTHER_KINDS
        .iter()
        .filter(|(field, _)| groups.iter().any(|group| !list(group, field).is_empty()))
        .map(|(_, kind)| format!("a key of {kind}, which valfold cannot use"));
    format!(
        "the file is encrypted for {}, but the decryption Secret holds the key of {}; \
         add that recipient with 'sops updatekeys', or add the file's age key to the Secret",
        a_few(others.chain(age.map(|entry| describe(text(entry, "recipient"))))),
        a_few(keys.recipients().map(describe)),
    )
}

fn describe(recipient: &str) -> String {
    /// Post-quantum recipients run to two thousand characters.
    const SHOWN: usize = 62;
    if recipient.starts_with("ssh-") {
        return "an SSH key, which valfold cannot use".into();
    }
    let start: String =
        recipient.chars().take_while(char::is_ascii_alphanumeric).take(SHOWN).collect();
    if start.len() < recipient.len() { start + "..." } else { start }
}

fn a_few(mut names: impl Iterator<Item = String>) -> String {
    let shown: Vec<String> = names.by_ref().take(4).collect();
    match names.count() {
        _ if shown.is_empty() => "no one".into(),
        0 => shown.join(" and "),
        more => format!("{} and {more} more", shown.join(" and ")),
    }
}
