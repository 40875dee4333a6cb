//! `--source` gives the files of the artifact that source-controller builds from the same commit.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;

/// Each file of `paths` sets its own path as a key.
fn push(tenant: &Tenant, paths: &[String], others: &[(String, String)]) {
    let files = paths.iter().map(|path| (path.clone(), json!({path: true}).to_string()));
    let files = Vec::from_iter(files.chain(others.iter().cloned()));
    tenant.push(&Vec::from_iter(files.iter().map(|(path, text)| (path.as_str(), text.as_str()))));
}

fn root(tenant: &Tenant) -> String {
    tenant.git(&["rev-parse", "--show-toplevel"]).trim().to_owned()
}

fn url(tenant: &Tenant) -> String {
    text(&tenant.ns.object("GitRepository", "fleet").get()["spec"]["url"]).to_owned()
}

/// Adds another GitRepository for the tenant's repository.
fn source(tenant: &Tenant, name: &str, mut spec: Value) -> Object {
    (spec["url"], spec["interval"]) = (url(tenant).into(), "1h".into());
    spec["ref"] = json!({"branch": "main"});
    tenant.ns.apply_json(json!({
        "apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "GitRepository",
        "metadata": {"name": name}, "spec": spec,
    }))
}

/// Lists the keys that the artifact's files under `directory` set.
fn in_artifact(source: &Object, directory: &str) -> BTreeSet<String> {
    let url = text(&source.until_ready()["status"]["artifact"]["url"]).to_owned();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let bytes = block_on(async { client.get(url).send().await?.bytes().await }).unwrap();
    let mut keys = BTreeSet::new();
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(&*bytes)).entries().unwrap() {
        let entry = entry.unwrap();
        let path = entry.path().unwrap().to_str().unwrap().to_owned();
        if entry.header().entry_type().is_file()
            && path.starts_with(directory)
            && path.ends_with(".yaml")
        {
            let values: serde_json::Map<_, _> = serde_json::from_reader(entry).unwrap();
            keys.extend(values.into_iter().map(|(key, _)| key));
        }
    }
    keys
}

/// Renders the files under `directory`, with the working copy in place of each of `stand_ins`.
fn render(tenant: &Tenant, source: &Object, directory: &str, stand_ins: &[&str]) -> Output {
    let reference = json!({"kind": "GitRepository", "name": source.name()});
    let files = ["**/*.yaml", "**/.*.yaml"].map(|glob| format!("{directory}{glob}"));
    let spec = json!({"suspend": true, "layers": [{"sourceRef": reference, "valuesFiles": files, "optional": true}]});
    tenant.ns.apply_json(tenant.ns.stack_manifest("all", spec));
    let flags =
        Vec::from_iter(stand_ins.iter().map(|it| format!("--source={it}={}", root(tenant))));
    let fixed = ["render", "-o=json", "--max-files=10000", "--artifact-hosts=127.0.0.1"];
    tenant.ns.valfold(&Vec::from_iter(fixed.into_iter().chain(flags.iter().map(String::as_str))))
}

fn keys(output: Output) -> BTreeSet<String> {
    let values: serde_json::Map<_, _> = serde_json::from_str(&output.ok()).unwrap();
    values.into_iter().map(|(key, _)| key).collect()
}

