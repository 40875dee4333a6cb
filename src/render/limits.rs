//! How much one stack may make the engine do.

use clap::builder::RangedU64ValueParser;

use serde::{Deserialize, Serialize};

use crate::{api, values};

const MIB: u64 = 1 << 20;
/// The shipped Deployment has this limit.
const USUAL_MEMORY: u64 = 1 << 30;
/// Trees are walked by recursion, and an overflow of the call stack ends the whole process.
const DEEPEST: u64 = 500;

#[derive(Debug, Clone, Copy, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Limits", about = None, long_about = None)]
#[group(id = "render-limits")]
pub struct Limits {
    /// The largest values file, in bytes or as 8Mi
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "8Mi")]
    pub max_file_size: u64,
    /// The most files that one stack may read
    #[arg(long, value_name = "N", default_value_t = Self::default().max_files)]
    pub max_files: usize,
    /// The deepest nesting of values, 500 at most
    #[arg(long, value_name = "N", default_value_t = Self::default().max_depth)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=DEEPEST))]
    pub max_depth: usize,
    /// The most values in one stack's layers, once aliases are expanded
    #[arg(long, value_name = "N", default_value_t = Self::default().max_nodes)]
    pub max_nodes: usize,
    /// The most steps that one stack's templates may take
    #[arg(long, value_name = "N", default_value_t = Self::default().template_fuel)]
    pub template_fuel: u64,
    /// The most rows in one set's matrix
    #[arg(long, value_name = "N", default_value_t = Self::default().max_rows)]
    pub max_rows: usize,
    /// The most processor time that one render may take
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    pub render_timeout: api::Duration,
    /// The memory for everything, of which one render may take 5/16. The controller follows its
    /// container's limit, if there is one [default: 1Gi]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub memory_limit: Option<u64>,
}

impl Default for Limits {
    fn default() -> Self {
        let tree = values::Limits::default();
        Self {
            max_file_size: 8 * MIB,
            max_files: 2000,
            max_depth: tree.depth,
            max_nodes: tree.nodes,
            template_fuel: 1_000_000,
            max_rows: 5000,
            render_timeout: api::Duration(std::time::Duration::from_secs(30)),
            memory_limit: None,
        }
    }
}

impl Limits {
    pub fn memory(&self) -> u64 {
        self.memory_limit.unwrap_or(USUAL_MEMORY)
    }

    /// A worker needs 64 MiB to start and to do ordinary work.
    pub fn render_memory(&self) -> u64 {
        (self.memory() / 16 * 5).max(64 * MIB)
    }

    pub fn render_seconds(&self) -> u64 {
        self.render_timeout.0.as_secs().max(1)
    }

    pub fn tree(&self) -> values::Limits {
        values::Limits { depth: self.max_depth, nodes: self.max_nodes }
    }
}

/// Reads a number of bytes, plain or with a binary unit: `1024`, `8Mi`, `8MiB`, `1Gi`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let factor = match unit.strip_suffix('B').unwrap_or(unit) {
        "" => Some(1),
        "Ki" => Some(1 << 10),
        "Mi" => Some(MIB),
        "Gi" => Some(1 << 30),
        _ => None,
    };
    factor
        .and_then(|factor: u64| factor.checked_mul(digits.parse().ok()?))
        .ok_or_else(|| format!("{text:?} is not a size such as 65536, 64Ki, 8Mi or 1Gi"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_bytes_or_binary_units() {
        for (text, size) in
            [("0", 0), ("17", 17), ("2Ki", 2048), ("8MiB", 8 << 20), ("1Gi", 1 << 30)]
        {
            assert_eq!(parse_size(text), Ok(size));
        }
        for text in ["", "Mi", "8M", "-1", "1.5Gi", "99999999999999Gi"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
