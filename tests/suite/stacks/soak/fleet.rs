//! The soak's stacks, the random edits of their inputs, and every result that those really had.

use fastrand::Rng;

use crate::harness::*;

pub const STACKS: usize = 6;
pub const CANARY: &str = "canary-51d0e7";
const BY_HAND: &str = "edited: by hand";

pub struct Member {
    pub stack: Object,
    pub output: Object,
    pub release: Object,
    /// Its optional file in `platform`, which commits rename.
    file: String,
    /// Oldest first.
    results: Vec<Value>,
}

/// Each stack folds two repositories, its own ConfigMap and inline values; every other one a Secret too.
pub struct Fleet {
    ns: Namespace,
    pub platform: Source,
    pub site: Source,
    /// Applies the stacks, from `platform`.
    kustomization: Kustomization,
    pub apps: Vec<Member>,
    /// No value is used twice, so that a result tells its place in time.
    pub edits: usize,
}

impl Fleet {
    pub fn create(ns: &Namespace) -> Self {
        let mut fleet = Self {
            ns: ns.clone(),
            platform: ns.source("GitRepository", "platform"),
            site: ns.git("site", &[("values.yaml", "site: 0")]),
            kustomization: ns.kustomization("apps", "platform"),
            apps: Vec::new(),
            edits: 0,
        };
        let password = format!("{CANARY}-0");
        ns.secret("credentials", &[("values.yaml", &format!("password: {password}"))]);
        for index in 0..STACKS {
            let name = format!("app-{index}");
            let file = format!("{name}.yaml");
            fleet.platform.stage(&file, b"platform: 0");
            ns.config_map(&name, &[("values.yaml", "facts: 0")]);
            let mut result = json!({"platform": 0, "site": 0, "facts": 0, "inline": 0});
            if has_secret(index) {
                result["password"] = json!(password);
            }
            fleet.apps.push(Member {
                stack: ns.object("ValueStack", &name),
                output: ns.object("Secret", &format!("{name}-values")),
                release: ns.helm_release(&name, &format!("{name}-values")),
                file,
                results: vec![result],
            });
        }
        fleet.platform.commit(&[]);
        (0..STACKS).for_each(|index| fleet.apply_stack(index));
        fleet.kustomization.finish(&fleet.platform.revision());
        fleet
    }

    pub fn edit(&mut self, rng: &mut Rng) {
        self.edits += 1;
        let (index, value) = (rng.usize(..STACKS), self.edits);
        let name = format!("app-{index}");
        match rng.u8(..10) {
            0 | 1 => self.commit_to_platform(index, format!("{name}.{value}.yaml")),
            2 => self.commit_to_platform(index, self.apps[index].file.clone()),
            3 => {
                self.note(0..STACKS, "site", json!(value));
                self.site.commit(&[("values.yaml", &format!("site: {value}"))]);
            }
            4 => self.site.commit(&[("README.md", &value.to_string())]),
            5 => {
                self.note([index], "facts", json!(value));
                self.ns.config_map(&name, &[("values.yaml", &format!("facts: {value}"))]);
            }
            6 => {
                let password = format!("{CANARY}-{value}");
                self.note((0..STACKS).filter(|it| has_secret(*it)), "password", json!(password));
                // First with a syntax error, whose message must not quote it.
                for text in [format!("password: [{password}"), format!("password: {password}")] {
                    self.ns.secret("credentials", &[("values.yaml", &text)]);
                }
            }
            7 => {
                self.note([index], "inline", json!(value));
                self.apply_stack(index);
            }
            // Either finds nothing if the last deletion is not repaired yet.
            8 => _ = self.ns.api().delete(&self.apps[index].output.path),
            _ => {
                let edit = json!({"stringData": {"values.yaml": BY_HAND}});
                self.ns.api().merge_patch(&self.apps[index].output.path, &edit);
            }
        }
    }

    /// In Flux's order: the artifact, then the stack that names the file, then the Kustomization's word.
    fn commit_to_platform(&mut self, index: usize, file: String) {
        self.note([index], "platform", json!(self.edits));
        let old = std::mem::replace(&mut self.apps[index].file, file.clone());
        self.platform.stage(&file, format!("platform: {}", self.edits).as_bytes());
        self.platform.remove(&[if old == file { "" } else { &old }]);
        let revision = self.platform.revision();
        self.kustomization.attempt(&revision);
        self.apply_stack(index);
        self.kustomization.finish(&revision);
    }

    fn note(&mut self, indexes: impl IntoIterator<Item = usize>, key: &str, value: Value) {
        for index in indexes {
            let mut result = self.apps[index].result().clone();
            result[key] = value.clone();
            self.apps[index].results.push(result);
        }
    }

    fn apply_stack(&self, index: usize) {
        let app = &self.apps[index];
        let source = |kind: &str, name: &str| json!({"kind": kind, "name": name});
        let mut layers = vec![
            json!({"sourceRef": source("GitRepository", "platform"), "valuesFiles": [app.file], "optional": true}),
            json!({"sourceRef": source("GitRepository", "site")}),
            json!({"sourceRef": source("ConfigMap", app.stack.name())}),
            json!({"values": {"inline": app.result()["inline"]}}),
        ];
        layers.extend(
            has_secret(index).then(|| json!({"sourceRef": source("Secret", "credentials")})),
        );
        // Settling hides races, so most stacks go without.
        let settle = if index < 2 { "100ms" } else { "0s" };
        let mut manifest =
            self.ns.stack_manifest(app.stack.name(), json!({"layers": layers, "settle": settle}));
        manifest["metadata"]["labels"] = self.kustomization.labels();
        self.ns.apply_json(manifest);
    }
}

impl Member {
    pub fn result(&self) -> &Value {
        self.results.last().unwrap()
    }

    /// Returns how many of its output's `versions` are valfold's. Each must be a result that the inputs
    /// had, and later than the one before, unless it repairs that one.
    #[track_caller]
    pub fn check(&self, versions: &[Value]) -> usize {
        let (mut earliest, mut damaged, mut written) = (0_usize, false, 0);
        for version in versions {
            if version.is_null() || *version == yaml(BY_HAND) {
                damaged = true;
                continue;
            }
            let position = self.results.iter().position(|result| result == version);
            let story =
                || format!("{version}\nwritten: {}\nhad: {}", json!(versions), json!(self.results));
            let position = position.unwrap_or_else(|| panic!("the inputs never gave {}", story()));
            assert!(position + usize::from(damaged) >= earliest, "needless or old: {}", story());
            (earliest, damaged, written) = (position + 1, false, written + 1);
        }
        written
    }
}

fn has_secret(index: usize) -> bool {
    index.is_multiple_of(2)
}
