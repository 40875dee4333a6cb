//! A file's bytes become text that the YAML parser can take.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Deserializer;
use serde_json::value::RawValue;

use super::{Error, ErrorKind, Origin};

const CONFLICT_START: &str = "<<<<<<< ";
const CONFLICT_END: &str = "\n>>>>>>> ";

const PAIR_LENGTH: usize = r"\ud83d\ude00".len();
pub(super) const SAVED_BY_JOINING: usize = PAIR_LENGTH - r"\U0001f600".len();

/// This reads UTF-8, or UTF-16 with a byte order mark. Git's conflict markers are refused here,
/// because YAML takes them for text inside brackets and quotes.
pub fn decode<'a>(bytes: &'a [u8], origin: &Arc<Origin>) -> Result<Cow<'a, str>, Error> {
    let invalid = |line, message| Err(Error::new(ErrorKind::Invalid, origin, line, message));
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let line = line_of_first(&text, |line| line.contains(char::REPLACEMENT_CHARACTER));
        return invalid(line, "this is not UTF-8; save it as UTF-8");
    }
    if text.contains(CONFLICT_END)
        && let line @ 1.. = line_of_first(&text, |line| line.starts_with(CONFLICT_START))
    {
        return invalid(line, "this is the marker of a merge conflict; resolve the conflict");
    }
    Ok(text)
}

/// Lines count from 1, and 0 means that there is none.
pub(super) fn line_of_first(text: &str, is_wanted: impl Fn(&str) -> bool) -> u32 {
    text.lines().position(is_wanted).and_then(|index| u32::try_from(index + 1).ok()).unwrap_or(0)
}

/// This makes a YAML document of each JSON value in a stream, such as kubectl prints. Values that
/// start on lines of their own keep their line numbers. Any other text is returned as it is.
pub fn separate_json_values(text: &str) -> Cow<'_, str> {
    let Some(ends) = json_value_ends(text).filter(|ends| ends.len() > 1) else {
        return text.into();
    };
    let (mut yaml, mut start) = (String::with_capacity(text.len()), 0);
    for end in ends {
        let value = text[start..end].trim_start();
        let line_breaks = text[start..end - value.len()].matches('\n').count();
        yaml.extend(std::iter::repeat_n('\n', line_breaks.max(usize::from(start > 0))));
        yaml.extend(["--- ", &join_surrogate_pairs(value).0]);
        start = end;
    }
    yaml.into()
}

/// This returns `None` unless the text is JSON values and nothing else.
fn json_value_ends(text: &str) -> Option<Vec<usize>> {
    if !text.trim_start().starts_with(['{', '[']) {
        return None;
    }
    let mut values = Deserializer::from_str(text).into_iter::<&RawValue>();
    std::iter::from_fn(|| Some(values.next()?.ok().map(|_| values.byte_offset()))).collect()
}

/// JSON escapes a character beyond U+FFFF as two halves, which YAML refuses. This respells each pair
/// in a JSON text as one escape, and also returns the offsets at which the new escapes end.
pub(super) fn join_surrogate_pairs(text: &str) -> (Cow<'_, str>, Vec<usize>) {
    let has_halves = text.contains(r"\ud") || text.contains(r"\uD");
    if !has_halves || json_value_ends(text).is_none() {
        return (text.into(), Vec::new());
    }
    let (mut yaml, mut ends, mut rest) = (String::with_capacity(text.len()), Vec::new(), text);
    while let Some(at) = rest.find('\\') {
        if let Some(joined) = surrogate_pair(&rest[at..]) {
            yaml.extend([&rest[..at], &format!(r"\U{:08x}", u32::from(joined))]);
            ends.push(yaml.len());
            rest = &rest[at + PAIR_LENGTH..];
        } else {
            // In JSON, an ASCII character follows every backslash. It may be another backslash.
            yaml.push_str(&rest[..at + 2]);
            rest = &rest[at + 2..];
        }
    }
    ((yaml + rest).into(), ends)
}

fn surrogate_pair(text: &str) -> Option<char> {
    let unit = |at| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix(r"\u")?, 16).ok();
    char::decode_utf16([unit(0)?, unit(6)?]).next()?.ok().filter(|c| c.len_utf16() == 2)
}
