//! What one commit changes in a release reaches Helm as one upgrade, and a move or a rename as none.
//!
//! Flux applies a folder in order of kinds. Other ValueLayers come after its ConfigMaps, Secrets and
//! HelmReleases and before its stacks, so many of them pull those apart in time.

use crate::harness::flux::{Layout, Tenant};
use crate::harness::*;

const ONE_FOLDER: &str = "
    Kustomization/apps: {}
    apps/HelmRelease/web: {version: 1.0.0}
    apps/ValueStack/web: {layers: [values/web.yaml]}
    values/web.yaml: {replicas: 1}
";
const UPGRADED: &str = "[[1.0.0, {replicas: 1}], [2.0.0, {scale: 2}]]";
const NINE: &str = "[[1.0.0, {replicas: 9}]]";

/// Plays a move, and then the move back.
fn assert_moves_upgrade_nothing(layout: &Layout, moves: [&str; 2]) {
    for commit in moves {
        layout.commit(commit);
        layout.assert_revisions("web", NINE);
    }
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_key_moves_between_the_releases_values_and_a_file() {
    let in_release = "
        Kustomization/apps: {}
        apps/HelmRelease/web: {version: 1.0.0, values: {replicas: 9}}
        apps/ValueStack/web: {layers: [values/web.yaml]}
        values/web.yaml: {}";
    let in_file = "
        apps/HelmRelease/web: {version: 1.0.0}
        values/web.yaml: {replicas: 9}";
    assert_moves_upgrade_nothing(&Layout::new(in_release), [in_file, in_release]);
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn the_chart_and_a_file_change_among_sixty_other_edits() {
    let layout = Layout::new(ONE_FOLDER);
    layout.commit(
        "
        apps/HelmRelease/web: {version: 2.0.0}
        apps/ValueLayer/other*60: {values: {}}
        values/web.yaml: {scale: 2}",
    );
    layout.assert_revisions("web", UPGRADED);
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn the_chart_and_inline_values_change() {
    let layout = Layout::new(ONE_FOLDER);
    layout.commit(
        "
        apps/HelmRelease/web: {version: 2.0.0}
        apps/ValueLayer/other*60: {values: {}}
        apps/ValueStack/web: {layers: [values: {scale: 2}]}",
    );
    layout.assert_revisions("web", UPGRADED);
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn the_kustomization_reads_an_artifact_that_is_cut_from_the_stacks_repository() {
    let layout = Layout::new(
        "
        ArtifactGenerator/cut: {artifacts: [{name: cut, copy: [{from: '@fleet/apps/**', to: '@artifact/apps/'}]}]}
        Kustomization/apps: {sourceRef: {kind: ExternalArtifact, name: cut}}
        apps/HelmRelease/web: {version: 1.0.0}
        apps/ValueStack/web: {layers: [values/web.yaml]}
        values/web.yaml: {replicas: 1}",
    );
    let mut expected = vec![json!(["1.0.0", {"replicas": 1}])];
    for (commit, version, values) in [
        (
            "{apps/HelmRelease/web: {version: 2.0.0}, values/web.yaml: {scale: 2}}",
            "2.0.0",
            json!({"scale": 2}),
        ),
        // This one makes no new ExternalArtifact.
        ("values/web.yaml: {scale: 3}", "2.0.0", json!({"scale": 3})),
        (
            "{apps/HelmRelease/web: {version: 3.0.0}, apps/ValueStack/web: {layers: [values: {size: 4}]}}",
            "3.0.0",
            json!({"size": 4}),
        ),
    ] {
        layout.commit(commit);
        expected.push(json!([version, values]));
        layout.assert_revisions("web", &json!(expected).to_string());
    }
}

/// The Kustomization `late` does not see the commit until the other has applied it.
fn major_upgrade_in_two_folders(late: &str) {
    let layout = Layout::new(
        "
        GitRepository/mirror: {}
        Kustomization/releases: {}
        Kustomization/stacks: {}
        releases/HelmRelease/web: {version: 1.0.0}
        stacks/ValueStack/web: {layers: [values/web.yaml]}
        values/web.yaml: {replicas: 1}",
    );
    let lagging = layout.ns.object("Kustomization", late);
    lagging.patch(json!({"spec": {"sourceRef": {"name": "mirror"}}}));
    layout.until_at_rest();

    let revision =
        layout.commit("{releases/HelmRelease/web: {version: 2.0.0}, values/web.yaml: {scale: 2}}");
    let early = if late == "stacks" { "releases" } else { "stacks" };
    super::until_applied(&layout.ns.object("Kustomization", early), &revision);
    layout.assert_revisions_now("web", "[[1.0.0, {replicas: 1}]]");

    layout.object("GitRepository/mirror").reconcile();
    layout.assert_revisions("web", UPGRADED);
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_major_upgrade_is_one_ordinary_commit_when_the_stack_is_applied_late() {
    major_upgrade_in_two_folders("stacks");
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_major_upgrade_is_one_ordinary_commit_when_the_release_is_applied_late() {
    major_upgrade_in_two_folders("releases");
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn an_optional_file_is_renamed_with_a_parents_variable() {
    let layout = Layout::new(
        "
        Kustomization/root: {}
        root/Kustomization/apps: {postBuild: {substitute: {STAGE: prod}}}
        apps/HelmRelease/web: {version: 1.0.0}
        apps/ValueStack/web: {layers: [values/base.yaml, 'values/${STAGE}.yaml?']}
        values/base.yaml: {replicas: 1}
        values/prod.yaml: {replicas: 9}",
    );
    let rename = |from: &str, to: &str| {
        format!(
            "
            root/Kustomization/apps: {{postBuild: {{substitute: {{STAGE: {to}}}}}}}
            root/ConfigMap/other*60: {{stage: {to}}}
            values/{from}.yaml: null
            values/{to}.yaml: {{replicas: 9}}"
        )
    };
    assert_moves_upgrade_nothing(&layout, [&rename("prod", "live"), &rename("live", "prod")]);
}

/// The stack reads `base.yaml` and the optional `file`, both in `folder` of `source`.
fn stack_with(file: &str, source: &str, folder: &str) -> String {
    let source = format!("sourceRef: {{kind: GitRepository, name: {source}}}");
    format!(
        "apps/ValueStack/web: {{layers: [{{{source}, valuesFiles: [{folder}/base.yaml]}}, \
         {{{source}, valuesFiles: [{folder}/{file}.yaml], optional: true}}]}}, \
         values/base.yaml: {{replicas: 1}}, values/{file}.yaml: {{replicas: 9}}, \
         apps/HelmRelease/web: {{version: 1.0.0}}"
    )
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn an_optional_file_is_renamed_in_an_included_repository() {
    let tenant = Tenant::new();
    tenant.git(&["branch", "outer"]);
    let layout = Layout::of(
        tenant,
        &format!(
            "{{GitRepository/outer: {{ref: {{branch: outer}}, include: [repository: {{name: fleet}}]}}, \
         Kustomization/apps: {{sourceRef: {{kind: GitRepository, name: outer}}, path: fleet/apps}}, {}}}",
            stack_with("prod", "outer", "fleet/values")
        ),
    );

    layout.commit(&format!(
        "{{values/prod.yaml: null, {}}}",
        stack_with("live", "outer", "fleet/values")
    ));
    layout.object("GitRepository/outer").reconcile();
    // The revision is the same, so the Kustomization sleeps until its interval is over.
    layout.assert_revisions_now("web", NINE);

    layout.object("Kustomization/apps").reconcile();
    layout.assert_revisions("web", NINE);
    assert_contains(&layout.object("ValueStack/web").get()["spec"].to_string(), &["live.yaml"]);
}

/// The stack and its Kustomization read one repository through two objects, of which `mirror` lags.
fn rename_with_two_sources(of_stack: &str, of_kustomization: &str) {
    let layout = Layout::new(&format!(
        "{{GitRepository/mirror: {{}}, Kustomization/apps: {{sourceRef: {{kind: GitRepository, name: {of_kustomization}}}}}, {}}}",
        stack_with("prod", of_stack, "values")
    ));

    layout
        .commit(&format!("{{values/prod.yaml: null, {}}}", stack_with("live", of_stack, "values")));
    layout.object("Kustomization/apps").reconcile();
    layout.assert_revisions_now("web", NINE);

    layout.object("GitRepository/mirror").reconcile();
    layout.assert_revisions("web", NINE);
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn an_optional_file_is_renamed_while_the_kustomizations_source_object_lags() {
    rename_with_two_sources("fleet", "mirror");
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn an_optional_file_is_renamed_while_the_stacks_source_object_lags() {
    rename_with_two_sources("mirror", "fleet");
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_key_moves_between_a_config_map_and_inline_values() {
    let in_config_map = "
        Kustomization/apps: {}
        apps/HelmRelease/web: {version: 1.0.0}
        apps/ConfigMap/shared: {replicas: 9}
        apps/ValueLayer/other*200: {values: {edit: 1}}
        apps/ValueStack/web: {layers: [ConfigMap/shared, values: {}]}";
    let inline = "
        apps/ConfigMap/shared: {}
        apps/ValueLayer/other*200: {values: {edit: 2}}
        apps/ValueStack/web: {layers: [ConfigMap/shared, values: {replicas: 9}]}";
    assert_moves_upgrade_nothing(&Layout::new(in_config_map), [inline, in_config_map]);
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_key_moves_between_two_stacks_of_one_release() {
    let in_first = "
        Kustomization/apps: {}
        apps/HelmRelease/web: {version: 1.0.0, valuesFrom: [{kind: Secret, name: first-values}, {kind: Secret, name: second-values}]}
        apps/ValueStack/first: {layers: [values: {replicas: 9}]}
        apps/ValueStack/other*200: {suspend: true, layers: [values: {edit: 1}]}
        apps/ValueStack/second: {layers: [values: {}]}";
    let in_second = "
        apps/ValueStack/first: {layers: [values: {}]}
        apps/ValueStack/other*200: {suspend: true, layers: [values: {edit: 2}]}
        apps/ValueStack/second: {layers: [values: {replicas: 9}]}";
    assert_moves_upgrade_nothing(&Layout::new(in_first), [in_second, in_first]);
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_key_moves_between_a_file_and_a_secret_that_another_kustomization_applies() {
    let in_file = "
        Kustomization/apps: {}
        Kustomization/secrets: {}
        apps/HelmRelease/web: {version: 1.0.0}
        apps/ValueStack/web: {layers: [values/web.yaml, Secret/private]}
        secrets/ConfigMap/other*200: {edit: 1}
        secrets/Secret/private: {}
        values/web.yaml: {replicas: 9}";
    let in_secret = "
        secrets/ConfigMap/other*200: {edit: 2}
        secrets/Secret/private: {replicas: 9}
        values/web.yaml: {}";
    assert_moves_upgrade_nothing(&Layout::new(in_file), [in_secret, in_file]);
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn the_tag_of_a_chart_and_a_file_change() {
    let layout = Layout::new(
        "
        Kustomization/apps: {}
        apps/OCIRepository/web: {ref: {tag: 1.0.0}}
        apps/HelmRelease/web: {chartRef: {kind: OCIRepository, name: web}}
        apps/ValueStack/web: {layers: [values/web.yaml]}
        values/web.yaml: {replicas: 1}",
    );
    layout.commit(
        "
        apps/OCIRepository/web: {ref: {tag: 2.0.0}}
        apps/ValueLayer/other*60: {values: {}}
        values/web.yaml: {scale: 2}",
    );
    layout.assert_revisions("web", UPGRADED);
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_chart_in_the_repository_and_inline_values_change() {
    let layout = Layout::new(
        "
        Kustomization/apps: {}
        chart/Chart/app: 1.0.0
        apps/HelmRelease/web: {chart: {spec: {chart: chart, sourceRef: {kind: GitRepository, name: fleet}}}}
        apps/ValueStack/web: {layers: [{values: {replicas: 1}}]}",
    );
    layout.commit(
        "
        chart/Chart/app: 2.0.0
        apps/ValueLayer/other*60: {values: {}}
        apps/ValueStack/web: {layers: [{values: {scale: 2}}]}",
    );
    layout.assert_revisions("web", UPGRADED);
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn the_chart_changes_with_a_parents_variable_under_a_health_check() {
    let layout = Layout::new(
        "
        Kustomization/root: {}
        root/Kustomization/apps: {wait: true, postBuild: {substitute: {ZONE: a}}}
        apps/HelmRelease/web: {version: 1.0.0}
        apps/ValueStack/web: {layers: [{values: {zone: '${ZONE}'}}]}",
    );
    layout.commit(
        "
        root/Kustomization/apps: {wait: true, postBuild: {substitute: {ZONE: b}}}
        apps/HelmRelease/web: {version: 2.0.0}",
    );
    layout.assert_revisions("web", "[[1.0.0, {zone: a}], [2.0.0, {zone: b}]]");
}
