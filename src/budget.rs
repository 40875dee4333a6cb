//! A budget lends out a fixed amount of something. Those who wait for it take turns by namespace.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

pub struct Budget {
    total: u64,
    state: Mutex<State>,
}

struct State {
    free: u64,
    /// The first request of the first namespace is served next. Nothing overtakes it, so a large
    /// one is not starved.
    turns: VecDeque<(String, VecDeque<Request>)>,
}

type Request = (u64, oneshot::Sender<Share>);

/// A share goes back to its budget when it is dropped.
pub struct Share {
    budget: Arc<Budget>,
    amount: u64,
}

impl Budget {
    pub fn new(total: u64) -> Arc<Self> {
        Arc::new(Self { total, state: Mutex::new(State { free: total, turns: VecDeque::new() }) })
    }

    /// Gives a share only if that takes no waiting.
    pub fn try_take(self: &Arc<Self>, amount: u64) -> Option<Share> {
        self.serve(0);
        let (mut state, amount) = (self.state.lock(), amount.min(self.total));
        state.free = state.free.checked_sub(amount).filter(|_| state.turns.is_empty())?;
        Some(Share { budget: self.clone(), amount })
    }

    /// One who asks for more than there is gets all of it.
    pub async fn take(self: &Arc<Self>, namespace: &str, amount: u64) -> Share {
        let (sender, receiver) = oneshot::channel();
        let request = (amount.min(self.total), sender);
        {
            let turns = &mut self.state.lock().turns;
            match turns.iter_mut().find(|(waiting, _)| waiting == namespace) {
                Some((_, requests)) => requests.push_back(request),
                None => turns.push_back((namespace.to_owned(), [request].into())),
            }
        }
        self.serve(0);
        receiver.await.expect("the budget keeps a request until it is served")
    }

    fn serve(self: &Arc<Self>, returned: u64) {
        let mut served = Vec::new();
        {
            let State { free, turns } = &mut *self.state.lock();
            *free += returned;
            while let Some((_, requests)) = turns.front_mut() {
                match requests.pop_front_if(|(amount, to)| to.is_closed() || *amount <= *free) {
                    Some((_, to)) if to.is_closed() => {}
                    Some((amount, to)) => {
                        *free -= amount;
                        served.push((to, Share { budget: self.clone(), amount }));
                    }
                    None => break,
                }
                let turn = turns.pop_front();
                turns.extend(turn.filter(|(_, requests)| !requests.is_empty()));
            }
        }
        // A share that no one waits for any more is dropped here, which takes the lock.
        served.into_iter().for_each(|(to, share)| _ = to.send(share));
    }
}

impl Share {
    pub fn shrink_to(&mut self, amount: u64) {
        let returned = self.amount.saturating_sub(amount);
        self.amount -= returned;
        self.budget.serve(returned);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn namespaces_take_turns_and_a_request_that_was_given_up_costs_nothing() {
        let budget = Budget::new(10);
        let mut held = budget.try_take(10).unwrap();
        let ask = |namespace, amount| {
            let mut request = Box::pin(budget.take(namespace, amount));
            assert!((&mut request).now_or_never().is_none());
            request
        };
        drop(ask("gone", 10));
        let (mut first, mut second, mut calm) = (ask("busy", 99), ask("busy", 6), ask("calm", 6));

        held.shrink_to(4);
        assert!(budget.try_take(1).is_none() && (&mut calm).now_or_never().is_none());
        drop(held);
        drop((&mut first).now_or_never().unwrap());
        let share = (&mut calm).now_or_never().unwrap();
        assert!((&mut second).now_or_never().is_none());
        drop(share);
        drop(second.now_or_never().unwrap());
        assert!(budget.try_take(10).is_some());
    }
}
