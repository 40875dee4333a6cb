//! `valfold controller` runs the controller.

use std::process::ExitCode;

use super::{Error, Outcome};
use crate::controller::{self, Options};
use crate::workspace::parallel::STACK_BYTES;

pub fn run(options: Options) -> Outcome {
    // The API server is slower than one thread, and handing its answers between threads costs more
    // than it gains. Unpacking and large renders have threads of their own.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build();
    let runtime = runtime.map_err(Error::io("start", "threads"))?;
    let ended = runtime.block_on(controller::run(options));
    // A download that hangs must not keep the process alive.
    runtime.shutdown_background();
    ended.map(|()| ExitCode::SUCCESS).map_err(Error::Message)
}
