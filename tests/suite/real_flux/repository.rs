//! `render --repo` gives each release the values that Helm gets from Flux's controllers.

use super::*;
use crate::harness::repository::{self, RELEASES};

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn every_release_of_a_repository_gets_what_the_controllers_give_it() {
    let tenant = Tenant::new();
    let source = tenant.ns.object("GitRepository", "fleet").get();
    let files = repository::files(&tenant.ns.name, text(&source["spec"]["url"]), &tenant.ns.shard);
    tenant.push(&Vec::from_iter(files.iter().map(|(path, text)| (path.as_str(), text.as_str()))));
    let (_, root) = files.iter().find(|(path, _)| path.ends_with("root.yaml")).unwrap();
    tenant.ns.apply(root);

    for name in ["overlay", "plain", "cut", "including", "stacked"] {
        tenant.ns.object("Kustomization", name).until_ready();
    }

    let checkout = tenant.git(&["rev-parse", "--show-toplevel"]);
    for name in RELEASES {
        let arguments = ["render", "--repo", checkout.trim(), "--helmrelease", name];
        let ours = yaml(&valfold(&[&arguments[..], &["--secrets=show"]].concat()).ok());
        tenant.ns.object("HelmRelease", name).until_ready();
        assert_eq!(tenant.helm_revisions(name), json!([["1.0.0", ours]]), "{name}");
    }
    assert_eq!(tenant.ns.list("HelmRelease").len(), RELEASES.len());
}
