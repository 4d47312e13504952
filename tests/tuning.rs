//! The autotuner.

use std::{fs, path::Path};

use tensor8::{Conv2d, DType::I8, Device, DeviceBuilder, Program, Quant, Specialization};

use crate::support::{Host, builder, device, on_every_path};

/// The kernel of a layer, in a program and called directly, and its results.
fn layer(device: &Device) -> (String, Vec<f64>) {
    let rng = &mut fastrand::Rng::with_seed(0);
    let [x, weights] =
        [[2, 32, 9, 9], [32, 1, 3, 3]].map(|shape| Host::random(rng, I8, &shape).upload(device));
    let conv = Conv2d::new().groups(32).output(Quant::i8(300.0, 1));
    let planned = Program::trace([x.spec()], |[x]| x.conv2d(&weights, &conv)).unwrap().run([&x]).unwrap();
    let direct = x.conv2d(&weights, &conv).unwrap();
    assert_eq!((planned.kernel(), Host::read(&planned)), (direct.kernel(), Host::read(&direct)));
    (direct.kernel().unwrap().to_owned(), Host::read(&direct))
}

fn open(builder: DeviceBuilder, folder: &Path) -> Device {
    builder.cache_folder(folder).specialization(Specialization::Never).open().unwrap()
}

#[test]
fn winners_are_stored_and_change_no_byte() {
    let (folder, (default, expected)) = (tempfile::tempdir().unwrap(), layer(device()));
    let tuned = || layer(&open(builder().autotune(true), folder.path()));
    assert_eq!(tuned().1, expected);

    let mut files = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
    let file = files.find(|path| path.file_name().unwrap().to_string_lossy().starts_with("tuning-")).unwrap();
    let text = fs::read_to_string(&file).unwrap();
    assert!(text.starts_with("tensor8 tuning 1;") && text.lines().count() == 2, "{text}");

    let with_winner = |winner: &str| format!("{}\t{winner}\n", text.rsplit_once('\t').unwrap().0);
    for run in [1, 4] {
        fs::write(&file, with_winner(&format!("direct {run}"))).unwrap();
        let (kernel, values) = tuned();
        assert!(kernel.contains(&format!("run={run}")) && values == expected, "{kernel}");
        assert_eq!(layer(&open(builder(), folder.path())).0, default, "winners count only when asked for");
    }
    for damaged in
        [with_winner("direct 99 split 0"), text.replace("tuning 1", "tuning 2"), text[..9].to_owned()]
    {
        fs::write(&file, &damaged).unwrap();
        assert_eq!(tuned().1, expected);
        assert_ne!(fs::read_to_string(&file).unwrap(), damaged);
    }
}

#[test]
fn tuned_graphs_match_the_cpu() {
    let seeds = if crate::support::full() { 0..6 } else { 0..1 };
    on_every_path(|like| {
        if crate::support::full() || like.path() == device().path() {
            let builder = builder().max_path(like.path()).specialization(Specialization::Never);
            let device = builder.autotune(true).open().unwrap();
            // Tuning takes the device's clock for itself, and must give it back.
            let check = |seed| {
                crate::differential::check(&crate::support::random_graph::Graph::random(seed), seed, &device)
            };
            let time = device.time(|| {
                seeds.clone().for_each(check);
                Ok(())
            });
            assert!(!time.unwrap().is_zero());
        }
    });
}
