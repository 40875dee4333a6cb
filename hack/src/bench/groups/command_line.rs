//! The command line as a whole process, beside Helm and helmfile on the same files.

use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::{Value, json};

use crate::check::Against::Peer;
use crate::check::Check;
use crate::check::Size::Any;
use crate::figures::Measure::Seconds;
use crate::figures::{VALFOLD, median};
use crate::harness::corpus::Stack;
use crate::harness::{Scratch, isolated, tool, valfold_binary};
use crate::run::{Group, Run};
use crate::workload::generated_values;

/// `valfold merge` of the corpus's median and largest stacks, and of one file of 1 MB without comments.
const MERGES: [&str; 3] = ["merge-median", "merge-largest", "merge-dense"];
/// `valfold render --out-dir` of the whole corpus.
const RENDER: &str = "render-corpus";

const MERGE_ROUNDS: usize = 9;
const RENDER_ROUNDS: usize = 5;
/// In each round.
const RUNS: usize = 5;

const HELM: &str = "helm template";
const HELMFILE: &str = "helmfile";

pub const GROUP: Group = Group {
    sizes: &[],
    measure,
    checks: &[
        Check::new(MERGES[0], Seconds, Peer(HELM), &[(Any, 0.125)]),
        Check::new(MERGES[1], Seconds, Peer(HELM), &[(Any, 0.125)]),
        Check::new(MERGES[2], Seconds, Peer(HELM), &[]),
        Check::new(RENDER, Seconds, Peer(HELMFILE), &[(Any, 0.05)]),
    ],
};

fn measure(run: &mut Run, _: usize) {
    let folder = Scratch::with(&[
        ("chart/Chart.yaml", "{apiVersion: v2, name: empty, version: 0.0.0}"),
        ("corpus/dense.yaml", &generated_values(7000, 1)),
    ]);
    for (path, content) in &run.corpus.files {
        folder.write(&format!("corpus/{path}"), content.as_bytes());
    }
    let mut stacks = run.corpus.stacks.clone();
    stacks.sort_by_key(|stack| {
        stack.files.iter().map(|file| run.corpus.files[file].len()).sum::<usize>()
    });

    let inputs = [
        &stacks[stacks.len() / 2].files,
        &stacks[stacks.len() - 1].files,
        &vec!["dense.yaml".into()],
    ];
    for (row, files) in MERGES.into_iter().zip(inputs) {
        if run.wants(row) {
            merge(run, row, &folder, files);
        }
    }
    if run.wants(RENDER) {
        render(run, &folder, &stacks);
    }
}

fn merge(run: &mut Run, row: &str, folder: &Scratch, files: &[String]) {
    let paths: Vec<String> =
        files.iter().map(|file| folder.join(&format!("corpus/{file}"))).collect();
    let (mut valfold, mut helm) = (isolated(&valfold_binary()), tool("helm"));
    valfold.arg("merge").args(&paths);
    helm.args(["template", &folder.join("chart")]).args(paths.iter().flat_map(|path| ["-f", path]));
    // In turns, so that a slow moment of the machine falls on all of them.
    let round = |_| {
        let theirs = run.wants_peers().then(|| time(&mut helm, RUNS));
        (time(&mut valfold, RUNS), theirs)
    };
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..MERGE_ROUNDS).map(round).unzip();
    run.figures.record(row, 0, VALFOLD, &[(Seconds, median(ours))]);
    if run.wants_peers() {
        run.figures.record(row, 0, HELM, &[(Seconds, median(theirs.into_iter().flatten()))]);
    }
}

fn render(run: &mut Run, folder: &Scratch, stacks: &[Stack]) {
    let manifest = |stack: &Stack| {
        let metadata = json!({"name": stack.name, "namespace": "apps"});
        json!({"apiVersion": "valfold.dev/v1alpha1", "kind": "ValueStack", "metadata": metadata, "spec": stack.spec()}).to_string()
    };
    folder.write(
        "stacks.yaml",
        stacks.iter().map(manifest).collect::<Vec<_>>().join("\n---\n").as_bytes(),
    );
    let mut valfold = isolated(&valfold_binary());
    valfold.args(["render", "stacks.yaml", "--source=corpus=corpus", "--out-dir=out"]);
    let mut helmfile = helmfile(folder, stacks);

    let into_new_folder = |command: &mut Command| {
        let seconds = time(command.current_dir(folder.path()), 1);
        assert_eq!(std::fs::read_dir(folder.join("out/apps")).unwrap().count(), stacks.len());
        std::fs::remove_dir_all(folder.join("out")).unwrap();
        seconds
    };
    let round = |_| {
        let theirs = run.wants_peers().then(|| into_new_folder(&mut helmfile));
        (median((0..RUNS).map(|_| into_new_folder(&mut valfold))), theirs)
    };
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..RENDER_ROUNDS).map(round).unzip();
    run.figures.record(RENDER, 0, VALFOLD, &[(Seconds, median(ours))]);
    if run.wants_peers() {
        run.figures.record(RENDER, 0, HELMFILE, &[(Seconds, median(theirs.into_iter().flatten()))]);
    }
}

fn helmfile(folder: &Scratch, stacks: &[Stack]) -> Command {
    let release = |stack: &Stack| {
        let values: Vec<String> = stack.files.iter().map(|file| format!("corpus/{file}")).collect();
        json!({"name": stack.name, "chart": "./chart", "values": values})
    };
    let releases: Vec<Value> = stacks.iter().map(release).collect();
    folder.write("helmfile.yaml", format!("releases: {}", json!(releases)).as_bytes());
    let mut helmfile = tool("helmfile");
    helmfile.env("HELMFILE_UPGRADE_NOTICE_DISABLED", "1");
    // Its default parser refuses maps with two merge keys, which Helm accepts and the corpus has.
    helmfile.env("HELMFILE_GO_YAML_V3", "false");
    helmfile.args([
        "--quiet",
        "write-values",
        "--skip-deps",
        "--output-file-template=out/apps/{{ .Release.Name }}.yaml",
    ]);
    helmfile
}

/// The median seconds from start to exit.
pub fn time(command: &mut Command, runs: usize) -> f64 {
    time_to_status(command, runs, 0)
}

pub fn time_to_status(command: &mut Command, runs: usize, status: i32) -> f64 {
    median((0..runs).map(|_| {
        let start = Instant::now();
        let output = command.stdout(Stdio::null()).output().unwrap();
        assert_eq!(
            output.status.code(),
            Some(status),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        start.elapsed().as_secs_f64()
    }))
}
