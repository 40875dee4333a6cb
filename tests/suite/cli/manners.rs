//! What every command does for the person at the keyboard.

use std::process::Stdio;

use super::*;

#[test]
fn surprising_readings_are_pointed_out_and_ordinary_ones_are_not() {
    let surprising =
        "tag: 1.10\nmode: 0755\ncountry: no\nmode: x\nhost: ${DOMAIN}\non: x\nsha: 12e4\n";
    let ordinary = "a: '1.10'\nratio: 0.50\nweight: 1.0\ndefaultMode: 0644\nenabled: yes\nrun: echo ${HOME}\nfee: 5\u{a0}€\n";
    let manifests =
        stack("web", "layers: [{sourceRef: {kind: Secret, name: s}}]") + &secret("s", surprising);
    let inline = "{apiVersion: valfold.dev/v1alpha1, kind: ValueStack, metadata: {name: web},\n spec: {layers: [{values: {tag: 1.20}}]}}";
    let folder = Scratch::with(&[
        ("a.yaml", surprising),
        ("b.yaml", ordinary),
        ("m.yaml", &manifests),
        ("i.yaml", inline),
        ("colon.yaml", "image:\n  tag:\u{a0}v1\n"),
        ("indent.yaml", "port:\n\u{a0}\u{a0}name: http\n"),
    ]);
    assert_contains(
        &valfold_in(&folder, "merge a.yaml").stderr,
        &[
            "a.yaml:1: Helm reads 1.10 as 1.1;",
            "a.yaml:2: Helm reads 0755 as 493;",
            "a.yaml:3: Helm reads no as false;",
            "a.yaml:4: mode is set again, which discards line 2",
            "a.yaml:5: ${DOMAIN} stays",
            "a.yaml:6: Helm reads on as true;",
            "a.yaml:7: Helm reads 12e4 as 120000;",
        ],
    );
    assert_contains(
        &valfold_in(&folder, "render i.yaml").stderr,
        &["i.yaml:2: Helm reads 1.20 as 1.2;"],
    );
    assert_contains(
        &valfold_in(&folder, "merge colon.yaml indent.yaml").stderr,
        &["colon.yaml:2: a no-break space", "indent.yaml:2: a no-break space"],
    );
    for quiet in ["merge b.yaml", "merge a.yaml --no-hints", "explain m.yaml"] {
        let output = valfold_in(&folder, quiet);
        assert_eq!((output.code, output.stderr.as_str()), (0, ""), "{quiet}");
    }
}

