//! Real kustomize builds a copy of the files that it needs. Equal copies are built once.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, io};

use crate::api::{Failure, Reason};
use crate::files::File;
use crate::workspace::memo::Memo;

const PROGRAMS: [(&str, &str); 2] = [("kustomize", "build"), ("kubectl", "kustomize")];

pub struct Directory {
    /// This is the path to build.
    pub root: String,
    pub files: BTreeMap<String, File>,
}

/// Each text is one object, as kustomize prints it and as Flux fills variables into it.
pub type Documents = Arc<[String]>;

#[derive(Default)]
pub struct Kustomize {
    built: Memo<blake3::Hash, Result<Documents, Failure>>,
    pub runs: AtomicU64,
}

impl Directory {
    pub fn fingerprint(&self) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        hasher.update(self.root.as_bytes());
        for (path, file) in &self.files {
            hasher.update(&[0]).update(path.as_bytes()).update(&[0]).update(file.hash.as_bytes());
        }
        hasher.finalize()
    }

    fn write(&self, into: &Path) -> io::Result<()> {
        self.files.iter().try_for_each(|(path, file)| {
            let path = into.join(path);
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(path, &file.bytes)
        })
    }
}

impl Kustomize {
    pub fn build(&self, directory: &Directory) -> Result<Documents, Failure> {
        self.built.get(&directory.fingerprint(), || {
            self.runs.fetch_add(1, Ordering::Relaxed);
            let built = build(directory).map_err(|error| {
                Failure::new(Reason::ArtifactFailed, format!("cannot run kustomize: {error}"))
            });
            Ok(built??.split("\n---\n").filter(|it| !it.is_empty()).map(ended).collect())
        })
    }
}

/// A block of text at the end of a document keeps its last line feed.
fn ended(document: &str) -> String {
    format!("{document}\n")
}

fn build(directory: &Directory) -> io::Result<Result<String, Failure>> {
    // The copy may hold Secrets, and others may enter a temporary directory.
    let private = fs::Permissions::from_mode(0o700);
    let scratch = tempfile::Builder::new().prefix("valfold-").permissions(private).tempdir()?;
    let root = scratch.path().canonicalize()?;
    directory.write(&root)?;
    let output = run(&root.join(&directory.root))?;
    if output.status.success() {
        let mut text = String::from_utf8_lossy(&output.stdout).into_owned();
        text.pop();
        return Ok(Ok(text));
    }
    let said = String::from_utf8_lossy(&output.stderr).replace(&format!("{}/", root.display()), "");
    let said = Vec::from_iter(said.lines().filter(|line| !line.starts_with("# Warning")));
    let said = said.join(" ");
    // kustomize quotes all of a generator's literals, and the whole of a patch that it cannot read.
    let quotes = ["literal sources", "stringData", "kind: Secret"];
    let message = match quotes.iter().any(|it| said.contains(it)) {
        true => {
            let start = said.split(['[', '`', '{']).next().unwrap_or_default();
            format!("{start}(the rest may be secret; run kustomize build to see it)")
        }
        false => said,
    };
    let message = format!("kustomize says: {}", message.trim_start_matches("Error: "));
    Ok(Err(Failure::new(Reason::InvalidSpec, message)))
}

fn run(directory: &Path) -> io::Result<Output> {
    for (program, verb) in PROGRAMS {
        let mut command = Command::new(program);
        command.arg(verb).arg(directory).arg("--load-restrictor=LoadRestrictionsNone");
        // A build is short, and others run beside it, so Go's threads and collector only cost time.
        command.envs([("GOMAXPROCS", "1"), ("GOGC", "off"), ("GOMEMLIMIT", "256MiB")]);
        match command.stdin(Stdio::null()).output() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            ran => return ran,
        }
    }
    Err(io::Error::other("neither kustomize nor kubectl is on PATH; install one"))
}
