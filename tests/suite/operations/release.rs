//! `hack/release` against a registry on loopback, and the files of a GitHub release.
#![cfg(target_os = "linux")]

use std::process::Command;
use std::sync::LazyLock;

use super::install::find;
use crate::harness::*;
use crate::project::docs::{assert_quotes, read};

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn script(name: &str) -> Command {
    isolated(&repo_path(name))
}

/// A registry to which this build has been released under `platform`.
pub fn published() -> &'static Registry {
    static PUBLISHED: LazyLock<Registry> = LazyLock::new(|| {
        let registry = Registry::start();
        let mut release = script("hack/release");
        release.args(["--plain-http", "--binary"]).arg(valfold_binary());
        registry.run(release.arg(format!("{}/platform", registry.address))).ok();
        registry
    });
    &PUBLISHED
}

/// Points an example at [`published`].
pub fn on_loopback(example: &str) -> String {
    assert_contains(example, &[VERSION]);
    example.replace("registry.example.com", &published().address)
}

/// Runs the install page's `helm` command that starts so, with these further arguments.
#[track_caller]
pub fn helm_as_shown(cluster: &Cluster, start: &str, more: &[&str]) {
    let page = read("docs/install.md").replace("\\\n", "");
    let command = on_loopback(page.lines().find(|line| line.starts_with(start)).expect(start));
    let words = command.split_whitespace().skip(1).map(|word| word.trim_matches('\''));
    published().run(cluster.tool("helm").args(words).arg("--plain-http").args(more)).ok();
}

#[test]
fn the_manifests_and_the_chart_name_the_pushed_image_by_its_digest() {
    let (registry, folder) = (published(), Scratch::with(&[]));
    let root = format!("{}/platform", registry.address);
    let image = format!("{root}/valfold:{VERSION}");
    let digest = registry.run(tool("crane").args(["digest", &image])).ok();

    let artifact = format!("oci://{root}/valfold-manifests:{VERSION}");
    registry.run(tool("flux").args(["pull", "artifact", &artifact, "-o"]).arg(folder.path())).ok();
    let build = |path| run(tool("kustomize").args(["build", &folder.join(path)]), "").ok();
    let chart = format!("oci://{root}/charts/valfold:{VERSION}");
    let template = ["template", "valfold", &chart, "--plain-http", "--namespace=flux-system"];
    let templated = registry.run(tool("helm").args(template)).ok();
    // Helm writes what it pulled before the first document.
    let templated = templated[templated.find("---").unwrap()..].to_owned();

    for manifests in [build("config/default"), build("config/namespaced"), templated] {
        let objects = documents(&manifests);
        let pod = &find(&objects, "Deployment", "valfold")["spec"]["template"]["spec"];
        assert_eq!(pod["containers"][0]["image"], format!("{image}@{}", digest.trim()));
    }
}

#[test]
fn images_from_several_machines_share_one_tag() {
    let (registry, folder) = (Registry::start(), Scratch::with(&[]));
    let tar =
        |args: &[&str]| run(Command::new("tar").current_dir(folder.path()).args(args), "").ok();
    // Only the index is judged here, so any small program will do.
    run(
        script("hack/image").args(["--binary", "/bin/true", "--save", &folder.join("own.tar")]),
        "",
    )
    .ok();
    tar(&["-xf", "own.tar"]);
    let config = std::fs::read_to_string(folder.join("config.json")).unwrap();
    let own = yaml(&config)["architecture"].take();
    let mut release = script("hack/release");
    for architecture in ["amd64", "arm64"] {
        folder.write("config.json", config.replace(text(&own), architecture).as_bytes());
        tar(&["-cf", architecture, "manifest.json", "config.json", "layer.tar"]);
        release.args(["--image", &folder.join(architecture)]);
    }
    registry.run(release.args(["--plain-http", &registry.address])).ok();

    let image = format!("{}/valfold:{VERSION}", registry.address);
    let index = yaml(&registry.run(tool("crane").args(["manifest", &image])).ok());
    let platforms = index["manifests"].as_array().unwrap().iter().map(|it| it["platform"].clone());
    let expected = ["amd64", "arm64"].map(|it| json!({"architecture": it, "os": "linux"}));
    assert_eq!(Vec::from_iter(platforms), expected);
}

#[test]
fn a_name_that_is_no_registry_is_refused() {
    for name in
        ["", "platform", "127.0.0.1:1/Platform", "127.0.0.1:1/valfold:0.1.0", "127.0.0.1:1/a|b"]
    {
        assert_contains(&run(script("hack/release").arg(name), "").error(), &["name a registry"]);
    }
}

#[test]
fn the_plugins_manifest_and_the_checksums_cover_each_archive() {
    let archives = [("valfold-darwin-arm64.tar.gz", "one"), ("valfold-linux-amd64.tar.gz", "two")];
    let folder = Scratch::with(&archives);
    let repository = "https://example.com/valfold";
    run(script("hack/release-assets").args([repository, "v1.2.3"]).arg(folder.path()), "").ok();

    let plugin = yaml(&std::fs::read_to_string(folder.join("valfold.yaml")).unwrap());
    assert_eq!([&plugin["name"], &plugin["bin"]], ["valfold", "flux-valfold"]);
    let platform = |os: &str, arch: &str, (name, content): (&str, &str)| {
        let url = format!("{repository}/releases/download/v1.2.3/{name}");
        let checksum = digest(content.as_bytes());
        json!({"os": os, "arch": arch, "url": url, "checksum": checksum, "extractPath": "valfold"})
    };
    let platforms =
        [platform("darwin", "arm64", archives[0]), platform("linux", "amd64", archives[1])];
    assert_eq!(plugin["versions"], json!([{"version": "1.2.3", "platforms": platforms}]));
    let mut check = Command::new("sha256sum");
    let checked = run(check.current_dir(folder.path()).args(["--check", "checksums.txt"]), "").ok();
    assert_eq!(checked.lines().count(), 3, "{checked}");
}

#[test]
fn the_install_page_quotes_its_examples() {
    let examples = ["with-kustomization", "with-helmrelease"];
    assert_quotes(
        "docs/install.md",
        examples.map(|it| read(&format!("examples/install/{it}.yaml"))),
    );
}
