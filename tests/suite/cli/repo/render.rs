//! `render --repo` agrees with `flux build` and `flux envsubst`, and feeds the tools that render charts.

use fastrand::Rng;

use super::*;

/// Flux's own command builds the Kustomization, without reading a cluster.
fn flux_build(folder: &Scratch, kustomization: &Value) -> Vec<Value> {
    let file = Scratch::with(&[("own.yaml", &kustomization.to_string())]);
    let mut flux = tool("flux");
    flux.current_dir(folder.path()).args([
        "build",
        "kustomization",
        "--dry-run",
        "--namespace=demo",
    ]);
    flux.args([
        text(&kustomization["metadata"]["name"]),
        "--path",
        text(&kustomization["spec"]["path"]),
    ]);
    flux.args(["--kustomization-file", &file.join("own.yaml"), "--ignore-paths=*.draft.yaml"]);
    documents(&run(&mut flux, "").ok())
}

#[test]
fn inline_values_are_those_of_flux_build() {
    let folder = fleet();
    let root = yaml(&std::fs::read_to_string(folder.join("clusters/eu/root.yaml")).unwrap());
    let children = flux_build(&folder, &root);
    let child =
        |name: &str| children.iter().find(|it| it["metadata"]["name"] == name).unwrap().clone();
    let releases = flux_build(&folder, &child("plain"));
    assert_eq!(releases.len(), 2);
    for release in releases {
        assert_eq!(
            values_of(&folder, text(&release["metadata"]["name"])),
            release["spec"]["values"]
        );
    }

    // A dry run reads no `substituteFrom`, and leaves `valuesFrom` to helm-controller.
    let mut overlay = child("overlay");
    overlay["spec"]["postBuild"]["substitute"]["PASSWORD"] = "hunter2".into();
    let built = flux_build(&folder, &overlay);
    let mut expected =
        built.iter().find(|it| it["kind"] == "HelmRelease").unwrap()["spec"]["values"].clone();
    let from_config_map =
        json!({"host": "web.example.com", "verbose": false, "image": {"tag": "v2"}});
    expected.as_object_mut().unwrap().extend(from_config_map.as_object().unwrap().clone());
    assert_eq!(values_of(&folder, "web"), expected);
}

#[test]
fn expressions_give_what_flux_envsubst_gives() {
    let mut random = Rng::with_seed(17);
    let forms = [
        "${N}",
        "${#N}",
        "${N^}",
        "${N^^}",
        "${N,}",
        "${N,,}",
        "${N:=A}",
        "${N:-A${V}A}",
        "${N=A}",
        "${N:+A}",
        "${N:?A}",
        "${N:1}",
        "${N:2:3}",
        "${N: -2}",
        "${N:40}",
        "${N#A}",
        "${N##A}",
        "${N%A}",
        "${N%%A}",
        "${N/A/x}",
        "${N//A/${V}}",
        "${N/#A/x}",
        "${N/%A/x}",
        "${N//A/}",
        "${N//\\//-}",
        "$${N}",
        "$$$N",
        "$N$",
    ];
    let variables = [("V", "a.b/Cc.b"), ("W", "Élan"), ("E", "")];
    let mut pick = |among: &[&'static str]| among[random.usize(..among.len())];
    let mut lines = String::new();
    for form in forms.iter().cycle().take(600) {
        let name = pick(if form.contains("${N:2") || form.contains("${N:1") {
            &["V", "E"]
        } else {
            &["V", "V", "W", "E", "U"]
        });
        let argument = pick(
            &["a", "b", ".b", "*.", ".*", "?", "*", "a*c", "*/", "x y"]
                [..if form.contains("N/") { 8 } else { 10 }],
        );
        lines += &format!("{form} gives {}\n", form.replace('N', name).replace('A', argument))
            .replacen('$', "", form.matches('$').count());
    }
    let theirs = run(tool("flux").arg("envsubst").env_clear().envs(variables), &lines).ok();

    let substitute = json!({"substitute": Value::from_iter(variables)});
    let web = release("web", &json!({"values": {"lines": lines}}).to_string());
    let ours =
        values_of(&small(&format!("postBuild: {substitute}"), &[("apps/web.yaml", &web)]), "web");
    assert_eq!(text(&ours["lines"]).lines().count(), 600);
    for ((ours, theirs), line) in
        text(&ours["lines"]).lines().zip(theirs.lines()).zip(lines.lines())
    {
        assert_eq!(ours, theirs, "{line}");
    }
}

#[test]
fn a_malformed_expression_fails_as_it_does_in_flux() {
    for expression in ["${}", "${A", "${A-b}", "${A.b}", "${A/b}"] {
        assert_ne!(run(tool("flux").arg("envsubst"), &format!("{expression}\n")).code, 0);
        let web = release("web", &format!("values: {{a: '{expression}'}}"));
        let folder = small("postBuild: {substitute: {A: a}}", &[("apps/web.yaml", &web)]);
        assert_contains(
            &valfold_in(&folder, "render --repo .").error(),
            &["HelmRelease/default/web: a ${…} is malformed"],
        );
    }
}

#[test]
fn a_directory_gets_every_release_and_the_checkout_nothing() {
    let (folder, out) = (fleet(), Scratch::with(&[]));
    assert_contains(
        &valfold_in(&folder, "render --repo . --secrets mask").error(),
        &["there are 6 releases"],
    );
    let command = format!("render --repo . --out-dir {}", out.path().display());
    assert_contains(&valfold_in(&folder, &command).error(), &["demo/web: it has secret values"]);
    valfold_in(&folder, &format!("{command} --secrets mask")).ok();
    for name in repository::RELEASES {
        let written =
            yaml(&std::fs::read_to_string(out.join(&format!("eu/demo/{name}.yaml"))).unwrap());
        let mut expected = values_of(&folder, name);
        expected.get_mut("database").into_iter().for_each(|it| *it = "***".into());
        assert_eq!(written, expected);
    }
    assert_eq!(git(&folder, "status --porcelain --ignored"), "");
}

#[test]
fn a_name_cannot_lead_out_of_the_directory() {
    let folder = small("", &[("apps/web.yaml", &release("../../../web", "{}"))]);
    assert_contains(
        &valfold_in(&folder, "render --repo . --out-dir out").error(),
        &["cannot be a file's name"],
    );
}

/// The release `web` has a chart that lies in the repository, and `replicas: 1` inline or from a stack.
fn with_chart(has_stack: bool) -> Scratch {
    let chart =
        "chart: {spec: {chart: ./charts/web, sourceRef: {kind: GitRepository, name: flux-system}}}";
    let own = if has_stack {
        "valuesFrom: [{kind: Secret, name: web-values}]"
    } else {
        "values: {replicas: 1}"
    };
    let mut manifests = release("web", &format!("{{{chart}, {own}}}"))
        + &git_repository("flux-system", json!({"url": URL}));
    if has_stack {
        manifests += &stack_of("web", "values.yaml").replace("\"repo\"", "\"flux-system\"");
    }
    let template = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: web}\ndata: {replicas: '{{ .Values.replicas }}'}";
    small(
        "targetNamespace: flux-system",
        &[
            ("apps/web.yaml", &manifests),
            ("values.yaml", "replicas: 1"),
            ("charts/web/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}"),
            ("charts/web/templates/web.yaml", template),
        ],
    )
}

