//! `cargo xtask ratios`

use std::{fmt::Write as _, fs, path::PathBuf};

use anyhow::{Context as _, Result, ensure};

use crate::process::root;

const BATCHES: [u32; 2] = [1, 32];

#[derive(clap::Args)]
pub struct Args {
    /// Files of `peer,case,batch,dtype,median_us` [default: the stored ones in xtask/bench/results]
    files: Vec<PathBuf>,
    /// The file that lists the cases [default: xtask/bench/conv_cases.csv]
    #[arg(long, value_name = "FILE")]
    cases: Option<PathBuf>,
    /// Also draw the speed-ups over the portable peer and cuDNN
    #[arg(long, value_name = "FILE.svg")]
    chart: Option<PathBuf>,
}

struct Row {
    peer: String,
    case: String,
    batch: u32,
    dtype: String,
    microseconds: f64,
}

/// A column of the table: the fastest of the rows that it takes.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Native,
    Tuned,
    Wgsl,
    Portable,
    Cudnn,
}

impl Side {
    const ALL: [(Self, &str); 5] = [
        (Self::Native, "tensor8"),
        (Self::Tuned, "Tuned"),
        (Self::Wgsl, "`wgsl`"),
        (Self::Portable, "Portable"),
        (Self::Cudnn, "cuDNN f16"),
    ];

    fn of(row: &Row) -> Option<Self> {
        match row.peer.as_str() {
            "tensor8-native" => Some(Self::Native),
            "tuned-tensor8-native" => Some(Self::Tuned),
            "tensor8-wgsl" => Some(Self::Wgsl),
            "ncnn-vulkan" | "ort-webgpu" => Some(Self::Portable),
            peer if peer.starts_with("burn-") => Some(Self::Portable),
            "cudnn-graph" | "torch-cuda" if row.dtype == "f16" => Some(Self::Cudnn),
            _ => None,
        }
    }
}

/// Each with the side that is faster where the ratio exceeds 1, and the other.
const COMPARISONS: [(&str, [Side; 2]); 4] = [
    ("Over the portable peer", [Side::Native, Side::Portable]),
    ("Over cuDNN f16", [Side::Native, Side::Cudnn]),
    ("The `wgsl` path over the portable peer", [Side::Wgsl, Side::Portable]),
    ("Tuned over the defaults", [Side::Tuned, Side::Native]),
];

struct Times {
    rows: Vec<Row>,
    cases: Vec<String>,
}

impl Times {
    fn best(&self, side: Side, case: &str, batch: u32) -> Option<f64> {
        let rows = self.rows.iter().filter(|row| row.case == case && Side::of(row) == Some(side));
        // ncnn runs a batch one image at a time, so its time for each image counts at any batch.
        let rows = rows.filter(|row| row.batch == batch || (row.peer == "ncnn-vulkan" && batch == 1));
        rows.map(|row| row.microseconds * f64::from(batch) / f64::from(row.batch)).reduce(f64::min)
    }

    fn ratio(&self, [ours, theirs]: [Side; 2], case: &str, batch: u32) -> Option<f64> {
        Some(self.best(theirs, case, batch)? / self.best(ours, case, batch)?)
    }

    fn summary(&self, sides: [Side; 2], batch: u32) -> Option<String> {
        let ratios = Vec::from_iter(self.cases.iter().filter_map(|case| self.ratio(sides, case, batch)));
        let least = ratios.iter().copied().reduce(f64::min)?;
        let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        let partial = if ratios.len() < self.cases.len() {
            format!(", in {} cases", ratios.len())
        } else {
            String::new()
        };
        Some(format!("{mean:.2}x, at least {least:.2}x{partial}"))
    }

    /// Markdown.
    fn tables(&self) -> Result<String> {
        let columns = BATCHES.into_iter().flat_map(|batch| Side::ALL.map(|(side, name)| (side, name, batch)));
        let columns = Vec::from_iter(columns.filter(|&(side, _, batch)| {
            self.cases.iter().any(|case| self.best(side, case, batch).is_some())
        }));
        ensure!(!columns.is_empty(), "no row is of a known peer and one of the cases {:?}", self.cases);
        let names = String::from_iter(columns.iter().map(|(_, name, batch)| format!(" {name}, {batch} |")));
        let mut text =
            format!("| Microseconds at a batch size |{names}\n|---|{}\n", "--:|".repeat(columns.len()));
        for case in &self.cases {
            let cell = |&(side, _, batch): &(Side, &str, u32)| {
                self.best(side, case, batch).map_or(" |".to_owned(), |time| format!(" {time:.1} |"))
            };
            writeln!(text, "| {case} |{}", String::from_iter(columns.iter().map(cell)))?;
        }
        text += "\n| Speed-up, geometric mean | Batch 1 | Batch 32 |\n|---|--:|--:|\n";
        for (name, sides) in COMPARISONS {
            let cells = BATCHES.map(|batch| self.summary(sides, batch).unwrap_or_default());
            if cells.iter().any(|cell| !cell.is_empty()) {
                writeln!(text, "| {name} | {} |", cells.join(" | "))?;
            }
        }
        Ok(text)
    }

