//! `cargo xtask decoder`

use std::process::Command;

use anyhow::Result;

use crate::{driver::ensure_adapter, process, tools};

pub fn run() -> Result<()> {
    ensure_adapter()?;
    let (chat, llama_cpp) = (process::build("chat")?, tools::conda(tools::LLAMA_CPP)?);
    let mut check = Command::new(tools::python()?);
    check.current_dir(process::root().join("xtask/decoder")).env("PYTHONDONTWRITEBYTECODE", "1");
    process::run(check.arg("check.py").arg(chat).arg(llama_cpp.join("bin")))
}
