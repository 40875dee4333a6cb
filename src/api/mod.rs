//! The kinds, their defaults and validation. `crds/` is generated from here.

pub mod crd;
pub mod credential;
mod duration;
mod failure;
pub mod flux;
mod layer;
pub mod names;
mod object;
mod packed;
mod reads;
pub mod rollout;
pub mod schedule;
mod schema;
mod selector;
mod set;
mod stack;
mod status;
pub mod syntax;
mod validate;

pub use duration::Duration;
pub use failure::{Failure, Line, Position, Reason};
pub use layer::{Layer, ObjectsRef, SourceKind, SourceRef, SourceSelector, ValueLayerSpec};
pub use object::{Meta, Object, ObjectId, OutputKind, Pairs, group_of};
pub use packed::{BYTES_PER_MAP, Packed, tree_bytes};
pub use reads::Read;
pub use schema::{SchemaRef, UnknownKeys};
pub use selector::{LabelRequirement, LabelSelector, Operator};
pub use set::{
    Axis, AxisObjects, FailedRow, Place, ResourcesFrom, SetSpec, SetStatus, SourcePaths,
    ValueStackSet,
};
pub use stack::{
    Decryption, DeletionPolicy, Format, ListRule, ListStrategy, Output, StackSpec, Trigger,
    TriggerKind, ValueStack,
};
pub use status::{
    Condition, Conditions, HistoryEntry, Input, InputSource, OutputStatus, StackStatus,
    StatusHeader,
};