/// The result has a plain repository for each side of a change of `replicas`.
fn both_sides(has_stack: bool) -> [Scratch; 2] {
    let folder = with_chart(has_stack);
    let tree = || {
        let out = Scratch::with(&[]);
        valfold_in(
            &folder,
            &format!("render --repo . -o manifest --out-dir {}", out.path().display()),
        )
        .ok();
        git(&out, "init -q");
        out
    };
    let before = tree();
    match has_stack {
        true => edit(&folder, "values.yaml", "1", "2"),
        false => edit(&folder, "apps/web.yaml", "\"replicas\":1", "\"replicas\":2"),
    }
    [before, tree()]
}

#[test]
fn the_plain_repository_is_the_same_with_a_stack_and_gives_the_same_values() {
    let (inline, stacked) = (both_sides(false), both_sides(true));
    for ((inline, stacked), replicas) in inline.iter().zip(&stacked).zip(1..) {
        run(tool("diff").args(["-r", "-x.git"]).args([inline.path(), stacked.path()]), "").ok();
        assert_eq!(values_of(stacked, "web"), json!({"replicas": replicas}));
    }
    let printed = valfold_in(&fleet(), "render --repo . -o manifest --helmrelease web").ok();
    assert_eq!(yaml(&printed)["spec"]["values"]["database"], "***");
}

#[test]
#[ignore = "needs flux-local"]
fn flux_local_prints_the_same_diff_before_and_after_a_move_to_a_stack() {
    let [inline, stacked] = [false, true].map(|has_stack| {
        let [before, after] = both_sides(has_stack);
        let paths =
            ["--path", &after.join("eu"), "--path-orig", &before.join("eu")].map(String::from);
        run(tool("flux-local").current_dir(after.path()).args(["diff", "hr", "-A"]).args(paths), "")
            .ok()
    });
    assert_contains(&inline, &["-  replicas: '1'", "+  replicas: '2'"]);
    assert_eq!(inline, stacked);
}

#[test]
fn an_install_from_a_registry_tells_which_sources_are_shared() {
    let apps = "
        {apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: web, namespace: apps},
         spec: {valuesFrom: [{kind: Secret, name: web-values}]}}\n---
        {apiVersion: valfold.dev/v1alpha1, kind: ValueStack, metadata: {name: web, namespace: apps},
         spec: {layers: [{valuesFiles: [web.yaml]}]}}";
    let source = git_repository("flux-system", json!({"url": URL}));
    let files = [("apps/web.yaml", apps), ("web.yaml", "a: 1"), ("clusters/eu/git.yaml", &source)];
    let folder = small("", &files);
    let render = || valfold_in(&folder, "render --repo . --missing skip --helmrelease web");
    assert_contains(&render().error(), &["AccessDenied"]);
    for install in ["with-kustomization", "with-helmrelease"] {
        let text = std::fs::read(repo_path(&format!("examples/install/{install}.yaml"))).unwrap();
        folder.write("clusters/eu/valfold.yaml", &text);
        assert_eq!(yaml(&render().ok()), json!({"a": 1}), "{install}");
    }
}
