//! Text that is held for long and read seldom.

pub struct Packed(Box<[u8]>);

impl Packed {
    pub fn new(text: &[u8]) -> Self {
        // A copy, which has none of the compressor's spare capacity.
        Self(lz4_flex::block::compress_prepend_size(text).as_slice().into())
    }

    /// `None` if the bytes were not text.
    pub fn text(&self) -> Option<String> {
        String::from_utf8(lz4_flex::block::decompress_size_prepended(&self.0).ok()?).ok()
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }
}
