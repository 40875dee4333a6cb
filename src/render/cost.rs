//! Tells what a render may cost, before it runs and in little time.

use super::{Answer, Inputs, Need, objects, template};
use crate::api::{Failure, Layer, Reason, ValueStack};
use crate::files::{File, Pattern};

/// Work on less input than this is over sooner than another thread could take it up.
pub const SMALL_BYTES: u64 = 64 << 10;
/// Copying this much into strings is as quick, and a variable is no larger than all the inputs.
const SUBSTITUTED_BYTES: u64 = 16 * SMALL_BYTES;
/// What a file, a pattern or a rule costs apart from its text.
const BYTES_PER_ITEM: u64 = 1 << 10;

/// Whether the stack has a template, a schema or a query, whose cost no size tells.
pub fn is_programmed(stack: &ValueStack) -> bool {
    stack.spec.schema.is_some()
        || stack.spec.all_layers().any(|layer| layer.template || holds_program(layer))
}

/// Whether the layer has a template or a query in the spec itself, and so needs no input to run one.
fn holds_program(layer: &Layer) -> bool {
    (layer.template || layer.substitute) && layer.values.is_some()
        || layer.objects.as_ref().is_some_and(|objects| objects.json_path.is_some())
        || layer.values_files.iter().flatten().any(|file| template::is_template(file))
}

/// Whether a round of rendering may take long.
pub fn is_costly(stack: &ValueStack, inputs: &Inputs) -> bool {
    let of_layer = |layer: &Layer| {
        let inline = layer.values.as_ref().map_or(0, |values| match values.text().len() as u64 {
            size if size > SMALL_BYTES => size,
            size => values.string().map_or(size, |text| expanded_size(text.as_bytes())),
        });
        let paths = [&layer.values_files, &layer.allowed_paths].into_iter().flatten();
        // An index pads its list with up to a thousand nulls.
        let pads = layer.target_path.as_ref().is_some_and(|path| path.contains('['));
        inline
            + u64::from(pads) * 4 * BYTES_PER_ITEM
            + paths.map(Vec::len).sum::<usize>() as u64 * BYTES_PER_ITEM / 4
    };
    let rules = stack.spec.lists.len() as u64 * BYTES_PER_ITEM;
    // A file is merged each time that it is named, and a few repetitions are cheap.
    let names = |layer: &Layer| layer.values_files.as_ref().map_or(1, Vec::len) as u64;
    let repeats = 1 + stack.spec.all_layers().map(names).sum::<u64>() / 16;
    let written = stack.spec.all_layers().map(of_layer).sum::<u64>() + rules;
    // The first round has no file to run, check against or decrypt with. It only asks for them.
    let runs_files = is_programmed(stack) || stack.spec.decryption.is_some();
    stack.spec.all_layers().any(holds_program)
        || runs_files && !inputs.is_empty()
        || written + repeats * size(inputs) > SMALL_BYTES
        || stack.substitutes()
            && expressions(stack, inputs)
                .is_none_or(|count| count * repeats * (written + size(inputs)) > SUBSTITUTED_BYTES)
}

/// Counts the `${…}` in small inputs. It is `None` if one has a pattern, whose cost no size tells, or
/// if variables are made of variables.
fn expressions(stack: &ValueStack, inputs: &Inputs) -> Option<u64> {
    let files = inputs.iter().flat_map(|(need, answer)| {
        let sources = if let Ok(Answer::Sources(sources)) = answer { &sources[..] } else { &[] };
        sources.iter().flat_map(move |source| match need {
            Need::Source { patterns, .. } => Vec::from_iter(source.files.matching_any(patterns)),
            _ => source.files.iter().collect(),
        })
    });
    let texts = files.map(|(_, file)| String::from_utf8_lossy(&file.bytes));
    let paths = stack.spec.all_layers().flat_map(|it| it.values_files.iter().flatten());
    let mut count = 0;
    for text in texts.chain(paths.map(|path| path.into())) {
        for rest in text.split("${").skip(1) {
            let after_name = rest.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
            count += (!after_name.starts_with(['/', '#', '%'])).then_some(1)?;
        }
        // UTF-16 would hide its expressions.
        (!text.contains('\0')).then_some(())?;
    }
    stack.spec.variables.iter().all(|layer| !layer.substitute).then_some(count)
}

pub fn has_large_inputs(inputs: &Inputs) -> bool {
    size(inputs) > SMALL_BYTES
}

