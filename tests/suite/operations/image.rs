//! `hack/image`, against a registry on loopback.
#![cfg(target_os = "linux")]

use std::process::Command;

use crate::harness::*;

fn hack_image(args: &[&str]) -> Output {
    run(isolated(&repo_path("hack/image")).arg("--binary").arg(valfold_binary()).args(args), "")
}

#[test]
fn the_pushed_image_is_non_root_and_holds_all_that_its_binary_needs() {
    let folder = Scratch::with(&[("a.yaml", "a: 1"), ("b.yaml", "b: 2"), ("root/.keep", "")]);
    let registry = Registry::start();
    let image = format!("{}/valfold:test", registry.address);
    hack_image(&[&image]).ok();

    let config = yaml(&run(tool("crane").args(["config", &image]), "").ok())["config"].take();
    assert_eq!(config["User"], "65534:65534");
    let dockerfile = std::fs::read_to_string(repo_path("Dockerfile")).unwrap();
    let user = format!("USER {}", text(&config["User"]));
    let entrypoint = format!("ENTRYPOINT {}", config["Entrypoint"]);
    assert_contains(&dockerfile, &[&user, &entrypoint, &format!("CMD {}", config["Cmd"])]);

    let (archive, root) = (folder.join("image.tar"), folder.join("root"));
    run(tool("crane").args(["export", &image, &archive]), "").ok();
    run(Command::new("tar").args(["-xf", &archive, "-C", &root]), "").ok();
    let files: Vec<_> = walkdir::WalkDir::new(&root).into_iter().flatten().collect();
    let named = |start| files.iter().find(|it| it.file_name().to_string_lossy().starts_with(start));
    assert!(named("ca-certificates.crt").is_some());

    // The image's own loader and libraries stand in for a chroot, which needs privileges.
    let in_image = |options: &[&str], args: &[&str]| {
        let libraries = named("libc.so").unwrap().path().parent().unwrap();
        let mut loader = Command::new(named("ld-linux").unwrap().path());
        loader.arg("--library-path").arg(libraries).args(options);
        run(loader.arg(format!("{root}{}", text(&config["Entrypoint"][0]))).args(args), "").ok()
    };
    let linked = in_image(&["--list"], &[]);
    assert!(linked.lines().all(|line| line.contains(&root) || !line.contains("=>")), "{linked}");
    let merged = in_image(&[], &["merge", &folder.join("a.yaml"), &folder.join("b.yaml")]);
    assert_eq!(yaml(&merged), json!({"a": 1, "b": 2}));
}

#[test]
fn there_is_no_default_image() {
    assert_contains(&hack_image(&[]).error(), &["name the image with its registry"]);
}