    /// Bars from 1x on a logarithmic axis, so that a loss is as long as the same gain.
    fn chart(&self) -> Result<String> {
        const PER_DOUBLING: f64 = 48.0;
        let bottom = 50 + 28 * self.cases.len();
        let mut svg = format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 {}" font-family="sans-serif" font-size="12">"#,
            bottom + 24
        );
        svg += r#"<rect width="100%" height="100%" fill="white"/>"#;
        let colours = ["#8fb8de", "#1f5c99"];
        for ((title, sides), one) in COMPARISONS.into_iter().zip([170.0, 540.0]) {
            writeln!(svg, r#"<text x="{one}" y="20" font-weight="bold">{title}</text>"#)?;
            for tick in [0.5f64, 1.0, 2.0, 4.0, 8.0, 16.0] {
                let (x, colour) =
                    (one + PER_DOUBLING * tick.log2(), if tick == 1.0 { "black" } else { "#ddd" });
                write!(svg, r#"<path d="M{x} 44V{bottom}" stroke="{colour}"/>"#)?;
                writeln!(svg, r#"<text x="{x}" y="{}" text-anchor="middle">{tick}x</text>"#, bottom + 16)?;
            }
            for (index, case) in self.cases.iter().enumerate() {
                for (lane, batch) in BATCHES.into_iter().enumerate() {
                    let Some(ratio) = self.ratio(sides, case, batch) else { continue };
                    let (y, length) = (50 + 28 * index + 11 * lane, PER_DOUBLING * ratio.log2());
                    writeln!(
                        svg,
                        r#"<path d="M{one} {y}h{length:.1}v10H{one}z" fill="{}"/>"#,
                        colours[lane]
                    )?;
                }
            }
        }
        for (index, case) in self.cases.iter().enumerate() {
            let case = case.replace('&', "&amp;").replace('<', "&lt;");
            writeln!(svg, r#"<text x="10" y="{}">{case}</text>"#, 65 + 28 * index)?;
        }
        for ((batch, colour), y) in BATCHES.into_iter().zip(colours).zip([12, 27]) {
            writeln!(
                svg,
                r#"<path d="M10 {y}h20v10H10z" fill="{colour}"/><text x="36" y="{}">Batch {batch}</text>"#,
                y + 9
            )?;
        }
        Ok(svg + "</svg>\n")
    }
}

/// The records of a file, without its headers: files that are joined have several.
fn records(text: &str) -> impl Iterator<Item = csv::Result<csv::StringRecord>> {
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).trim(csv::Trim::All).comment(Some(b'#'));
    let is_data = |record: &csv::StringRecord| !matches!(record.get(0), None | Some("" | "peer" | "name"));
    builder
        .from_reader(text.as_bytes())
        .into_records()
        .filter(move |record| record.as_ref().map_or(true, is_data))
}

fn rows(text: &str) -> Result<Vec<Row>> {
    let row = |record: &csv::StringRecord| {
        let [peer, case, batch, dtype, time] = Vec::from_iter(record)[..] else { return None };
        let batch = batch.parse().ok().filter(|&batch| batch > 0)?;
        let microseconds = time.parse().ok().filter(|time: &f64| time.is_finite() && *time > 0.0)?;
        Some(Row { peer: peer.into(), case: case.into(), batch, dtype: dtype.into(), microseconds })
    };
    let parse = |record: csv::Result<csv::StringRecord>| {
        let record = record?;
        row(&record).with_context(|| {
            format!("{:?} is not peer,case,batch,dtype,median_us", Vec::from_iter(&record).join(","))
        })
    };
    records(text).map(parse).collect()
}

fn load(args: &Args) -> Result<Times> {
    let folder = root().join("xtask/bench");
    let stored = ["tensor8", "peers", "burn"].map(|name| folder.join(format!("results/h100_{name}.csv")));
    let read =
        |file: &PathBuf| fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()));
    let mut times = Times { rows: Vec::new(), cases: Vec::new() };
    for file in if args.files.is_empty() { &stored[..] } else { &args.files } {
        times.rows.extend(rows(&read(file)?).with_context(|| format!("in {}", file.display()))?);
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
        fs::write(file, times.chart()?).with_context(|| format!("cannot write {}", file.display()))?;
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
            Times { rows: rows(text).unwrap(), cases: vec!["a".into(), "b".into()] }.tables().unwrap();
        assert!(
            tables.contains("| Over the portable peer | 4.00x, at least 2.00x |")
                && !tables.contains("cuDNN"),
            "{tables}"
        );
        assert!(rows("ort-webgpu,a,1,f16,0").is_err());
    }

    #[test]
    fn the_docs_show_the_stored_times() {
        let times = load(&Args { files: Vec::new(), cases: None, chart: None }).unwrap();
        let read = |file: &str| fs::read_to_string(root().join(file)).unwrap().replace('\r', "");
        assert!(
            read("docs/performance.md").contains(&times.tables().unwrap()),
            "paste in `cargo xtask ratios`"
        );
        assert!(read("docs/speed.svg") == times.chart().unwrap(), "run it with `--chart docs/speed.svg`");
    }
}
