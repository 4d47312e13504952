//! Checks the shaders without a GPU. `cargo xtask shaders` and `cargo xtask platforms` install the tools and run this.

mod contract;
mod cover;
mod export;
mod planted;
mod planted_portability;
mod portability;
mod registers;
mod spirv;
mod tint;
mod translate;
mod uniformity;
mod variants;
mod wgsl;

use clap::Parser;

#[derive(Parser)]
enum Task {
    /// Run the static checks on every variant
    Variants(variants::Args),
    /// Write a sample of the variants in another platform's language
    Export(export::Args),
    /// Build the SPIR-V kernels on RADV, and fail if one spills registers
    Registers,
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Variants(args) => variants::run(&args),
        Task::Export(args) => export::run(&args),
        Task::Registers => registers::run(),
    }
}
