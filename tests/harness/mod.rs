//! A local control plane with the real controller on it, for the tests, the demo and the benchmark.
//!
//! It knows valfold only as a user does: by its binary, `crds/` and `config/rbac/`. Every call
//! blocks, and panics with what it last saw when it fails, so tests are plain `#[test]` functions:
//!
//! ```ignore
//! let ns = Cluster::shared().namespace();
//! let controller = ns.controller(&[]);
//! let git = ns.git("platform", &[("values.yaml", "replicas: 1")]);
//! let release = ns.helm_release("web", "web-values");
//! let stack = ns.stack("web", "layers: [{sourceRef: {kind: GitRepository, name: platform}}]");
//! stack.until_values(json!({"replicas": 1}));
//! stack.until_signalled(&release);
//!
//! controller.assert_quiet(|| git.commit(&[("README.md", "hello")]));
//!
//! git.commit(&[("values.yaml", "replicas: [")]);
//! assert_contains(&stack.until_failed("InvalidValues"), &["values.yaml:"]);
//! ```

// Three programs include this module, and each uses a part of it.
#![allow(dead_code, unused_imports)]

mod api;
mod app;
mod artifacts;
mod audit;
mod barrier;
mod cluster;
mod command;
mod control_plane;
mod controller;
pub mod corpus;
pub mod costly;
mod example;
pub mod flux;
mod helm;
mod kustomization;
mod namespace;
mod object;
mod process;
mod proxy;
mod registry;
pub mod repository;
mod source;
mod stack;
mod text;
mod versions;
mod wait;
mod web;
mod webhook;

pub use api::{Api, Reply, block_on, http_get};
pub use app::App;
pub use artifacts::{Fault, tarball};
pub use audit::{Audit, Request};
pub use cluster::{Cluster, Options, manifests};
pub use command::{Output, helm_values, isolated, repo_path, run, tool, valfold, valfold_binary};
pub use controller::{Controller, Launch};
pub use helm::upgraded;
pub use kustomization::Kustomization;
pub use namespace::{Namespace, SHARD_LABEL};
pub use object::{Object, annotation, condition, data, is_ready};
pub use process::{Process, Scratch, free_port};
pub use proxy::{Call, Proxy, Treatment, WATCHED};
pub use registry::Registry;
pub use serde_json::{Value, json};
pub use source::{SOURCE_KINDS, Source};
pub use stack::{REQUESTED_AT, TOKEN};
pub use text::{assert_contains, digest, documents, text, yaml};
pub use wait::{deadline, eventually, until};
pub use web::Server;
pub use webhook::REACHABLE;
