//! `explain`, `diff`, the commands for a live cluster, and the manners that all commands share.

mod check;
mod diff;
mod explain;
mod get;
mod guide;
mod kubeconfig;
mod live;
mod manners;
mod operate;
mod port_forward;
mod release;
mod repo;
mod upgrade;

use std::process::Command;

use crate::harness::*;

const REPO: &str = "sourceRef: {kind: GitRepository, name: repo}";

/// In the spec, `GIT` stands for a reference to the source `repo`.
fn stack(name: &str, spec: &str) -> String {
    let spec = yaml(&spec.replace("GIT", REPO));
    object("valfold.dev/v1alpha1", "ValueStack", name, json!({"spec": spec}))
}

/// A stack of these files of `repo`.
fn stack_of(name: &str, files: &str) -> String {
    stack(name, &format!("layers: [{{GIT, valuesFiles: [{files}]}}]"))
}

fn release(name: &str, spec: &str) -> String {
    object("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, json!({"spec": yaml(spec)}))
}

fn secret(name: &str, values: &str) -> String {
    object("v1", "Secret", name, json!({"stringData": {"values.yaml": values}}))
}

fn object(version: &str, kind: &str, name: &str, mut rest: Value) -> String {
    (rest["apiVersion"], rest["kind"]) = (version.into(), kind.into());
    rest["metadata"] = json!({"name": name});
    format!("{rest}\n---\n")
}

/// Runs valfold in `folder`, with no cluster. `arguments` are split at spaces.
fn valfold_in(folder: &Scratch, arguments: &str) -> Output {
    run(command_in(folder).args(arguments.split(' ')), "")
}

fn command_in(folder: &Scratch) -> Command {
    let mut command = isolated(&valfold_binary());
    command.current_dir(folder.path());
    command
}

#[track_caller]
fn git(folder: &Scratch, arguments: &str) -> String {
    let mut git = tool("git");
    git.current_dir(folder.path()).env("GIT_CONFIG_GLOBAL", "/dev/null");
    git.args(["-c", "user.name=test", "-c", "user.email=test@example.com"]);
    run(git.args(arguments.split(' ')), "").ok()
}

/// Makes the folder a checkout with one commit.
fn commit_all(folder: Scratch) -> Scratch {
    for arguments in ["init -q -b main", "add -A", "commit -q -m first"] {
        git(&folder, arguments);
    }
    folder
}

/// The standard output of a run that must have given a negative answer, such as "differs".
#[track_caller]
fn negative(output: Output) -> String {
    assert_eq!(output.code, 1, "{}\n{}", output.stdout, output.stderr);
    output.stdout
}
