//! A clean Git checkout gets all of a migration's files, or none.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use crate::cli::Error;
use crate::cli::git::ask;

fn git(directory: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new("git");
    command.current_dir(directory).arg("--literal-pathspecs").args(arguments);
    command
}

pub fn require_clean(directory: &Path) -> Result<(), Error> {
    let status = ask(&mut git(directory, &["status", "--porcelain", "--untracked-files=normal"]));
    let status = status.map_err(|why| {
        Error::Message(format!("{why}; migrate needs a Git checkout, so that it can be undone"))
    })?;
    match String::from_utf8_lossy(&status).lines().next().and_then(|line| line.get(3..)) {
        Some(path) => Err(Error::Message(format!(
            "the checkout has uncommitted changes, such as {path}; commit or stash them, or pass --dry-run"
        ))),
        None => Ok(()),
    }
}

/// Git is told of the new files, so that `git commit -a` cannot leave them out, and `git checkout -f`
/// removes them. It refuses those that it ignores.
pub fn write(directory: &Path, files: &BTreeMap<String, Option<String>>) -> Result<(), Error> {
    let new = Vec::from_iter(files.keys().filter(|path| !directory.join(path).exists()));
    let written = files.iter().try_for_each(|(path, text)| {
        put(&directory.join(path), text.as_deref())
            .map_err(|error| format!("cannot write {path}: {error}"))
    });
    let added =
        written.and_then(|()| ask(git(directory, &["add", "--intent-to-add", "--"]).args(&new)));
    let Err(why) = added else { return Ok(()) };
    for path in new.iter().map(|path| directory.join(path)) {
        // It may not have been written, and its directory may hold other files.
        _ = fs::remove_file(&path);
        _ = path.parent().map(fs::remove_dir);
    }
    Err(Error::Message(match ask(&mut git(directory, &["checkout", "--force", "--quiet"])) {
        Ok(_) => format!("nothing is changed, since {why}"),
        Err(more) => format!("{why}, and then {more}; undo the rest with git checkout -f"),
    }))
}

fn put(path: &Path, text: Option<&str>) -> io::Result<()> {
    let Some(text) = text else { return fs::remove_file(path) };
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, text)
}
