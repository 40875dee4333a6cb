//! `diff`, `explain` and the schema gate, each beside a plain `render` of the same stacks.

use std::process::Command;

use serde_json::{Value, json};

use super::command_line::{time, time_to_status};
use crate::check::Against::Baseline;
use crate::check::Check;
use crate::check::Size::Any;
use crate::figures::Measure::Seconds;
use crate::figures::{VALFOLD, median};
use crate::harness::corpus::Stack;
use crate::harness::{self, Scratch, isolated, tool, valfold_binary};
use crate::run::{Group, Run};

/// `diff --base` after an edit of a file that every stack reads.
const DIFF: &str = "review-diff";
/// `explain` of every stack, and of the largest alone.
const EXPLAIN: &str = "review-explain";
const EXPLAIN_ONE: &str = "review-explain-one";
/// `render` of small stacks that share one large schema. Compiling it for each would cost as many
/// times more as there are stacks.
const SCHEMA: &str = "review-schema";

const RENDER: &str = "render";
const ONE_GATED: &str = "render with one stack gated";
const RUNS: usize = 7;
const SCHEMA_PROPERTIES: usize = 5000;

pub const GROUP: Group = Group {
    sizes: &[1000],
    measure,
    checks: &[
        Check::new(DIFF, Seconds, Baseline(RENDER), &[(Any, 2.0)]),
        Check::new(EXPLAIN, Seconds, Baseline(RENDER), &[(Any, 2.0)]),
        Check::new(EXPLAIN_ONE, Seconds, Baseline(RENDER), &[(Any, 2.0)]),
        Check::new(SCHEMA, Seconds, Baseline(ONE_GATED), &[(Any, 2.0)]),
    ],
};

fn measure(run: &mut Run, size: usize) {
    let folder = checkout(run, size);
    let valfold = |arguments: &str| {
        let mut command: Command = isolated(&valfold_binary());
        command.current_dir(folder.path()).args(arguments.split(' ')).arg("--source=fleet=fleet");
        command
    };
    let all = "render stacks.yaml --out-dir=out";
    for (row, ours, status, baseline, theirs) in [
        (DIFF, "diff stacks.yaml --base=HEAD", 1, RENDER, all),
        (EXPLAIN, "explain stacks.yaml", 0, RENDER, all),
        (EXPLAIN_ONE, "explain largest.yaml", 0, RENDER, "render largest.yaml"),
        (
            SCHEMA,
            "render all-gated.yaml -o=manifest",
            0,
            ONE_GATED,
            "render one-gated.yaml -o=manifest",
        ),
    ] {
        if run.wants(row) {
            let turn =
                |_| (time_to_status(&mut valfold(ours), 1, status), time(&mut valfold(theirs), 1));
            let (ours, theirs): (Vec<_>, Vec<_>) = (0..RUNS).map(turn).unzip();
            run.figures.record(row, size, VALFOLD, &[(Seconds, median(ours))]);
            run.figures.record(row, size, baseline, &[(Seconds, median(theirs))]);
        }
    }
}

/// A Git checkout of `size` stacks that take after those of the corpus, with one edit not committed.
fn checkout(run: &Run, size: usize) -> Scratch {
    let folder =
        Scratch::with(&[(".gitignore", "out\n"), ("fleet/common.yaml", "clusterName: first\n")]);
    let source = json!({"kind": "GitRepository", "name": "fleet"});
    let spec = |model: &Stack| {
        for path in &model.files {
            folder.write(&format!("fleet/{path}"), run.corpus.files[path].as_bytes());
        }
        let files = [model.files.as_slice(), &["common.yaml".to_owned()]].concat();
        json!({"layers": [{"sourceRef": source, "valuesFiles": files}]})
    };
    let write = |name: &str, specs: &mut dyn Iterator<Item = Value>| {
        let manifest = |(number, spec): (usize, Value)| {
            let metadata = json!({"name": format!("app-{number:05}"), "namespace": "apps"});
            let stack = json!({"apiVersion": "valfold.dev/v1alpha1", "kind": "ValueStack", "metadata": metadata, "spec": spec});
            format!("---\n{stack}\n")
        };
        folder.write(name, specs.enumerate().map(manifest).collect::<String>().as_bytes());
    };
    let stacks = &run.corpus.stacks;
    let bytes =
        |stack: &&Stack| stack.files.iter().map(|file| run.corpus.files[file].len()).sum::<usize>();
    write("stacks.yaml", &mut stacks.iter().cycle().take(size).map(spec));
    write("largest.yaml", &mut stacks.iter().max_by_key(bytes).into_iter().map(spec));

    let property = |number| {
        (
            format!("key{number}"),
            json!({"type": "object", "properties": {"port": {"type": "integer", "minimum": 1}}}),
        )
    };
    let schema = json!({"properties": Value::from_iter((0..SCHEMA_PROPERTIES).map(property))});
    folder.write("fleet/schema.json", schema.to_string().as_bytes());
    for (name, gated) in [("all-gated.yaml", size), ("one-gated.yaml", 1)] {
        let spec = |number: usize| {
            let gate =
                (number < gated).then(|| json!({"sourceRef": source, "path": "schema.json"}));
            json!({"layers": [{"values": {"key1": {"port": number + 1}}}], "schema": gate})
        };
        write(name, &mut (0..size).map(spec));
    }

    commit_all(&folder);
    folder.write("fleet/common.yaml", b"clusterName: second\n");
    folder
}

/// Makes the folder a Git checkout with one commit.
pub fn commit_all(folder: &Scratch) {
    for arguments in [
        "init -q",
        "add -A",
        "-c user.name=bench -c user.email=bench@example.com commit -q -m base",
    ] {
        let mut git = tool("git");
        git.current_dir(folder.path()).env("GIT_CONFIG_GLOBAL", "/dev/null");
        harness::run(git.args(arguments.split(' ')), "").ok();
    }
}
