//! Runs the app under Xvfb, and looks at its window.
#![cfg(target_os = "linux")]

use std::process::Command;

#[test]
fn the_window_shows_the_cat_with_its_labels_and_heat() {
    let folder = tempfile::tempdir().unwrap();
    let (photo, screenshot) = ("../classify/samples/chelsea.png", folder.path().join("window.png"));
    let mut app = Command::new("timeout");
    app.args(["600", "xvfb-run", "--auto-servernum", "--server-args=-screen 0 1280x800x24"]);
    app.args([env!("CARGO_BIN_EXE_tensor8-desktop"), photo, "--screenshot"]).arg(&screenshot);
    let output = app.env_remove("WAYLAND_DISPLAY").output().unwrap();
    let [labels, errors] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success() && !errors.contains("warning"), "{}\n{labels}\n{errors}", output.status);
    assert!(labels.lines().find(|line| line.contains('%')).unwrap().contains("cat"), "{labels}");

    let window = image::open(screenshot).unwrap().into_rgb8();
    let panel = window.width() - 290;
    let count = |in_panel: bool, wanted: fn([i32; 3]) -> bool| {
        let pixels = window.enumerate_pixels().filter(|(x, ..)| (*x >= panel) == in_panel);
        pixels.filter(|(.., pixel)| wanted(pixel.0.map(i32::from))).count()
    };
    // The cat is brown, so pure red and green can only be heat.
    let fur = count(false, |[r, g, b]| r > g + 15 && g > b + 10 && r < g + 70);
    let (hot, warm) = (count(false, |[r, g, _]| r > g + 150), count(false, |[r, g, b]| g > r.max(b) + 40));
    let bars = count(true, |[r, _, b]| b > r + 80);
    assert!(fur > 20_000 && hot > 300 && warm > 1000 && bars > 300, "{fur} {hot} {warm} {bars}");
}
