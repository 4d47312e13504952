//! Open or drop a photo, and an int8 ResNet-18 labels it and shows where it looked.
//!
//! ```sh
//! cargo run --release --manifest-path examples/desktop/Cargo.toml
//! ```

mod analysis;
mod app;
#[path = "../../common/download.rs"]
mod download;
#[path = "../../classify/photo.rs"]
#[expect(dead_code, reason = "the samples go unnamed here")]
mod photo;
#[path = "../../classify/prepare.rs"]
#[expect(dead_code, reason = "the float model is not offered here")]
mod prepare;
#[path = "../../classify/resnet.rs"]
#[expect(dead_code, reason = "the logits alone are not enough here")]
mod resnet;
mod worker;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Result, anyhow};
use clap::Parser;
use eframe::{egui, egui_wgpu::WgpuSetup};
use tensor8::wgpu30;

/// Labels a photo with an int8 ResNet-18, and shows where it looked
#[derive(Parser)]
struct Args {
    /// A photo to start with
    photo: Option<PathBuf>,
    /// Read timm's ResNet weights, or a saved int8 model, from this safetensors file instead of downloading
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    /// Save a picture of the window once it shows the photo's result, and quit
    #[arg(long, value_name = "FILE", requires = "photo")]
    screenshot: Option<PathBuf>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let viewport = egui::ViewportBuilder::default().with_inner_size([900.0, 460.0]).with_drag_and_drop(true);
    let mut options = eframe::NativeOptions { viewport, ..Default::default() };
    if let WgpuSetup::CreateNew(setup) = &mut options.wgpu_options.wgpu_setup {
        let for_egui = Arc::clone(&setup.device_descriptor);
        setup.device_descriptor =
            Arc::new(move |adapter| wgpu30::device_descriptor(adapter, for_egui(adapter)));
    }
    let create: eframe::AppCreator<'_> =
        Box::new(|context| Ok(Box::new(app::App::new(context, args.photo, args.weights, args.screenshot)?)));
    eframe::run_native("tensor8", options, create).map_err(|error| anyhow!("cannot open the window: {error}"))
}
