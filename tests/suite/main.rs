//! The one integration-test binary, with a module for each subject. Run it with `hack/test`.

#[path = "../harness/mod.rs"]
mod harness;

mod cli;
mod collection;
mod corpus;
mod crd_validation;
mod crds;
mod credentials;
mod docs;
mod failover;
mod failures;
mod faults;
mod history;
mod holds;
mod image;
mod install;
mod isolation;
mod jobs;
mod main_job;
mod monitoring;
mod notifications;
mod outputs;
mod ownership;
mod process;
mod quiet;
mod real_flux;
mod render;
mod restore;
mod schema;
mod scripts;
mod secrecy;
mod sets;
mod settle;
mod signal;
mod size_limits;
mod soak;
mod sops;
mod source_kinds;
mod test_bed;
mod values;
mod variables;
mod walls;
mod watching;
