//! The rows of the benchmark, a file for each set-up.

mod command_line;
mod corpus;
mod credentials;
mod fleet;
mod footprint;
mod layers;
mod operation;
mod review;
mod sets;

use crate::check::Check;
use crate::run::Group;

pub const ALL: &[&Group] = &[
    &command_line::GROUP,
    &corpus::GROUP,
    &fleet::GROUP,
    &footprint::GROUP,
    &layers::IN_CLUSTER,
    &layers::LISTS,
    &layers::ENCRYPTED,
    &credentials::PASSWORDS,
    &credentials::KEY_PAIRS,
    &credentials::CERTIFICATES,
    &operation::GROUP,
    &review::GROUP,
    &sets::SETS,
    &sets::TEMPLATES,
];

pub fn checks() -> impl Iterator<Item = &'static Check> {
    ALL.iter().flat_map(|group| group.checks)
}
