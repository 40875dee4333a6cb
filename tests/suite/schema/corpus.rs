//! These try the gate on charts assembled from other projects' files. They are slow, and print
//! the figures in `docs/guide/schema.md`:
//!
//!     hack/test --test suite schema::corpus -- --ignored --nocapture

use std::collections::BTreeMap;

use valfold::api::UnknownKeys;
use valfold::values::{Node, Path, Step, emit_yaml, merge, merge_at};

use super::{CheckAlone, GateAndHelm, chart_yaml, gate};
use crate::harness::{corpus, json, repo_path};
use crate::render::values::read;

const FOLDER: &str = "../shared/corpus";

struct Sample {
    defaults: String,
    schema: String,
    /// Each has a stack's layers above the defaults, merged.
    stacks: Vec<Node>,
}

impl Sample {
    fn files(&self, prefix: &str, name: &str) -> [(String, String); 3] {
        [
            (format!("{prefix}Chart.yaml"), chart_yaml(name, "null")),
            (format!("{prefix}values.yaml"), self.defaults.clone()),
            (format!("{prefix}values.schema.json"), self.schema.clone()),
        ]
    }

    /// Returns the stacks, then copies in each of which one value has been broken.
    fn trials(&self, broken: usize) -> Vec<Node> {
        let wrong = read("list: [null, 1.5, text, [], {}, {stranger: 1}, true, -1, [{a: 1}]]");
        let wrong = wrong.get("list").unwrap().as_list().unwrap();
        let paths = paths(&read(&self.defaults), &Path::default());
        let copies = (0..broken).filter_map(|n| {
            let mut values =
                self.stacks.get(n % self.stacks.len().max(1)).cloned().unwrap_or(read(""));
            merge_at(&mut values, &paths[n * 7919 % paths.len()], &wrong[n % wrong.len()], &[])
                .ok()?;
            Some(values)
        });
        self.stacks.iter().cloned().chain(copies).collect()
    }
}

fn paths(node: &Node, at: &Path) -> Vec<Path> {
    let below = node.as_map().into_iter().flatten().flat_map(|(key, child)| {
        let path = at.join(Step::Key(key.clone()));
        paths(child, &path).into_iter().chain([path])
    });
    below.collect()
}

fn samples() -> BTreeMap<String, Sample> {
    let corpus = corpus::load().expect("the corpus is in ../shared/corpus");
    let files = walkdir::WalkDir::new(repo_path(FOLDER)).into_iter().map(|entry| entry.unwrap());
    let schemas = files.filter(|entry| entry.file_name() == "values.schema.json");
    let sample = |schema: walkdir::DirEntry| {
        let defaults = schema.path().with_file_name("values.yaml");
        let stacks = corpus
            .stacks
            .iter()
            .filter(|stack| repo_path(FOLDER).join(&stack.files[0]) == defaults);
        let fold = |stack: &corpus::Stack| {
            let mut values = read("");
            for file in &stack.files[1..] {
                merge(&mut values, &read(&corpus.files[file]), &[]).unwrap();
            }
            values
        };
        let name = schema.path().parent().unwrap().file_name().unwrap().to_string_lossy().into();
        let sample = Sample {
            stacks: stacks.map(fold).collect(),
            defaults: std::fs::read_to_string(&defaults).unwrap(),
            schema: std::fs::read_to_string(schema.path()).unwrap(),
        };
        (name, sample)
    };
    schemas.map(sample).collect()
}

fn borrowed(files: &[(String, String)]) -> Vec<(&str, &str)> {
    files.iter().map(|(path, text)| (path.as_str(), text.as_str())).collect()
}

