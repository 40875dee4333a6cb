//! The files in `crds/` are what the types generate.

use std::fs;

use crate::harness::{Scratch, repo_path, valfold};

#[test]
fn the_files_are_not_stale() {
    let fresh = Scratch::with(&[]);
    valfold(&["crds", &fresh.join("crds")]).ok();
    let definitions = |folder: std::path::PathBuf| {
        let paths =
            walkdir::WalkDir::new(folder).into_iter().map(|entry| entry.unwrap().into_path());
        paths
            .filter(|path| path.is_file() && !path.ends_with("kustomization.yaml"))
            .map(|path| (path.file_name().unwrap().to_owned(), fs::read(path).unwrap()))
            .collect::<std::collections::BTreeMap<_, _>>()
    };
    assert!(
        definitions(repo_path("crds")) == definitions(fresh.join("crds").into()),
        "crds/ is stale; run `cargo run -- crds crds`"
    );
}
