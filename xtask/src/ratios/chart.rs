//! Draws speed-ups as an SVG file.

use std::fmt::Write as _;

use anyhow::Result;

use super::times::{BATCHES, Times};

/// Bars from 1x on a logarithmic axis, so that a loss is as long as the same gain.
pub fn chart(times: &Times) -> Result<String> {
    const PER_DOUBLING: f64 = 46.0;
    let bottom = 50 + 28 * times.cases.len();
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 {}" font-family="sans-serif" font-size="12">"#,
        bottom + 24
    );
    svg += r#"<rect width="100%" height="100%" fill="white"/>"#;
    let colours = ["#8fb8de", "#1f5c99"];
    for (&(title, sides), one) in times.suite.comparisons.iter().zip([210.0, 560.0]) {
        writeln!(svg, r#"<text x="{one}" y="20" font-weight="bold">{title}</text>"#)?;
        for tick in [0.25f64, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0] {
            let (x, colour) = (one + PER_DOUBLING * tick.log2(), if tick == 1.0 { "black" } else { "#ddd" });
            write!(svg, r#"<path d="M{x} 44V{bottom}" stroke="{colour}"/>"#)?;
            writeln!(svg, r#"<text x="{x}" y="{}" text-anchor="middle">{tick}x</text>"#, bottom + 16)?;
        }
        for (index, case) in times.cases.iter().enumerate() {
            for (lane, batch) in BATCHES.into_iter().enumerate() {
                let Some(ratio) = times.ratio(sides, case, batch) else { continue };
                let (y, length) = (50 + 28 * index + 11 * lane, PER_DOUBLING * ratio.log2());
                writeln!(svg, r#"<path d="M{one} {y}h{length:.1}v10H{one}z" fill="{}"/>"#, colours[lane])?;
            }
        }
    }
    for (index, case) in times.cases.iter().enumerate() {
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
