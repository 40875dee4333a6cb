//! A budget lends out a fixed number of seats. Those who wait for one take turns by namespace.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// Work that keeps its seat for long becomes so much nicer, and gets a third as much of a busy
/// processor.
pub const NICENESS: i32 = 5;

pub struct Budget {
    /// One namespace holds no more than this, so that another need not wait for it.
    most_each: u64,
    state: Mutex<State>,
}

struct State {
    free: u64,
    held: HashMap<Arc<str>, u64>,
    /// The first namespace that may hold more is served next. Nothing overtakes it, so a large
    /// request is not starved.
    turns: VecDeque<(Arc<str>, VecDeque<Request>)>,
}

struct Request {
    amount: u64,
    rank: u64,
    to: oneshot::Sender<Share>,
}

/// A share goes back to its budget when it is dropped.
pub struct Share {
    budget: Arc<Budget>,
    namespace: Arc<str>,
    amount: u64,
}

impl Budget {
    pub fn new(total: u64, most_each: u64) -> Arc<Self> {
        let state = State { free: total, held: HashMap::new(), turns: VecDeque::new() };
        Arc::new(Self { most_each, state: state.into() })
    }

    /// Within a namespace, a lower rank goes first.
    pub async fn take(self: &Arc<Self>, namespace: &str, amount: u64, rank: u64) -> Share {
        let (to, receiver) = oneshot::channel();
        let request = Request { amount: amount.min(self.most_each), rank, to };
        {
            let turns = &mut self.state.lock().turns;
            match turns.iter_mut().find(|(waiting, _)| **waiting == *namespace) {
                Some((_, all)) => all.insert(all.partition_point(|it| it.rank <= rank), request),
                None => turns.push_back((namespace.into(), [request].into())),
            }
        }
        self.serve();
        receiver.await.expect("the budget keeps a request until it is served")
    }

    fn serve(self: &Arc<Self>) {
        let mut served = Vec::new();
        {
            let State { free, held, turns } = &mut *self.state.lock();
            while let Some(at) = turns.iter().position(|(namespace, all)| {
                let held = held.get(namespace).unwrap_or(&0);
                all[0].to.is_closed() || held + all[0].amount <= self.most_each
            }) {
                let (namespace, all) = &mut turns[at];
                match all.pop_front_if(|it| it.to.is_closed() || it.amount <= *free) {
                    Some(request) if request.to.is_closed() => {}
                    Some(Request { amount, to, .. }) => {
                        *free -= amount;
                        *held.entry(namespace.clone()).or_default() += amount;
                        let namespace = namespace.clone();
                        served.push((to, Share { budget: self.clone(), namespace, amount }));
                    }
                    None => break,
                }
                let turn = turns.remove(at);
                turns.extend(turn.filter(|(_, requests)| !requests.is_empty()));
            }
        }
        // A share that no one waits for any more is dropped here, which takes the lock.
        served.into_iter().for_each(|(to, share)| _ = to.send(share));
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        {
            let State { free, held, .. } = &mut *self.budget.state.lock();
            *free += self.amount;
            held.entry(self.namespace.clone()).and_modify(|held| *held -= self.amount);
            held.retain(|_, held| *held > 0);
        }
        self.budget.serve();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn namespaces_take_turns_and_a_request_that_was_given_up_costs_nothing() {
        let budget = Budget::new(10, 10);
        let held = budget.take("early", 10, 0).now_or_never().unwrap();
        let ask = |namespace, amount, rank| {
            let mut request = Box::pin(budget.take(namespace, amount, rank));
            assert!((&mut request).now_or_never().is_none());
            request
        };
        drop(ask("gone", 10, 0));
        let (mut second, first, mut calm) =
            (ask("busy", 6, 2), ask("busy", 99, 1), ask("calm", 6, 3));

        drop(held);
        assert!((&mut calm).now_or_never().is_none());
        drop(first.now_or_never().unwrap());
        let share = calm.now_or_never().unwrap();
        assert!((&mut second).now_or_never().is_none());
        drop(share);
        drop(second.now_or_never().unwrap());
        assert!(budget.take("late", 10, 0).now_or_never().is_some());
    }

    #[test]
    fn a_namespace_that_has_its_most_holds_no_other_back() {
        let budget = Budget::new(3, 2);
        let held = budget.take("busy", 2, 0).now_or_never().unwrap();
        let mut more = Box::pin(budget.take("busy", 1, 0));
        assert!((&mut more).now_or_never().is_none());
        assert!(budget.take("calm", 1, 0).now_or_never().is_some());
        drop(held);
        assert!(more.now_or_never().is_some());
    }
}
