//! Who depends on what, so that a change wakes only those whom it concerns.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::queue::{Queue, Wake};
use crate::api::{LabelSelector, Meta, ObjectId, SourceKind};
use crate::cluster::{Change, Resource};
use crate::files::Pattern;

/// Something that can change.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Topic {
    Object(ObjectId),
    /// All objects of a kind in a namespace, as `(kind, namespace)`.
    Collection(Arc<(String, String)>),
    /// The specs of the HelmReleases that name this object in `valuesFrom`.
    Consumers(ObjectId),
    /// How far a writer, a source or a release has got.
    Progress(ObjectId),
    /// A Kustomization's runs, for a stack that is not held but has yet to take its edited variables.
    Run(ObjectId),
    /// The end of a pass over one of valfold's objects.
    Pass(ObjectId),
    /// The objects of a resource in a namespace, as a service account sees them.
    AsAccount(Arc<(ObjectId, Resource, String)>),
}

impl Topic {
    pub fn collection(kind: &str, namespace: &str) -> Self {
        Self::Collection(Arc::new((kind.to_owned(), namespace.to_owned())))
    }
}

impl From<&ObjectId> for Topic {
    fn from(id: &ObjectId) -> Self {
        Self::Object(id.clone())
    }
}

/// What a subscriber does with a topic.
#[derive(Debug, Clone, PartialEq)]
pub enum Interest {
    /// It is built on the object.
    Object,
    /// It only looks at the object, so no order or cycle follows.
    Beside,
    /// It reads these files of the source's artifact.
    Files(Vec<Pattern>),
    /// It reads the members that have these labels.
    Labels(LabelSelector),
    /// It reads the member of this name.
    Name(String),
    /// It writes the object. This interest lasts until it is ended or the subscriber is removed.
    Output,
}

struct Subscription {
    interest: Interest,
    /// It covers the files that were last read, and is `None` while they are being read or cannot be.
    fingerprint: Option<blake3::Hash>,
    renewed: bool,
}

/// The input of a subscriber that changed last, and when any other did.
struct Causes {
    last: ObjectId,
    last_at: Instant,
    other_at: Option<Instant>,
}

#[derive(Default)]
struct Subscriptions {
    topics: HashMap<Topic, HashMap<ObjectId, Vec<Subscription>>>,
    subscribers: HashMap<ObjectId, Vec<Topic>>,
    causes: HashMap<ObjectId, Causes>,
}

#[derive(Default)]
pub struct Index {
    state: Mutex<Subscriptions>,
    queues: Mutex<HashMap<String, Arc<Queue>>>,
    /// It changes whenever anything does, for those who follow all stacks at once.
    pub activity: tokio::sync::watch::Sender<()>,
}

impl Index {
    /// The queue in which subscribers of this kind are woken.
    pub fn queue(&self, kind: &str) -> Arc<Queue> {
        self.queues.lock().entry(kind.to_owned()).or_default().clone()
    }

    pub fn wake(&self, id: &ObjectId, wake: Wake) {
        self.queue(&id.kind).wake(id, wake);
        self.activity.send_replace(());
    }

    /// Adds up a figure over the queues of all kinds.
    pub fn total(&self, figure: fn(&Queue) -> usize) -> usize {
        self.queues.lock().values().map(|queue| figure(queue)).sum()
    }

    /// Call this before reading, so that no change falls between. Returns whether it is new.
    pub fn subscribe(&self, who: &ObjectId, topic: impl Into<Topic>, interest: Interest) -> bool {
        let Subscriptions { topics, subscribers, .. } = &mut *self.state.lock();
        let who = shared_key(subscribers, who);
        let topic = shared_key(topics, &topic.into());
        let held = topics.entry(topic.clone()).or_default().entry(who.clone()).or_default();
        if held.is_empty() {
            subscribers.entry(who).or_default().push(topic);
        }
        let known = held.iter().position(|held| held.interest == interest);
        let renewed = Subscription { interest, fingerprint: None, renewed: true };
        match known {
            Some(position) => held[position] = renewed,
            None => {
                held.reserve_exact(1);
                held.push(renewed);
            }
        }
        known.is_none()
    }

