//! The JSON patches that pause a release, resume it, and give `dependsOn` back to its managers.
//!
//! helm-controller checks `dependsOn` before it reads any values, so an entry that names no release
//! stops it there. Unlike `suspend`, that leaves health checks waiting and deletion working.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::names;

const OUR_MANAGER: &str = "valfold";
const FIELD: &str = "f:dependsOn";

/// The annotation [`names::PAUSED`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    /// This shard resumes the release if its stacks are gone.
    pub shard: String,
    /// At this generation, the pause is all that is new in the spec.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generation: Option<i64>,
}

/// The annotation [`names::EARLIER_MANAGERS`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Owed {
    /// This shard took `dependsOn` from its managers, and gives it back.
    pub shard: String,
    managers: Vec<Value>,
}

/// What the webhook does to a write by Flux or by a set.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Admission {
    Pass,
    /// The release is paused already, and the write would drop the entry.
    Keep,
    PauseEdit,
    /// The release is paused if its values are about to change under a health check.
    PauseIfValuesChange,
}

/// `old` is null for a new release.
pub fn admission(new: &Value, old: &Value, may_pause: bool) -> Admission {
    if spec_without_entry(new) != spec_without_entry(old) && (may_pause || is_paused(old)) {
        Admission::PauseEdit
    } else if is_paused(old) {
        Admission::Keep
    } else if may_pause {
        Admission::PauseIfValuesChange
    } else {
        Admission::Pass
    }
}

/// Adds the entry unless it is there, and sets the mark if one is given.
pub fn add(release: &Value, mark: Option<&Mark>) -> Vec<Value> {
    let mut entries = dependencies(release);
    entries.push(json!({"name": names::PAUSE_ENTRY}));
    let mut operations = vec![json!({"op": "add", "path": "/spec/dependsOn", "value": entries})];
    operations
        .extend(annotate(release, mark.map(|mark| (names::PAUSED, Some(json!(mark).to_string())))));
    operations
}

/// Gives valfold's own patch, which pauses the release with a `mark` and else resumes it. It fails
/// if the spec has changed since `release` was read.
pub fn patch(
    release: &Value,
    shard: &str,
    mark: Option<&Mark>,
    annotations: &[(&str, &str)],
) -> Value {
    let mut operations = vec![same_generation(release)];
    let (mut entries, managers) = (dependencies(release), earlier_managers(release));
    entries.extend(mark.map(|_| json!({"name": names::PAUSE_ENTRY})));
    // An empty list that Git sets must stay, or Flux would see a difference at every interval.
    let stays = !entries.is_empty() || !managers.is_empty();
    if stays {
        operations.push(json!({"op": "add", "path": "/spec/dependsOn", "value": entries}));
    } else if !release["spec"]["dependsOn"].is_null() {
        operations.push(json!({"op": "remove", "path": "/spec/dependsOn"}));
    }
    let ours = [
        (names::PAUSED, mark.map(|mark| json!(mark).to_string())),
        (
            names::EARLIER_MANAGERS,
            (!managers.is_empty())
                .then(|| json!(Owed { shard: shard.to_owned(), managers }).to_string()),
        ),
    ];
    let given = annotations.iter().map(|(key, value)| (*key, Some((*value).to_owned())));
    operations.extend(annotate(release, ours.into_iter().chain(given)));
    operations.into()
}

/// A patch of `dependsOn` makes its sender the only manager, and Git could then never remove the list.
pub fn give_back(release: &Value) -> Value {
    let (earlier, mut operations) = (earlier_managers(release), vec![same_generation(release)]);
    let exists = !release["spec"]["dependsOn"].is_null();
    for (index, entry) in managers(release).enumerate() {
        let (at, spec) = (format!("/metadata/managedFields/{index}"), &entry["fieldsV1"]["f:spec"]);
        let change = if entry["manager"] == OUR_MANAGER && owns(entry) {
            match spec.as_object().is_some_and(|fields| fields.len() == 1) {
                true => json!({"op": "remove", "path": format!("{at}/fieldsV1/f:spec")}),
                false => json!({"op": "remove", "path": format!("{at}/fieldsV1/f:spec/{FIELD}")}),
            }
        } else if exists && earlier.contains(&identity(entry)) {
            match spec.is_null() {
                true => {
                    json!({"op": "add", "path": format!("{at}/fieldsV1/f:spec"), "value": {FIELD: {}}})
                }
                false => {
                    json!({"op": "add", "path": format!("{at}/fieldsV1/f:spec/{FIELD}"), "value": {}})
                }
            }
        } else {
            continue;
        };
        operations.extend([json!({"op": "test", "path": at, "value": entry}), change]);
    }
    operations.extend(annotate(release, [(names::EARLIER_MANAGERS, None)]));
    operations.into()
}

pub fn is_paused(release: &Value) -> bool {
    release["spec"]["dependsOn"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|it| it["name"] == names::PAUSE_ENTRY)
}

fn dependencies(release: &Value) -> Vec<Value> {
    let entries = release["spec"]["dependsOn"].as_array().into_iter().flatten();
    entries.filter(|it| it["name"] != names::PAUSE_ENTRY).cloned().collect()
}

fn spec_without_entry(release: &Value) -> Option<Value> {
    let mut spec = release["spec"].as_object()?.clone();
    spec.insert("dependsOn".into(), dependencies(release).into());
    Some(spec.into())
}

fn same_generation(release: &Value) -> Value {
    json!({"op": "test", "path": "/metadata/generation", "value": release["metadata"]["generation"]})
}

fn managers(release: &Value) -> impl Iterator<Item = &Value> {
    release["metadata"]["managedFields"].as_array().into_iter().flatten()
}

