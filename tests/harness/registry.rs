//! An OCI registry on loopback.

use std::process::Command;

use super::api::http_get;
use super::command::{Output, run, tool};
use super::process::{Process, Scratch, free_port};
use super::wait::until;

pub struct Registry {
    /// `127.0.0.1:<port>`.
    pub address: String,
    _process: Process,
    home: Scratch,
}

impl Registry {
    pub fn start() -> Self {
        let (address, home) = (format!("127.0.0.1:{}", free_port()), Scratch::with(&[]));
        let process = Process::spawn(
            tool("crane").args(["registry", "serve", "--address", &address]),
            home.join("registry.log").as_ref(),
        );
        until("the registry", || http_get(&format!("http://{address}/v2/")).is_ok());
        Self { address, _process: process, home }
    }

    /// Runs a client without the credentials of whoever runs the tests.
    pub fn run(&self, client: &mut Command) -> Output {
        for name in ["DOCKER_CONFIG", "HELM_CONFIG_HOME", "HELM_CACHE_HOME"] {
            client.env(name, self.home.path());
        }
        run(client, "")
    }
}
