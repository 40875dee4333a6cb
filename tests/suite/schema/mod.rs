//! These test the schema gate.

mod controller;
mod corpus;
mod dialect;
mod like_helm;
mod messages;
mod stacks;

use base64::prelude::{BASE64_STANDARD, Engine};
use valfold::api::{Failure, UnknownKeys};
use valfold::files::{File, Files};
use valfold::render::schema::{Gate, Location, Release};
use valfold::values::{Limits, Node};

use crate::harness::{Scratch, Value, run, text, tool, yaml};
use crate::render::values::{as_helm_holds, read};

trait CheckAlone {
    fn check_alone(&self, values: &Node, keys: UnknownKeys) -> Result<Vec<String>, Failure>;
}

impl CheckAlone for Gate {
    fn check_alone(&self, values: &Node, keys: UnknownKeys) -> Result<Vec<String>, Failure> {
        self.check(values, &[Release::alone(values)], keys)
    }
}

fn load(files: &[(&str, &[u8])], path: Option<&str>) -> Result<Gate, Failure> {
    let location = Location::new(path)?;
    let patterns = location.patterns()?;
    let asked_for = files.iter().filter(|(path, _)| patterns.iter().any(|it| it.matches(path)));
    let files = asked_for.map(|(path, bytes)| (path.to_string(), File::new(bytes.to_vec())));
    Gate::load("", false, &Files::from_iter(files), &location, Limits::default())
}

fn gate(files: &[(&str, &str)]) -> Gate {
    let files: Vec<_> = files.iter().map(|(path, text)| (*path, text.as_bytes())).collect();
    load(&files, None).unwrap()
}

/// This holds one chart for both valfold and real Helm.
struct GateAndHelm {
    gate: Gate,
    folder: Scratch,
}

impl GateAndHelm {
    fn new(files: &[(&str, &str)]) -> Self {
        let folder = Scratch::with(files);
        folder.write("templates/values.yaml", b"values: {{ mustToJson .Values | b64enc | quote }}");
        Self { gate: gate(files), folder }
    }

    /// Says whether Helm takes `values`. valfold must say the same, and see the same `.Values`.
    #[track_caller]
    fn agree_on(&self, values: &str) -> bool {
        let helm = run(tool("helm").args(["template", &self.folder.join(""), "-f", "-"]), values);
        let ours = self.gate.check_alone(&read(values), UnknownKeys::Ignore);
        assert_eq!(ours.is_ok(), helm.code == 0, "{values}\n{ours:?}\n{}", helm.stderr);
        if ours.is_ok() {
            let json = BASE64_STANDARD.decode(text(&yaml(&helm.stdout)["values"])).unwrap();
            let theirs: Value = serde_json::from_slice(&json).unwrap();
            let ours = self.gate.values_seen(&read(values)).unwrap();
            let changes = valfold::values::diff(&read(&theirs.to_string()), &ours);
            assert!(
                as_helm_holds(&ours.to_json()) == as_helm_holds(&theirs),
                "{values}\n{changes:?}"
            );
        }
        ours.is_ok()
    }
}

fn chart_yaml(name: &str, dependencies: &str) -> String {
    format!("{{apiVersion: v2, name: {name}, version: 1.0.0, dependencies: {dependencies}}}")
}
