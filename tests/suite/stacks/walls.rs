//! A stack reads another namespace only by invitation, and an artifact only from its source's own place.

use crate::harness::*;

const SHARE_WITH: &str = "valfold.dev/share-with";

fn reading(ns: &Namespace, kind: &str, owner: &Namespace, name: &str) -> Object {
    let layer = json!({"sourceRef": {"kind": kind, "name": name, "namespace": owner.name}, "optional": true});
    ns.apply_json(ns.stack_manifest(&ns.cluster.unique("web"), json!({"layers": [layer]})))
}

fn one_of_each(owner: &Namespace) -> [(&'static str, Object); 3] {
    let files = [("values.yaml", "a: 1")];
    [
        ("GitRepository", Object::clone(&owner.git("shared", &files))),
        ("ConfigMap", owner.config_map("shared", &files)),
        ("Secret", owner.secret("shared", &files)),
    ]
}

#[test]
fn access_follows_the_sources_annotation() {
    let ns = Cluster::shared().namespace();
    let owner = ns.sibling("owner");
    let _controller = ns.controller(&[]);
    for (kind, source) in one_of_each(&owner) {
        let (stack, absent) =
            (reading(&ns, kind, &owner, "shared"), reading(&ns, kind, &owner, "absent"));
        let message = stack.until_failed("AccessDenied");
        assert_contains(&message, &[SHARE_WITH]);
        assert_eq!(
            absent.until_failed("AccessDenied").replace("/absent", "/shared"),
            message,
            "presence shows"
        );
        assert!(!stack.output().exists());

        let grants = [format!("other, {}", ns.name), "test-*".into(), "*".into()];
        let near_misses = [format!("{}0", ns.name), "test-".into(), String::new()];
        for (grant, near_miss) in grants.iter().zip(near_misses) {
            source.annotate(SHARE_WITH, grant);
            stack.until_values(json!({"a": 1}));
            source.annotate(SHARE_WITH, &near_miss);
            stack.until_failed("AccessDenied");
        }
    }
}

#[test]
fn a_shared_age_key_decrypts_but_is_never_published() {
    let ns = Cluster::shared().namespace();
    let owner = ns.sibling("owner");
    let _controller = ns.controller(&[]);
    let key = crate::render::sops::KeyPair::new(&[]);
    owner.secret("key", &[("id.agekey", &key.identity)]).annotate(SHARE_WITH, "*");
    ns.config_map("sealed", &[("values.yaml", &key.encrypt("a.yaml", "a: s3", &[]))]);
    let stack = |name: &str, layer: Value| {
        let secret = json!({"name": "key", "namespace": owner.name});
        let spec =
            json!({"layers": [layer], "decryption": {"provider": "sops", "secretRef": secret}});
        ns.apply_json(ns.stack_manifest(name, spec))
    };
    let reader = stack("reader", json!({"sourceRef": {"kind": "ConfigMap", "name": "sealed"}}));
    reader.until_values(json!({"a": "s3"}));
    let source = json!({"kind": "Secret", "name": "key", "namespace": owner.name});
    let copier = stack("copier", json!({"sourceRef": source, "asMap": true}));
    assert_contains(&copier.until_failed("AccessDenied"), &["only in spec.decryption"]);
    assert!(!copier.output().exists());
}

#[test]
fn a_shared_namespace_opens_its_flux_sources_only() {
    let ns = Cluster::shared().namespace();
    let owner = ns.sibling("owner");
    let _controller = ns.controller(&[&format!("--shared-source-namespaces={}", owner.name)]);
    one_of_each(&owner);

    reading(&ns, "GitRepository", &owner, "shared").until_values(json!({"a": 1}));
    reading(&ns, "ConfigMap", &owner, "shared").until_failed("AccessDenied");
    reading(&ns, "Secret", &owner, "shared").until_failed("AccessDenied");
}

#[test]
fn no_cross_namespace_refs_overrules_every_grant() {
    let ns = Cluster::shared().namespace();
    let owner = ns.sibling("owner");
    let _controller = ns.controller(&[
        "--no-cross-namespace-refs",
        &format!("--shared-source-namespaces={}", owner.name),
    ]);
    for (kind, source) in one_of_each(&owner) {
        source.annotate(SHARE_WITH, "*");
        let stack = reading(&ns, kind, &owner, "shared");
        assert_contains(&stack.until_failed("AccessDenied"), &["--no-cross-namespace-refs"]);
        assert_eq!(condition(&stack.get(), "Stalled")["status"], "True");
        reading(&owner, kind, &owner, "shared").until_values(json!({"a": 1}));
    }
}

#[test]
fn a_status_cannot_point_at_another_sources_artifact() {
    let ns = Cluster::shared().namespace();
    let owner = ns.sibling("owner");
    let _controller = ns.controller(&[]);
    let private = owner.git("private", &[("values.yaml", "private: true")]);
    reading(&owner, "GitRepository", &owner, "private").until_ready();
    let theirs = private.artifact();
    let (server, _) = text(&theirs["url"]).split_once("/gitrepository/").unwrap();
    let path = text(&theirs["path"]);
    let own = |name: &str| format!("{server}/gitrepository/{}/{name}", ns.name);

    let cases = [
        ("direct", format!("{server}/{path}"), "AccessDenied"),
        ("dots", format!("{}/../../../{path}", own("dots")), "AccessDenied"),
        ("escaped", format!("{}/..%2f..%2f..%2f{path}", own("escaped")), "AccessDenied"),
        // The digest is in the cache, but for another source.
        ("cached", format!("{}/nothing.tar.gz", own("cached")), "ArtifactFailed"),
    ];
    for (name, url, reason) in cases {
        let mut artifact = theirs.clone();
        artifact["url"] = url.into();
        ns.source("GitRepository", name).announce(artifact);
        let stack = reading(&ns, "GitRepository", &ns, name);
        stack.until_failed(reason);
        assert!(!stack.output().exists());
    }
    assert_eq!(private.downloads(), 1);
}

#[test]
fn an_artifact_on_an_unlisted_host_is_not_fetched() {
    let ns = Cluster::shared().namespace();
    // The stand-in's address, but not its port.
    let _controller = ns.controller(&[&format!("--artifact-hosts=127.0.0.1:{}", free_port())]);
    let git = ns.git("repo", &[("values.yaml", "a: 1")]);
    assert_contains(
        &reading(&ns, "GitRepository", &ns, "repo").until_failed("AccessDenied"),
        &["--artifact-hosts"],
    );
    assert_eq!(git.downloads(), 0);
}

#[test]
fn a_service_of_fluxs_namespace_is_trusted_in_any_cluster_domain() {
    let ns = Cluster::shared().namespace();
    let git = ns.git("repo", &[("values.yaml", "replicas: 1")]);
    let artifact = git.artifact();
    let address = text(&artifact["url"]).split('/').nth(2).unwrap();
    let move_to = |host: &str| {
        let mut moved = artifact.clone();
        moved["url"] = text(&artifact["url"]).replace(address, host).into();
        git.announce(moved);
    };
    move_to("source-controller.apps.svc.corp.invalid.");
    let mut launch = ns.launch(&[]);
    launch.flags.retain(|flag| !flag.starts_with("--artifact-hosts"));
    launch.env.push(("SOURCE_CONTROLLER_LOCALHOST".into(), address.into()));
    let _controller = launch.spawn();
    let stack = ns.stack("web", "layers: [{sourceRef: {kind: GitRepository, name: repo}}]");
    stack.until_failed("AccessDenied");

    move_to("source-controller.flux-system.svc.corp.invalid.");
    stack.until_values(json!({"replicas": 1}));
}
