//! A patch for many releases becomes a layer only where none of them can lose its values.

use super::*;

const APPS: &str = "clusters/eu/apps.yaml";

/// The Kustomization `apps` has a patch of its own with these values, for every release.
fn patched_by_flux(values: &str, others: &[(&str, &str)]) -> Scratch {
    let folder = overlay("", ["a: 1\nb: 1", "a: 2"], others);
    let manifest = format!(
        "apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {{name: apps, namespace: flux-system}}
spec:
  path: apps
  sourceRef: {{kind: GitRepository, name: flux-system}}
  patches:
    - target: {{kind: HelmRelease}}
      patch: |
        ---
        apiVersion: helm.toolkit.fluxcd.io/v2
        kind: HelmRelease
        metadata: {{name: any}}
        spec:
          values:
            {values}
"
    );
    folder.write(APPS, manifest.as_bytes());
    git(&folder, "commit -q -a -m patch");
    folder
}

fn flux_build(folder: &Scratch) -> Output {
    let mut flux = tool("flux");
    flux.current_dir(folder.path()).args(["build", "kustomization", "apps", "--dry-run"]);
    run(flux.args(["--path", "apps", "--kustomization-file", APPS]), "")
}

#[test]
fn a_kustomizations_own_patch_becomes_a_layer_and_its_new_spec_fails_on_the_old_files() {
    let folder = patched_by_flux("a: 3", &[]);
    migrate(&folder, "");
    assert_eq!(read(&folder, "clusters/eu/values/values.yaml"), "a: 3\n");
    let built = flux_build(&folder).ok();
    assert_contains(&built, &["- clusters/eu/values/values.yaml"]);
    assert!(!built.contains(" values:"), "{built}");

    git(&folder, "checkout HEAD -- apps");
    assert_contains(&flux_build(&folder).stderr, &["/spec/valuesFrom/-1/kind"]);
}

#[test]
fn a_kustomizations_own_patch_stays_if_a_mix_of_two_commits_could_change_a_release() {
    let stays = |folder: &Scratch, why: &str| {
        let before = read(folder, APPS);
        assert_contains(&migrate(folder, ""), &["1 of 1", why]);
        assert_eq!(read(folder, APPS), before);
    };
    stays(&patched_by_flux("b: null", &[]), "it may delete a key");

    let root = kustomization("flux-system", "clusters/eu", "postBuild: {substitute: {A: '3'}}");
    let folder = patched_by_flux("a: ${A}", &[("clusters/eu/root.yaml", &root)]);
    stays(&folder, "its variables are those of Kustomization/flux-system/flux-system");

    let folder = patched_by_flux("a: 3", &[]);
    edit(&folder, "apps/web.yaml", "spec:\n", "spec:\n  valuesFrom: [{kind: Secret, name: own}]\n");
    git(&folder, "commit -q -a -m secret");
    stays(&folder, "a revert cannot be guarded");
}

#[test]
fn a_patch_that_may_reach_a_release_of_a_remote_base_stays() {
    let folder = overlay("", ["a: 1", "a: 2"], &[]);
    let listing = "resources:\n  - web.yaml\n  - https://git.example.com/base.yaml\npatches:\n  - path: prod.yaml\n";
    folder.write(
        "apps/kustomization.yaml",
        format!("{listing}    target: {{kind: HelmRelease}}\n").as_bytes(),
    );
    git(&folder, "commit -q -a -m remote");
    let before = read(&folder, "apps/prod.yaml");
    assert_contains(&valfold_in(&folder, MIGRATE).ok(), &["1 of 1", "it may reach a release of"]);
    assert_eq!(read(&folder, "apps/prod.yaml"), before);
}
