//! Keeps long computations off the one thread that serves every stack.

use std::panic::{self, AssertUnwindSafe};
use std::sync::LazyLock;
use std::thread::available_parallelism;
use std::time::Duration;

use tokio::sync::Semaphore;

use crate::api::ValueStack;
use crate::files::File;
use crate::render::{self, Answer, Inputs, Need};

/// Work on less input than this is over sooner than another thread could take it up.
pub const INLINE_BYTES: u64 = 64 << 10;
/// What a file or an object costs apart from its text.
const BYTES_PER_ITEM: u64 = 1 << 10;
/// After this long, work starts without a spare core, so that slow work stalls no other.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

/// `None` if the work panicked.
pub async fn run<T: Send + 'static>(
    is_heavy: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    if is_heavy {
        // More threads than spare cores are no faster, and each holds on to megabytes.
        static SPARE_CORES: LazyLock<Semaphore> = LazyLock::new(|| {
            Semaphore::new(available_parallelism().map_or(1, |cores| (cores.get() - 1).max(1)))
        });
        let _turn = tokio::time::timeout(LONGEST_WAIT, SPARE_CORES.acquire()).await;
        tokio::task::spawn_blocking(work).await.ok()
    } else {
        panic::catch_unwind(AssertUnwindSafe(work)).ok()
    }
}

/// Whether a round of rendering may take long.
pub(super) fn is_heavy(stack: &ValueStack, inputs: &Inputs) -> bool {
    let computes = stack.spec.all_layers().any(|layer| {
        layer.template
            || layer.objects.as_ref().is_some_and(|objects| objects.json_path.is_some())
            || layer.values_files.iter().flatten().any(|file| render::template::is_template(file))
    });
    let inline =
        stack.spec.all_layers().filter_map(|layer| layer.values.as_ref()).map(
            |values| match values.as_str() {
                Some(text) => expanded_size(text.as_bytes()),
                None => render::objects::weight(values),
            },
        );
    let fetched =
        inputs.iter().filter_map(|(need, answer)| Some(cost(need, answer.as_ref().ok()?)));
    let computes = computes || stack.spec.schema.is_some() || stack.spec.decryption.is_some();
    computes || inline.chain(fetched).fold(0, u64::saturating_add) > INLINE_BYTES
}

fn cost(need: &Need, answer: &Answer) -> u64 {
    let of_file = |file: &File| expanded_size(&file.bytes) + BYTES_PER_ITEM;
    let enough = (INLINE_BYTES / BYTES_PER_ITEM) as usize + 1;
    match (need, answer) {
        (Need::Source { patterns, .. }, Answer::Sources(sources)) => {
            let files = sources.iter().flat_map(|source| {
                patterns.iter().flat_map(|pattern| source.files.matching(pattern))
            });
            files.take(enough).map(|(_, file)| of_file(file)).sum()
        }
        (_, Answer::Sources(sources)) => sources
            .iter()
            .flat_map(|source| source.files.iter())
            .take(enough)
            .map(|(_, file)| of_file(file))
            .sum(),
        (_, Answer::Objects(objects)) => objects.iter().map(render::objects::weight).sum(),
    }
}

/// Each alias can double what a text stands for. Any `*` is taken for one if there may be an anchor.
fn expanded_size(text: &[u8]) -> u64 {
    let size = text.len() as u64;
    if size > INLINE_BYTES || !text.contains(&b'&') {
        return size;
    }
    size << text.iter().filter(|byte| **byte == b'*').take(INLINE_BYTES.ilog2() as usize).count()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::files::Pattern;
    use crate::render::source_from_object;

    fn stack(spec: Value) -> ValueStack {
        serde_json::from_value(json!({"metadata": {"name": "web"}, "spec": spec})).unwrap()
    }

    /// As an inline layer, as a named source and as a selected one.
    fn verdicts(text: &str) -> [bool; 3] {
        let object = json!({"metadata": {"name": "input"}, "data": {"values.yaml": text}});
        let source = source_from_object("ConfigMap", object).unwrap();
        let (id, patterns) = (source.id.clone(), vec![Pattern::new("values.yaml").unwrap()]);
        let (kinds, namespace, selector) = Default::default();
        let fetched = |need| {
            let inputs = Inputs::from([(need, Ok(Answer::Sources(vec![source.clone()])))]);
            is_heavy(&stack(json!({"layers": []})), &inputs)
        };
        [
            is_heavy(&stack(json!({"layers": [{"values": text}]})), &Inputs::new()),
            fetched(Need::Source { id, patterns }),
            fetched(Need::Selection { kinds, namespace, selector }),
        ]
    }

    #[test]
    fn a_short_text_is_heavy_if_its_aliases_can_multiply() {
        let level = |at| format!("a{at}: &a{at} [{}]\n", format!("*a{},", at - 1).repeat(9));
        let levels: String = (1..7).map(level).collect();
        assert_eq!(verdicts(&format!("a0: &a0 x\n{levels}")), [true; 3]);
        assert_eq!(verdicts("a: &a {b: 1}\nc: *a"), [false; 3]);
    }

    #[test]
    fn decryption_is_heavy() {
        let decryption = json!({"provider": "sops", "secretRef": {"name": "keys"}});
        assert!(is_heavy(&stack(json!({"layers": [], "decryption": decryption})), &Inputs::new()));
    }
}
