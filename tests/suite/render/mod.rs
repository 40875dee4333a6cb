//! `valfold merge` and `valfold render`, and through them every feature of a layer.

mod checkouts;
mod command;
mod faults;
mod layers;
mod merge;
mod noninterference;
mod properties;
mod reference;
mod secrets;
pub mod sops;
mod substitute;
mod templates;
pub mod values;

use crate::harness::*;

/// In the spec, `GIT` stands for a reference to the checkout.
fn stack(name: &str, spec: &str) -> Value {
    let spec = yaml(&spec.replace("GIT", "sourceRef: {kind: GitRepository, name: repo}"));
    json!({"apiVersion": "valfold.dev/v1alpha1", "kind": "ValueStack", "metadata": {"name": name}, "spec": spec})
}

/// Manifests, and a checkout that stands in for every source named `repo`.
struct Project {
    manifests: Vec<Value>,
    checkout: Scratch,
}

impl Project {
    fn new(files: &[(&str, &str)]) -> Self {
        Self { manifests: Vec::new(), checkout: Scratch::with(files) }
    }

    fn object(mut self, manifest: &str) -> Self {
        let mut manifest = yaml(manifest);
        let is_ours = text(&manifest["kind"]).starts_with("Value");
        let version = if is_ours { "valfold.dev/v1alpha1" } else { "v1" };
        manifest.as_object_mut().unwrap().entry("apiVersion").or_insert(version.into());
        self.manifests.push(manifest);
        self
    }

    fn stack(mut self, name: &str, spec: &str) -> Self {
        self.manifests.push(stack(name, spec));
        self
    }

    fn run(&self, flags: &[&str]) -> Output {
        self.run_with(&[], flags)
    }

    fn run_with(&self, more: &[Value], flags: &[&str]) -> Output {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": ([&self.manifests, more].concat())});
        let source = format!("--source=repo={}", self.checkout.join(""));
        let mut command = std::process::Command::new(valfold_binary());
        run(command.args(["render", "-", &source]).args(flags), &list.to_string())
    }

    /// Renders one more stack, named `web`.
    fn render(&self, spec: &str, flags: &[&str]) -> Output {
        self.run_with(&[stack("web", spec)], &[&["--stack=web"], flags].concat())
    }

    #[track_caller]
    fn values(&self, spec: &str) -> Value {
        yaml(&self.render(spec, &["--secrets=show", "-o=json"]).ok())
    }

    #[track_caller]
    fn refuses(&self, spec: &str, parts: &[&str]) -> String {
        let message = self.render(spec, &["--secrets=show"]).error();
        assert_contains(&message, parts);
        message
    }
}
