//! Specs that are within every documented size, and would take all the memory or time there is.

use serde_json::{Value, json};

use super::{Controller, Namespace, Object};

pub fn template(text: &str) -> Value {
    json!({"layers": [{"template": true, "values": {"a": text}}]})
}

/// Each variable is the last one, 100 levels deeper.
pub fn deepening_variables() -> Value {
    let text = format!("a: {}{{{{ vars.a }}}}{}", "[".repeat(100), "]".repeat(100));
    let mut variables = vec![json!({"template": true, "values": text}); 100];
    variables[0] = json!({"values": {"a": 1}});
    json!({"variables": variables, "layers": [{"values": {"a": 1}}]})
}

pub fn huge_string() -> Value {
    template("{{ (['x'*1000000]*10000) ~ '' }}")
}

pub fn endless_comparison() -> Value {
    template("{{ [[1]*1000000]*1000000 == [[1]*1000000]*1000000 }}")
}

/// Few tags, each of which is cheap, up to a size in bytes.
pub fn long_template(bytes: usize) -> String {
    format!("a: '{}'", "{{1}}".repeat(bytes / 5))
}

/// Inline values of so many kilobytes, which as a tree take eighty times as much.
pub fn many_maps(kilobytes: usize) -> Value {
    json!({"layers": [{"values": {"a": vec![json!({"a": 0}); kilobytes * 125]}}]})
}

pub fn from_git(source: &str, files: &[&str], template: bool) -> Value {
    let source = json!({"kind": "GitRepository", "name": source});
    json!({"layers": [{"sourceRef": source, "valuesFiles": files, "template": template}]})
}

/// No glob has a whole word, so each tries every path.
pub fn many_globs(source: &str) -> Value {
    let layer = |layer| {
        let globs: Vec<_> = (0..2000).map(|glob| format!("**/*x{layer}q{glob}*")).collect();
        let source = json!({"kind": "GitRepository", "name": source});
        json!({"sourceRef": source, "valuesFiles": globs, "optional": true})
    };
    json!({"layers": Vec::from_iter((0..12).map(layer))})
}

/// Aliases make this many values of a short text.
pub fn many_nodes(thousands: usize) -> Value {
    let text = format!("a: &a [{}]\nb: [{}]", "1,".repeat(999), "*a,".repeat(thousands - 2));
    json!({"layers": [{"values": text}]})
}

impl Namespace {
    pub fn stack_of(&self, name: &str, spec: Value) -> Object {
        self.apply_json(self.stack_manifest(name, spec))
    }

    /// Each of the schema's patterns compiles to most of a megabyte.
    pub fn many_patterns(&self) -> Value {
        let property = |at| (format!("p{at}"), json!({"pattern": format!(r"^\pL{{16}}{at}$")}));
        let properties: serde_json::Map<_, _> = (0..2000).map(property).collect();
        let schema = json!({"properties": properties}).to_string();
        self.config_map("schema", &[("values.schema.json", &schema)]);
        let source = json!({"kind": "ConfigMap", "name": "schema"});
        let schema = json!({"sourceRef": source, "path": "values.schema.json"});
        json!({"layers": [{"values": {"p0": "a"}}], "schema": schema})
    }

    /// The query compiles its pattern for each of an object's entries. The account must be able to
    /// read ConfigMaps.
    pub fn slow_query(&self) -> Value {
        let keys: Vec<_> = (0..20_000).map(|key| format!("k{key}")).collect();
        self.config_map("long", &Vec::from_iter(keys.iter().map(|key| (key.as_str(), "a"))));
        let path = r"$.data[?match(@, '\\p{L}{100}')]";
        let objects =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "long", "jsonPath": path});
        json!({"layers": [{"objects": objects, "targetPath": "a"}]})
    }
}

impl Controller {
    /// The process ids of its workers.
    pub fn workers(&self) -> Vec<u32> {
        let processes = std::fs::read_dir("/proc").unwrap().flatten();
        let pids = processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter(|pid| process_figure(*pid, "PPid") == Some(self.pid().into())).collect()
    }

    /// The MiB that it and its workers have resident now. The binary's pages count once.
    pub fn memory_with_workers(&self) -> f64 {
        let workers = self.workers().into_iter().filter_map(|pid| process_figure(pid, "RssAnon"));
        (workers.sum::<u64>() + process_figure(self.pid(), "VmRSS").unwrap()) as f64 / 1024.0
    }
}

/// A number from the process's status, where sizes are in KiB. One that has ended has no sizes.
pub fn process_figure(pid: u32, name: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    line.split_whitespace().next()?.parse().ok()
}
