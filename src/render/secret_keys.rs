//! Decides whether a result's keys may be shown. They may if the stack gives the same ones with a
//! stand-in for each secret variable, so no template can spell a secret in keys or in a list's length.

use super::{Answer, Inputs, Need, Rendered, Step};
use crate::api::{Failure, Reason, names};

/// A render's result, before the schema gate.
type Outcome = Result<Step, Failure>;

/// The needs that were answered with an output whose keys are secret.
pub(super) fn among(inputs: &Inputs) -> impl Iterator<Item = &Need> {
    inputs.iter().filter_map(|(need, answer)| {
        let Ok(Answer::Sources(found)) = answer else { return None };
        found.iter().any(|it| it.meta.annotation(names::SECRET_KEYS).is_some()).then_some(need)
    })
}

/// Marks or redacts what `stand_in` does not confirm. Without one, nothing is confirmed.
pub(super) fn confirm(real: Outcome, stand_in: Option<Outcome>, computes_paths: bool) -> Outcome {
    let (mut real, stand_in) = match (real, stand_in) {
        (Err(real), Some(Err(stand_in))) if real == stand_in => return Err(real),
        (Err(real), _) => return Err(redacted(real)),
        (Ok(Step::Done(real)), Some(Ok(Step::Done(stand_in)))) => (real, Some(stand_in)),
        (Ok(Step::Done(real)), _) => (real, None),
        (needs, _) => return needs,
    };
    if stand_in.as_ref().map_or(computes_paths, |it| it.inputs != real.inputs) {
        let message = "which files are used may depend on a secret's value, and paths are shown; \
                       take the variables that decide it from a ConfigMap";
        return Err(Failure::new(Reason::TemplateFailed, message));
    }
    real.secret_keys = !stand_in.is_some_and(|it| looks_alike(&real, &it));
    real.secret |= real.secret_keys;
    Ok(Step::Done(real))
}

/// Compares all that `explain` and `diff` show.
fn looks_alike(one: &Rendered, other: &Rendered) -> bool {
    let shown = |it: &Rendered| {
        let layers = it.applied.iter().map(|applied| &applied.values);
        Vec::from_iter(layers.chain([&it.values, &it.variables]).map(|node| node.masked()))
    };
    shown(one) == shown(other)
}

/// Takes the details from a failure that may name a key.
pub(super) fn redacted(failure: Failure) -> Failure {
    use Reason::{FileNotFound, InvalidValues, PathNotAllowed, SchemaViolation, TemplateFailed};
    let (FileNotFound | InvalidValues | PathNotAllowed | SchemaViolation | TemplateFailed) =
        failure.reason
    else {
        return failure;
    };
    let message = "the details could show a secret, since one decides which keys there are; \
                   render the stack with stand-in values from a ConfigMap";
    Failure::new(failure.reason, message)
}

/// What a command says in place of values whose keys it may not show.
pub fn withheld() -> Failure {
    let message = "a secret's value decides which keys or items there are, so only render --secrets \
                   show prints them; take the variables that decide it from a ConfigMap, or leave \
                   the Secret out and pass --missing skip";
    Failure::new(Reason::AccessDenied, message)
}
