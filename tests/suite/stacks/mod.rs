//! The controller's promises about a `ValueStack`.

mod collection;
mod corpus;
#[cfg(target_os = "linux")]
mod costly;
mod crd_validation;
mod failures;
mod faults;
mod history;
mod holds;
mod isolation;
mod outputs;
mod ownership;
mod quiet;
mod restore;
mod secrecy;
mod settle;
mod signal;
mod size_limits;
mod soak;
mod source_kinds;
mod walls;
mod watching;