    pub fn note_files(
        &self,
        who: &ObjectId,
        source: &ObjectId,
        read: &[Pattern],
        hash: blake3::Hash,
    ) {
        let mut state = self.state.lock();
        let held = state.topics.get_mut(&source.into()).and_then(|topic| topic.get_mut(who));
        for subscription in held.into_iter().flatten() {
            if matches!(&subscription.interest, Interest::Files(patterns) if patterns == read) {
                subscription.fingerprint = Some(hash);
            }
        }
    }

    /// Ends the subscriptions that were not renewed since the last call.
    pub fn prune(&self, who: &ObjectId) {
        self.retain(who, |_, held| {
            std::mem::take(&mut held.renewed) || held.interest == Interest::Output
        });
    }

    pub fn unsubscribe(&self, who: &ObjectId, id: &ObjectId, interest: &Interest) {
        let topic = id.into();
        self.retain(who, |of, held| *of != topic || held.interest != *interest);
    }

    pub fn remove(&self, who: &ObjectId) {
        self.retain(who, |_, _| false);
        self.state.lock().causes.remove(who);
    }

    /// Ends the subscriptions to others' progress, which only a pass that waits has a use for.
    pub fn stop_waiting(&self, who: &ObjectId) {
        self.retain(who, |topic, _| !matches!(topic, Topic::Progress(_) | Topic::Pass(_)));
    }

    /// Counts the inputs that have changed after `as_of`, up to two.
    pub fn changed_inputs(&self, who: &ObjectId, as_of: Instant) -> usize {
        let state = self.state.lock();
        let times = state.causes.get(who).map(|it| [Some(it.last_at), it.other_at]);
        times.into_iter().flatten().filter(|at| *at > Some(as_of)).count()
    }

    fn retain(&self, who: &ObjectId, mut keep: impl FnMut(&Topic, &mut Subscription) -> bool) {
        let Subscriptions { topics, subscribers, .. } = &mut *self.state.lock();
        let Some(followed) = subscribers.get_mut(who) else { return };
        followed.retain(|topic| {
            let Some(all) = topics.get_mut(topic) else { return false };
            let remains = all.get_mut(who).is_some_and(|held| {
                held.retain_mut(|subscription| keep(topic, subscription));
                !held.is_empty()
            });
            if !remains && all.remove(who).is_some() && all.is_empty() {
                topics.remove(topic);
            }
            remains
        });
        if followed.is_empty() {
            subscribers.remove(who);
        }
    }

    /// Wakes all subscribers. To one that writes the object, this is no change of its inputs.
    pub fn changed(&self, topic: impl Into<Topic>, wake: Wake) {
        let topic = topic.into();
        let cause = if let Topic::Object(id) = &topic { Some(id) } else { None };
        self.notify(&topic, cause, |held| {
            Some(if held.interest == Interest::Output { Wake::Output } else { wake })
        });
    }

    /// Wakes those who name the member of `topic`, or select it by its old or its new labels.
    pub fn member_changed(&self, topic: &Topic, change: &Change<'_, Meta>) {
        self.notify(topic, Some(change.id), |held| {
            let is_read = |meta: &&Meta| match &held.interest {
                Interest::Labels(selector) => selector.matches(&meta.labels),
                Interest::Name(name) => *name == meta.name,
                _ => false,
            };
            change.old.iter().chain(&change.new).any(is_read).then_some(Wake::Edit)
        });
    }

    /// Gives the stacks or credentials that write the object.
    pub fn writers(&self, output: &ObjectId) -> Vec<ObjectId> {
        self.subscribers(output, &Interest::Output)
    }

    /// Gives those who are built on the object.
    pub fn readers(&self, object: &ObjectId) -> Vec<ObjectId> {
        self.subscribers(object, &Interest::Object)
    }

    fn subscribers(&self, object: &ObjectId, interest: &Interest) -> Vec<ObjectId> {
        let state = self.state.lock();
        let all = state.topics.get(&object.into()).into_iter().flatten();
        all.filter(|(_, held)| held.iter().any(|it| it.interest == *interest))
            .map(|(who, _)| who.clone())
            .collect()
    }