/// Refuses patterns that would take too long to match.
pub fn check_searches(inputs: &Inputs) -> Result<(), Failure> {
    inputs.iter().try_for_each(|input| match input {
        (Need::Source { id, patterns }, Ok(Answer::Sources(found))) => found
            .iter()
            .try_for_each(|it| it.files.check_search(patterns).map_err(|why| why.at(id))),
        _ => Ok(()),
    })
}

/// The controller remembers each path, so a short spec must not compute megabytes of them.
pub fn check_paths(stack: &ValueStack, inputs: &Inputs, more: &[Need]) -> Result<(), Failure> {
    const MOST_COMPUTED_KIB: u64 = 512;
    let files = stack.spec.all_layers().flat_map(|layer| layer.values_files.iter().flatten());
    let written: u64 = files.map(|path| (path.len() + 2 * size_of::<Pattern>()) as u64).sum();
    if inputs.keys().chain(more).map(Need::weight).sum::<u64>()
        <= written + (MOST_COMPUTED_KIB << 10)
    {
        return Ok(());
    }
    let message =
        format!("the computed paths take more than {MOST_COMPUTED_KIB} KiB; use a pattern");
    Err(Failure::new(Reason::LimitExceeded, message))
}

/// The count stops soon after it passes [`SMALL_BYTES`].
fn size(inputs: &Inputs) -> u64 {
    let sizes = inputs.iter().filter_map(|(need, answer)| Some(cost(need, answer.as_ref().ok()?)));
    let mut sum = 0;
    for size in sizes {
        sum += size;
        if sum > SMALL_BYTES {
            break;
        }
    }
    sum
}

fn cost(need: &Need, answer: &Answer) -> u64 {
    let of_file = |file: &File| expanded_size(&file.bytes) + BYTES_PER_ITEM;
    let enough = (SMALL_BYTES / BYTES_PER_ITEM) as usize + 1;
    match (need, answer) {
        (Need::Source { patterns, .. }, Answer::Sources(sources))
            if !sources.iter().all(|it| it.files.is_quick_search(patterns)) =>
        {
            SMALL_BYTES + 1
        }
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
        (_, Answer::Objects(objects)) => objects.iter().map(objects::weight).sum(),
    }
}

/// Each alias can double what a text stands for. Any `*` is taken for one if there may be an anchor.
fn expanded_size(text: &[u8]) -> u64 {
    let size = text.len() as u64;
    if size > SMALL_BYTES || !text.contains(&b'&') {
        return size;
    }
    size << text.iter().filter(|byte| **byte == b'*').take(SMALL_BYTES.ilog2() as usize).count()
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
            is_costly(&stack(json!({"layers": []})), &inputs)
        };
        [
            is_costly(&stack(json!({"layers": [{"values": text}]})), &Inputs::new()),
            fetched(Need::Source { id, patterns }),
            fetched(Need::Selection { kinds, namespace, selector }),
        ]
    }

    #[test]
    fn a_short_text_is_costly_if_its_aliases_can_multiply() {
        let level = |at| format!("a{at}: &a{at} [{}]\n", format!("*a{},", at - 1).repeat(9));
        let levels: String = (1..7).map(level).collect();
        assert_eq!(verdicts(&format!("a0: &a0 x\n{levels}")), [true; 3]);
        assert_eq!(verdicts("a: &a {b: 1}\nc: *a"), [false; 3]);
    }

    #[test]
    fn many_padded_lists_are_costly() {
        let layers = |count| vec![json!({"values": 1, "targetPath": "a[999]"}); count];
        let verdict = |count| is_costly(&stack(json!({"layers": layers(count)})), &Inputs::new());
        assert_eq!([verdict(2), verdict(50)], [false, true]);
    }

    #[test]
    fn templates_in_files_schemas_and_decryption_are_costly_once_there_is_an_input() {
        let source = json!({"kind": "ConfigMap", "name": "input"});
        let inputs = Inputs::from([(Need::Applier, Ok(Answer::Objects(Vec::new())))]);
        let verdicts =
            |spec| [&Inputs::new(), &inputs].map(|it| is_costly(&stack(Value::clone(spec)), it));
        let specs = [
            json!({"layers": [], "decryption": {"provider": "sops", "secretRef": {"name": "keys"}}}),
            json!({"layers": [], "schema": {"sourceRef": source}}),
            json!({"layers": [{"sourceRef": source, "template": true}]}),
            json!({"layers": [{"values": "a: {{ 1 }}", "template": true}]}),
            json!({"layers": [{"sourceRef": source, "valuesFiles": ["{{ 1 }}"]}]}),
        ];
        let (later, always) = ([false, true], [true, true]);
        assert_eq!(specs.each_ref().map(verdicts), [later, later, later, always, always]);
    }
}
