//! One commit to a set, its files and its stacks' files makes one publish.

use super::*;

const REPO: &str = "sourceRef: {kind: GitRepository, name: repo}";

fn stack_template(inline: &str) -> String {
    format!(
        "{{apiVersion: valfold.dev/v1alpha1, kind: ValueStack, metadata: {{name: web}}, \
         spec: {{settle: 0s, layers: [{{{REPO}}}, {{values: {inline}}}]}}}}"
    )
}

fn publishes(controller: &Controller) -> usize {
    controller.barrier().iter().filter(|write| write.resource == "secrets").count()
}

#[test]
fn a_stack_waits_for_its_sets_kustomization_and_then_for_the_set() {
    let ns = open_namespace();
    let controller = ns.controller(&[]);
    let git = ns.git("repo", &[("values.yaml", "file: 1")]);
    let flux = ns.kustomization("apps", "repo");
    flux.finish(&git.revision());
    let apply = |item: &str| {
        let template = stack_template("{row: '<< it.row >>'}");
        let mut set = manifest(
            "apps",
            &format!("matrix: [{{name: it, list: [{item}]}}]\nresources: [{template}]"),
        );
        set["metadata"]["labels"] = flux.labels();
        ns.apply_json(set)
    };
    apply("{row: 1}").until_ready();
    let stack = ns.object("ValueStack", "web");
    stack.until_values(json!({"file": 1, "row": 1}));
    let held_for =
        |reason: &str| stack.until(reason, |stack| condition(stack, "Held")["reason"] == reason);

    // Flux is done before the set has let its edit settle.
    git.commit(&[("values.yaml", "file: 2")]);
    held_for("WaitingForKustomization");
    flux.attempt(&git.revision());
    apply("{row: 2}");
    flux.finish(&git.revision());
    stack.until_values(json!({"file": 2, "row": 2}));
    assert_eq!(publishes(&controller), 2);

    git.commit(&[("values.yaml", "file: 3")]);
    flux.attempt(&git.revision());
    apply("{}");
    flux.finish(&git.revision());
    held_for("WaitingForSet");
    apply("{row: 3}");
    stack.until_values(json!({"file": 3, "row": 3}));
    assert_eq!(publishes(&controller), 3);
}

#[test]
fn a_sets_own_files_wait_for_its_kustomization() {
    let ns = open_namespace();
    let controller = ns.controller(&[]);
    let template = |field: &str| {
        format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: a}}, data: {{v: \"{field} << it >>\"}}}}"
        )
    };
    let git = ns.git("repo", &[("a.yaml", &template("first"))]);
    let flux = ns.kustomization("apps", "repo");
    flux.finish(&git.revision());
    let set = set(
        &ns,
        "apps",
        &format!("matrix: [{{name: it, list: [1]}}]\nresourcesFrom: {{{REPO}, files: [a.yaml]}}"),
    );
    flux.adopt(&set);
    let a = ns.object("ConfigMap", "a");
    until_data(&a, "v", "first 1");

    let writes = account_writes(&controller, &set, || {
        git.commit(&[("a.yaml", &template("second"))]);
        set.until_condition("Held", "True");
        let second = git.revision();
        flux.attempt(&second);
        set.patch(json!({"spec": {"matrix": [{"name": "it", "list": [2]}]}}));
        // A newer commit does not keep the applied one from going out.
        git.commit(&[("a.yaml", &template("third"))]);
        flux.finish(&second);
        until_data(&a, "v", "second 2");
    });
    assert_eq!(writes, ["patch configmaps a"]);
    flux.finish(&git.revision());
    until_data(&a, "v", "third 2");
}

#[test]
fn a_commit_to_a_template_and_to_its_stacks_file_is_one_publish_without_flux() {
    let ns = open_namespace();
    let controller = ns.controller(&[]);
    let git =
        ns.git("repo", &[("values.yaml", "file: 0"), ("stack.yaml", &stack_template("{row: 0}"))]);
    let spec = format!(
        "matrix: [{{name: it, list: [1]}}]\nresourcesFrom: {{{REPO}, files: [stack.yaml]}}"
    );
    set(&ns, "apps", &spec).until_ready();
    let stack = ns.object("ValueStack", "web");
    stack.until_values(json!({"file": 0, "row": 0}));
    for n in 1..=3 {
        let template = stack_template(&format!("{{row: {n}}}"));
        git.commit(&[("values.yaml", &format!("file: {n}")), ("stack.yaml", &template)]);
        stack.until_values(json!({"file": n, "row": n}));
    }
    git.commit(&[("values.yaml", "file: 4")]);
    stack.until_values(json!({"file": 4, "row": 3}));
    assert_eq!(publishes(&controller), 5);
}

#[test]
fn a_dependency_whose_health_checks_need_the_sets_change_is_no_deadlock() {
    let ns = open_namespace();
    let _controller = ns.controller(&[]);
    let template = |n: u32| stack_template(&format!("{{row: {n}}}"));
    let git = ns.git("repo", &[("values.yaml", "file: 0"), ("stack.yaml", &template(1))]);
    let [apps, checks] = ["apps", "checks"].map(|name| ns.kustomization(name, "repo"));
    apps.finish(&git.revision());
    ns.helm_release("web", "web-values");
    let spec = format!(
        "matrix: [{{name: it, list: [1]}}]\nresourcesFrom: {{{REPO}, files: [stack.yaml]}}"
    );
    let set = set(&ns, "apps", &spec);
    set.until_ready();
    apps.adopt(&set);
    let stack = ns.object("ValueStack", "web");
    stack.until_values(json!({"file": 0, "row": 1}));
    apps.patch(json!({"spec": {"dependsOn": [{"name": "checks"}]}}));
    apps.wait_for_dependency();

    let check = |name: &str| {
        checks.patch(json!({"spec": {"healthChecks": [{"kind": "HelmRelease", "name": name}]}}));
    };
    check("other");
    git.commit(&[("stack.yaml", &template(2))]);
    checks.check_health(&git.revision());
    set.until_condition("Held", "True");
    stack.until_values(json!({"file": 0, "row": 1}));
    check("web");
    stack.until_values(json!({"file": 0, "row": 2}));
}
