//! Whatever one object costs, it alone pays.

use crate::harness::costly::*;
use crate::harness::*;

const SMALL_LIMITS: [&str; 2] = ["--render-timeout=1s", "--memory-limit=256Mi"];

fn assert_bystander_is_published(ns: &Namespace, name: &str) {
    ns.stack_of(name, template("{{ stack.name }}")).until_values(json!({"a": name}));
}

fn deaths(controller: &Controller) -> usize {
    controller.logs().matches("a worker died").count()
}

#[test]
fn a_costly_program_fails_its_stack_and_the_command_line_says_the_same() {
    let ns = Cluster::shared().namespace();
    let controller = ns.controller(&SMALL_LIMITS);
    for (name, spec, flag) in [
        ("deep", deepening_variables(), "--max-depth"),
        ("large", huge_string(), "--memory-limit"),
        ("slow", endless_comparison(), "--render-timeout"),
    ] {
        let message = ns.stack_of(name, spec.clone()).until_failed("LimitExceeded");
        assert_contains(&message, &[flag]);
        let folder = Scratch::with(&[("stack.yaml", &ns.stack_manifest(name, spec).to_string())]);
        let offline =
            valfold(&[&["render", &folder.join("stack.yaml")], &SMALL_LIMITS[..]].concat());
        assert_contains(&offline.error(), &[flag]);
    }
    assert_bystander_is_published(&ns, "bystander");

    // Only a change is worth another worker.
    let (before, stack) = (deaths(&controller), ns.object("ValueStack", "large"));
    stack.reconcile();
    assert_eq!((before, deaths(&controller)), (2, 2));
    assert_bystander_is_published(&ns, "large");
}

#[test]
fn a_costly_schema_query_template_file_or_set_fails_alone() {
    let ns = Cluster::shared().namespace();
    crate::jobs::grant(&ns, "{apiGroups: [''], resources: [configmaps], verbs: ['*']}");
    let _controller = ns.controller(&SMALL_LIMITS);
    let _git = ns.git("repo", &[("long.yaml", &long_template(7_900_000))]);
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "<< (['x'*1000000]*10000) ~ '' >>"}});
    let set = json!({"matrix": [{"name": "row", "list": ["a"]}], "resources": [object]});
    let all = [
        ns.stack_of("schema", ns.many_patterns()),
        ns.stack_of("query", ns.slow_query()),
        ns.stack_of("long", from_git("repo", &["long.yaml"], true)),
        ns.apply_json(json!({"apiVersion": "valfold.dev/v1alpha1", "kind": "ValueStackSet", "metadata": {"name": "set"}, "spec": set})),
    ];
    for object in all {
        assert_contains(&object.until_failed("LimitExceeded"), &["rendering takes more than"]);
    }
    assert_bystander_is_published(&ns, "bystander");
}

#[test]
fn endless_renders_block_no_neighbour_and_end_with_their_stack_or_their_parent() {
    let ns = Cluster::shared().namespace();
    let controller = ns.controller(&["--render-timeout=1h", "--concurrent=2"]);
    let names = ["a", "b", "c", "d", "e"];
    let stacks = names.map(|name| ns.stack_of(name, endless_comparison()));
    until("its slow seats to be taken", || controller.workers().len() >= 2);
    assert_bystander_is_published(&ns, "bystander");

    stacks.iter().for_each(Object::delete);
    until("only the bystander's worker to be left", || controller.workers().len() <= 1);

    ns.stack_of("last", endless_comparison());
    assert_bystander_is_published(&ns, "another");
    let workers = controller.workers();
    assert!(!workers.is_empty());
    controller.kill();
    until("the workers to end", || {
        workers.iter().all(|pid| process_figure(*pid, "VmRSS").is_none())
    });
}

#[test]
fn a_worker_can_open_nothing() {
    let ns = Cluster::shared().namespace();
    let controller = ns.controller(&[]);
    ns.stack("plain", "layers: [{values: {a: 1}}]").until_ready();
    assert_eq!(controller.workers(), [0; 0]);

    assert_bystander_is_published(&ns, "templated");
    let limits =
        std::fs::read_to_string(format!("/proc/{}/limits", controller.workers()[0])).unwrap();
    let limits = limits.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_contains(&limits, &["Max open files 0 0", "Max core file size 0 0"]);
}

#[test]
fn globs_that_would_try_too_many_paths_are_refused() {
    let app = App::published(&[]);
    (0..1000).for_each(|number| app.git.stage(&format!("d/{number}.txt"), b""));
    app.git.commit(&[]);
    let stack = app.ns.stack_of("globs", many_globs("repo"));
    assert_contains(&stack.until_failed("LimitExceeded"), &["start each with a directory"]);
    app.scale(2);
}

