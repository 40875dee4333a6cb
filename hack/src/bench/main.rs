//! `hack/bench`: measures what is asked for, adds it to the earlier figures, and reports on them all.
//!
//! To add rows, write a file in `groups/` that exports a [`run::Group`], and list it in `groups/mod.rs`.

#[path = "../../../tests/harness/mod.rs"]
mod harness;

mod chart;
mod check;
mod figures;
mod floor;
mod groups;
mod load;
mod meter;
mod peer;
mod report;
mod rows;
mod run;
mod workload;

use clap::{CommandFactory, Parser};
use figures::Figures;
use run::{Arguments, Run};

fn main() {
    let arguments = Arguments::parse();
    let mut names: Vec<&str> = groups::checks().map(|check| check.row).collect();
    names.dedup();
    if let Some(unknown) =
        arguments.rows.iter().find(|start| !names.iter().any(|name| name.starts_with(*start)))
    {
        let message = format!("no row starts with {unknown:?}; there are {}", names.join(", "));
        Arguments::command().error(clap::error::ErrorKind::InvalidValue, message).exit();
    }

    let (corpus, inputs) = workload::corpus();
    let mut run = Run { figures: Figures::load(&arguments.out), corpus, arguments };
    if !run.arguments.report {
        run.figures.describe_run(inputs);
        for group in groups::ALL {
            if group.checks.iter().any(|check| run.wants(check.row)) {
                for size in run.sizes(group) {
                    (group.measure)(&mut run, size);
                    // The figures are saved as it goes, so that a failure later loses nothing.
                    report::write(&run.figures, &run.arguments.out);
                }
            }
        }
    }
    let table = report::write(&run.figures, &run.arguments.out);
    print!("{table}");
    if run.arguments.publish {
        report::publish(&run.figures, &run.arguments.out);
    }
    eprintln!("\nWrote figures.json, table.md and chart.svg in {}", run.arguments.out.display());
}
