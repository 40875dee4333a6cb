//! Renders a stack round by round, fetching what each round asks for.

use std::sync::Arc;

use futures::{StreamExt, stream};

use super::Reader;
use crate::api::{Failure, Reason, ValueStack};
use crate::controller::heavy;
use crate::controller::runner::Interrupt;
use crate::render::{self, Inputs, Need, Rendered, Step};

const CONCURRENT_FETCHES: usize = 16;

impl Reader<'_> {
    pub async fn render(&self, stack: &Arc<ValueStack>) -> Result<Rendered, Interrupt> {
        let mut inputs = Arc::new(Inputs::new());
        loop {
            let round = {
                let (stack, inputs, engine) =
                    (stack.clone(), inputs.clone(), self.cx.engine.clone());
                move || render::render(&stack, &inputs, &engine)
            };
            let step =
                heavy::run(heavy::is_heavy(stack, &inputs), round).await.ok_or_else(crashed)?;
            match step? {
                Step::Done(rendered) => return Ok(rendered),
                Step::Needs(needs) => {
                    let answers = self.fetch_all(needs).await?;
                    Arc::make_mut(&mut inputs).extend(answers);
                }
            }
        }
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

fn crashed() -> Failure {
    let message =
        "rendering stopped on a fault in valfold; please report it with this stack's spec";
    Failure::new(Reason::InvalidValues, message)
}
