//! The jobs of the guide, each run from its folder of `examples/`.

mod argo_cd;
mod chains;
mod cluster_facts;
mod config_file;
mod drop_ins;
mod lists;
mod main_job;
mod triggers;
mod variables;

use crate::harness::*;
use crate::project::docs::assert_quotes;

pub const SHARE_WITH: &str = "valfold.dev/share-with";

/// A folder of `examples/`, which has a page of the same name in the guide.
pub struct Job(pub &'static str);

impl Job {
    pub fn path(&self, relative: &str) -> String {
        repo_path(&format!("examples/{}/{relative}", self.0)).display().to_string()
    }

    pub fn read(&self, relative: &str) -> String {
        std::fs::read_to_string(self.path(relative)).unwrap()
    }

    /// Applies its manifests. Each namespace that they name becomes a sibling of `root`.
    pub fn deploy(&self, root: &Namespace) {
        for mut manifest in manifests(&format!("examples/{}/manifests", self.0)) {
            let ns = root.sibling(text(&manifest["metadata"]["namespace"]));
            relocate(&mut manifest, &root.name);
            ns.apply_json(manifest);
        }
    }

    /// What `valfold render` makes of its manifests, with each source's name and folder.
    pub fn render(&self, sources: &[(&str, &str)]) -> String {
        let mut command = isolated(&valfold_binary());
        command.args(["render", "--secrets=show", &self.path("manifests")]);
        command.args(sources.iter().map(|(name, at)| format!("--source={name}={}", self.path(at))));
        run(&mut command, "").ok()
    }

    #[track_caller]
    pub fn assert_guide_quotes(&self, files: &[&str], outputs: &[&str]) {
        let files = files.iter().map(|file| self.read(file));
        let outputs = outputs.iter().map(ToString::to_string);
        assert_quotes(&format!("docs/guide/{}.md", self.0), files.chain(outputs));
    }
}

fn relocate(value: &mut Value, prefix: &str) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| relocate(item, prefix)),
        Value::Object(fields) => {
            for (key, field) in fields {
                if key == "namespace" || key == SHARE_WITH {
                    *field = format!("{prefix}-{}", text(field)).into();
                }
                relocate(field, prefix);
            }
        }
        _ => {}
    }
}

pub fn set_values(config_map: &Object, values: &str) {
    config_map.patch(json!({"data": {"values.yaml": values}}));
}

/// Lets the namespace's default account do what `rule` says.
pub fn grant(ns: &Namespace, rule: &str) -> Object {
    ns.apply(&format!(
        "{{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {{name: granted}}, rules: [{rule}]}}\n---\n\
         {{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {{name: granted}}, \
         roleRef: {{kind: Role, name: granted}}, subjects: [{{kind: ServiceAccount, name: default}}]}}"
    ))
}

/// Everything but Secrets that a person could look at.
pub fn visible(ns: &Namespace, controller: &Controller) -> String {
    let objects = json!(["ValueStack", "Event", "Deployment"].map(|kind| ns.list(kind)));
    format!("{objects}{}{}", controller.logs(), controller.metrics())
}

/// Restarts the controller, which must then write nothing.
#[track_caller]
pub fn assert_quiet_restart(controller: &mut Controller) {
    let before = controller.barrier().len();
    controller.restart();
    let writes: Vec<_> = controller.barrier()[before..].iter().map(Request::to_string).collect();
    assert_eq!(writes, [""; 0]);
}
