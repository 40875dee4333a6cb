//! The README's commands, `docs/guide/review.md`, `docs/reference/cli.md` and `examples/review` are true.

use super::*;
use crate::project::docs::read;

#[test]
fn the_guides_commands_print_what_it_shows() {
    let folder = Scratch::with(&[]);
    run(tool("cp").arg("-R").arg(repo_path("examples/review/.")).arg(folder.path()), "").ok();
    let folder = commit_all(folder);
    let programs = Scratch::with(&[]);
    std::os::unix::fs::symlink(valfold_binary(), programs.join("valfold")).unwrap();
    let path = format!("{}:{}", programs.join(""), std::env::var("PATH").unwrap());

    let page = read("README.md") + &read("docs/guide/review.md");
    let sessions = page.split("```console\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let steps = Vec::from_iter(sessions.flat_map(|session| session.split("$ ").skip(1)));
    assert!(steps.len() >= 5);
    for step in steps {
        let (command, shown) = step.split_once('\n').unwrap();
        let output = run(
            tool("bash").current_dir(folder.path()).env("PATH", &path).args(["-c", command]),
            "",
        );
        assert_eq!(output.code, i32::from(shown.contains("\nChanges in")), "{command}: {output:?}");
        assert_eq!(output.stdout + &output.stderr, shown, "{command}");
    }
}

#[test]
fn actionlint_accepts_the_workflow_that_the_guide_quotes() {
    let workflow = read("examples/review/.github/workflows/review.yaml");
    assert_contains(&read("docs/guide/review.md"), &[&workflow]);
    run(tool("actionlint").arg(repo_path("examples/review/.github/workflows/review.yaml")), "")
        .ok();
}

#[test]
fn every_command_has_examples_and_the_reference_names_its_flags() {
    let pages = read("docs/reference/cli.md") + &read("docs/reference/valuestack.md");
    for command in
        "merge render explain diff migrate get check reconcile suspend resume completion schemas"
            .split(' ')
    {
        let help = valfold(&[command, "--help"]).ok();
        let (options, _) = help.split_once("Examples:").expect(command);
        assert_contains(&pages, &[&format!("`valfold {command}")]);
        let lines = options.lines().filter(|line| line.trim_start().starts_with('-'));
        for flag in
            lines.filter_map(|line| line.split([' ', '[', ',']).find(|word| word.starts_with("--")))
        {
            assert!(pages.contains(&format!("`{flag}")), "{command} {flag} is not described");
        }
    }
}
