//! A tar stream, gzipped or not, is read without ever writing to disk.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;

use super::snapshot::{Builder, Part};
use crate::budget::NICENESS;
use crate::files::pattern::normalise;

/// The tar reader holds long names and PAX records in memory, whatever their size.
const LONGEST_HEADER: u64 = 1 << 20;
/// After so many bytes, the thread yields the processor to the watches and to smaller artifacts.
const LARGE: u64 = 16 << 20;
const BUFFER: usize = 64 << 10;

pub enum Error {
    TooLarge,
    Malformed(String),
}

/// This reader fails once more is read than `limit` says.
struct Metered<'a, R> {
    inner: R,
    read: &'a Cell<u64>,
    limit: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let before = self.read.replace(self.read.get() + count as u64);
        // Only on Linux does each thread have a priority of its own.
        if cfg!(target_os = "linux") && before < LARGE && self.read.get() >= LARGE {
            _ = rustix::process::nice(NICENESS);
        }
        if self.read.get() > self.limit.get() {
            return Err(io::Error::other("a header is longer than 1 MiB"));
        }
        Ok(count)
    }
}

/// This stops early if the builder is starved.
pub fn unpack(
    stream: impl Read,
    builder: &mut Builder,
    max_unpacked: u64,
    max_file: u64,
) -> Result<(), Error> {
    let (read, limit) = (Cell::new(0), Cell::new(LONGEST_HEADER.min(max_unpacked)));
    let outcome = decompress(stream).and_then(|inner| {
        let mut archive = tar::Archive::new(Metered { inner, read: &read, limit: &limit });
        for entry in archive.entries()? {
            let mut entry = entry?;
            let end = read.get().saturating_add(entry.size());
            if end > max_unpacked {
                read.set(end);
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            limit.set(end.saturating_add(LONGEST_HEADER).min(max_unpacked));
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let path = normalise(&name)
                .ok_or_else(|| io::Error::other(format!("{name:?} points outside the archive")))?;
            if !entry.header().entry_type().is_file() {
                continue;
            }
            let (size, fits) = (entry.size(), entry.size() <= max_file);
            match builder.admit(&path, if fits { size } else { 0 }) {
                Some(Part::Content) if fits => {
                    let mut content = vec![0; size as usize];
                    entry.read_exact(&mut content)?;
                    builder.add(path, content);
                }
                Some(_) => builder.add_name(path, size),
                None if builder.starved_at().is_some() => return Ok(()),
                None => {}
            }
        }
        // Gzip's own check comes last.
        limit.set(max_unpacked);
        io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
    });
    outcome.map_err(|error| {
        if read.get() > max_unpacked {
            Error::TooLarge
        } else {
            Error::Malformed(error.to_string())
        }
    })
}

/// A layer that Flux copied from a registry is named `.tar.gz` whatever it holds.
fn decompress<'a>(stream: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut stream = BufReader::with_capacity(BUFFER, stream);
    Ok(match stream.fill_buf()?.first() {
        Some(0x1f) => Box::new(BufReader::with_capacity(BUFFER, MultiGzDecoder::new(stream))),
        Some(_) => Box::new(stream),
        None => return Err(io::ErrorKind::UnexpectedEof.into()),
    })
}
