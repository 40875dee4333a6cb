//! Renders a stack round by round, fetching what each round asks for.

use std::sync::Arc;

use futures::{StreamExt, stream};

use crate::api::{Failure, Reason, ValueStack};
use crate::controller::heavy;
use crate::render::{self, Answer, Engine, Inputs, Need, Rendered, Step};

const CONCURRENT_FETCHES: usize = 16;

pub trait Resolver: Sync {
    fn fetch(&self, need: &Need) -> impl Future<Output = Result<Answer, Failure>> + Send;
}

/// Renders a stack, fetching what it needs round by round.
pub async fn render_with(
    stack: &Arc<ValueStack>,
    resolver: &impl Resolver,
    engine: &Arc<Engine>,
) -> Result<Rendered, Failure> {
    let mut inputs = Arc::new(Inputs::new());
    loop {
        let round = {
            let (stack, inputs, engine) = (stack.clone(), inputs.clone(), engine.clone());
            move || render::render(&stack, &inputs, &engine)
        };
        let step = heavy::run(heavy::is_heavy(stack, &inputs), round).await.ok_or_else(crashed)?;
        match step? {
            Step::Done(rendered) => return Ok(rendered),
            Step::Needs(needs) => {
                let answers = fetch_all(needs, resolver).await;
                Arc::make_mut(&mut inputs).extend(answers);
            }
        }
    }
}

/// Goes on after a failure, so that the resolver learns of everything that the stack depends on.
pub async fn fetch_all(needs: Vec<Need>, resolver: &impl Resolver) -> Inputs {
    let fetches = stream::iter(needs).map(|need| async move {
        let answer = resolver.fetch(&need).await;
        (need, answer)
    });
    fetches.buffer_unordered(CONCURRENT_FETCHES).collect().await
}

fn crashed() -> Failure {
    let message =
        "rendering stopped on a fault in valfold; please report it with this stack's spec";
    Failure::new(Reason::InvalidValues, message)
}