#[test]
fn a_render_that_outgrows_a_small_worker_gets_a_large_one() {
    let ns = Cluster::shared().namespace();
    let controller = ns.controller(&["--template-fuel=100000000"]);
    let stack = ns.stack_of("large", template("{{ ((['x'*1000000]*50) ~ '') | length > 0 }}"));
    stack.until_values(json!({"a": true}));
    assert_eq!(deaths(&controller), 0);
    assert_contains(
        &ns.stack_of("nodes", many_nodes(990)).until_failed("LimitExceeded"),
        &["1 MiB"],
    );
}

#[test]
fn large_downloads_take_turns_and_all_arrive() {
    let ns = Cluster::shared().namespace();
    let _controller = ns.controller(&["--memory-limit=64Mi"]);
    let text = format!("a: 1\n#{}", "x".repeat(6 << 20));
    let all = ["a", "b", "c", "d"].map(|name| {
        (
            ns.git(name, &[("values.yaml", &text)]),
            ns.stack_of(name, from_git(name, &["values.yaml"], false)),
        )
    });
    all.iter().for_each(|(_, stack)| stack.until_values(json!({"a": 1})));
}

#[test]
fn downloads_that_one_namespace_sits_on_leave_room_for_another() {
    let busy = Cluster::shared().namespace();
    let calm = busy.sibling("calm");
    let flags = ["--memory-limit=128Mi", "--render-timeout=1h", "--download-timeout=1h"];
    let controller = busy.controller(&flags);
    let text = format!("a: 1\n#{}", "x".repeat(5 << 20));
    let _held = ["a", "b", "c", "d", "e", "f", "g", "h"].map(|name| {
        let mut spec = from_git(name, &["values.yaml"], false);
        spec["variables"] = endless_comparison()["layers"].take();
        (busy.git(name, &[("values.yaml", &text)]), busy.stack_of(name, spec))
    });
    until("its slow seats to be taken", || controller.workers().len() >= 2);

    let _git = calm.git("repo", &[("values.yaml", &text)]);
    let stack = calm.stack_of("web", from_git("repo", &["values.yaml"], false));
    stack.until_values(json!({"a": 1}));
}

#[test]
fn large_specs_past_their_namespaces_share_fail_alone_and_recover_when_there_is_room() {
    let ns = Cluster::shared().namespace();
    let calm = ns.sibling("calm");
    // The share holds two of these.
    let _controller = ns.controller(&["--memory-limit=16Mi"]);
    let large = json!({"layers": [{"values": format!("a: 1\n#{}", "x".repeat(280_000))}]});
    let published = ["a", "b"].map(|name| ns.stack_of(name, large.clone()));
    published.iter().for_each(|stack| stack.until_values(json!({"a": 1})));
    let grown = ns.stack("grown", "layers: [{values: {a: 0}}]");
    grown.until_values(json!({"a": 0}));

    ns.stack_of("grown", large.clone());
    assert_contains(&grown.until_failed("LimitExceeded"), &["large objects", "--memory-limit"]);
    assert_eq!(grown.output().data("values.yaml"), "a: 0\n");
    assert_bystander_is_published(&ns, "bystander");
    let modest = json!({"layers": [{"values": format!("a: 1\n#{}", "x".repeat(80_000))}]});
    calm.stack_of("web", modest).until_values(json!({"a": 1}));

    published[0].delete();
    grown.until_values(json!({"a": 1}));
}

#[test]
fn a_worker_that_has_seen_a_secret_serves_no_other_namespace() {
    let ns = Cluster::shared().namespace();
    let other = ns.sibling("other");
    let controller = ns.controller(&[]);
    ns.secret("db", &[("values.yaml", "a: {{ 1 }}")]);
    let layer = "{sourceRef: {kind: Secret, name: db}, template: true}";
    ns.stack("web", &format!("layers: [{layer}]")).until_values(json!({"a": 1}));
    let first = controller.workers();
    assert_eq!(first.len(), 1);

    assert_bystander_is_published(&other, "web");
    until("that worker to end", || !controller.workers().contains(&first[0]));
}

#[test]
fn a_set_whose_rows_do_not_fit_its_namespaces_share_writes_nothing() {
    let ns = Cluster::shared().namespace();
    crate::jobs::grant(&ns, "{apiGroups: [''], resources: [configmaps], verbs: ['*']}");
    let _controller = ns.controller(&["--memory-limit=16Mi"]);
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "row-<< row >>"}, "data": {"a": "x".repeat(500_000)}});
    let spec =
        json!({"matrix": [{"name": "row", "list": Vec::from_iter(0..12)}], "resources": [object]});
    let set = ns.apply_json(json!({"apiVersion": "valfold.dev/v1alpha1", "kind": "ValueStackSet", "metadata": {"name": "set"}, "spec": spec}));
    assert_contains(&set.until_failed("ApiFailed"), &["--memory-limit"]);
    assert!(ns.list("ConfigMap").iter().all(|it| it["metadata"]["name"] != "row-0"));
    assert_bystander_is_published(&ns, "bystander");
}

