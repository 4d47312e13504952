//! The times of a suite's cases, and their ratios.

use std::fmt::Write as _;

use anyhow::{Result, ensure};

use super::{
    rows::Row,
    suites::{Side, Suite},
};

pub const BATCHES: [u32; 2] = [1, 32];

pub struct Times {
    pub suite: &'static Suite,
    pub rows: Vec<Row>,
    pub cases: Vec<String>,
}

impl Times {
    fn best(&self, side: Side, case: &str, batch: u32) -> Option<f64> {
        let rows = self
            .rows
            .iter()
            .filter(|row| row.case.strip_suffix(side.suffix) == Some(case) && (side.takes)(row));
        // ncnn runs a batch one image at a time, so its time for each image counts at any batch.
        let rows = rows.filter(|row| row.batch == batch || (row.peer == "ncnn-vulkan" && batch == 1));
        rows.map(|row| row.microseconds * f64::from(batch) / f64::from(row.batch)).reduce(f64::min)
    }

    pub fn ratio(&self, [ours, theirs]: [Side; 2], case: &str, batch: u32) -> Option<f64> {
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
    pub fn tables(&self) -> Result<String> {
        let columns =
            BATCHES.into_iter().flat_map(|batch| self.suite.sides.iter().map(move |&side| (side, batch)));
        let columns =
            Vec::from_iter(columns.filter(|&(side, batch)| {
                self.cases.iter().any(|case| self.best(side, case, batch).is_some())
            }));
        ensure!(!columns.is_empty(), "no row is of a known peer and one of the cases {:?}", self.cases);
        let names =
            String::from_iter(columns.iter().map(|(side, batch)| format!(" {}, {batch} |", side.name)));
        let mut text =
            format!("| Microseconds at a batch size |{names}\n|---|{}\n", "--:|".repeat(columns.len()));
        for case in &self.cases {
            let cell = |&(side, batch): &(Side, u32)| {
                self.best(side, case, batch).map_or(" |".to_owned(), |time| format!(" {time:.1} |"))
            };
            writeln!(text, "| {case} |{}", String::from_iter(columns.iter().map(cell)))?;
        }
        text += "\n| Speed-up, geometric mean | Batch 1 | Batch 32 |\n|---|--:|--:|\n";
        for &(name, sides) in self.suite.comparisons {
            let cells = BATCHES.map(|batch| self.summary(sides, batch).unwrap_or_default());
            if cells.iter().any(|cell| !cell.is_empty()) {
                writeln!(text, "| {name} | {} |", cells.join(" | "))?;
            }
        }
        Ok(text)
    }
}
