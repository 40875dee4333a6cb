//! The repository itself: its generated files, pages, scripts and test harness.

mod crds;
pub mod docs;
mod scripts;
mod test_bed;
