//! One budget in bytes for what the controller holds on behalf of namespaces.
//!
//! A namespace may hold only a multiple of what it leaves free, so it can never shut another out.
//! The multiple is larger for a small charge, so a costly object cannot shut out its neighbours.
//! Several such namespaces would still leave next to nothing, so the last fifth is kept for those
//! that hold little.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use crate::api::{Failure, Reason};

const TINY: u64 = 128 << 10;
const SMALL: u64 = 4 << 20;
/// A namespace may use the reserve while it holds no more than this part of what it leaves free.
const MODEST_PART: u64 = 4;
const PAUSE: Duration = Duration::from_millis(50);

pub struct Memory {
    state: Mutex<State>,
    /// This makes a cache let go of what it can.
    relieve: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

struct State {
    free: u64,
    reserve: u64,
    held: HashMap<Arc<str>, u64>,
    /// These namespaces wait, each once for every request.
    waiting: Vec<Arc<str>>,
}

/// A charge goes back to the budget when it is dropped.
pub struct Charge {
    memory: Arc<Memory>,
    namespace: Arc<str>,
    bytes: u64,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the namespace's share of the controller's memory is taken; if this lasts, read or make less, \
     or raise --memory-limit"
)]
pub struct Shortage;

impl From<Shortage> for Failure {
    fn from(shortage: Shortage) -> Self {
        Self::new(Reason::ApiFailed, shortage.to_string())
    }
}

impl Memory {
    pub fn new(free: u64) -> Arc<Self> {
        let state = State { free, reserve: free / 5, held: HashMap::new(), waiting: Vec::new() };
        Arc::new(Self { state: state.into(), relieve: OnceLock::new() })
    }

    pub fn on_shortage(&self, relieve: impl Fn() + Send + Sync + 'static) {
        _ = self.relieve.set(Box::new(relieve));
    }

    /// The charge starts at nothing.
    pub fn charge(self: &Arc<Self>, namespace: &str) -> Charge {
        Charge { memory: self.clone(), namespace: namespace.into(), bytes: 0 }
    }
}

impl State {
    fn resize(&mut self, namespace: &Arc<str>, from: u64, to: u64) -> Option<()> {
        let held_by = |namespace| self.held.get(namespace).copied().unwrap_or(0);
        let free = (self.free + from).checked_sub(to)?;
        let held = held_by(namespace) - from + to;
        let multiple = match to {
            ..=TINY => 8,
            _ if to <= SMALL => 4,
            _ => 3,
        };
        let goes_first = |other| other != namespace && held_by(other) < held_by(namespace);
        let must_yield = to > SMALL && self.waiting.iter().any(goes_first);
        let most =
            free.saturating_sub(self.reserve).saturating_mul(multiple).max(free / MODEST_PART);
        if to > from && (held > most || must_yield) {
            return None;
        }
        self.free = free;
        match held {
            0 => self.held.remove(namespace),
            _ => self.held.insert(namespace.clone(), held),
        };
        Some(())
    }
}

impl Charge {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Another charge to the same namespace.
    pub fn another(&self) -> Self {
        Self { memory: self.memory.clone(), namespace: self.namespace.clone(), bytes: 0 }
    }

    /// Shrinking never fails.
    pub fn resize(&mut self, bytes: u64) -> Result<(), Shortage> {
        let attempt = || self.memory.state.lock().resize(&self.namespace, self.bytes, bytes);
        let after_relief = || {
            self.memory.relieve.get()?();
            attempt()
        };
        attempt().or_else(after_relief).ok_or(Shortage)?;
        self.bytes = bytes;
        Ok(())
    }

    pub fn add(&mut self, bytes: u64) -> Result<(), Shortage> {
        self.resize(self.bytes.saturating_add(bytes))
    }

    /// Meanwhile no namespace that holds more can make a large charge.
    pub async fn wait_for(&mut self, bytes: u64) {
        self.memory.state.lock().waiting.push(self.namespace.clone());
        let _waiting = Waiting(self.another());
        while self.resize(bytes).is_err() {
            tokio::time::sleep(PAUSE).await;
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.bytes > 0 {
            _ = self.resize(0);
        }
    }
}

struct Waiting(Charge);

impl Drop for Waiting {
    fn drop(&mut self) {
        let waiting = &mut self.0.memory.state.lock().waiting;
        let own = waiting.iter().position(|it| *it == self.0.namespace);
        own.map(|at| waiting.swap_remove(at));
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const MIB: u64 = 1 << 20;

    fn take(memory: &Arc<Memory>, namespace: &str, bytes: u64) -> Option<Charge> {
        let mut charge = memory.charge(namespace);
        charge.resize(bytes).ok().map(|()| charge)
    }

    #[test]
    fn no_namespace_shuts_out_another_and_nothing_is_lost() {
        let (memory, mut random) = (Memory::new(320 * MIB), fastrand::Rng::with_seed(1));
        let mut held: Vec<Charge> = Vec::new();
        for _ in 0..5000 {
            held.extend(take(&memory, "busy", 1 << random.u32(10..28)));
            if random.u8(..8) == 0 && !held.is_empty() {
                held.swap_remove(random.usize(..held.len()));
            }
            assert!(take(&memory, "calm", 20 * MIB).is_some());
        }
        drop(held);
        let state = memory.state.lock();
        assert_eq!((state.free, state.held.len()), (320 * MIB, 0));
    }

    #[test]
    fn large_charges_leave_room_for_small_ones_of_the_same_namespace() {
        let memory = Memory::new(320 * MIB);
        let large = Vec::from_iter(std::iter::from_fn(|| take(&memory, "a", 5 * MIB)));
        assert_eq!(large.len(), 38);
        assert!(take(&memory, "a", MIB).is_some());
    }

    #[test]
    fn eight_namespaces_that_take_all_they_can_leave_room_for_an_ordinary_one() {
        let memory = Memory::new(320 * MIB);
        let mut held = Vec::new();
        for namespace in (0..8).map(|number| format!("busy-{number}")) {
            for bytes in [5 * MIB, MIB, TINY] {
                held.extend(std::iter::from_fn(|| take(&memory, &namespace, bytes)));
            }
        }
        assert!(take(&memory, "calm", 3 * MIB).is_some());
    }

    #[tokio::test]
    async fn a_namespace_that_holds_more_yields_to_one_that_waits() {
        let memory = Memory::new(320 * MIB);
        let (_kept, passing) = (take(&memory, "busy", 40 * MIB), take(&memory, "busy", 128 * MIB));
        let mut calm = memory.charge("calm");
        let mut waiting = Box::pin(calm.wait_for(128 * MIB));
        assert!((&mut waiting).now_or_never().is_none());
        drop(passing.unwrap());
        assert!(take(&memory, "busy", 5 * MIB).is_none());
        waiting.await;
        drop(calm);
        assert!(take(&memory, "busy", 5 * MIB).is_some());
    }
}
