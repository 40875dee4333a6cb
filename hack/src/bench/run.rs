//! What was asked for, and what a group of rows needs to measure it.

use std::path::PathBuf;

use clap::Parser;
use clap::builder::RangedU64ValueParser;

use crate::check::Check;
use crate::figures::Figures;
use crate::harness::corpus::Corpus;

/// Measures valfold beside the API server's floor and its peers.
///
/// Prints a table and writes it, the figures as JSON and a chart. Figures that this run does not
/// measure again are kept. Flux's controllers are taken from FLUX_BIN_DIR, another valfold from VALFOLD_BIN.
#[derive(Parser)]
#[command(name = "hack/bench", bin_name = "hack/bench")]
pub struct Arguments {
    /// Measure only the rows whose names start like this
    pub rows: Vec<String>,
    /// Numbers of stacks, in place of each row's own
    #[arg(long, value_delimiter = ',', value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    sizes: Vec<usize>,
    /// Keep the earlier figures of source-watcher, Helm and helmfile
    #[arg(long)]
    no_peer: bool,
    /// Measure nothing; report on the earlier figures
    #[arg(long)]
    pub report: bool,
    /// Copy the headline rows, the figures and the chart into docs/
    #[arg(long)]
    pub publish: bool,
    /// Where the results are kept
    #[arg(long, default_value = if cfg!(debug_assertions) { "target/bench-debug" } else { "target/bench" })]
    pub out: PathBuf,
}

/// Takes figures at one size.
pub type Measurement = fn(&mut Run, usize);

/// Rows that share their set-up.
pub struct Group {
    /// Its numbers of stacks; empty if it has no such thing, and it is then measured with size 0.
    pub sizes: &'static [usize],
    pub measure: Measurement,
    pub checks: &'static [Check],
}

/// What a group needs to measure.
pub struct Run {
    pub arguments: Arguments,
    pub corpus: Corpus,
    pub figures: Figures,
}

impl Run {
    pub fn wants(&self, row: &str) -> bool {
        self.arguments.rows.is_empty()
            || self.arguments.rows.iter().any(|start| row.starts_with(start))
    }

    pub fn wants_peers(&self) -> bool {
        !self.arguments.no_peer
    }

    /// The sizes at which to measure a group.
    pub fn sizes(&self, group: &Group) -> Vec<usize> {
        match (group.sizes, self.arguments.sizes.as_slice()) {
            ([], _) => vec![0],
            (own, []) => own.to_vec(),
            (_, asked) => asked.to_vec(),
        }
    }
}
