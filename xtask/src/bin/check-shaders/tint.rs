//! Has Tint compile WGSL. Unlike naga, it proves that every barrier is in uniform control flow.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context as _, Result, ensure};

/// The name and the error of each module that Tint rejects. `package` is where `webgpu` is installed.
pub fn errors(package: &Path, modules: &[(&str, &str)]) -> Result<Vec<(String, String)>> {
    // Tint wants the directive that naga rejects.
    let enabled = |text: &str| {
        format!("{}{text}", if text.contains("@builtin(subgroup_") { "enable subgroups; " } else { "" })
    };
    let sources: BTreeMap<&str, String> = modules.iter().map(|&(name, text)| (name, enabled(text))).collect();
    let folder = tempfile::tempdir()?;
    let [script, input, output] =
        ["tint.mjs", "sources.json", "verdicts.json"].map(|name| folder.path().join(name));
    fs::write(&script, include_str!("tint.mjs"))?;
    fs::write(&input, serde_json::to_vec(&sources)?)?;

    let node = Command::new("node")
        .args([&script, package, &input, &output])
        .stdin(Stdio::null())
        .output()
        .context("cannot start node")?;
    ensure!(
        node.status.success(),
        "Tint ended with {}: {}",
        node.status,
        String::from_utf8_lossy(&node.stderr)
    );
    let verdicts: BTreeMap<String, String> = serde_json::from_slice(&fs::read(output)?)?;
    ensure!(verdicts.len() == modules.len(), "Tint judged {} of {} modules", verdicts.len(), modules.len());
    Ok(verdicts.into_iter().filter(|(_, error)| !error.is_empty()).collect())
}
