//! What the current checkout's changed files held at a revision. Git is only asked, never told.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::cli::{Error, streams};
use crate::files::File;
use crate::workspace::disk::Earlier;
use crate::workspace::local::manifests::MAX_BYTES;

const SUBMODULE: &str = "160000";
/// The start of the mode of a file that is no link.
const REGULAR: &str = "100";

pub struct Repository {
    pub root: PathBuf,
    commit: String,
}

impl Repository {
    pub fn at(reference: &str) -> Result<Self, Error> {
        let commit = format!("{reference}^{{commit}}");
        let asked = ["rev-parse", "--show-toplevel", "--verify", "--end-of-options", &commit];
        let answer = ask(Command::new("git").args(asked)).map_err(|why| {
            Error::Message(format!(
                "--base {reference}: {why}; run it in a checkout that has fetched that revision"
            ))
        })?;
        let mut lines = answer.trim_ascii_end().rsplitn(2, |byte| *byte == b'\n');
        let commit = String::from_utf8_lossy(lines.next().unwrap_or_default()).into_owned();
        let root = PathBuf::from(OsStr::from_bytes(lines.next().unwrap_or_default()));
        Ok(Self { root: root.canonicalize().map_err(Error::io("open", root.display()))?, commit })
    }

    fn git(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("git");
        command.current_dir(&self.root).arg("--no-optional-locks").args(arguments);
        command
    }

    /// Uncommitted edits count as changes, and so do new files that Git does not ignore.
    pub fn earlier(&self) -> Result<Earlier, Error> {
        let path = |bytes: &[u8]| self.root.join(OsStr::from_bytes(bytes));
        let diff = ["diff", "--raw", "-z", "--no-renames", "--no-abbrev", &self.commit, "--"];
        let (changed, untracked) = std::thread::scope(|scope| {
            let others = ["ls-files", "-z", "--others", "--exclude-standard"];
            let untracked = scope.spawn(move || ask(&mut self.git(&others)));
            (ask(&mut self.git(&diff)), untracked.join().unwrap_or(Err("git was cut off".into())))
        });
        let (changed, untracked) =
            (changed.map_err(Error::Message)?, untracked.map_err(Error::Message)?);
        let mut earlier = Earlier(fields(&untracked).map(|name| (path(name), None)).collect());

        let (mut paths, mut blobs) = (Vec::new(), String::new());
        let mut fields = fields(&changed);
        while let (Some(record), Some(name)) = (fields.next(), fields.next()) {
            let (record, path) = (String::from_utf8_lossy(record), path(name));
            match record.trim_start_matches(':').split(' ').collect::<Vec<_>>()[..] {
                [mode, _, blob, ..] if mode.starts_with(REGULAR) => {
                    blobs += &format!("{blob}\n");
                    paths.push(path);
                }
                [SUBMODULE, ..] | [_, SUBMODULE, ..] => streams::warn(format_args!(
                    "the submodule {} has changed, and is not compared; use --base-source",
                    path.display()
                )),
                _ => _ = earlier.0.insert(path, None),
            }
        }
        let files = self.read(&blobs, paths.len()).map_err(Error::io("read", &self.commit))?;
        earlier.0.extend(paths.into_iter().zip(files.into_iter().map(Some)));
        Ok(earlier)
    }

    /// `blobs` holds `count` object names, one on each line.
    fn read(&self, blobs: &str, count: usize) -> io::Result<Vec<File>> {
        let mut command = self.git(&["cat-file", "--batch"]);
        let mut git = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (mut input, output) =
            git.stdin.take().zip(git.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let files = std::thread::scope(|scope| {
            scope.spawn(move || input.write_all(blobs.as_bytes()));
            let mut output = BufReader::new(output);
            (0..count).map(|_| next_blob(&mut output)).collect()
        });
        git.wait().and(files)
    }
}

fn fields(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| *byte == 0).filter(|field| !field.is_empty())
}

fn next_blob(output: &mut impl BufRead) -> io::Result<File> {
    let mut header = String::new();
    output.read_line(&mut header)?;
    let size = header.trim_end().rsplit(' ').next().and_then(|size| size.parse().ok());
    let size: u64 = size.ok_or_else(|| io::Error::other(format!("git says {header:?}")))?;
    let kept = if size > MAX_BYTES { 0 } else { size };
    let mut bytes = vec![0; kept as usize];
    output.read_exact(&mut bytes)?;
    // A line feed follows the content.
    io::copy(&mut output.take(size - kept + 1), &mut io::sink())?;
    Ok(if kept < size { File::too_large(size) } else { File::new(bytes) })
}

fn ask(command: &mut Command) -> Result<Vec<u8>, String> {
    let answer = command.stdin(Stdio::null()).output();
    let answer = answer.map_err(|error| format!("cannot run git: {error}"))?;
    if answer.status.success() {
        return Ok(answer.stdout);
    }
    let complaint = String::from_utf8_lossy(&answer.stderr);
    Err(format!("git says {:?}", complaint.trim().trim_start_matches("fatal: ")))
}
