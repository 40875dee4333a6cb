//! Neither pushing what `valfold migrate` wrote nor reverting it upgrades a release.

use crate::harness::flux::Layout;
use crate::harness::*;

const RELEASES: [&str; 4] = ["cut", "single", "web", "worker"];

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_migration_and_its_revert_upgrade_nothing() {
    let layout = Layout::new("{}");
    let files = repository::traps(&layout.ns.name, &layout.ns.shard);
    layout.push(&Vec::from_iter(files.iter().map(|(path, text)| (path.as_str(), text.as_str()))));
    layout.ns.apply(&files.iter().find(|(path, _)| path.ends_with("root.yaml")).unwrap().1);
    let revisions = |stacks: usize| {
        layout.until("all objects", || {
            let counts = ["HelmRelease", "ValueStack"].map(|kind| layout.ns.list(kind).len());
            (counts == [RELEASES.len(), stacks]).then_some(()).ok_or(format!("{counts:?}"))
        });
        layout.until_at_rest();
        RELEASES.map(|name| {
            layout.look_again(name);
            layout.helm_revisions(name)
        })
    };
    let installed = revisions(0);
    assert!(installed.iter().all(|it| it.as_array().unwrap().len() == 1), "{installed:?}");

    let checkout = layout.git(&["rev-parse", "--show-toplevel"]);
    let named = RELEASES.map(|name| format!("--helmrelease={name}"));
    valfold(
        &[&["migrate", "--repo", checkout.trim()], &named.each_ref().map(String::as_str)[..]]
            .concat(),
    )
    .ok();
    // While the root is suspended, its child takes each commit with the spec of the one before.
    let [root, apps] = ["root", "apps"].map(|name| layout.ns.object("Kustomization", name));
    let suspend = |is_on: bool| root.patch(json!({"spec": {"suspend": is_on}}));
    suspend(true);
    let revision = layout.push(&[]);
    apps.until("the commit", |it| it["status"]["lastAppliedRevision"] == revision.as_str());
    suspend(false);
    apps.until("the new spec", |it| it["spec"].to_string().contains("ValueStack"));
    assert_eq!(revisions(RELEASES.len()), installed);

    suspend(true);
    layout.git(&["revert", "--no-commit", "HEAD"]);
    layout.push(&[]);
    apps.until("the guard", |it| condition(it, "Ready")["reason"] == "BuildFailed");
    suspend(false);
    assert_eq!(revisions(0), installed);
}
