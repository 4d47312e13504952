//! Compares two of rustdoc's JSON descriptions of a crate, and fails if the second breaks the API of the first.
//!
//! An API is a set of lines: each public item with its signature, each trait that a type implements, and the members of
//! whatever a program may list in full. A later version must keep every line. That also refuses a few harmless changes, such
//! as making an argument generic.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use clap::Parser;
use serde_json::Value;

#[derive(Parser)]
struct Args {
    released: PathBuf,
    current: PathBuf,
}

fn api(file: &Path) -> Result<BTreeSet<String>> {
    let description: Value = serde_json::from_slice(&fs::read(file)?)?;
    let by_id = |id: &Value| &description["index"][id.to_string()];
    let mut lines = BTreeSet::new();
    // Blanket implementations follow from the others, and from the versions of dependencies.
    for item in public_api::Builder::from_rustdoc_json(file).omit_blanket_impls(true).build()?.items() {
        let mut line = item.to_string();
        // A tuple struct whose one field is private is as opaque as any other.
        if line.contains("pub struct ") && line.ends_with("(_)") {
            line.truncate(line.len() - "(_)".len());
        }
        if let Some(members) = closed_members(&by_id(&item.id().0.into())["inner"])
            && !line.contains("#[non_exhaustive]")
        {
            let required = members.iter().map(by_id).filter(|member| !has_default(&member["inner"]));
            let names = BTreeSet::from_iter(required.filter_map(|member| member["name"].as_str()));
            lines.insert(format!("{line} with exactly {names:?}"));
        }
        lines.insert(line);
    }
    // No program can name these two auto traits, which are unstable.
    lines.retain(|line| !line.contains("::Freeze for ") && !line.contains("::UnsafeUnpin for "));
    Ok(lines)
}

/// The members that a program names when it builds or matches a type, or implements a trait.
fn closed_members(item: &Value) -> Option<&Vec<Value>> {
    let fields = [&item["struct"]["kind"]["plain"], &item["variant"]["kind"]["struct"]]
        .into_iter()
        .find(|kind| kind["has_stripped_fields"] == false);
    let lists = fields.map(|kind| &kind["fields"]).into_iter();
    lists.chain([&item["enum"]["variants"], &item["trait"]["items"]]).find_map(Value::as_array)
}

fn has_default(member: &Value) -> bool {
    member["function"]["has_body"] == true || !member["assoc_const"]["value"].is_null()
}

/// The lines of the released API that the current one lacks.
fn breaks(released: &Path, current: &Path) -> Result<Vec<String>> {
    let read = |file: &Path| api(file).with_context(|| format!("cannot read the API in {}", file.display()));
    let (released, current) = (read(released)?, read(current)?);
    eprintln!("The release has {} lines of API, and this version has {}.", released.len(), current.len());
    Ok(released.difference(&current).cloned().collect())
}

fn main() -> Result<()> {
    let args = Args::parse();
    let breaks = breaks(&args.released, &args.current)?;
    ensure!(breaks.is_empty(), "these parts of the released API are gone:\n{}", breaks.join("\n"));
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    const RELEASED: &str = "
        #[derive(Clone)] pub struct Opaque { hidden: u8 }
        pub struct Open { pub shown: u8 }
        pub enum Closed { One, Two { first: u8 } }
        #[non_exhaustive] pub enum Growing { Three }
        pub trait Implemented { fn needed(); }
        pub fn call(argument: u8) {}";

    fn breaks_after(from: &str, to: &str) -> Vec<String> {
        assert!(RELEASED.contains(from));
        let folder = tempfile::tempdir().unwrap();
        let describe = |version: &str, source: &str| {
            fs::write(folder.path().join("sample.rs"), source).unwrap();
            let mut rustdoc = Command::new("rustdoc");
            rustdoc.current_dir(folder.path()).env("RUSTC_BOOTSTRAP", "1");
            rustdoc.args(["sample.rs", "-Zunstable-options", "--output-format=json", "--out-dir", version]);
            assert!(rustdoc.status().unwrap().success());
            folder.path().join(version).join("sample.json")
        };
        breaks(&describe("released", RELEASED), &describe("current", &RELEASED.replace(from, to))).unwrap()
    }

    #[test]
    fn breaks_are_found() {
        for (from, to, named) in [
            ("pub fn call", "fn call", "call"),
            ("argument: u8", "argument: u16", "call"),
            ("#[derive(Clone)]", "", "Clone"),
            ("hidden: u8", "hidden: *const u8", "Send"),
            ("shown: u8", "shown: u8, added: u8", "Open"),
            ("shown: u8", "shown: u8, pub added: u8", "Open"),
            ("One,", "One, Added,", "Closed"),
            ("first: u8", "first: u8, added: u8", "Two"),
            ("pub enum Closed", "#[non_exhaustive] pub enum Closed", "Closed"),
            ("fn needed();", "fn needed(); fn added();", "Implemented"),
        ] {
            let found = breaks_after(from, to);
            assert!(found.iter().any(|line| line.contains(named)), "{to:?} gave {found:?}");
        }
    }

    #[test]
    fn additions_pass() {
        for (from, to) in [
            ("pub fn call(argument", "pub fn added() {} pub fn call(renamed"),
            ("hidden: u8", "hidden: u8, pub added: u8"),
            ("Three", "Three, Added"),
            ("Opaque { hidden: u8 }", "Opaque(u8);"),
            ("fn needed();", "fn needed(); fn added() {}"),
        ] {
            assert_eq!(breaks_after(from, to), [""; 0], "after {to:?}");
        }
    }
}
