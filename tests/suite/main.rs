//! The one integration-test binary, with a folder for each part of the product. Run it with `hack/test`.

#[path = "../harness/mod.rs"]
mod harness;

mod cli;
mod credentials;
mod jobs;
mod operations;
mod project;
mod real_flux;
mod render;
mod rollouts;
mod schema;
mod sets;
mod stacks;
