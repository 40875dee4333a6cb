//! Hints warn of lines that Helm reads in a surprising way.

use std::collections::HashSet;

use super::streams;
use crate::render::Engine;
use crate::values::{Surprise, Surprises};

const SHOWN: usize = 10;

#[derive(clap::Args)]
#[group(id = "hint-args")]
#[command(about = None, long_about = None)]
pub struct Args {
    /// Do not warn of lines that Helm reads in a surprising way, such as 1.10 or no
    #[arg(long)]
    no_hints: bool,
}

impl Args {
    pub fn collector(&self) -> Option<Surprises> {
        (!self.no_hints).then(Surprises::default)
    }
}

/// The warnings cover what the engine has come across since the last call.
pub fn report(engine: &Engine) {
    let all = engine.surprises.as_ref().map(Surprises::take).unwrap_or_default();
    let mut said = HashSet::new();
    let distinct = Vec::from_iter(all.iter().filter(|it| said.insert((&it.file, &it.message))));
    for Surprise { file, line, message } in distinct.iter().take(SHOWN) {
        streams::warn(format_args!("{file}:{line}: {message}"));
    }
    if distinct.len() > SHOWN {
        let more = distinct.len() - SHOWN;
        streams::warn(format_args!("and {more} more; --stack shows fewer, --no-hints none"));
    }
}
