//! `spec.schema`: nothing is published that a JSON Schema, or Helm with a chart, would refuse.

mod cache;
mod chart;
mod coalesce;
mod compiled;
mod draft;
mod finding;
mod flatten;
mod format;
mod gate;
mod graph;
mod location;
mod outline;
mod pattern;
mod reference;
pub mod release;
mod set_flag;
mod stage;
mod unknown;
mod url;
mod violations;

pub use cache::Gates;
pub use gate::Gate;
pub use location::Location;
pub use release::{Consumer, Release};
pub(super) use stage::Stage;
