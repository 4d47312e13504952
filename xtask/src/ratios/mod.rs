//! `cargo xtask ratios`

mod chart;
mod rows;
mod suites;
mod times;

use std::{fs, path::PathBuf};

use anyhow::{Context as _, Result};
use chart::chart;
use rows::{records, rows};
use suites::{CONVOLUTIONS, MODEL_NAMES, MODELS};
use times::Times;

use crate::process::root;

#[derive(clap::Args)]
pub struct Args {
    /// Files of `peer,case,batch,dtype,median_us` [default: the stored ones in xtask/bench/results]
    files: Vec<PathBuf>,
    /// The file that lists the cases [default: xtask/bench/conv_cases.csv]
    #[arg(long, value_name = "FILE")]
    cases: Option<PathBuf>,
    /// Compare the whole models of `cargo xtask models`, in place of convolutions
    #[arg(long, conflicts_with = "cases")]
    models: bool,
    /// Also draw the first two speed-ups
    #[arg(long, value_name = "FILE.svg")]
    chart: Option<PathBuf>,
}

fn load(args: &Args) -> Result<Times> {
    let folder = root().join("xtask/bench");
    let suite = if args.models { &MODELS } else { &CONVOLUTIONS };
    let stored = Vec::from_iter(suite.stored.iter().map(|name| folder.join("results").join(name)));
    let read =
        |file: &PathBuf| fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()));
    let mut times = Times { suite, rows: Vec::new(), cases: Vec::new() };
    for file in if args.files.is_empty() { &stored[..] } else { &args.files } {
        times.rows.extend(rows(&read(file)?).with_context(|| format!("in {}", file.display()))?);
    }
    if args.models {
        return Ok(Times { cases: MODEL_NAMES.map(str::to_owned).into(), ..times });
    }
    for record in records(&read(&args.cases.clone().unwrap_or(folder.join("conv_cases.csv")))?) {
        times.cases.push(record?[0].to_owned());
    }
    Ok(times)
}

pub fn run(args: &Args) -> Result<()> {
    let times = load(args)?;
    print!("{}", times.tables()?);
    if let Some(file) = &args.chart {
        fs::write(file, chart(&times)?).with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fastest_peer_counts() {
        let text = "\u{feff}peer,case,batch,dtype,median_us\r\ntensor8-native,a,1,int8,2\ntensor8-native,b,1,int8,1\n\
                    ort-webgpu,a,1,f16,9\nncnn-vulkan,a,32,int8,128\nburn-x,b,1,q8,8\ntorch-cuda,b,1,f32,1\n";
        let tables =
            Times { suite: &CONVOLUTIONS, rows: rows(text).unwrap(), cases: vec!["a".into(), "b".into()] }
                .tables()
                .unwrap();
        assert!(
            tables.contains("| Over the portable peer | 4.00x, at least 2.00x |")
                && !tables.contains("cuDNN"),
            "{tables}"
        );
        assert!(rows("ort-webgpu,a,1,f16,0").is_err());
    }

    #[test]
    fn the_docs_show_the_stored_times() {
        let read = |file: &str| fs::read_to_string(root().join(file)).unwrap().replace('\r', "");
        for (models, picture) in [(false, "docs/speed.svg"), (true, "docs/models.svg")] {
            let times = load(&Args { files: Vec::new(), cases: None, models, chart: None }).unwrap();
            let tables = times.tables().unwrap();
            assert!(
                read("docs/performance.md").contains(&tables),
                "docs/performance.md should hold:\n{tables}"
            );
            assert!(
                read(picture) == chart(&times).unwrap(),
                "run `cargo xtask ratios` with `--chart {picture}`"
            );
        }
    }
}
