//! A short way to write a fleet's repository, and commits to it.
//!
//! A commit is a YAML map. Each entry replaces the earlier one of that key, and null removes it.
//!
//! | Key | Value |
//! |---|---|
//! | `values/prod.yaml` | That file's content |
//! | `apps/HelmRelease/web` | The spec of an object in the folder `apps`; see [`Layout::manifest`] for the defaults |
//! | `apps/ValueLayer/other*60` | The same, for sixty objects |
//! | `Kustomization/apps` | The spec of an object that is applied by hand, after the push |

use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::super::namespace::SHARD_LABEL;
use super::super::object::{Object, annotation, condition, is_ready};
use super::super::text::{text, yaml};
use super::super::wait::eventually;
use super::Tenant;
use super::site::chart_files;

pub struct Layout {
    tenant: Tenant,
    commits: AtomicUsize,
}

impl Layout {
    /// Makes the first commit, and waits until it is installed.
    #[track_caller]
    pub fn new(first_commit: &str) -> Self {
        Self::of(Tenant::new(), first_commit)
    }

    #[track_caller]
    pub fn of(tenant: Tenant, first_commit: &str) -> Self {
        let layout = Self { tenant, commits: AtomicUsize::default() };
        layout.commit(first_commit);
        layout.until_at_rest();
        layout
    }

    /// Returns the revision once the GitRepository `fleet` has it. `$NAMESPACE` stands for the tenant's.
    #[track_caller]
    pub fn commit(&self, entries: &str) -> String {
        let entries = yaml(&entries.replace("$NAMESPACE", &self.ns.name));
        // The count makes a commit even where nothing else differs.
        let count = self.commits.fetch_add(1, Ordering::Relaxed);
        let (mut files, mut by_hand) = (vec![("count".to_owned(), count.to_string())], Vec::new());
        for (key, value) in entries.as_object().unwrap() {
            let path = if key.contains('.') { key.clone() } else { format!("{key}.yaml") };
            match key.split('/').collect::<Vec<_>>()[..] {
                _ if value.is_null() => std::fs::remove_file(self.path(&path)).unwrap(),
                _ if key.contains('.') => {
                    files
                        .push((path, value.as_str().map_or_else(|| value.to_string(), Into::into)));
                }
                [folder, "Chart", _] => files.extend(
                    chart_files(text(value)).map(|(name, text)| (format!("{folder}/{name}"), text)),
                ),
                [_, kind, name] => files.push((path, self.manifests(kind, name, value))),
                [kind, name] => by_hand.push(self.manifest(kind, name, value)),
                _ => panic!("{key} is neither a file nor an object"),
            }
        }
        let revision = self.push(&Vec::from_iter(files.iter().map(|(a, b)| (&**a, &**b))));
        for manifest in by_hand {
            self.ns.apply_json(manifest);
        }
        revision
    }

    fn manifests(&self, kind: &str, name: &str, spec: &Value) -> String {
        let names = match name.split_once('*') {
            Some((name, count)) => {
                (0..count.parse().unwrap()).map(|n: usize| format!("{name}-{n}")).collect()
            }
            None => vec![name.to_owned()],
        };
        names.iter().map(|name| format!("---\n{}\n", self.manifest(kind, name, spec))).collect()
    }

