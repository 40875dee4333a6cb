//! A report groups findings: equal changes become one, and those that reach the same stacks a
//! section.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::compare::{Finding, Findings, Target};
use super::waves::Rollout;
use crate::cli::style;
use crate::values::{Node, Path};

pub struct Item {
    pub finding: Finding,
    /// The new value is written at these places or, if there is none, the old one was.
    pub places: BTreeSet<String>,
}

pub struct Section {
    pub targets: Vec<Arc<Target>>,
    pub items: Vec<Item>,
}

pub struct DiffReport {
    /// The sections that reach most stacks come first.
    pub sections: Vec<Section>,
    /// These stacks could not be compared, each for the reason given.
    pub failures: Vec<(Arc<Target>, String)>,
    pub unread: Vec<String>,
    pub rollouts: Vec<Rollout>,
    pub scope: Scope,
}

/// The targets of a report are of one of these kinds.
pub enum Scope {
    /// This many stacks were compared.
    Stacks(usize),
    /// Only the releases that a change reaches are compared. Each gap tells of something that could
    /// not be followed, and each of `unfollowed` of a change there.
    Releases { gaps: Vec<String>, unfollowed: Vec<String> },
}

/// Notes sort first. Values are masked before they are compared, or the groups would tell which
/// stacks share a secret.
type GroupKey = (Path, Option<String>, Option<String>);

pub fn group(findings: Findings) -> Vec<Section> {
    let mut alike: BTreeMap<GroupKey, (Item, Vec<Arc<Target>>)> = BTreeMap::new();
    for (finding, target) in findings {
        let (key, place) = match &finding {
            Finding::Note(note) => ((Path::default(), Some(note.clone()), None), None),
            Finding::Key(change) => {
                let [old, new] =
                    [&change.old, &change.new].map(|it| it.as_ref().map(style::inline));
                let place = change.new.as_ref().or(change.old.as_ref()).map(Node::place);
                ((change.path.clone(), old, new), place)
            }
        };
        let item = Item { finding, places: BTreeSet::new() };
        let (item, targets) = alike.entry(key).or_insert((item, Vec::new()));
        item.places.extend(place);
        targets.push(target);
    }
    let mut by_targets: HashMap<Vec<Arc<Target>>, Vec<Item>> = HashMap::new();
    for (item, mut targets) in alike.into_values() {
        targets.sort();
        by_targets.entry(targets).or_default().push(item);
    }
    let mut sections =
        Vec::from_iter(by_targets.into_iter().map(|(targets, items)| Section { targets, items }));
    sections.sort_by(|a, b| (b.targets.len(), &a.targets).cmp(&(a.targets.len(), &b.targets)));
    sections
}

/// The result counts the distinct stacks and the distinct releases.
pub fn tally<'a>(targets: impl Iterator<Item = &'a Arc<Target>>) -> (usize, usize) {
    let (mut stacks, mut releases) = (BTreeSet::new(), BTreeSet::new());
    for Target { cluster, id, releases: names, .. } in targets.map(Arc::as_ref) {
        stacks.insert((cluster, id));
        releases.extend(names.iter().map(|name| (cluster, &id.namespace, name)));
    }
    (stacks.len(), releases.len())
}

impl DiffReport {
    pub fn tally(&self) -> (usize, usize) {
        tally(self.sections.iter().flat_map(|section| &section.targets))
    }

    /// The result is `None` if releases were compared.
    pub fn stacks_compared(&self) -> Option<usize> {
        if let Scope::Stacks(count) = self.scope { Some(count) } else { None }
    }

    /// These changes may alter releases in ways that the report cannot show.
    pub fn unfollowed(&self) -> &[String] {
        match &self.scope {
            Scope::Releases { unfollowed, .. } => unfollowed,
            Scope::Stacks(_) => &[],
        }
    }

    pub fn to_json(&self) -> Json {
        let item = |Item { finding, places }: &Item| match finding {
            Finding::Note(note) => json!({"note": note}),
            Finding::Key(change) => {
                let mut json = json!({"path": change.path.to_string(), "places": places});
                for (side, node) in [("old", &change.old), ("new", &change.new)] {
                    node.iter().for_each(|node| json[side] = node.masked().to_json());
                }
                json["secret"] = change.old.iter().chain(&change.new).any(Node::has_secret).into();
                json
            }
        };
        let groups = |key: &str, target: fn(&Target) -> Json| {
            let group = |Section { targets, items }: &Section| {
                let targets = Vec::from_iter(targets.iter().map(|it| target(it)));
                json!({key: targets, "changes": Vec::from_iter(items.iter().map(item))})
            };
            Vec::from_iter(self.sections.iter().map(group))
        };
        let failures = |key: &str, target: fn(&Target) -> Json| {
            let all = self.failures.iter();
            Vec::from_iter(all.map(|(it, message)| json!({key: target(it), "message": message})))
        };
        let (changed, releases) = self.tally();
        let mut json = match &self.scope {
            Scope::Stacks(compared) => json!({
                "stacksCompared": compared,
                "stacksChanged": changed,
                "releasesChanged": releases,
                "groups": groups("stacks", stack_json),
                "failures": failures("stack", stack_json),
            }),
            Scope::Releases { gaps, unfollowed } => json!({
                "releasesChanged": changed,
                "groups": groups("releases", object_json),
                "failures": failures("object", object_json),
                "notFollowed": gaps,
                "changesNotFollowed": unfollowed,
            }),
        };
        json["unreadFiles"] = json!(self.unread);
        if !self.rollouts.is_empty() {
            json["rollouts"] = json!(self.rollouts);
        }
        json
    }
}

fn object_json(Target { cluster, id, .. }: &Target) -> Json {
    json!({"cluster": cluster, "kind": id.kind, "namespace": id.namespace, "name": id.name})
}

fn stack_json(Target { cluster, id, releases, hidden_in }: &Target) -> Json {
    json!({
        "cluster": cluster,
        "namespace": id.namespace,
        "name": id.name,
        "releases": releases,
        "hiddenIn": hidden_in,
    })
}
