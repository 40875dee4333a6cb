//! The README and the pages under `docs/`: their links lead somewhere, and their quotations are true.

use regex::Regex;

use crate::harness::*;
use crate::jobs::Job;

/// A file of this checkout.
#[track_caller]
pub fn read(path: &str) -> String {
    std::fs::read_to_string(repo_path(path)).expect(path)
}

/// Each of `blocks` is a whole YAML block of the page.
#[track_caller]
pub fn assert_quotes(page: &str, blocks: impl IntoIterator<Item = String>) {
    let page = read(page);
    for block in blocks {
        assert_contains(&page, &[&format!("```yaml\n{block}```")]);
    }
}

fn pages() -> Vec<String> {
    let files = walkdir::WalkDir::new(repo_path("docs")).into_iter().map(Result::unwrap);
    files
        .filter(|file| file.path().extension().is_some_and(|extension| extension == "md"))
        .map(|file| file.path().strip_prefix(repo_path("")).unwrap().display().to_string())
        .collect()
}

/// A page without its code blocks.
fn prose(page: &str) -> String {
    page.split("\n```").step_by(2).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |line: &str| {
        let title = line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        title.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_relative_link_leads_to_a_file_and_its_heading() {
    let link = Regex::new(r"\]\(([^)#]*)(?:#([^)]*))?\)").unwrap();
    let (mut checked, mut broken) = (0, Vec::new());
    for page in pages()
        .into_iter()
        .chain(["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(String::from))
    {
        let (here, prose) = (repo_path(&page), prose(&read(&page)));
        for link in link.captures_iter(&prose).filter(|link| !link[1].contains("://")) {
            let target = match &link[1] {
                "" => here.clone(),
                path => here.parent().unwrap().join(path),
            };
            let resolves = match link.get(2) {
                None => target.exists(),
                Some(anchor) => std::fs::read_to_string(target)
                    .is_ok_and(|target| anchors(&target).iter().any(|it| it == anchor.as_str())),
            };
            checked += 1;
            if !resolves {
                broken.push(format!("{page}: {}", &link[0]));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
    assert!(checked > pages().len());
}

#[test]
fn the_readmes_table_lists_every_page() {
    let readme = read("README.md");
    let rows: String = readme.lines().filter(|line| line.starts_with("| [")).collect();
    for page in pages() {
        assert_contains(&rows, &[&format!("]({page})")]);
    }
}

#[test]
fn the_main_job_is_quoted_with_what_its_command_prints() {
    let job = Job("main-job");
    let stack = job.read("manifests/stack.yaml");
    let page = "docs/guide/layered-values.md";
    let text = read(page);
    let mut scripts = text.split("```sh\n").map(|rest| rest.split("```").next().unwrap());
    let command = scripts.find(|script| script.starts_with("valfold render")).expect(page);
    let arguments = command.split_whitespace().skip(1).filter(|word| *word != "\\");
    let mut valfold = isolated(&valfold_binary());
    let printed = run(valfold.current_dir(repo_path("")).args(arguments), "").ok();
    assert_quotes(page, [stack.clone(), printed, job.read("manifests/release.yaml")]);
    assert_quotes("README.md", [stack.clone()]);
    assert_quotes("docs/reference/valuestack.md", [stack]);
}
