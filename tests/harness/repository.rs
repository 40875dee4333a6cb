//! A small Flux repository that has most of the shapes of real ones.

use super::command::repo_path;
use super::namespace::SHARD_LABEL;

/// Each file has its path and its text, made for one namespace, one URL and one shard of valfold.
pub fn files(namespace: &str, url: &str, shard: &str) -> Vec<(String, String)> {
    files_of("flux-repository", namespace, url, shard)
}

/// The same for a repository that has every trap of a migration.
pub fn traps(namespace: &str, shard: &str) -> Vec<(String, String)> {
    files_of("migration-traps", namespace, "", shard)
}

fn files_of(name: &str, namespace: &str, url: &str, shard: &str) -> Vec<(String, String)> {
    let root = repo_path(&format!("tests/data/{name}"));
    let found = walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap);
    let file = |file: walkdir::DirEntry| {
        let text = std::fs::read_to_string(file.path()).unwrap();
        let text = text.replace("NAMESPACE", namespace).replace("FLEET_URL", url);
        let text = text.replace("SHARD_LABEL", SHARD_LABEL).replace("SHARD_NAME", shard);
        (file.path().strip_prefix(&root).unwrap().display().to_string(), text)
    };
    found.filter(|it| it.file_type().is_file()).map(file).collect()
}

/// These are the names of its releases.
pub const RELEASES: [&str; 6] = ["api", "cut", "included", "night-worker", "stacked", "web"];
