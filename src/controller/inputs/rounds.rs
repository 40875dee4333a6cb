//! Renders a stack round by round, fetching what each round asks for.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Instant;

use futures::{StreamExt, stream};

use super::{ReadOptions, Reader};
use crate::api::{Reason, SourceKind, ValueStack};
use crate::controller::runner::Interrupt;
use crate::controller::workers;
use crate::render::{self, Inputs, Need, Rendered, Step, cost};
use crate::worker::{Death, Reply, Task};

const CONCURRENT_FETCHES: usize = 16;

impl Reader<'_> {
    pub async fn render(&self, stack: &Arc<ValueStack>) -> Result<Rendered, Interrupt> {
        let mut inputs = Arc::new(Inputs::new());
        loop {
            match self.round(stack, &inputs).await? {
                Step::Done(rendered) => return Ok(rendered),
                Step::Needs(needs) => {
                    cost::check_paths(stack, &inputs, &needs)?;
                    let answers = self.fetch_all(needs).await?;
                    Arc::make_mut(&mut inputs).extend(answers);
                    self.seen.lock().answers = self.options.keeps_answers.then(|| inputs.clone());
                    self.check_moment(&inputs).await;
                }
            }
        }
    }

    async fn round(&self, stack: &ValueStack, inputs: &Arc<Inputs>) -> Result<Step, Interrupt> {
        let Self { cx, who, .. } = *self;
        let crashed = || Death::Panicked.failure(&cx.options.limits);
        if !cost::is_costly(stack, inputs) {
            let round = AssertUnwindSafe(|| render::render(stack, inputs, &cx.engine));
            return Ok(panic::catch_unwind(round).map_err(|_| crashed())??);
        }
        let is_outdated = || {
            let now = cx.watches.stacks.get(who);
            now.is_none_or(|now| now.object.metadata.generation > stack.metadata.generation)
        };
        let task = Task::render(stack);
        match Box::pin(workers::run(cx, who, task, inputs.clone(), is_outdated)).await?.0 {
            Reply::Step(step) => Ok(*step),
            Reply::Failed(failure) => Err(failure.into()),
            Reply::Rows(_) => Err(crashed().into()),
        }
    }

    /// Inputs are read one by one. If one has changed meanwhile, what was read still stood together
    /// at some moment, provided that the API server shows all the others unchanged after it.
    pub async fn check_moment(&self, inputs: &Inputs) {
        let changed = || self.cx.index.changed_inputs(self.who, self.as_of);
        if changed() == 1 && inputs.len() > 1 {
            let options = ReadOptions { account: self.options.account, ..ReadOptions::default() };
            let again = Reader::new(self.cx, self.who, Instant::now(), options);
            let confirmed = Box::pin(again.confirm_all(inputs.keys().cloned().collect())).await;
            self.seen.lock().is_inconsistent |= !confirmed;
        }
        self.seen.lock().is_inconsistent |= changed() > 1;
    }

    /// Returns whether the API server answered for every need.
    async fn confirm_all(&self, needs: Vec<Need>) -> bool {
        let confirmations = stream::iter(needs).map(|need| async move {
            match &need {
                Need::Source { id, .. } if SourceKind::is_flux(&id.kind) => {
                    self.cx.watches.sources(&id.kind).read(id, self.as_of).await.is_ok()
                }
                _ => !matches!(self.fetch(&need).await, Err(Interrupt::Failed(it)) if it.reason == Reason::ApiFailed),
            }
        });
        confirmations
            .buffer_unordered(CONCURRENT_FETCHES)
            .all(async |is_confirmed| is_confirmed)
            .await
    }

    /// Every need is asked, even after a failure or a wait, so that each one is subscribed to.
    pub async fn fetch_all(&self, needs: Vec<Need>) -> Result<Inputs, Interrupt> {
        let fetches =
            stream::iter(needs).map(|need| async move { (self.fetch(&need).await, need) });
        let (mut inputs, mut waits) = (Inputs::new(), Vec::new());
        for (answer, need) in fetches.buffer_unordered(CONCURRENT_FETCHES).collect::<Vec<_>>().await
        {
            match answer {
                Ok(answer) => _ = inputs.insert(need, Ok(answer)),
                Err(Interrupt::Failed(failure)) => _ = inputs.insert(need, Err(failure)),
                Err(Interrupt::Wait(due)) => waits.push(due),
            }
        }
        if waits.is_empty() {
            Ok(inputs)
        } else {
            Err(Interrupt::Wait(waits.into_iter().flatten().min()))
        }
    }
}
