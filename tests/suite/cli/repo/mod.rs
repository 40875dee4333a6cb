//! `render`, `explain` and `diff` with `--repo`, and the GitHub Action.

mod action;
mod diff;
mod explain;
mod guards;
mod migrate;
mod render;
mod walk;

use super::*;

const URL: &str = "https://git.example.com/fleet";

/// The harness's repository, committed.
fn fleet() -> Scratch {
    let folder = Scratch::with(&[]);
    for (path, text) in repository::files("demo", URL, "one") {
        folder.write(&path, text.as_bytes());
    }
    commit_all(folder)
}

/// A bootstrapped cluster `eu` that applies the folder `apps`, with `more` in the spec.
fn small(more: &str, files: &[(&str, &str)]) -> Scratch {
    let folder = Scratch::with(files);
    folder.write("clusters/eu/flux-system/gotk-sync.yaml", b"# flux bootstrap fills this in.\n");
    folder.write("clusters/eu/apps.yaml", kustomization("apps", "apps", more).as_bytes());
    commit_all(folder)
}

/// A Flux Kustomization of flux-system, with `more` in its spec.
fn kustomization(name: &str, path: &str, more: &str) -> String {
    let mut spec =
        json!({"path": path, "sourceRef": {"kind": "GitRepository", "name": "flux-system"}});
    spec.as_object_mut().unwrap().extend(yaml(&format!("{{{more}}}")).as_object().unwrap().clone());
    in_flux_system("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, json!({"spec": spec}))
}

fn in_flux_system(version: &str, kind: &str, name: &str, mut rest: Value) -> String {
    (rest["apiVersion"], rest["kind"]) = (version.into(), kind.into());
    rest["metadata"] = json!({"name": name, "namespace": "flux-system"});
    format!("{rest}\n---\n")
}

fn git_repository(name: &str, spec: Value) -> String {
    in_flux_system("source.toolkit.fluxcd.io/v1", "GitRepository", name, json!({"spec": spec}))
}

#[track_caller]
fn edit(folder: &Scratch, path: &str, from: &str, to: &str) {
    let text = std::fs::read_to_string(folder.join(path)).unwrap();
    assert_contains(&text, &[from]);
    folder.write(path, text.replace(from, to).as_bytes());
}

#[track_caller]
fn values_of(folder: &Scratch, name: &str) -> Value {
    yaml(&valfold_in(folder, &format!("render --repo . --secrets show --helmrelease {name}")).ok())
}

/// Runs valfold with these scripts first on its PATH.
fn valfold_with(programs: &Scratch, folder: &Scratch, arguments: &str) -> Output {
    let path = format!("{}:{}", programs.join(""), std::env::var("PATH").unwrap());
    run(command_in(folder).env("PATH", path).args(arguments.split(' ')), "")
}

fn script(folder: &Scratch, name: &str, body: &str) {
    use std::os::unix::fs::PermissionsExt;
    let path = folder.write(name, format!("#!/bin/sh\n{body}\n").as_bytes());
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
}
