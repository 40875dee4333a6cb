//! Git tells what the current checkout's changed files held at a revision. Nothing is written.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use walkdir::WalkDir;

use crate::cli::{Error, streams};
use crate::files::File;
use crate::workspace::disk::Earlier;
use crate::workspace::local::manifests::MAX_BYTES;

const SUBMODULE: &str = "160000";
/// The mode of a regular file starts with these digits.
const REGULAR: &str = "100";

pub struct Repository {
    pub root: PathBuf,
    commit: String,
}

impl Repository {
    pub fn at(directory: &Path, reference: &str) -> Result<Self, Error> {
        let commit = format!("{reference}^{{commit}}");
        let asked = ["rev-parse", "--show-toplevel", "--verify", "--end-of-options", &commit];
        let answer =
            ask(Command::new("git").current_dir(directory).args(asked)).map_err(|why| {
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
        let diff = "diff --raw -z --no-renames --no-abbrev --ignore-submodules=none".split(' ');
        let diff = Vec::from_iter(diff.chain([&self.commit, "--"]));
        let (changed, untracked) = std::thread::scope(|scope| {
            let others = ["ls-files", "-z", "--others", "--exclude-standard"];
            let untracked = scope.spawn(move || ask(&mut self.git(&others)));
            (ask(&mut self.git(&diff)), untracked.join().unwrap_or(Err("git was cut off".into())))
        });
        let (changed, untracked) =
            (changed.map_err(Error::Message)?, untracked.map_err(Error::Message)?);
        // Git lists another repository that lies in this one as a directory.
        let untracked = fields(&untracked).filter(|name| !name.ends_with(b"/"));
        let files = untracked.map(|name| (path(name), None)).collect();
        let mut earlier = Earlier { files, ..Earlier::default() };

        let (mut paths, mut blobs) = (Vec::new(), String::new());
        let mut fields = fields(&changed);
        while let (Some(record), Some(name)) = (fields.next(), fields.next()) {
            let (record, path) = (String::from_utf8_lossy(record), path(name));
            let record = Vec::from_iter(record.trim_start_matches(':').split(' '));
            let [mode, new_mode, object, ..] = record[..] else { continue };
            if mode == SUBMODULE {
                add_submodule(&mut earlier, path, object);
                continue;
            }
            if new_mode == SUBMODULE {
                let inside = WalkDir::new(&path).into_iter().flatten();
                let inside =
                    inside.filter(|it| it.file_type().is_file() && it.file_name() != ".git");
                earlier.files.extend(inside.map(|it| (it.into_path(), None)));
            }
            if mode.starts_with(REGULAR) {
                blobs += &format!("{object}\n");
                paths.push(path);
            } else {
                earlier.files.insert(path, None);
            }
        }
        let files = self.read(&blobs, paths.len()).map_err(Error::io("read", &self.commit))?;
        earlier.files.extend(paths.into_iter().zip(files.into_iter().map(Some)));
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

fn add_submodule(earlier: &mut Earlier, root: PathBuf, commit: &str) {
    let submodule = Repository { root, commit: commit.to_owned() };
    // Without a repository of its own there, Git would answer for the outer one.
    match submodule.root.join(".git").exists().then(|| submodule.earlier()) {
        Some(Ok(inner)) => {
            earlier.files.extend(inner.files);
            earlier.unfetched_submodules.extend(inner.unfetched_submodules);
        }
        _ => {
            streams::warn(format_args!(
                "the submodule {} is not compared, since it lacks the commit {commit}; fetch that, \
                 or use --base-source",
                submodule.root.display()
            ));
            earlier.unfetched_submodules.push(submodule.root);
        }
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

pub fn ask(command: &mut Command) -> Result<Vec<u8>, String> {
    let answer = command.stdin(Stdio::null()).output();
    let answer = answer.map_err(|error| format!("cannot run git: {error}"))?;
    if answer.status.success() {
        return Ok(answer.stdout);
    }
    let complaint = String::from_utf8_lossy(&answer.stderr);
    Err(format!("git says {:?}", complaint.trim().trim_start_matches("fatal: ")))
}
