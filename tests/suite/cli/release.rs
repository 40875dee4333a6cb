//! `diff --release`, judged by the values that the flux CLI composes before and after the move.

use super::*;

const CHART: &str = "interval: 1h, chartRef: {kind: OCIRepository, name: web}";

#[test]
fn it_is_zero_exactly_when_flux_composes_the_same_values_after_the_move() {
    let ns = Cluster::shared().namespace();
    ns.config_map(
        "old",
        &[("values.yaml", "{replicas: 1, tls: null, image: {name: web}}"), ("tag", "7")],
    );
    ns.secret("keys", &[("values.yaml", "password: hunter2")]);
    let before = format!(
        "{{{CHART}, values: {{replicas: 2}}, valuesFrom: [{{kind: ConfigMap, name: old}}, {{kind: Secret, name: keys}},
          {{kind: ConfigMap, name: old, valuesKey: tag, targetPath: image.tag}}]}}"
    );
    let composed = |spec: &str| {
        ns.apply(&release("web", spec));
        let flags = ["debug", "hr", "web", "--show-values", "-n", &ns.name];
        run(ns.cluster.tool("flux").args(flags), "").ok()
    };
    let same = "{replicas: 2.0, tls: null, image: {name: web, tag: 7}}";
    let mut verdicts = Vec::new();
    for (values, kept) in [
        (same, "{}"),
        ("{replicas: 9, tls: null, image: {name: web, tag: 7}}", "{replicas: 2}"),
        (same, "{replicas: 3}"),
        ("{replicas: 2, image: {name: web, tag: 7}}", "{}"),
        ("{replicas: 2, tls: null, image: {name: web, tag: '7'}}", "{}"),
        (same, "{password: other}"),
    ] {
        let after = format!(
            "{{{CHART}, values: {kept}, valuesFrom: [{{kind: Secret, name: web-values}}]}}"
        );
        let layers = stack("web", "layers: [{GIT}, {sourceRef: {kind: Secret, name: keys}}]");
        let folder = Scratch::with(&[
            ("m.yaml", &(layers + &release("web", &after))),
            ("values.yaml", values),
        ]);
        let today = composed(&before);
        let source = format!("--source=repo={}", folder.join(""));
        let output = ns.valfold(&["diff", &folder.join("m.yaml"), &source, "--release"]);
        assert!(!output.stdout.contains("hunter2"), "{}", output.stdout);

        let published = values.replacen('{', "{password: hunter2, ", 1);
        ns.secret("web-values", &[("values.yaml", &published)]);
        assert_eq!(
            output.code,
            i32::from(composed(&after) != today),
            "{values} {kept}: {output:?}"
        );
        verdicts.push(output.code);
    }
    assert_eq!(verdicts, [0, 0, 1, 1, 1, 1]);
}

#[test]
fn a_stack_alone_is_compared_with_the_release_of_its_name_or_the_one_named() {
    let ns = Cluster::shared().namespace();
    let folder = Scratch::with(&[("m.yaml", &stack("web", "layers: [{values: {replicas: 2}}]"))]);
    let diff = |flag: &str| ns.valfold(&["diff", flag, &folder.join("m.yaml")]);
    assert_contains(&diff("--release").error(), &["none named web", "--release=NAME"]);

    ns.apply(&release("web", &format!("{{{CHART}, values: {{replicas: 2}}}}")));
    ns.apply(&release("other", &format!("{{{CHART}, values: {{replicas: 1}}}}")));
    assert_eq!(diff("--release").ok(), "No change in 1 stack\n");
    assert_contains(&negative(diff("--release=other")), &["HelmRelease other", "- replicas: 1"]);
}

#[test]
fn the_text_at_a_target_path_is_read_as_flux_reads_it() {
    let ns = Cluster::shared().namespace();
    let entry = "{kind: ConfigMap, name: old, valuesKey: text, targetPath: a.b}";
    let values = "{i: 1, list: [1, {k: v}], m: {k: v}}";
    ns.apply(&release("web", &format!("{{{CHART}, values: {values}, valuesFrom: [{entry}]}}")));
    let texts = r#"x\,y  \{x}  x\\  x\  tru\e  "1\,2"  '1,c=2'  {}  {1,\,,\},null}  {x},c=007  {x}c=-1
        x,  ,c={1}  x,c.d[1]=+5  x,list[1].k=w,m.k=w,i=2  x,c\.d=e=f  Hello, world.  x,y  {x  x,,
        x,i.c=1  x,m[0]=1  x,list[0].k=1  x,list[0][0]=1  "x'  "  9223372036854775808
        x,c[0].k=  x,list[1].k=  x,list[4].k=  x,c[1]="#;
    let texts = texts.lines().flat_map(|line| line.trim().split("  ")).chain(["", "1\n"]);
    let mut refused = 0;
    for text in texts {
        ns.config_map("old", &[("text", text)]);
        let flags = ["debug", "hr", "web", "--show-values", "-n", &ns.name];
        let flux = run(ns.cluster.tool("flux").args(flags), "");
        let layers = json!({"layers": [{"values": flux.stdout}]});
        let folder = Scratch::with(&[("m.yaml", &stack("web", &layers.to_string()))]);
        let output = ns.valfold(&["diff", "--release", &folder.join("m.yaml")]);
        let verdict = if flux.code == 0 { "No change" } else { "so it gets no values" };
        assert!(output.stdout.contains(verdict), "{text:?}\n{flux:?}\n{output:?}");
        refused += usize::from(flux.code != 0);
    }
    assert_eq!(refused, 6);
}

#[test]
fn a_piece_of_a_password_never_becomes_a_key() {
    let ns = Cluster::shared().namespace();
    ns.secret("old", &[("text", "x,hunter2=y")]);
    let entry = "{kind: Secret, name: old, valuesKey: text, targetPath: password}";
    ns.apply(&release("web", &format!("{{{CHART}, valuesFrom: [{entry}]}}")));
    let folder = Scratch::with(&[("m.yaml", &stack("web", "layers: [{values: {}}]"))]);
    let shown = negative(ns.valfold(&["diff", "--release", &folder.join("m.yaml")]));
    assert!(!shown.contains("hunter2"), "{shown}");
}
