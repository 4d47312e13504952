//! The shaders that go to other platforms' compilers, as `check-shaders export` writes them.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::process;

pub struct Sample {
    pub folder: TempDir,
    /// The files of the real shaders.
    pub shaders: Vec<String>,
    /// The file of a shader with a fault, which the compiler must reject to show that it is at work.
    pub planted: String,
}

impl Sample {
    /// `language` is `metal`, `fxc` or `dxc`, and is also the files' extension.
    pub fn export(language: &str, quick: bool) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut export = Command::new(process::build("check-shaders")?);
        process::run(export.args(["export", language]).arg(folder.path()).args(quick.then_some("--quick")))?;

        let planted = format!("planted.{language}");
        let names = fs::read_dir(&folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let mut shaders = names.collect::<Result<Vec<String>>>()?;
        shaders.retain(|name| *name != planted);
        shaders.sort();
        ensure!(!shaders.is_empty(), "no shader was exported");
        Ok(Self { folder, shaders, planted })
    }

    /// Passes if `errors`, a compiler's complaints about a file, has none for the real shaders, and has `expected`
    /// for the planted one.
    pub fn judge(&self, expected: &str, errors: impl Fn(&str) -> Result<Option<String>>) -> Result<String> {
        let planted = errors(&self.planted)?;
        ensure!(
            planted.as_ref().is_some_and(|log| log.contains(expected)),
            "the planted fault should give {expected:?}: {}",
            planted.as_deref().unwrap_or("it compiles")
        );
        let mut failed = 0;
        for name in &self.shaders {
            if let Some(log) = errors(name)? {
                eprintln!("\n{name}:\n{log}");
                failed += 1;
            }
        }
        ensure!(failed == 0, "{failed} of {} variants do not compile", self.shaders.len());
        Ok(format!("{} variants compile, and a planted fault does not", self.shaders.len()))
    }
}