fn random_rules(random: &mut Rng) -> String {
    let names = "a b a b * * ** ** ? a* *.yaml a.yaml b.yaml ?.yaml {a,b} {a,b}.yaml [!a] [!a].yaml \
        [^a] [^a].yaml [a-b] [b-a] [a-] []a] [a [\\]a] \\a a\\ a** **.yaml \\!.yaml é.yaml [à-ü]* . ..";
    let names = Vec::from_iter(names.split(' '));
    let rule = |random: &mut Rng| {
        let parts =
            Vec::from_iter((0..random.usize(1..4)).map(|_| names[random.usize(..names.len())]));
        let start = random.choice(["", "", "", "", "/", "**/", "!", "!", "!/", " ", "#"]).unwrap();
        let end =
            random.choice(["", "", "", "", "/", "/**", "/**/", "//", " ", "\r", "\t"]).unwrap();
        format!("{start}{}{end}\n", parts.join("/"))
    };
    (0..random.usize(1..7)).map(|_| rule(random)).collect()
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn a_seeded_sample_of_ignore_rules_leaves_out_the_same_files() {
    let tenant = Tenant::new();
    let names = "a.yaml b.yaml !.yaml é.yaml {a,b}.yaml a/a.yaml a/b/a.yaml a/a/b/b.yaml b/a/b.yaml \
        b/b.yaml !/b.yaml ab/a.yaml";
    let (mut random, mut paths, mut rules) = (Rng::with_seed(13), Vec::new(), Vec::new());
    for case in 0..300 {
        paths.extend(names.split(' ').map(|name| format!("{case}/{name}")));
        for directory in ["", "a/"] {
            rules.push((format!("{case}/{directory}.sourceignore"), random_rules(&mut random)));
        }
    }
    push(&tenant, &paths, &rules);
    let source = source(&tenant, "ruled", json!({"ignore": "!/1*/a/\n/2?/b"}));

    let real = in_artifact(&source, "");
    let ours = keys(render(&tenant, &source, "", &["ruled"]));
    assert_eq!(Vec::from_iter(real.symmetric_difference(&ours)), [""; 0]);
    assert!((paths.len() / 2..paths.len() * 9 / 10).contains(&real.len()), "{}", real.len());
}

#[test]
#[ignore = "needs FLUX_BIN_DIR"]
fn sparse_checkouts_includes_and_submodules_give_the_same_files() {
    let tenant = Tenant::new();
    let library = format!("{}-library", root(&tenant));
    tenant.git(&["init", "--initial-branch=main", &library]);
    std::fs::write(format!("{library}/l.yaml"), r#"{"library": true}"#).unwrap();
    tenant.git(&["-C", &library, "add", "--all"]);
    tenant.git(&["-C", &library, "commit", "--message=start"]);
    tenant.git(&["submodule", "add", &format!("{}-library", url(&tenant)), "apps/library"]);
    std::os::unix::fs::symlink("../base", format!("{}/apps/linked", root(&tenant))).unwrap();
    let paths = "apps/a.yaml apps/.flux.yaml apps-old/a.yaml apps.yaml base/a.yaml base/b.yaml \
        base/deep/c.yaml hidden.yaml";
    let rules = [(".sourceignore", "hidden.yaml\napps/a.yaml"), ("base/.sourceignore", "/b.yaml")];
    let rules = rules.map(|(path, text)| (path.to_owned(), text.to_owned()));
    push(&tenant, &Vec::from_iter(paths.split(' ').map(str::to_owned)), &rules);

    let include = |from: &str, to: &str| {
        let include = json!({"repository": {"name": "fleet"}, "fromPath": from, "toPath": to});
        json!({"sparseCheckout": ["apps"], "include": [include]})
    };
    for (name, directory, spec) in [
        ("plain", "", json!({})),
        ("recursive", "", json!({"recurseSubmodules": true})),
        ("sparse", "", json!({"sparseCheckout": ["apps"]})),
        ("slash", "", json!({"sparseCheckout": ["./apps/", "base/deep"]})),
        ("both", "", json!({"sparseCheckout": ["apps"], "recurseSubmodules": true})),
        ("whole", "fleet/", include("", "")),
        ("part", "", include("./base/", "/vendor/base")),
        ("moved", "vendor/base/deep/", include("base", "vendor/base")),
        ("file", "", include("base/a.yaml", "apps/a.yaml")),
    ] {
        let source = source(&tenant, name, spec);
        let real = in_artifact(&source, directory);
        assert_eq!(keys(render(&tenant, &source, directory, &[name, "fleet"])), real, "{name}");
        // Without a checkout of its own, the included source is downloaded.
        assert_eq!(keys(render(&tenant, &source, directory, &[name])), real, "{name}");
    }
    for (name, spec, named) in [
        ("absent", json!({"sparseCheckout": ["app"]}), "sparseCheckout"),
        ("from", include("hidden.yaml", "x"), "fromPath"),
        ("onto", include("base", "apps"), "toPath"),
    ] {
        let source = source(&tenant, name, spec);
        source.until("a failure", |it| condition(it, "Ready")["status"] == "False");
        let refusal = render(&tenant, &source, "", &[name, "fleet"]).error();
        assert_contains(&refusal, &["SourceNotReady", named]);
    }
}
