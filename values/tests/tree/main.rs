//! These tests of the tree of values need no other program.

mod helm_cases;
mod layering;
mod output;
mod properties;
mod reading;
mod support;

use support::*;

#[track_caller]
fn assert_contains(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "some of {parts:?} are not in: {text}");
}