#[test]
#[ignore = "runs Helm some hundred times, on files outside the repository"]
fn the_gate_agrees_with_helm() {
    let mut verdicts = Vec::new();
    for (name, sample) in samples() {
        let alone = GateAndHelm::new(&borrowed(&sample.files("", &name)));
        for values in sample.trials(27) {
            verdicts.push(alone.agree_on(&emit_yaml(&values, usize::MAX).unwrap()));
        }

        let dependencies = format!(
            "[{{name: {name}, version: 1.0.0, alias: first}},
              {{name: {name}, version: 1.0.0, alias: second, condition: wanted}}]"
        );
        let mut files = sample.files("charts/inner/", &name).to_vec();
        files.push(("Chart.yaml".into(), chart_yaml("outer", &dependencies)));
        files.push(("values.yaml".into(), "global: {team: a}".into()));
        let nested = GateAndHelm::new(&borrowed(&files));
        let (good, trials) =
            (sample.stacks.first().map_or(json!({}), Node::to_json), sample.trials(18));
        for (n, values) in trials.iter().skip(sample.stacks.len().saturating_sub(4)).enumerate() {
            let values = json!({"first": good, "second": values.to_json(), "wanted": n % 5 != 4, "global": {"n": n}});
            verdicts.push(nested.agree_on(&values.to_string()));
        }
    }
    let passed = verdicts.iter().filter(|passed| **passed).count();
    println!("agreed on all {}, of which {passed} pass", verdicts.len());
    assert!(passed > 100 && verdicts.len() - passed > 100);
}

#[test]
#[ignore = "reads files outside the repository"]
fn unknown_keys_are_rarely_false_alarms() {
    let corpus = corpus::load().expect("the corpus is in ../shared/corpus");
    // This counts the stacks, and those with an alarm, for charts with and without a schema.
    let mut counts = BTreeMap::<bool, (usize, usize)>::new();
    for stack in corpus.stacks.iter().filter(|stack| stack.files[0].ends_with("/values.yaml")) {
        let schema = repo_path(FOLDER).join(&stack.files[0]).with_file_name("values.schema.json");
        let schema = std::fs::read_to_string(schema).ok();
        let has_schema = schema.is_some();
        let defaults = corpus.files[&stack.files[0]].clone();
        let sample = Sample { defaults, schema: schema.unwrap_or("{}".into()), stacks: Vec::new() };
        let mut values = read("");
        for file in &stack.files[1..] {
            merge(&mut values, &read(&corpus.files[file]), &[]).unwrap();
        }
        let gate = gate(&borrowed(&sample.files("", "chart")));
        let alarms = match gate.check_alone(&values, UnknownKeys::Warn) {
            Ok(warnings) => warnings,
            Err(failure) => {
                println!("{}: refused: {failure}", stack.name);
                continue;
            }
        };
        alarms.iter().for_each(|alarm| println!("{} (schema: {has_schema}): {alarm}", stack.name));
        let count = counts.entry(has_schema).or_default();
        *count = (count.0 + 1, count.1 + usize::from(!alarms.is_empty()));
    }
    println!("by whether the chart has a schema, (stacks, stacks with an alarm): {counts:?}");
    assert!(counts.values().all(|(stacks, alarmed)| alarmed * 5 < *stacks));
}

#[test]
#[ignore = "reads files outside the repository"]
fn most_misspelt_keys_are_caught() {
    let (mut tried, mut named) = (0, 0);
    for (name, sample) in samples() {
        let gate = gate(&borrowed(&sample.files("", &name)));
        for mut path in paths(&read(&sample.defaults), &Path::default()) {
            let Some(Step::Key(key)) = path.pop() else { continue };
            let mut letters: Vec<char> = key.chars().collect();
            let middle = letters.len() / 2;
            letters.swap(middle, middle.saturating_sub(1));
            let typo = String::from_iter(letters);
            if typo == *key {
                continue;
            }
            let mut values = read("");
            merge_at(&mut values, &path.join(Step::Key(typo.into())), &read(""), &[]).unwrap();
            let message = gate.check_alone(&values, UnknownKeys::Fail).err().map(|it| it.message);
            tried += 1;
            named += usize::from(message.is_some_and(|it| it.contains(&format!("mean {key}?"))));
        }
    }
    println!("named the right key for {named} of {tried} keys with two letters swapped");
    assert!(named * 4 > tried * 3);
}
