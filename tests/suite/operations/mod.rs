//! Installing and running the controller.

mod failover;
mod image;
mod install;
mod monitoring;
mod mutual_tls;
mod notifications;
mod process;
mod webhook;
