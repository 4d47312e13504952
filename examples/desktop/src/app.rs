//! The window.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

use anyhow::{Context as _, Result};
use eframe::{
    egui::{self, Color32, Rect, TextureId, Ui, Vec2, pos2},
    egui_wgpu::RenderState,
};
use tensor8::{
    Device,
    wgpu30::{self, wgpu},
};

use crate::{
    analysis::Analysis,
    worker::{Report, Worker},
};

pub struct App {
    render: RenderState,
    device: Device,
    worker: Worker,
    busy: Option<&'static str>,
    error: Option<String>,
    /// With the names that egui has for its photo and its heat.
    shown: Option<(Analysis, [TextureId; 2])>,
    heat_opacity: f32,
    screenshot: Option<PathBuf>,
}

impl App {
    pub fn new(
        context: &eframe::CreationContext<'_>,
        photo: Option<PathBuf>,
        weights: Option<PathBuf>,
        screenshot: Option<PathBuf>,
    ) -> Result<Self> {
        let render = context.wgpu_render_state.clone().context("the window does not use wgpu")?;
        // wgpu refuses to resize a surface while another thread submits. egui tries again, so that need not panic.
        render.device.on_uncaptured_error(Arc::new(|error| eprintln!("warning: {error}")));
        let (device, egui) = (wgpu30::share(&render.device, &render.queue)?, context.egui_ctx.clone());
        let worker = Worker::start(device.clone(), weights, move || egui.request_repaint());
        photo.into_iter().try_for_each(|photo| worker.photos.send(photo))?;
        Ok(Self {
            render,
            device,
            worker,
            busy: None,
            error: None,
            shown: None,
            heat_opacity: 1.0,
            screenshot,
        })
    }

    fn receive(&mut self, report: Report) {
        (self.busy, self.error) = (None, None);
        match report {
            Report::Busy(task) => self.busy = Some(task),
            Report::Ready => {}
            Report::Failed(error) => self.error = Some(error),
            Report::Done(analysis) => {
                let mut renderer = self.render.renderer.write();
                self.shown.iter().flat_map(|(_, ids)| ids).for_each(|id| renderer.free_texture(id));
                let ids = [&analysis.photo, &analysis.heat].map(|texture| {
                    let view = texture.create_view(&Default::default());
                    renderer.register_native_texture(&self.render.device, &view, wgpu::FilterMode::Linear)
                });
                self.shown = Some((analysis, ids));
            }
        }
    }

    fn side_panel(&mut self, ui: &mut Ui) {
        ui.add_space(8.0);
        ui.horizontal(|ui| {
            ui.heading("Int8 ResNet-18");
            if ui.button("Open a photo…").clicked() {
                let photos = self.worker.photos.clone();
                let kinds = ["jpg", "jpeg", "png", "webp", "gif", "tif", "tiff", "bmp"];
                thread::spawn(move || {
                    let chosen = rfd::FileDialog::new().add_filter("Photos", &kinds).pick_file();
                    chosen.map(|path| photos.send(path))
                });
            }
        });
        ui.separator();
        self.progress(ui);
        if let Some((analysis, _)) = &self.shown {
            for &(label, probability) in &analysis.top {
                ui.add(egui::Label::new(format!("{:.1}%  {label}", 100.0 * probability)).truncate());
                ui.add(egui::ProgressBar::new(probability).desired_height(6.0));
                ui.add_space(6.0);
            }
            ui.add(egui::Slider::new(&mut self.heat_opacity, 0.0..=1.0).show_value(false).text("Heat map"));
            ui.separator();
            ui.label(format!("Latency: {:.1} ms", analysis.latency.as_secs_f64() * 1e3));
        }
        ui.label(format!("Adapter: {}", self.device.adapter_name()));
        let units = if self.device.has_matrix_units() { ", on matrix units" } else { "" };
        ui.label(format!("Path: {}{units}", self.device.path()));
    }

    fn progress(&self, ui: &mut Ui) {
        if let Some(error) = &self.error {
            ui.colored_label(ui.visuals().error_fg_color, error);
        }
        let Some(task) = self.busy else { return };
        ui.horizontal(|ui| (ui.spinner(), ui.label(task)));
        let download = &self.worker.download;
        if let Some(length) = download.length().filter(|_| !download.is_finished()) {
            let [done, all] = [download.position(), length].map(|bytes| bytes as f32 / 1e6);
            ui.add(egui::ProgressBar::new(done / all).text(format!("{done:.0} of {all:.0} MB")));
        }
    }

    fn picture(&self, ui: &mut Ui) {
        let Some((analysis, [photo, heat])) = &self.shown else {
            ui.centered_and_justified(|ui| ui.heading("Drop a photo here"));
            return;
        };
        let (room, size) =
            (ui.max_rect(), Vec2::new(analysis.photo.width() as f32, analysis.photo.height() as f32));
        let (size, whole) =
            (size * (room.size() / size).min_elem(), Rect::from_min_max(pos2(0.0, 0.0), pos2(1.0, 1.0)));
        ui.painter().image(*photo, Rect::from_center_size(room.center(), size), whole, Color32::WHITE);
        let square = Rect::from_center_size(room.center(), Vec2::splat(size.min_elem()));
        ui.painter().image(*heat, square, whole, Color32::WHITE.gamma_multiply(self.heat_opacity));
    }

    /// For `--screenshot`. An error ends the program, since nobody is there to read it.
    fn save_and_quit(&mut self, context: &egui::Context) {
        if let Some(error) = self.screenshot.as_ref().and(self.error.as_ref()) {
            quit_with(error);
        }
        let Some((path, (analysis, _))) =
            self.screenshot.take_if(|_| self.shown.is_some()).zip(self.shown.as_ref())
        else {
            return;
        };
        analysis
            .top
            .iter()
            .for_each(|(label, probability)| println!("{:>5.1}%  {label}", 100.0 * probability));
        let window = context.clone();
        context.request_screenshot(move |picture| {
            save(&picture, &path).unwrap_or_else(|error| quit_with(&format!("{error:#}")));
            window.send_viewport_cmd(egui::ViewportCommand::Close);
        });
    }
}

fn save(picture: &egui::ColorImage, path: &Path) -> Result<()> {
    let [width, height] = picture.resolution().map(|size| size as u32);
    image::save_buffer(path, picture.as_raw(), width, height, image::ColorType::Rgba8)
        .with_context(|| format!("cannot write {}", path.display()))
}

fn quit_with(error: &str) -> ! {
    eprintln!("error: {error}");
    std::process::exit(1)
}

impl eframe::App for App {
    fn ui(&mut self, ui: &mut Ui, _: &mut eframe::Frame) {
        while let Ok(report) = self.worker.reports.try_recv() {
            self.receive(report);
        }
        if let Some(path) =
            ui.input(|input| input.raw.dropped_files.last().map(|file| file.path().to_owned()))
        {
            _ = self.worker.photos.send(path);
        }
        egui::Panel::right("labels").exact_size(290.0).resizable(false).show(ui, |ui| self.side_panel(ui));
        egui::CentralPanel::default().show(ui, |ui| self.picture(ui));
        self.save_and_quit(ui.ctx());
    }
}
