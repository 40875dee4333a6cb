//! Most of a chart's values file is comments, over which the parser is slow. So it gets a copy in
//! which one character stands for the text after each `#` that starts a line.
//!
//! Such a line may be part of a quoted or block scalar instead. That is safe: a cut holds no quote,
//! backslash, line break or trailing space, so the parser would only have copied it into the scalar,
//! and it is put back there.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memchr_iter, memchr3, memmem};

/// For private use. The first stands for the first cut, and so on.
const STAND_INS: Range<char> = '\u{f0000}'..'\u{ffffe}';
/// The first byte of each of them.
const STAND_IN_BYTE: u8 = 0xf3;
const SHORTEST_CUT: usize = 8;

/// What was left out of a text.
#[derive(Default)]
pub(super) struct Cuts<'a> {
    text: &'a str,
    cuts: Vec<Cut>,
}

struct Cut {
    original: Range<usize>,
    /// Where the copy goes on after the stand-in.
    resumes_at: usize,
}

/// The copy has the same lines and indentation.
pub(super) fn abridge(text: &str) -> (Cow<'_, [u8]>, Cuts<'_>) {
    let bytes = text.as_bytes();
    // One that the text spells itself would be taken for a cut.
    let may_spell_stand_in =
        || memchr(STAND_IN_BYTE, bytes).or(memmem::find(bytes, b"\\U")).is_some();
    if memchr(b'#', bytes).is_none() || may_spell_stand_in() {
        return (bytes.into(), Cuts::default());
    }
    let (mut copy, mut copied) = (String::with_capacity(text.len()), 0);
    let mut cuts = Vec::with_capacity(memchr_iter(b'\n', bytes).count().min(STAND_INS.count()));
    for (original, stand_in) in dispensable(bytes).zip(STAND_INS) {
        copy.push_str(&text[copied..original.start]);
        copy.push(stand_in);
        copied = original.end;
        cuts.push(Cut { original, resumes_at: copy.len() });
    }
    copy.push_str(&text[copied..]);
    (copy.into_bytes().into(), Cuts { text, cuts })
}

fn dispensable(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut line_start = 0;
    memchr_iter(b'\n', text).filter_map(move |line_end| {
        let line = &text[std::mem::replace(&mut line_start, line_end + 1)..line_end];
        let comment = line.trim_ascii_start().strip_prefix(b"#")?;
        let quote = memchr3(b'"', b'\'', b'\\', comment);
        let cut = comment[..quote.unwrap_or(comment.len())].trim_ascii_end();
        // Without an early exit, so that it is vectorised.
        let is_printable = cut.iter().fold(true, |all, byte| all & matches!(byte, b' '..=b'~'));
        let start = line_end - comment.len();
        (is_printable && cut.len() >= SHORTEST_CUT).then_some(start..start + cut.len())
    })
}

impl Cuts<'_> {
    /// Makes a scalar of the copy the one that the text has.
    pub fn restore(&self, scalar: &mut String) {
        if self.cuts.is_empty() || !scalar.as_bytes().contains(&STAND_IN_BYTE) {
            return;
        }
        for c in std::mem::take(scalar).chars() {
            let number = u32::from(c).checked_sub(STAND_INS.start.into());
            match number.and_then(|number| self.cuts.get(number as usize)) {
                Some(cut) => scalar.push_str(&self.text[cut.original.clone()]),
                None => scalar.push(c),
            }
        }
    }

    /// Where a byte of the copy is in the text.
    pub fn original(&self, offset: usize) -> usize {
        let before = &self.cuts[..self.cuts.partition_point(|cut| cut.resumes_at <= offset)];
        before.last().map_or(offset, |cut| offset - cut.resumes_at + cut.original.end)
    }
}