fn owns(entry: &Value) -> bool {
    !entry["fieldsV1"]["f:spec"][FIELD].is_null()
}

fn identity(entry: &Value) -> Value {
    json!([entry["manager"], entry["operation"], entry["subresource"]])
}

/// Gives the managers of `dependsOn`, or those who are still to get it back.
fn earlier_managers(release: &Value) -> Vec<Value> {
    let others = managers(release).filter(|entry| entry["manager"] != OUR_MANAGER && owns(entry));
    let owed = release["metadata"]["annotations"][names::EARLIER_MANAGERS].as_str();
    let owed =
        owed.and_then(|text| serde_json::from_str::<Owed>(text).ok()).unwrap_or_default().managers;
    Some(others.map(identity).collect::<Vec<_>>())
        .filter(|others| !others.is_empty())
        .unwrap_or(owed)
}

/// A value of `None` removes the annotation.
fn annotate<'a>(
    release: &Value,
    changes: impl IntoIterator<Item = (&'a str, Option<String>)>,
) -> Vec<Value> {
    let present = &release["metadata"]["annotations"];
    let mut operations = Vec::from_iter(
        present
            .is_null()
            .then(|| json!({"op": "add", "path": "/metadata/annotations", "value": {}})),
    );
    for (key, value) in changes {
        let path = format!("/metadata/annotations/{}", key.replace('~', "~0").replace('/', "~1"));
        match value {
            Some(value) => operations.push(json!({"op": "add", "path": path, "value": value})),
            None if present[key].is_null() => {}
            None => operations.push(json!({"op": "remove", "path": path})),
        }
    }
    operations
}

#[cfg(test)]
mod tests {
    use super::*;

    const MARK: Mark = Mark { shard: String::new(), generation: None };

    /// Flux manages `dependsOn` if that has an entry of Git's.
    fn release(version: u8, entries: &[&str]) -> Value {
        let is_in_git = entries.contains(&"db");
        let fields = if is_in_git { json!({"f:spec": {FIELD: {}}}) } else { json!({}) };
        let flux = json!({"manager": "flux", "operation": "Apply", "fieldsV1": fields});
        let mut release = json!({"metadata": {"generation": 1, "managedFields": [flux]}, "spec": {"version": version}});
        if !entries.is_empty() {
            release["spec"]["dependsOn"] = entries.iter().map(|it| json!({"name": it})).collect();
        }
        release
    }

    /// Carries out a JSON patch, or gives nothing if one of its tests fails.
    fn patched(mut object: Value, patch: Value) -> Option<Value> {
        for operation in patch.as_array().unwrap() {
            let (path, value) = (operation["path"].as_str().unwrap(), &operation["value"]);
            let (parent, key) = path.rsplit_once('/').unwrap();
            if operation["op"] == "test" {
                object.pointer(path).filter(|it| *it == value)?;
                continue;
            }
            let parent = object.pointer_mut(parent).unwrap().as_object_mut().unwrap();
            match operation["op"] == "add" {
                true => parent.insert(key.replace("~1", "/"), value.clone()),
                false => Some(parent.remove(&key.replace("~1", "/")).unwrap()),
            };
        }
        Some(object)
    }

    #[test]
    fn the_webhook_pauses_an_edit_and_keeps_a_pause() {
        let paused = || release(1, &["db", names::PAUSE_ENTRY]);
        for (version, old, may_pause, expected) in [
            (2, release(1, &["db"]), true, Admission::PauseEdit),
            (2, release(1, &["db"]), false, Admission::Pass),
            (1, release(1, &[]), true, Admission::PauseEdit),
            (1, Value::Null, true, Admission::PauseEdit),
            (1, release(1, &["db"]), true, Admission::PauseIfValuesChange),
            (1, release(1, &["db"]), false, Admission::Pass),
            (1, paused(), true, Admission::Keep),
            (1, paused(), false, Admission::Keep),
            (2, paused(), false, Admission::PauseEdit),
        ] {
            assert_eq!(admission(&release(version, &["db"]), &old, may_pause), expected, "{old}");
        }
    }

    #[test]
    fn a_pause_and_its_end_leave_the_spec_as_it_was() {
        for before in [release(1, &[]), release(1, &["db"])] {
            for pause in [add(&before, Some(&MARK)).into(), patch(&before, "", Some(&MARK), &[])] {
                let paused = patched(before.clone(), pause).unwrap();
                assert!(is_paused(&paused));
                let again = patched(paused.clone(), add(&paused, None).into());
                assert_eq!(again.as_ref(), Some(&paused));

                let resume = patch(&paused, "", None, &[("a/token", "t")]);
                let after = patched(paused.clone(), resume.clone()).unwrap();
                assert_eq!(after["spec"], before["spec"]);
                let annotations = &after["metadata"]["annotations"];
                assert!(annotations[names::PAUSED].is_null() && annotations["a/token"] == "t");

                let mut edited = paused;
                edited["metadata"]["generation"] = 2.into();
                assert_eq!(patched(edited, resume), None);
            }
        }
    }

    #[test]
    fn the_field_goes_back_to_its_earlier_manager() {
        let before = release(1, &["db"]);
        let mut taken = patched(before.clone(), patch(&before, "", Some(&MARK), &[])).unwrap();
        taken["metadata"]["managedFields"] = json!([
            {"manager": "flux", "operation": "Apply", "fieldsV1": {}},
            {"manager": OUR_MANAGER, "operation": "Update", "fieldsV1": {"f:spec": {FIELD: {}}}},
        ]);
        let after = patched(taken.clone(), give_back(&taken)).unwrap();
        assert_eq!(Vec::from_iter(managers(&after).map(owns)), [true, false]);
        assert!(after["metadata"]["annotations"][names::EARLIER_MANAGERS].is_null());
    }
}
