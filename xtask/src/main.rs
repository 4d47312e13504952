//! The repository's commands. Each is a module.

mod api;
mod bench;
mod checklist;
mod conformance;
mod decoder;
mod demo;
mod driver;
mod models;
mod ort_library;
mod package;
mod platforms;
mod process;
mod ratios;
mod shaders;
mod suite;
mod test;
mod tools;
mod web;
mod zoo;

use clap::Parser;

/// Development commands for tensor8
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Label the sample cat with an int8 ResNet-18
    Demo(demo::Args),
    /// Build the example for browsers, and serve it on this machine
    Web(web::Args),
    /// Run the tests on the best adapter
    Test(test::Args),
    /// Compile the GLSL, then check every shader variant without a GPU
    Shaders(shaders::Args),
    /// Check Windows, macOS, Android and other vendors' drivers from Linux
    Platforms(platforms::Args),
    /// Run ONNX's node tests, and whole models against ONNX Runtime
    Conformance(conformance::Args),
    /// Run real ONNX files, as hubs and exporters give them, against ONNX Runtime
    Zoo(zoo::Args),
    /// Build the shared library for ORT_DYLIB_PATH, and print its path
    OrtLibrary(ort_library::Args),
    /// Check the chat example against a NumPy decoder, and its tokenizer against llama.cpp's
    Decoder,
    /// Use the crate as others will: from its archive and from git
    Package(package::Args),
    /// Check that the public API still serves every program written against the last release
    Api,
    /// Time whole ONNX models beside PyTorch and ONNX Runtime
    Models(models::Args),
    /// Time the operations with GPU timestamps
    #[command(disable_help_flag = true)]
    Bench(bench::Args),
    /// Compare the times in CSV files of tensor8 and its peers
    Ratios(ratios::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Demo(args) => demo::run(&args),
        Task::Web(args) => web::run(&args),
        Task::Test(args) => test::run(&args),
        Task::Shaders(args) => shaders::run(&args),
        Task::Platforms(args) => platforms::run(&args),
        Task::Conformance(args) => conformance::run(&args),
        Task::Zoo(args) => zoo::run(&args),
        Task::OrtLibrary(args) => ort_library::run(&args),
        Task::Decoder => decoder::run(),
        Task::Package(args) => package::run(&args),
        Task::Api => api::run(),
        Task::Models(args) => models::run(&args),
        Task::Bench(args) => bench::run(&args),
        Task::Ratios(args) => ratios::run(&args),
    }
}
