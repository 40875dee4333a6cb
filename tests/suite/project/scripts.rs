//! `hack/demo` and `hack/bench`, run as a user runs them.

use std::process::Command;

use crate::harness::*;

fn script(name: &str) -> Command {
    let mut command = isolated(&repo_path(name));
    // What cargo tells a test about its package would make the cargo inside rebuild dependencies.
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("CARGO_PKG_"))
    {
        command.env_remove(name);
    }
    command
        .env_remove("CARGO_MANIFEST_DIR")
        .env_remove("CARGO_MANIFEST_PATH")
        .env("VALFOLD_BIN", valfold_binary());
    command
}

#[test]
fn the_demo_shows_a_release_a_quiet_commit_and_a_failure() {
    let shown = run(&mut script("hack/demo"), "").ok();

    let [_, first, changed, commented, broken, rollout] =
        shown.split("\n== ").collect::<Vec<_>>()[..]
    else {
        panic!("{shown}")
    };
    let token =
        |step: &str| step.lines().find(|line| line.contains(REQUESTED_AT)).unwrap().to_owned();
    assert_contains(first, &["Ready=True", "replicaCount: 3"]);
    assert_contains(
        changed,
        &["Ready=True", "patch secrets podinfo-values", "patch helmreleases podinfo"],
    );
    assert_contains(broken, &["Ready=False, InvalidValues", "prod/podinfo.yaml:3"]);
    assert_contains(rollout, &["halted", "podinfo has storage: 10 GB", "shop has storage: 10Gi"]);
    assert!(!commented.contains("patch secrets") && !broken.contains("patch secrets"), "{shown}");
    assert_ne!(token(first), token(changed));
    assert_eq!([token(commented), token(broken)], [token(changed), token(changed)]);
}

#[test]
fn a_kept_demo_serves_until_it_is_killed_and_then_leaves_nothing() {
    // Built first, since no deadline suits a compiler.
    run(script("hack/demo").arg("--help"), "").ok();
    let folder = Scratch::with(&[]);
    let demo = Process::spawn(script("hack/demo").arg("--keep"), folder.join("demo.log").as_ref());
    let kubeconfig = eventually("the kubeconfig", || {
        demo.assert_running();
        let shown = demo.logs();
        shown
            .lines()
            .find_map(|line| line.split_once("KUBECONFIG="))
            .map(|(_, path)| path.to_owned())
            .ok_or(shown)
    });
    let kubectl = |arguments: &str| {
        run(
            tool("kubectl")
                .env("KUBECONFIG", &kubeconfig)
                .env("HOME", folder.path())
                .args(arguments.split(' ')),
            "",
        )
    };
    assert_contains(
        &kubectl("--namespace apps get valuestacks").ok(),
        &["podinfo", "redis", "shop"],
    );
    let page = crate::project::docs::read("docs/install.md");
    let shown = page.split("```sh\n").filter(|rest| rest.starts_with("valfold get"));
    let lines = shown.flat_map(|rest| rest.lines().take_while(|line| *line != "```"));
    let commands = Vec::from_iter(lines.filter_map(|line| line.strip_prefix("valfold ")));
    assert!(!commands.is_empty());
    for command in commands {
        let mut valfold = isolated(&valfold_binary());
        valfold.current_dir(repo_path("")).env("KUBECONFIG", &kubeconfig);
        assert_ne!(run(valfold.args(command.split(' ')), "").ok(), "", "{command}");
    }
    let server =
        yaml(&std::fs::read_to_string(&kubeconfig).unwrap())["clusters"][0]["cluster"]["server"]
            .take();

    demo.kill();

    until("its folder to go", || !std::path::Path::new(&kubeconfig).parent().unwrap().exists());
    until("its API server to end", || {
        std::net::TcpStream::connect(text(&server).trim_start_matches("https://")).is_err()
    });
}

#[test]
#[cfg(target_os = "linux")]
fn the_benchmark_judges_its_rows_and_keeps_earlier_figures() {
    let folder = Scratch::with(&[]);
    let bench = |row: &str| {
        let mut command = script("hack/bench");
        run(
            command
                .args(["--debug", "--sizes=3", "--out", &folder.join(""), row])
                .env_remove("FLUX_BIN_DIR"),
            "",
        )
    };
    let first = bench("change");
    assert_contains(&first.stderr, &["source-watcher is not measured"]);
    assert_contains(
        &bench("merge-median").ok(),
        &["change-all", "floor", "merge-median", "helm template"],
    );

    let figures = yaml(&std::fs::read_to_string(folder.join("figures.json")).unwrap());
    let lines = figures["table"].as_array().unwrap();
    let quiet = lines
        .iter()
        .find(|line| line["row"] == "change-none" && line["measure"] == "writes")
        .unwrap();
    assert_eq!(quiet["holds"], true);
    assert_contains(
        &std::fs::read_to_string(folder.join("chart.svg")).unwrap(),
        &["change-all, 3 stacks"],
    );
}
