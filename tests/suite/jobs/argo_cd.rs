//! These run `examples/argo-cd`, with the plugin in the environment that Argo CD gives it.

use super::{Job, grant, set_values};
use crate::harness::*;

const JOB: Job = Job("argo-cd");
const COMPONENT: &str = "config/components/argo-cd";
const MOUNT: &str = "/home/argocd/cmp-server/config";
const REFRESH: &str = "argocd.argoproj.io/refresh";

/// This is the sidecar of a repo server in `home`, with a checkout of the example's chart.
struct Sidecar {
    home: Namespace,
    kubeconfig: String,
    folder: Scratch,
}

impl Sidecar {
    fn new(home: &Namespace, account: &str) -> Self {
        let cluster = &home.cluster;
        let mut crd = manifests("examples/cluster-facts/crds").remove(0);
        crd["metadata"] = json!({"name": "applications.argoproj.io"});
        crd["spec"]["group"] = json!("argoproj.io");
        crd["spec"]["names"] = json!({"kind": "Application", "plural": "applications"});
        crd["spec"]["versions"][0]["name"] = json!("v1alpha1");
        cluster.install(&[crd]);

        home.apply(&format!(
            "{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: {account}}}}}"
        ));
        let folder = Scratch::with(&[]);
        for file in ["Chart.yaml", "values.yaml", "templates/settings.yaml"] {
            folder.write(&format!("chart/{file}"), JOB.read(&format!("chart/{file}")).as_bytes());
        }
        let token = cluster.token(&home.name, account);
        Self {
            home: home.clone(),
            kubeconfig: cluster.kubeconfig_for(cluster.server(), &token),
            folder,
        }
    }

    fn generate(&self, application: &str, env: &[(&str, &str)]) -> Output {
        let component = repo_path(COMPONENT);
        let plugin = yaml(&std::fs::read_to_string(component.join("plugin.yaml")).unwrap());
        let words = plugin["spec"]["generate"]["command"].as_array().unwrap();
        let mounted = |word| text(word).replace(MOUNT, component.to_str().unwrap());
        let mut command = tool(text(&words[0]));
        command.args(words[1..].iter().map(mounted)).current_dir(self.folder.join("chart"));
        command.env("HOME", self.folder.path()).envs([
            ("KUBECONFIG", self.kubeconfig.as_str()),
            ("VALFOLD_ARGOCD_NAMESPACE", &self.home.name),
            ("ARGOCD_APP_NAME", application),
            ("ARGOCD_APP_NAMESPACE", "shop"),
            ("ARGOCD_APP_PROJECT_NAME", "default"),
            ("KUBE_VERSION", "1.34.3"),
            ("KUBE_API_VERSIONS", "v1,apps/v1"),
        ]);
        run(command.envs(env.iter().copied()), "")
    }

    #[track_caller]
    fn assert_refuses(&self, application: &str, hint: &str) {
        self.assert_refuses_in("default", application, hint);
    }

    #[track_caller]
    fn assert_refuses_in(&self, project: &str, application: &str, hint: &str) {
        let output = self.generate(application, &[("ARGOCD_APP_PROJECT_NAME", project)]);
        assert_eq!((output.code, output.stdout.as_str()), (1, ""), "{output:?}");
        assert!(output.stderr.contains(hint) && !output.stderr.contains("canary"), "{output:?}");
    }
}

#[test]
fn a_change_refreshes_the_application_and_the_plugin_renders_it() {
    let root = Cluster::shared().namespace();
    let ns = root.sibling("argocd");
    let sidecar = Sidecar::new(&ns, "argocd-repo-server");
    JOB.deploy(&root);
    let controller = root.controller(&[]);
    let (stack, application) = (ns.object("ValueStack", "shop"), ns.object("Application", "shop"));
    stack.until_ready();
    assert_eq!(stack.output_text(), JOB.render(&[]));
    JOB.assert_guide_quotes(&["manifests/stack.yaml", "manifests/application.yaml"], &[]);

    // Argo CD removes the annotation once it has refreshed.
    assert_eq!(application.annotation(REFRESH).as_deref(), Some("hard"));
    controller
        .assert_quiet(|| application.patch(json!({"metadata": {"annotations": {REFRESH: null}}})));
    set_values(&ns.object("ConfigMap", "shop-settings"), "region: us-2");
    application.until("a refresh", |it| annotation(it, REFRESH) == Some("hard"));

    // Argo CD syncs a revision a second time only for an Application that heals itself.
    let spec = &application.get()["spec"];
    assert_eq!(spec["syncPolicy"]["automated"]["selfHeal"], true);
    let project = [("ARGOCD_APP_PROJECT_NAME", text(&spec["project"]))];
    let generated = yaml(&sidecar.generate("shop", &project).ok());
    assert_eq!(generated["metadata"], json!({"name": "shop", "namespace": "shop"}));
    assert_eq!(generated["data"], json!({"greeting": "hello", "region": "us-2"}));

    // Argo CD passes this bare name when it validates `team-a/shop`, too.
    for project in ["team-a", "default", ""] {
        sidecar.assert_refuses_in(project, "shop", "valfold.dev/argocd-project");
    }
}