    /// An artifact arrived. `fingerprint` gives `None` for patterns that it cannot answer.
    pub fn files_changed(
        &self,
        source: &ObjectId,
        fingerprint: impl Fn(&[Pattern]) -> Option<blake3::Hash>,
    ) {
        self.notify(&source.into(), Some(source), |held| {
            match (&held.interest, held.fingerprint) {
                (Interest::Files(_), None) => Some(Wake::Input),
                (Interest::Files(patterns), read) => {
                    (fingerprint(patterns) != read).then_some(Wake::Artifact)
                }
                _ => None,
            }
        });
    }

    fn notify(
        &self,
        topic: &Topic,
        cause: Option<&ObjectId>,
        concern: impl Fn(&Subscription) -> Option<Wake>,
    ) {
        let (Subscriptions { topics, causes, .. }, now) = (&mut *self.state.lock(), Instant::now());
        let mut by_kind: HashMap<&str, Vec<(&ObjectId, Wake)>> = HashMap::new();
        for (who, held) in topics.get(topic).into_iter().flatten() {
            for wake in held.iter().filter_map(&concern) {
                by_kind.entry(&who.kind).or_default().push((who, wake));
                if let Some(cause) = cause.filter(|_| wake != Wake::Output) {
                    let earlier = causes.get(who);
                    let other_at = earlier.and_then(|it| {
                        if it.last == *cause { it.other_at } else { Some(it.last_at) }
                    });
                    causes.insert(
                        who.clone(),
                        Causes { last: cause.clone(), last_at: now, other_at },
                    );
                }
            }
        }
        for (kind, wakes) in by_kind {
            self.queue(kind).wake_all(wakes);
        }
        self.activity.send_replace(());
    }

    pub fn has_subscribers(&self, topic: &Topic) -> bool {
        self.state.lock().topics.contains_key(topic)
    }

    pub fn has_readers(&self, source: &ObjectId) -> bool {
        let state = self.state.lock();
        let mut held =
            state.topics.get(&source.into()).into_iter().flat_map(HashMap::values).flatten();
        held.any(|held| matches!(held.interest, Interest::Files(_)))
    }

    /// Gives the patterns of each read of a source.
    pub fn reads(&self, source: &ObjectId) -> Vec<Vec<Pattern>> {
        let state = self.state.lock();
        let held = state.topics.get(&source.into()).into_iter().flat_map(HashMap::values).flatten();
        held.filter_map(|held| match &held.interest {
            Interest::Files(patterns) => Some(patterns.clone()),
            _ => None,
        })
        .collect()
    }

    /// Gives everything that `who` is built on, each with one of its readers.
    pub fn all_upstream(&self, who: &ObjectId) -> HashMap<ObjectId, ObjectId> {
        let (mut found, mut unvisited) = (HashMap::new(), vec![who.clone()]);
        while let Some(reader) = unvisited.pop() {
            let mut writers = self.upstream(&reader);
            writers.sort();
            for writer in writers {
                if !found.contains_key(&writer) {
                    found.insert(writer.clone(), reader.clone());
                    unvisited.push(writer);
                }
            }
        }
        found
    }

    /// Gives those who write an object that `who` reads.
    fn upstream(&self, who: &ObjectId) -> Vec<ObjectId> {
        let state = self.state.lock();
        let has = |held: &[Subscription], wanted| held.iter().any(|held| held.interest == wanted);
        let followed = state.subscribers.get(who).into_iter().flatten();
        followed
            .filter(|topic| matches!(topic, Topic::Object(id) if !SourceKind::is_flux(&id.kind)))
            .filter_map(|topic| state.topics.get(topic))
            .filter(|all| all.get(who).is_some_and(|held| has(held, Interest::Object)))
            .flatten()
            .filter(|(writer, held)| **writer != *who && has(held, Interest::Output))
            .map(|(writer, _)| writer.clone())
            .collect()
    }
}

/// Equal keys share their text, since each is held many times.
fn shared_key<K: Clone + Eq + std::hash::Hash, V>(map: &HashMap<K, V>, id: &K) -> K {
    map.get_key_value(id).map_or_else(|| id.clone(), |(key, _)| key.clone())
}

#[cfg(test)]
mod tests;
