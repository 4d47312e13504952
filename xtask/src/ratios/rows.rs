//! Reads files of `peer,case,batch,dtype,median_us`.

use anyhow::{Context as _, Result};

pub struct Row {
    pub peer: String,
    pub case: String,
    pub batch: u32,
    pub dtype: String,
    pub microseconds: f64,
}

/// The records of a file, without its headers: files that are joined have several.
pub fn records(text: &str) -> impl Iterator<Item = csv::Result<csv::StringRecord>> {
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).trim(csv::Trim::All).comment(Some(b'#'));
    let is_data = |record: &csv::StringRecord| !matches!(record.get(0), None | Some("" | "peer" | "name"));
    builder
        .from_reader(text.as_bytes())
        .into_records()
        .filter(move |record| record.as_ref().map_or(true, is_data))
}

pub fn rows(text: &str) -> Result<Vec<Row>> {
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
