//! The kinds as the API server, kubectl and the reference show them.

use super::*;

const REFUSED: [(&str, &str, &str); 18] = [
    (PASSWORD, "length: 15", "length"),
    (PASSWORD, "length: 100000", "length"),
    (PASSWORD, "characters: '0123456789'", "characters"),
    (PASSWORD, "characters: aaaaaaaaaaaaaaaaaaaa", "characters"),
    (PASSWORD, "characters: abcdefghijklmnopé", "characters"),
    (PASSWORD, "lenght: 20", "lenght"),
    (KEY_PAIR, "{algorithm: RSA, size: 1024}", "size"),
    (KEY_PAIR, "{algorithm: ECDSA, size: 2048}", "size"),
    (KEY_PAIR, "size: 4096", "size"),
    (KEY_PAIR, "algorithm: DSA", "DSA"),
    (CERTIFICATE, "duration: 59m", "duration"),
    (CERTIFICATE, "{duration: 1h, renewBefore: 31m}", "renewBefore"),
    (CERTIFICATE, "renewBefore: 2160h", "renewBefore"),
    (CERTIFICATE, "renewBefore: 0s", "renewBefore"),
    (CERTIFICATE, "dnsNames: ['a b']", "dnsNames"),
    (CERTIFICATE, "ipAddresses: [1.2.3.256]", "ipAddresses"),
    (CERTIFICATE, "ipAddresses: [1.2.3.04]", "ipAddresses"),
    (CERTIFICATE, "issuerRef: {name: ''}", "issuerRef"),
];

#[test]
fn the_api_server_and_the_command_line_refuse_weak_and_malformed_requests() {
    let ns = Cluster::shared().namespace();
    let layers = json!([{"sourceRef": {"kind": "Secret", "name": "it"}, "asMap": true}]);
    let stack = ns.stack_manifest("web", json!({"layers": layers}));
    for (kind, spec, hint) in REFUSED {
        let manifest = manifest(kind, "it", spec);
        let reply = ns.try_apply(manifest.clone());
        assert!(!reply.is_ok() && reply.body.contains(hint), "{spec}: {}", reply.body);

        let folder = Scratch::with(&[("all.yaml", &format!("{manifest}\n---\n{stack}"))]);
        let output =
            valfold(&["render", "--secrets=mask", "-n", &ns.name, &folder.join("all.yaml")]);
        assert_contains(&output.error(), &["InvalidSpec", hint]);
    }
}

#[test]
fn kubectl_lists_them_apart_together_and_by_field() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&[]);
    Credential::ready(&ns, PASSWORD, "my-password", "{}");
    Credential::ready(&ns, KEY_PAIR, "my-key", "{}");
    Credential::ready(&ns, CERTIFICATE, "my-ca", "isCA: true");
    let leaf = Credential::ready(&ns, CERTIFICATE, "my-leaf", "issuerRef: {name: my-ca}");
    let get = |arguments: &[&str]| {
        run(ns.cluster.tool("kubectl").args(["get", "-n", &ns.name]).args(arguments), "").ok()
    };

    let table = get(&["generatedcertificates", "--field-selector=spec.issuerRef.name=my-ca"]);
    assert_eq!(table.lines().count(), 2, "{table}");
    let expiry = leaf.object.status()["notAfter"].take();
    assert_contains(&table, &["ISSUER", "EXPIRES", "my-leaf", "my-ca", expiry.as_str().unwrap()]);
    assert_contains(&get(&["credentials"]), &["my-password", "my-key", "my-leaf"]);
    assert_contains(
        &get(&["generatedkeypairs", "--field-selector=spec.algorithm=Ed25519"]),
        &["my-key"],
    );
}

#[test]
fn the_controller_runs_before_the_crds_come_and_after_they_go() {
    let cluster =
        Cluster::start(Options { without_flux: true, without_valfold: true, ..Options::default() });
    let optional = manifests("crds/credentials");
    let mut required = [manifests("crds"), manifests("config/rbac")].concat();
    required.retain(|manifest| !optional.contains(manifest));
    cluster.install(&required);
    let ns = cluster.namespace();
    let _controller = ns.controller(&[]);
    ns.stack("before", "layers: [{values: {a: 1}}]").until_ready();

    cluster.install(&optional);
    let password = Credential::ready(&ns, PASSWORD, "db", "{}");
    let secret = password.secret.get();
    assert!(secret["metadata"]["ownerReferences"].is_null());

    for crd in &optional {
        let crd = ns.object("CustomResourceDefinition", text(&crd["metadata"]["name"]));
        crd.delete();
        crd.until_gone();
    }
    ns.stack("after", "layers: [{values: {a: 1}}]").until_ready();
    assert_eq!(password.secret.get(), secret);
}

#[test]
fn the_reference_names_every_field() {
    let page = std::fs::read_to_string(repo_path("docs/reference/credentials.md")).unwrap();
    for crd in manifests("crds/credentials") {
        let parts = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
        for part in ["spec", "status"] {
            for field in parts[part]["properties"].as_object().unwrap().keys() {
                assert_contains(&page, &[&format!("`{field}`")]);
            }
        }
    }
}