#[test]
fn an_error_shows_its_line_unless_the_file_may_be_secret() {
    let broken = "first: 1\npassword: hunter2: x\n";
    let folder = Scratch::with(&[
        ("a.yaml", broken),
        ("sealed.yaml", &format!("key: ENC[AES256_GCM,data:x]\n{broken}")),
        ("m.yaml", &stack_of("web", "a.yaml")),
        (
            "s.yaml",
            &(stack("web", "layers: [{sourceRef: {kind: Secret, name: s}}]")
                + &secret("s", broken)),
        ),
        ("manifest.yaml", &format!("{broken}kind: Secret\n")),
    ]);
    for public in ["merge a.yaml", "render m.yaml --source repo=."] {
        assert_contains(&valfold_in(&folder, public).error(), &["2 | password: hunter2: x", "^^^"]);
    }
    for private in ["render s.yaml", "merge sealed.yaml", "render manifest.yaml"] {
        let message = valfold_in(&folder, private).error();
        assert!(message.contains(".yaml:") && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn colour_is_for_a_terminal_without_no_color() {
    let folder = Scratch::with(&[("m.yaml", &stack("web", "layers: [{values: {a: \"\\e[2J\"}}]"))]);
    let on_terminal = |no_color: &str| {
        let mut python = tool("python3");
        python.current_dir(folder.path()).env("TERM", "xterm").env("NO_COLOR", no_color);
        python.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"]).arg(valfold_binary());
        run(python.args(["explain", "m.yaml"]), "").ok()
    };
    let coloured = on_terminal("");
    assert!(coloured.contains("\u{1b}[36ma") && !coloured.contains("\u{1b}[2J"), "{coloured:?}");
    for plain in [on_terminal("1"), valfold_in(&folder, "explain m.yaml").ok()] {
        assert!(plain.contains("a: ") && !plain.contains('\u{1b}'), "{plain:?}");
    }
}

#[test]
fn a_closed_pipe_is_quiet() {
    let folder = Scratch::with(&[("m.yaml", &stack("web", "layers: [{values: {a: 1}}]"))]);
    for arguments in ["explain m.yaml", "diff m.yaml --base-manifests m.yaml", "completion bash"] {
        let mut command = command_in(&folder);
        command
            .args(arguments.split(' '))
            .stdout(std::io::pipe().unwrap().1)
            .stderr(Stdio::piped());
        let output = command.output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{arguments}: {output:?}");
    }
}

#[test]
fn it_runs_as_a_plugin_of_kubectl_and_under_fluxs_name_for_one() {
    let folder = Scratch::with(&[("m.yaml", &stack("web", "layers: [{values: {a: 1}}]"))]);
    for name in ["kubectl-valfold", "flux-valfold"] {
        std::os::unix::fs::symlink(valfold_binary(), folder.join(name)).unwrap();
    }
    let mut kubectl = tool("kubectl");
    kubectl.env("PATH", folder.path()).args([
        "valfold",
        "-n",
        "apps",
        "explain",
        &folder.join("m.yaml"),
    ]);
    assert_contains(&run(&mut kubectl, "").ok(), &["ValueStack/apps/web"]);
    let help = run(isolated(folder.join("flux-valfold").as_ref()).args(["get", "--help"]), "").ok();
    assert_contains(&help, &["Usage: flux valfold get"]);
}

#[test]
fn completions_load_in_bash() {
    let script = valfold(&["completion", "bash"]).ok();
    let ask = "COMP_WORDS=(valfold diff --base-m); COMP_CWORD=2; _valfold valfold --base-m diff; echo $COMPREPLY";
    assert_eq!(run(&mut tool("bash"), &format!("{script}\n{ask}")).ok(), "--base-manifests\n");
}

#[test]
fn the_schema_for_editors_takes_the_examples_and_refuses_a_misspelt_field() {
    let folder = Scratch::with(&[]);
    assert_contains(&valfold_in(&folder, "schemas .").ok(), &["valuelayer_v1alpha1.json"]);
    let schema = std::fs::read(folder.join("valuestack_v1alpha1.json")).unwrap();
    let validator = jsonschema::validator_for(&serde_json::from_slice(&schema).unwrap()).unwrap();
    let examples =
        [manifests("examples/main-job/manifests"), manifests("examples/review/apps")].concat();
    let stacks = Vec::from_iter(examples.iter().filter(|it| it["kind"] == "ValueStack"));
    assert!(stacks.len() == 2 && stacks.iter().all(|stack| validator.is_valid(stack)));
    assert!(validator.is_valid(&yaml(&stack("web", "layers: [{values: {any: {thing: 1}}}]"))));
    assert!(!validator.is_valid(&yaml(&stack("web", "layers: [{GIT, valueFiles: [a.yaml]}]"))));
}

#[test]
fn a_failure_that_many_stacks_share_is_told_once() {
    let stacks: String = (0..50).map(|number| stack_of(&format!("s{number}"), "a.yaml")).collect();
    let message = valfold_in(&Scratch::with(&[("m.yaml", &stacks)]), "explain m.yaml").error();
    assert_contains(&message, &["s0 and 49 other stacks", "--source repo=DIR"]);
    assert_eq!(message.lines().count(), 1);
}

#[test]
fn a_failure_in_a_template_shows_its_line() {
    let manifest = stack("web", "layers: [{GIT, template: true}]");
    let folder = Scratch::with(&[("m.yaml", &manifest), ("values.yaml", "a: 1\nb: {{ vars.b }}")]);
    let message = valfold_in(&folder, "render m.yaml --source=repo=.").error();
    assert_contains(&message, &["values.yaml:2", "2 | b: {{ vars.b }}"]);
}