    /// - A Kustomization applies the folder of its name, from `fleet`.
    /// - A HelmRelease runs `version` of the chart `app`, on the output of the stack of its name.
    /// - A stack's layer may be a file of `fleet`, with `?` if it is optional, or `ConfigMap/name`.
    /// - `labels` in a spec go into the metadata.
    /// - A ConfigMap or a Secret is given by its values.
    /// - `Variables` is a ConfigMap that is given by its keys.
    /// - A GitRepository is the tenant's repository, and an OCIRepository the chart `app`.
    fn manifest(&self, kind: &str, name: &str, given: &Value) -> Value {
        let fleet = json!({"kind": "GitRepository", "name": "fleet"});
        let mut given = given.clone();
        let (api_version, mut spec) = match kind {
            "ConfigMap" | "Secret" => {
                let values = given.to_string();
                let values = if kind == "Secret" { BASE64_STANDARD.encode(values) } else { values };
                return json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "data": {"values.yaml": values}});
            }
            "Kustomization" => (
                "kustomize.toolkit.fluxcd.io/v1",
                json!({
                    "interval": "1h", "retryInterval": "2s", "prune": true, "path": name, "sourceRef": fleet,
                    "targetNamespace": self.ns.name, "commonMetadata": {"labels": {SHARD_LABEL: self.ns.shard}},
                }),
            ),
            "HelmRelease" => {
                let mut spec = json!({
                    "interval": "1h", "maxHistory": 0, "valuesFrom": [{"kind": "Secret", "name": format!("{name}-values")}],
                });
                if let Some(version) = given.as_object_mut().unwrap().remove("version") {
                    let charts = json!({"kind": "HelmRepository", "name": "charts"});
                    spec["chart"] =
                        json!({"spec": {"chart": "app", "version": version, "sourceRef": charts}});
                }
                ("helm.toolkit.fluxcd.io/v2", spec)
            }
            "ValueStack" => {
                for layer in given["layers"].as_array_mut().unwrap() {
                    let Some(short) = layer.as_str() else { continue };
                    *layer = match short.split_once('/') {
                        Some((kind @ ("ConfigMap" | "Secret"), name)) => {
                            json!({"sourceRef": {"kind": kind, "name": name}})
                        }
                        _ => {
                            json!({"sourceRef": fleet, "valuesFiles": [short.trim_end_matches('?')], "optional": short.ends_with('?')})
                        }
                    };
                }
                ("valfold.dev/v1alpha1", json!({}))
            }
            "Variables" => {
                return json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": given});
            }
            "ValueLayer" | "RolloutPolicy" => ("valfold.dev/v1alpha1", json!({})),
            "GitRepository" => (
                "source.toolkit.fluxcd.io/v1",
                self.object("GitRepository/fleet").get()["spec"].take(),
            ),
            "OCIRepository" => (
                "source.toolkit.fluxcd.io/v1",
                json!({
                    "interval": "1h", "insecure": true, "url": self.chart_in_registry(),
                    "layerSelector": {"mediaType": "application/vnd.cncf.helm.chart.content.v1.tar+gzip", "operation": "copy"},
                }),
            ),
            "ArtifactGenerator" => (
                "source.extensions.fluxcd.io/v1beta1",
                json!({
                    "sources": [{"alias": "fleet", "kind": "GitRepository", "name": "fleet"}],
                }),
            ),
            _ => panic!("a layout has no {kind}"),
        };
        let mut metadata = json!({"name": name});
        if let Some(labels) = given.as_object_mut().unwrap().remove("labels") {
            metadata["labels"] = labels;
        }
        spec.as_object_mut().unwrap().append(given.as_object_mut().unwrap());
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
    }

    /// A handle on `Kind/name`.
    pub fn object(&self, kind_and_name: &str) -> Object {
        let (kind, name) = kind_and_name.split_once('/').unwrap();
        self.ns.object(kind, name)
    }

    /// Says what is not ready, has not applied its source's revision, or is held or paused.
    pub fn check_at_rest(&self) -> Result<(), String> {
        for kind in ["Kustomization", "HelmRelease", "ValueStack"] {
            for object in self.ns.list(kind) {
                let is_behind = || {
                    let source = &object["spec"]["sourceRef"];
                    let source = self.ns.object(text(&source["kind"]), text(&source["name"]));
                    let source = source.try_get().unwrap_or_default();
                    object["status"]["lastAppliedRevision"]
                        != source["status"]["artifact"]["revision"]
                };
                let is_busy = ["Held", "Reconciling"]
                    .iter()
                    .any(|it| condition(&object, it)["status"] == "True");
                if object["spec"]["suspend"] != true
                    && (!is_ready(&object)
                        || is_busy
                        || is_paused(&object)
                        || kind == "Kustomization" && is_behind())
                {
                    return Err(format!(
                        "{kind}/{} is not at rest",
                        text(&object["metadata"]["name"])
                    ));
                }
            }
        }
        Ok(())
    }

    #[track_caller]
    pub fn until_at_rest(&self) {
        self.until("rest", || self.check_at_rest());
    }

    /// Waits like [`eventually`], and shows every object's state if it gives up.
    #[track_caller]
    pub fn until(&self, what: &str, check: impl Fn() -> Result<(), String>) {
        let _explains = ExplainsPanic(self);
        eventually(what, check);
    }

    /// Waits for rest with the last of `expected` running, without a nudge. Then each stack and the release
    /// look once more, after which its revisions must be exactly `expected`: YAML, `[[version, values], …]`.
    #[track_caller]
    pub fn assert_revisions(&self, release: &str, expected: &str) {
        let expected = yaml(expected);
        self.until("the last revision", || {
            self.check_runs(release, expected.as_array().unwrap().last().unwrap())
        });
        self.until_at_rest();
        self.assert_revisions_now(release, &expected.to_string());
    }

    /// The same, for a layout that does not come to rest.
    #[track_caller]
    pub fn assert_revisions_now(&self, release: &str, expected: &str) {
        let _explains = ExplainsPanic(self);
        self.look_again(release);
        assert_eq!(self.helm_revisions(release).to_string(), yaml(expected).to_string());
    }

    /// Once this returns, whatever valfold and helm-controller were about to do to the release is done.
    pub fn look_again(&self, release: &str) {
        for stack in self.ns.list("ValueStack").iter().filter(|it| it["spec"]["suspend"] != true) {
            self.ns.object("ValueStack", text(&stack["metadata"]["name"])).reconcile();
        }
        self.ns.object("HelmRelease", release).reconcile();
    }

    pub fn check_runs(&self, release: &str, expected: &Value) -> Result<(), String> {
        let revisions = self.helm_revisions(release);
        let runs = revisions.as_array().unwrap().last() == Some(expected);
        runs.then_some(())
            .ok_or_else(|| format!("{release} should run {expected}, and has had {revisions}"))
    }

    /// A few lines about each object that takes part in a release.
    pub fn describe(&self) -> String {
        let mut lines = String::new();
        for kind in
            ["GitRepository", "ExternalArtifact", "Kustomization", "ValueStack", "HelmRelease"]
        {
            for object in self.ns.list(kind).iter().filter(|it| it["spec"]["suspend"] != true) {
                let (name, generation) =
                    (&object["metadata"]["name"], &object["metadata"]["generation"]);
                let paused = annotation(object, PAUSED).unwrap_or_default();
                lines += &format!("{kind}/{} generation {generation} {paused}\n", text(name));
                for it in object["status"]["conditions"].as_array().into_iter().flatten() {
                    let [kind, status, reason, message] =
                        ["type", "status", "reason", "message"].map(|key| text(&it[key]));
                    lines += &format!("    {kind}={status} {reason}: {message:.300}\n");
                }
            }
        }
        lines
    }
}

impl Drop for Layout {
    /// The API server tries every webhook's conditions on every write of the tenants that follow.
    fn drop(&mut self) {
        self.ns.api().delete(&self.ns.webhook().path);
    }
}

impl std::ops::Deref for Layout {
    type Target = Tenant;

    fn deref(&self) -> &Tenant {
        &self.tenant
    }
}

impl std::ops::DerefMut for Layout {
    fn deref_mut(&mut self) -> &mut Tenant {
        &mut self.tenant
    }
}

const PAUSED: &str = "valfold.dev/paused";

/// Whether either half of a pause is on the release.
pub fn is_paused(release: &Value) -> bool {
    let mut dependencies = release["spec"]["dependsOn"].as_array().into_iter().flatten();
    dependencies.any(|it| it["name"] == "valfold-pause") || annotation(release, PAUSED).is_some()
}

struct ExplainsPanic<'a>(&'a Layout);

impl Drop for ExplainsPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}{}", self.0.describe(), self.0.controller.logs());
        }
    }
}
