//! No half-way release: the holds, and what ends them.

mod in_step;
mod inline_oci;
mod pause;
mod progress;
mod vanished;

use crate::harness::*;

const FORCE: &str = "valfold.dev/force";

/// Waits for a hold whose message has these `parts`. The stack must stay ready meanwhile.
#[track_caller]
fn until_held(stack: &Object, reason: &str, parts: &[&str]) {
    let held = stack.until(&format!("Held, {reason}, {parts:?}"), |stack| {
        let held = condition(stack, "Held");
        held["reason"] == reason
            && held["observedGeneration"] == stack["metadata"]["generation"]
            && parts.iter().all(|part| text(&held["message"]).contains(part))
    });
    assert!(is_ready(&held), "{held}");
    // Either would make a Kustomization's health checks wait, or fail.
    assert!(condition(&held, "Reconciling").is_null() && condition(&held, "Stalled").is_null());
}

#[track_caller]
fn until_released(stack: &Object, values: Value) {
    stack.until_values(values);
    stack.until("no hold", |stack| condition(stack, "Held").is_null());
}

/// The stack is held, and stays so on these `values` although it is asked to look again.
#[track_caller]
fn assert_stays_held(stack: &Object, values: Value) {
    assert_eq!(condition(&stack.reconcile(), "Held")["status"], "True");
    assert_eq!(stack.values(), values);
}
