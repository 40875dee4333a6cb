//! The rows of the benchmark, a file for each set-up.

mod command_line;
mod corpus;
mod costly;
mod credentials;
mod fleet;
mod footprint;
mod layers;
mod operation;
mod real_flux;
mod repository;
mod review;
mod rollouts;
mod sets;

use crate::check::Check;
use crate::run::Group;

pub const ALL: &[&Group] = &[
    &command_line::GROUP,
    &corpus::GROUP,
    &costly::GROUP,
    &fleet::GROUP,
    &footprint::GROUP,
    &layers::IN_CLUSTER,
    &layers::LISTS,
    &layers::ENCRYPTED,
    &layers::VARIABLES,
    &credentials::PASSWORDS,
    &credentials::KEY_PAIRS,
    &credentials::CERTIFICATES,
    &operation::GROUP,
    &repository::GENERATED,
    &repository::HOME_OPS,
    &repository::MIGRATION,
    &repository::REAL_MIGRATION,
    &review::GROUP,
    &rollouts::GROUP,
    &sets::SETS,
    &sets::TEMPLATES,
    // Flux's controllers run until the benchmark ends, so they start last.
    &real_flux::GROUP,
];

pub fn checks() -> impl Iterator<Item = &'static Check> {
    ALL.iter().flat_map(|group| group.checks)
}
