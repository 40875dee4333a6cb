//! The harness itself: a check that it cannot pass is worth nothing, so its instruments are tried here.

use crate::harness::*;

#[test]
fn the_stand_in_serves_what_each_kind_of_source_announces() {
    let ns = Cluster::shared().namespace();
    for kind in SOURCE_KINDS {
        let source = ns.source(kind, "values");
        source.publish(b"not even an archive".to_vec());
        let artifact = source.artifact();
        let url = text(&artifact["url"]);
        assert_eq!(digest(http_get(url).body.as_bytes()), artifact["digest"]);
        for (fault, code) in
            [(Fault::NotFound, 404), (Fault::ServerError, 500), (Fault::Truncate, 0)]
        {
            source.break_downloads(fault);
            assert_eq!(http_get(url).code, code, "{fault:?}");
        }
        assert_eq!(source.downloads(), 4);
    }
}

#[test]
fn the_audit_log_shows_a_refused_write() {
    let ns = Cluster::shared().namespace();
    ns.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: nobody}}");
    let nobody = ns.api().with_token(&ns.cluster.token(&ns.name, "nobody"));
    let target = ns.config_map("settings", &[("a", "1")]);

    assert_eq!(nobody.merge_patch(&target.path, &json!({"data": {"a": "2"}})).code, 403);

    until("the refusal to be logged", || {
        let requests = ns.cluster.requests(|request| {
            request.namespace == ns.name && request.credential.starts_with("JTI=")
        });
        requests.iter().map(Request::to_string).eq(["patch configmaps settings (403)"])
    });
}

#[test]
fn helm_judges_values() {
    let values = helm_values("{a: 1, b: 2}", &["a: null", "c: yes"]);
    assert_eq!(values, json!({"b": 2, "c": true}));
}
