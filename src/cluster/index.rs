//! Who depends on what, so that a change wakes only those whom it concerns.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Queue, Wake};
use crate::api::{LabelSelector, ObjectId, Pairs};
use crate::files::Pattern;

#[derive(Debug, Clone, PartialEq)]
pub enum Interest {
    /// The subscriber reads the object.
    Object,
    /// It is judged together with the object, but not built on it: no order or cycle follows.
    Beside,
    /// It reads these files of the source's artifact.
    Files(Vec<Pattern>),
    /// It reads the objects with these labels. The topic is a [`collection`].
    Labels(LabelSelector),
    /// It writes the object. This one lasts until it is replaced or the subscriber is removed.
    Output,
}

/// The topic for all objects of a kind in a namespace.
pub fn collection(kind: &str, namespace: &str) -> ObjectId {
    ObjectId::new(kind, namespace, "")
}

/// The topic for the specs of the HelmReleases that name an object.
pub fn releases_naming(input: &ObjectId) -> ObjectId {
    let name = format!("{}/{}", input.kind, input.name);
    ObjectId::new(crate::api::names::HELM_RELEASE, &input.namespace, &name)
}

struct Subscription {
    interest: Interest,
    /// Of the files last read. `None` while they are being read, or cannot be.
    fingerprint: Option<blake3::Hash>,
    renewed: bool,
}

#[derive(Default)]
struct State {
    topics: HashMap<ObjectId, HashMap<ObjectId, Vec<Subscription>>>,
    subscribers: HashMap<ObjectId, Vec<ObjectId>>,
}

#[derive(Default)]
pub struct Index {
    state: Mutex<State>,
    queues: Mutex<HashMap<String, Arc<Queue>>>,
}

impl Index {
    /// The queue in which subscribers of this kind are woken.
    pub fn queue(&self, kind: &str) -> Arc<Queue> {
        self.queues.lock().entry(kind.to_owned()).or_default().clone()
    }

    /// Whether a pass of any kind is queued or running.
    pub fn is_busy(&self) -> bool {
        self.queues.lock().values().any(|queue| queue.depth() > 0)
    }

    /// Call this before reading, so that no change falls between. Returns whether it is new.
    pub fn subscribe(&self, who: &ObjectId, topic: &ObjectId, interest: Interest) -> bool {
        let State { topics, subscribers } = &mut *self.state.lock();
        let who = shared_key(subscribers, who);
        let topic = shared_key(topics, topic);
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
        let held = state.topics.get_mut(source).and_then(|topic| topic.get_mut(who));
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

    pub fn unsubscribe(&self, who: &ObjectId, topic: &ObjectId, interest: &Interest) {
        self.retain(who, |of, held| of != topic || held.interest != *interest);
    }

    pub fn remove(&self, who: &ObjectId) {
        self.retain(who, |_, _| false);
    }

    fn retain(&self, who: &ObjectId, mut keep: impl FnMut(&ObjectId, &mut Subscription) -> bool) {
        let State { topics, subscribers } = &mut *self.state.lock();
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

    /// An object changed; `labels` are those that it had and has.
    pub fn object_changed(&self, id: &ObjectId, labels: &[&Pairs], wake: Wake) {
        self.notify(id, |held| {
            Some(if held.interest == Interest::Output { Wake::Output } else { wake })
        });
        self.notify(&collection(&id.kind, &id.namespace), |held| match &held.interest {
            Interest::Labels(selector) => {
                labels.iter().any(|labels| selector.matches(labels)).then_some(wake)
            }
            _ => None,
        });
    }

    pub fn consumers_changed(&self, output: &ObjectId) {
        self.notify(output, |held| (held.interest == Interest::Output).then_some(Wake::Output));
    }

    /// An artifact arrived. `fingerprint` gives `None` for patterns that it cannot answer.
    pub fn files_changed(
        &self,
        source: &ObjectId,
        fingerprint: impl Fn(&[Pattern]) -> Option<blake3::Hash>,
    ) {
        self.notify(source, |held| match (&held.interest, held.fingerprint) {
            (Interest::Files(_), None) => Some(Wake::Input),
            (Interest::Files(patterns), read) => {
                (fingerprint(patterns) != read).then_some(Wake::Artifact)
            }
            _ => None,
        });
    }

    fn notify(&self, topic: &ObjectId, concern: impl Fn(&Subscription) -> Option<Wake>) {
        let state = self.state.lock();
        let mut by_kind: HashMap<&str, Vec<(&ObjectId, Wake)>> = HashMap::new();
        for (who, held) in state.topics.get(topic).into_iter().flatten() {
            for wake in held.iter().filter_map(&concern) {
                by_kind.entry(&who.kind).or_default().push((who, wake));
            }
        }
        for (kind, wakes) in by_kind {
            self.queue(kind).wake_all(wakes);
        }
    }

    pub fn has_subscribers(&self, topic: &ObjectId) -> bool {
        self.state.lock().topics.contains_key(topic)
    }

    pub fn has_readers(&self, source: &ObjectId) -> bool {
        let state = self.state.lock();
        let mut held = state.topics.get(source).into_iter().flat_map(HashMap::values).flatten();
        held.any(|held| matches!(held.interest, Interest::Files(_)))
    }

    /// Every pattern that anyone reads from a source.
    pub fn patterns(&self, source: &ObjectId) -> Vec<Pattern> {
        let state = self.state.lock();
        let held = state.topics.get(source).into_iter().flat_map(HashMap::values).flatten();
        held.flat_map(|held| match &held.interest {
            Interest::Files(patterns) => patterns.as_slice(),
            _ => &[],
        })
        .cloned()
        .collect()
    }

    /// Those who write an object that `who` reads.
    pub fn upstream(&self, who: &ObjectId) -> Vec<ObjectId> {
        let state = self.state.lock();
        let has = |held: &[Subscription], wanted| held.iter().any(|held| held.interest == wanted);
        let followed = state.subscribers.get(who).into_iter().flatten();
        followed
            .filter(|topic| !crate::api::SourceKind::is_flux(&topic.kind))
            .filter_map(|topic| state.topics.get(topic))
            .filter(|all| all.get(who).is_some_and(|held| has(held, Interest::Object)))
            .flatten()
            .filter(|(writer, held)| **writer != *who && has(held, Interest::Output))
            .map(|(writer, _)| writer.clone())
            .collect()
    }
}

fn shared_key<V>(map: &HashMap<ObjectId, V>, id: &ObjectId) -> ObjectId {
    map.get_key_value(id).map_or_else(|| id.clone(), |(key, _)| key.clone())
}
