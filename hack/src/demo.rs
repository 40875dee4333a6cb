//! `hack/demo`: a small fleet on a real API server, through three commits and a halted rollout.

#[path = "../../tests/harness/mod.rs"]
mod harness;

use clap::Parser;
use harness::{
    Cluster, Namespace, Options, REQUESTED_AT, Source, condition, is_ready, json, repo_path, text,
    until,
};

const APPS: [&str; 3] = ["podinfo", "redis", "shop"];
const EDITED: &str = "prod/podinfo.yaml";

/// Shows valfold at work on a control plane of its own, then removes it.
#[derive(Parser)]
#[command(name = "hack/demo", bin_name = "hack/demo")]
struct Arguments {
    /// Leave everything running until Ctrl-C, and print the kubeconfig
    #[arg(long)]
    keep: bool,
}

fn main() {
    let arguments = Arguments::parse();
    println!(
        "Starting etcd, kube-apiserver and valfold on loopback. Stand-ins play Flux's source-controller and helm-controller."
    );
    let cluster = Cluster::start(Options::default());
    let ns = cluster.namespace_named("apps");
    let mut launch = ns.launch(&[]);
    // Stacks that are applied by hand under --keep carry no shard label.
    launch.flags.retain(|flag| !flag.starts_with("--watch-label-selector"));
    let controller = launch.spawn();
    controller.until_ready();

    println!(
        "\n== A fleet: {}, with values from three repositories and a ConfigMap",
        APPS.join(", ")
    );
    let environments = deploy_fleet(&ns);
    show_podinfo(&ns);

    let podinfo = ns.object("ValueStack", "podinfo");
    let commit = |title: &str, content: &str, noticed: &dyn Fn() -> bool| {
        println!(
            "\n== {title}\n{EDITED} in the repository `environments` becomes:\n{}",
            indented(content)
        );
        let writes = controller.writes_during(|| {
            environments.commit(&[(EDITED, content)]);
            until("valfold to notice the commit", noticed);
        });
        println!(
            "What that made valfold write for the whole fleet, from the API server's audit log:"
        );
        println!(
            "{}",
            indented(&if writes.is_empty() { "nothing".into() } else { writes.join("\n") })
        );
        show_podinfo(&ns);
    };
    commit("Commit 1: a real change", "replicaCount: 5\nlogLevel: info\n", &|| {
        podinfo.values()["replicaCount"] == 5
    });
    let downloads = environments.downloads();
    commit("Commit 2: a comment", "# For the launch.\nreplicaCount: 5\nlogLevel: info\n", &|| {
        environments.downloads() > downloads
    });
    commit(
        "Commit 3: a broken file",
        "# For the launch.\nreplicaCount: 5\n  logLevel: info\n",
        &|| !is_ready(&podinfo.get()),
    );

    environments.commit(&[(EDITED, "replicaCount: 5\nlogLevel: info\n")]);
    podinfo.until_ready();
    show_halt(&ns);

    if arguments.keep {
        println!("\nStill running; Ctrl-C removes everything. In another shell:");
        println!(
            "  export KUBECONFIG={}\n  kubectl --namespace apps get valuestacks",
            cluster.kubeconfig()
        );
        println!("  valfold get --namespace apps --artifact-hosts=127.0.0.1");
        loop {
            std::thread::park();
        }
    }
    println!("\nCleaning up.");
}

/// Gives every app one shared layer, and then breaks that.
fn show_halt(ns: &Namespace) {
    println!(
        "\n== A rollout: podinfo is the canary, and a shared ConfigMap gets a value that Helm refuses"
    );
    let share =
        |storage: &str| ns.config_map("shared", &[("values.yaml", &format!("storage: {storage}"))]);
    let upgrade = |app: &str, storage: &str, error| {
        let (stack, release) = (ns.object("ValueStack", app), ns.object("HelmRelease", app));
        until("the new value", || stack.values()["storage"] == storage);
        stack.until_signalled(&release);
        release.finish_upgrade(error);
    };
    share("10Gi");
    for app in APPS {
        let stack = ns.object("ValueStack", app);
        let mut layers = stack.get()["spec"]["layers"].take();
        layers
            .as_array_mut()
            .unwrap()
            .push(json!({"sourceRef": {"kind": "ConfigMap", "name": "shared"}}));
        let tier = if app == "podinfo" { "canary" } else { "prod" };
        stack.patch(json!({"metadata": {"labels": {"tier": tier}}, "spec": {"layers": layers}}));
        upgrade(app, "10Gi", None);
    }
    let policy =
        ns.apply(&std::fs::read_to_string(repo_path("examples/rollouts/canary.yaml")).unwrap());
    policy.until_ready();

    share("10 GB");
    upgrade("podinfo", "10 GB", Some("Helm upgrade failed: \"10 GB\" is no quantity"));
    policy.until("the halt", |it| it["status"]["phase"] == "Halted");
    println!("$ valfold rollout status\n{}", indented(&ns.valfold(&["rollout", "status"]).stdout));
    for app in APPS {
        println!("{app} has storage: {}", text(&ns.object("ValueStack", app).values()["storage"]));
    }
}

/// Returns the repository `environments`.
fn deploy_fleet(ns: &Namespace) -> Source {
    let [_, environments] = ["platform", "environments"].map(|name| {
        let source = ns.source("GitRepository", name);
        source.stage_folder(&format!("examples/main-job/{name}"));
        source.stage_folder(&format!("examples/fleet/{name}"));
        source.commit(&[]);
        source
    });
    ns.git_from("examples/main-job/clusters");
    ns.apply_folder("examples/main-job/manifests");
    ns.apply_folder("examples/fleet/manifests");
    for app in APPS {
        let stack = ns.object("ValueStack", app);
        stack.until_ready();
        stack.until_signalled(&ns.object("HelmRelease", app));
    }
    environments
}

fn show_podinfo(ns: &Namespace) {
    let stack = ns.object("ValueStack", "podinfo");
    let object = stack.get();
    let [status, reason, message] =
        ["status", "reason", "message"].map(|field| text(&condition(&object, "Ready")[field]));
    let token = ns.object("HelmRelease", "podinfo").annotation(REQUESTED_AT).unwrap_or_default();
    println!("ValueStack podinfo: Ready={status}, {reason}\n{}", indented(message));
    println!("Secret podinfo-values:\n{}", indented(&stack.output_text()));
    println!("HelmRelease podinfo:\n    {REQUESTED_AT}: {token}");
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("    {line}")).collect::<Vec<_>>().join("\n")
}