#[test]
fn a_short_spec_cannot_compute_megabytes_of_paths() {
    let app = App::published(&[]);
    let layer = |number| {
        let paths = format!(
            "{{{{ range(1000) | map('string') | map('indent', 4000, true) | map('replace', ' ', '{number}') | list }}}}"
        );
        from_git("repo", &[&paths], false)["layers"][0].take()
    };
    let stack = app.ns.stack_of("paths", json!({"layers": [layer(1), layer(2)]}));
    assert_contains(&stack.until_failed("LimitExceeded"), &["computed paths"]);
}

#[test]
fn a_set_opens_only_the_files_whose_content_it_uses() {
    let ns = Cluster::shared().namespace();
    crate::jobs::grant(&ns, "{apiGroups: [''], resources: [configmaps], verbs: ['*']}");
    let _controller = ns.controller(&[]);
    let _git = ns.git("repo", &[("apps/web.yaml", "broken: [")]);
    let set = |data: &str| {
        ns.apply(&format!(
            "{{apiVersion: valfold.dev/v1alpha1, kind: ValueStackSet, metadata: {{name: apps}}, spec: {{
              matrix: [{{name: app, files: {{sourceRef: {{kind: GitRepository, name: repo}}, paths: [apps]}}}}],
              resources: [{{apiVersion: v1, kind: ConfigMap, metadata: {{name: '<< app.name >>'}}, data: {{app: '{data}'}}}}]}}}}"
        ))
    };
    set("<< app.path >>").until_ready();
    assert_eq!(ns.object("ConfigMap", "web").data("app"), "apps/web.yaml");
    let failing = set("<< app | tojson >>").until_condition("Ready", "False");
    assert_contains(text(&failing["message"]), &["apps/web.yaml:"]);
}

/// `VALFOLD_COSTLY_SPECS=500` makes a longer search.
#[test]
fn generated_costly_specs_each_get_a_verdict_from_a_controller_that_stays_small() {
    let count = std::env::var("VALFOLD_COSTLY_SPECS").map_or(8, |count| count.parse().unwrap());
    let ns = Cluster::shared().namespace();
    let controller = ns.controller(&SMALL_LIMITS);
    for seed in 0..count {
        let stack = ns.stack_of("costly", generated(&mut fastrand::Rng::with_seed(seed)));
        stack.until(&format!("a verdict on seed {seed}"), |it| {
            let ready = condition(it, "Ready");
            ready["observedGeneration"] == it["metadata"]["generation"]
                && ready["status"] != "Unknown"
        });
        let peak = process_figure(controller.pid(), "VmHWM").unwrap() >> 10;
        assert!(peak < 160, "{peak} MiB after seed {seed}");
    }
    assert_bystander_is_published(&ns, "bystander");
    assert!(!controller.logs().contains("Panicked"), "{}", controller.logs());
}

/// Layers of things that multiply: expressions, aliases, padded lists and long paths.
fn generated(random: &mut fastrand::Rng) -> Value {
    const STEPS: [&str; 16] = [
        "[X]*N",
        "(X ~ '')*N",
        "[X, X]",
        "{'a': X, 'b': X}",
        "X | tojson",
        "X | toyaml | fromyaml",
        "[X]*N | unique | list",
        "([X]*N) | sort",
        "X == X",
        "([X]*N) | join",
        "range(N) | list",
        "(X ~ '') | replace('', 'x'*N)",
        "(X ~ '') | indent(N)",
        "([X]*N) | batch(N, 1) | list",
        "([X]*N) | slice(N) | list",
        "(X ~ '') | b64encode",
    ];
    let layer = |random: &mut fastrand::Rng| {
        let size = 10usize.pow(random.u32(0..7));
        let mut expression = "vars.a".to_owned();
        for _ in 0..random.usize(1..4) {
            let step = random.choice(STEPS).unwrap().replace('N', &size.to_string());
            expression = format!("({})", step.replace('X', &expression));
        }
        match random.u8(..5) {
            0 => many_nodes(random.usize(2..1000))["layers"][0].take(),
            1 => {
                json!({"values": 1, "targetPath": format!("b{size}[999]{}", ".a".repeat(random.usize(..190)))})
            }
            _ => json!({"template": true, "values": {"a": format!("{{{{ {expression} }}}}")}}),
        }
    };
    let mut variables = vec![json!({"values": {"a": "x"}})];
    variables.extend(vec![layer(random); random.usize(..4).pow(4)]);
    json!({"variables": variables, "layers": vec![layer(random); random.usize(1..4).pow(4)]})
}
