//! Runs a list of long checks to its end, and sums them up.

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;

#[derive(clap::Args)]
pub struct Selection<C: ValueEnum + Send + Sync + 'static> {
    /// Run only these checks
    #[arg(long, value_enum, value_delimiter = ',', value_name = "CHECKS")]
    only: Vec<C>,
    /// Leave out these checks
    #[arg(long, value_enum, value_delimiter = ',', value_name = "CHECKS")]
    skip: Vec<C>,
}

impl<C: ValueEnum + Send + Sync> Default for Selection<C> {
    fn default() -> Self {
        Self { only: Vec::new(), skip: Vec::new() }
    }
}

impl<C: ValueEnum + Copy + PartialEq + Send + Sync> Selection<C> {
    /// `run` may say what passed.
    pub fn run(&self, run: impl Fn(C) -> Result<String>) -> Result<()> {
        let (mut summary, mut passed, mut failed) = (Vec::new(), 0, 0);
        for check in C::value_variants() {
            let name = check.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
            if self.skip.contains(check) || !(self.only.is_empty() || self.only.contains(check)) {
                summary.push(format!("{name:<12} SKIPPED"));
                continue;
            }
            eprintln!("::: {name}");
            let start = Instant::now();
            let (count, verdict, details) = match run(*check) {
                Ok(what) => (&mut passed, "passed", what),
                Err(error) => (&mut failed, "FAILED", format!("{error:#}")),
            };
            *count += 1;
            let line = format!("{name:<12} {verdict} {:>5} s  {details}", start.elapsed().as_secs());
            eprintln!("::: {}", line.trim_end());
            summary.push(line.trim_end().to_owned());
        }
        eprintln!("\n{}", summary.join("\n"));
        ensure!(failed == 0, "{failed} check(s) failed");
        ensure!(passed > 0, "the flags leave no check to run");
        Ok(())
    }
}
