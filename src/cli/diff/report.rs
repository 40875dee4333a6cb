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
    pub subjects: Subjects,
}

/// The targets of a report are of one of these kinds.
pub enum Subjects {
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
    for Target { cluster, stack, releases: names, .. } in targets.map(Arc::as_ref) {
        stacks.insert((cluster, stack));
        releases.extend(names.iter().map(|name| (cluster, &stack.namespace, name)));
    }
    (stacks.len(), releases.len())
}

impl DiffReport {
    pub fn tally(&self) -> (usize, usize) {
        tally(self.sections.iter().flat_map(|section| &section.targets))
    }

    /// The result is `None` if the subjects are releases.
    pub fn stacks_compared(&self) -> Option<usize> {
        if let Subjects::Stacks(count) = self.subjects { Some(count) } else { None }
    }

    /// These changes may alter releases in ways that the report cannot show.
    pub fn unfollowed(&self) -> &[String] {
        match &self.subjects {
            Subjects::Releases { unfollowed, .. } => unfollowed,
            Subjects::Stacks(_) => &[],
        }
    }

    pub fn to_json(&self) -> Json {
        let mut json = self.findings_json();
        if !self.rollouts.is_empty() {
            json["rollouts"] = json!(self.rollouts);
        }
        json
    }

    fn findings_json(&self) -> Json {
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
        if let Subjects::Releases { gaps, unfollowed } = &self.subjects {
            let named = |it: &Arc<Target>| json!({"cluster": it.cluster, "kind": it.stack.kind, "namespace": it.stack.namespace, "name": it.stack.name});
            let section = |Section { targets, items }: &Section| {
                let releases = Vec::from_iter(targets.iter().map(named));
                json!({"releases": releases, "changes": Vec::from_iter(items.iter().map(item))})
            };
            let failures = self
                .failures
                .iter()
                .map(|(target, message)| json!({"object": named(target), "message": message}));
            return json!({
                "releasesChanged": self.tally().0,
                "groups": Vec::from_iter(self.sections.iter().map(section)),
                "failures": Vec::from_iter(failures),
                "notFollowed": gaps,
                "changesNotFollowed": unfollowed,
                "unreadFiles": self.unread,
            });
        }
        let section = |Section { targets, items }: &Section| {
            let stacks = Vec::from_iter(targets.iter().map(|target| target_json(target)));
            json!({"stacks": stacks, "changes": Vec::from_iter(items.iter().map(item))})
        };
        let failure = |(target, message): &(Arc<Target>, String)| json!({"stack": target_json(target), "message": message});
        let (stacks, releases) = self.tally();
        json!({
            "stacksCompared": self.stacks_compared(),
            "stacksChanged": stacks,
            "releasesChanged": releases,
            "groups": Vec::from_iter(self.sections.iter().map(section)),
            "failures": Vec::from_iter(self.failures.iter().map(failure)),
            "unreadFiles": self.unread,
        })
    }
}

fn target_json(Target { cluster, stack, releases, hidden_in }: &Target) -> Json {
    json!({
        "cluster": cluster,
        "namespace": stack.namespace,
        "name": stack.name,
        "releases": releases,
        "hiddenIn": hidden_in,
    })
}
