//! Installing and running the controller.

mod chart;
mod failover;
mod image;
mod install;
pub mod lifecycle;
mod monitoring;
mod mutual_tls;
mod notifications;
mod oldest;
mod process;
pub mod release;
mod webhook;