#[test]
fn an_application_gets_the_output_of_no_other_stack() {
    let ns = Cluster::shared().namespace();
    let team = ns.sibling("team");
    // These rights are wider than the guide grants, so that only the plugin stands in the way.
    let sidecar = Sidecar::new(&ns, "default");
    let rule = "{apiGroups: ['*'], resources: ['*'], verbs: [get, patch]}";
    grant(&ns, rule);
    let subject = |home: &Namespace| json!({"kind": "ServiceAccount", "name": "default", "namespace": home.name});
    grant(&team, rule).patch(json!({"subjects": [subject(&ns), subject(&team)]}));
    let _controller = ns.controller(&[]);
    let stack = |ns: &Namespace, name: &str, region: &str, output: Value, application: &str| {
        let triggers = json!([{"kind": "Application", "name": application}]);
        let layers = json!([{"values": {"region": region}}]);
        ns.apply_json(ns.stack_manifest(
            name,
            json!({"layers": layers, "output": output, "triggers": triggers}),
        ))
    };
    stack(&ns, "mine", "mine", json!({}), "mine").until_ready();
    stack(&ns, "theirs", "canary", json!({}), "elsewhere").until_ready();
    let output = json!({"kind": "ConfigMap", "name": "odd", "key": "a.b-c.yaml"});
    stack(&team, "mine", "two\nlines\n\n", output, "mine").until_ready();

    let lookup =
        format!("# {{{{ lookup \"v1\" \"Secret\" {:?} \"theirs-values\" | toJson }}}}", ns.name);
    sidecar.folder.write("chart/templates/lookup.yaml", lookup.as_bytes());
    let by_the_author = [
        ("ARGOCD_APP_NAMESPACE", team.name.as_str()),
        ("ARGOCD_ENV_ARGOCD_APP_NAME", "theirs"),
        ("ARGOCD_ENV_VALFOLD_ARGOCD_NAMESPACE", &team.name),
        ("PARAM_NAME", "theirs"),
        ("ARGOCD_APP_PARAMETERS", r#"[{"name": "name", "string": "theirs"}]"#),
    ];
    let generated = sidecar.generate("mine", &by_the_author).ok();
    assert_eq!(yaml(&generated)["data"]["region"], "mine");
    assert_contains(&generated, &["# {}"]);
    let generated = sidecar.generate(&format!("{}_mine", team.name), &[]).ok();
    assert_eq!(yaml(&generated)["data"]["region"], "two\nlines\n\n");

    sidecar.assert_refuses_in("team-a", "mine", "the project team-a");
    sidecar.assert_refuses_in("team-a", &format!("{}_mine", team.name), "the project team-a");
    sidecar.assert_refuses("theirs", "triggers");
    sidecar.assert_refuses("absent", "cannot read the stack");
    stack(&ns, "rival", "rival", json!({"name": "theirs-values"}), "rival")
        .until_failed("OutputConflict");
    sidecar.assert_refuses("rival", "not the output of");
    let target = sidecar.folder.write("outside", b"canary");
    std::os::unix::fs::symlink(target, sidecar.folder.join("chart/link")).unwrap();
    sidecar.assert_refuses("mine", "symbolic link");
}

#[test]
fn post_build_changes_no_shipped_file() {
    let files = ["config", "crds"].into_iter().flat_map(|it| walkdir::WalkDir::new(repo_path(it)));
    let mut all = String::new();
    for file in files.map(Result::unwrap).filter(|it| it.file_type().is_file()) {
        all += &std::fs::read_to_string(file.path()).unwrap();
    }
    assert_contains(&all, &["$ARGOCD_APP_NAME", "$datasource", "CustomResourceDefinition"]);
    let substituted = run(tool("flux").args(["envsubst", "--strict"]), &all).ok();
    assert_eq!(all.lines().zip(substituted.lines()).find(|(before, after)| before != after), None);
    assert_eq!(all.len(), substituted.len());
}

#[test]
fn the_component_makes_a_valid_sidecar() {
    let repo_server = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: argocd-repo-server}
spec:
  selector: {matchLabels: {app: it}}
  template:
    metadata: {labels: {app: it}}
    spec:
      containers: [{name: argocd-repo-server, image: argocd}]
      volumes: [{name: var-files, emptyDir: {}}, {name: plugins, emptyDir: {}}]
";
    let kustomization = "{resources: [argocd.yaml], components: [argo-cd]}";
    let folder =
        Scratch::with(&[("argocd.yaml", repo_server), ("kustomization.yaml", kustomization)]);
    run(tool("cp").arg("-R").arg(repo_path(COMPONENT)).arg(folder.path()), "").ok();
    let ns = Cluster::shared().namespace();
    ns.apply(&run(tool("kustomize").arg("build").arg(folder.path()), "").ok());

    let deployment = ns.object("Deployment", "argocd-repo-server").get();
    let pod = &deployment["spec"]["template"]["spec"];
    assert_eq!(pod["containers"].as_array().unwrap().len(), 2);
    let files = &ns.list("ConfigMap")[0];
    assert!(files["data"]["plugin.yaml"].is_string() && files["data"]["generate.sh"].is_string());
    assert_contains(&pod.to_string(), &[text(&files["metadata"]["name"]), MOUNT]);
}
