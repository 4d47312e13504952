//! Runs a test again in a process of its own.

use std::process::Command;

const MARK: &str = "TENSOR8_TEST_CHILD";

/// Whether [`command`] started this process.
pub fn is_this() -> bool {
    std::env::var_os(MARK).is_some()
}

pub fn command(test: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", test]).env(MARK, "1");
    command
}

#[track_caller]
pub fn assert_passes(test: &str) {
    let output = command(test).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.contains("ok. 1 passed"), "{output:?}");
}
