//! The scripts of `action.yml` run here as GitHub would run them, with a stand-in for `gh`.

use super::*;

fn steps() -> Vec<Value> {
    let action = yaml(&std::fs::read_to_string(repo_path("action.yml")).unwrap());
    action["runs"]["steps"].as_array().unwrap().clone()
}

/// The result has each step's status, and what `gh` was asked to write.
fn run_action(folder: &Scratch, base: &str, comment_id: &str) -> (Vec<i32>, String, Scratch) {
    let runner = Scratch::with(&[]);
    std::os::unix::fs::symlink(valfold_binary(), runner.join("valfold")).unwrap();
    let gh = format!(
        "case $2 in --paginate) echo {comment_id} ;; *) echo \"$*\" >>{} ;; esac",
        runner.join("calls")
    );
    script(&runner, "gh", &gh);
    let step = |step: &Value| {
        let mut bash = tool("bash");
        bash.current_dir(folder.path()).args(["-e", "-o", "pipefail", "-c", text(&step["run"])]);
        bash.env("PATH", format!("{}:{}", runner.join(""), std::env::var("PATH").unwrap()));
        bash.envs([
            ("CHECKOUT", "."),
            ("BASE", base),
            ("ARGUMENTS", "--var=A=b c\n\n--no-hints"),
            ("NUMBER", "7"),
        ]);
        bash.envs([("GITHUB_REPOSITORY", "acme/fleet"), ("GITHUB_JOB", "values")]);
        bash.envs(
            [("RUNNER_TEMP", ""), ("GITHUB_STEP_SUMMARY", "summary"), ("GITHUB_OUTPUT", "output")]
                .map(|(name, file)| (name, runner.join(file))),
        );
        run(&mut bash, "").code
    };
    let statuses = steps().iter().map(step).collect();
    (statuses, std::fs::read_to_string(runner.join("calls")).unwrap(), runner)
}

#[test]
fn the_action_posts_one_comment_and_then_edits_it() {
    let folder = small("", &[("apps/web.yaml", &release("web", "values: {a: 1}"))]);
    let read = |runner: &Scratch, name| std::fs::read_to_string(runner.join(name)).unwrap();
    edit(&folder, "apps/web.yaml", "\"a\":1", "\"a\":2");
    let (statuses, calls, runner) = run_action(&folder, "main", "");
    assert_eq!((statuses, read(&runner, "output")), (vec![0, 0, 0], "changed=true\n".into()));
    assert_contains(&calls, &["POST repos/acme/fleet/issues/7/comments"]);
    assert_contains(
        &read(&runner, "comment.md"),
        &["<!-- valfold values -->\n### valfold: Changes in 1 HelmRelease", "+ a: 2"],
    );

    let (statuses, calls, runner) = run_action(&folder, "absent", "42");
    assert_eq!((statuses, calls.lines().count()), (vec![0, 1, 0], 1));
    assert_contains(&calls, &["PATCH repos/acme/fleet/issues/comments/42"]);
    assert_contains(&read(&runner, "comment.md"), &["The comparison failed"]);
}

#[test]
fn shellcheck_accepts_its_scripts_and_no_input_is_pasted_into_one() {
    for step in steps() {
        assert!(!text(&step["run"]).contains("${{"));
        run(tool("shellcheck").args(["--shell=bash", "-"]), text(&step["run"])).ok();
    }
}
