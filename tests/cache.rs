//! The pipeline cache on disk.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tensor8::{Device, DeviceBuilder, internals::cache_was_loaded};

use crate::support::{child, tensor};

type Damage = fn(&mut Vec<u8>);

/// Opens a device, computes on it and drops it. Returns whether it started from a cache.
fn visit(builder: DeviceBuilder) -> bool {
    let device = builder.open().unwrap();
    assert_eq!(
        tensor(&device, &[1.5f32], [1]).cast(tensor8::DType::I32).unwrap().to_vec::<i32>().unwrap(),
        [1]
    );
    device.settle();
    cache_was_loaded(&device)
}

fn visit_in(folder: &Path) -> bool {
    visit(Device::builder().cache_folder(folder))
}

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Only Vulkan has a pipeline cache.
fn has_cache() -> bool {
    let vulkan = format!("{:?}", crate::support::device()).contains("Vulkan");
    if !vulkan {
        crate::support::skip("cache", crate::support::device());
    }
    vulkan
}

#[test]
fn a_damaged_or_foreign_cache_is_ignored_and_replaced() {
    if !has_cache() {
        return;
    }
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("not/yet/there");
    assert_eq!([visit_in(&folder), visit_in(&folder)], [false, true]);
    let [file] = &files(&folder)[..] else { panic!("{:?}", files(&folder)) };

    let damages: [(&str, Damage); 5] = [
        ("emptied", Vec::clear),
        ("truncated", |bytes| bytes.truncate(bytes.len() - 1)),
        ("a byte flipped", |bytes| *bytes.last_mut().unwrap() ^= 1),
        ("another driver", |bytes| {
            let end = bytes.iter().position(|&byte| byte == b'\n').unwrap();
            bytes[end - 1] ^= 1;
        }),
        ("a newer format", |bytes| bytes["tensor8 pipelines ".len()] = b'9'),
    ];
    for (name, damage) in damages {
        let mut bytes = fs::read(file).unwrap();
        damage(&mut bytes);
        fs::write(file, bytes).unwrap();
        assert_eq!([visit_in(&folder), visit_in(&folder)], [false, true], "{name}");
    }
}

#[test]
fn a_cache_that_cannot_be_written_is_no_error() {
    // Permissions would not stop root, but a file in the folder's place does.
    let blocker = tempfile::NamedTempFile::new().unwrap();
    assert_eq!([visit_in(blocker.path()), visit_in(blocker.path())], [false, false]);
    assert!(fs::read(blocker.path()).unwrap().is_empty());
}

#[test]
fn processes_share_a_cache_that_the_environment_moves_or_switches_off() {
    if child::is_this() {
        return (0..5).for_each(|_| _ = visit(Device::builder()));
    }
    if !has_cache() {
        return;
    }
    let (shared, unused) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let start = |setting: &Path| {
        child::command("cache::processes_share_a_cache_that_the_environment_moves_or_switches_off")
            .current_dir(unused.path())
            .env("XDG_CACHE_HOME", unused.path())
            .env("TENSOR8_CACHE", setting)
            .stdout(std::process::Stdio::null())
            .spawn()
            .unwrap()
    };
    for mut child in [shared.path(), shared.path(), shared.path(), Path::new("off")].map(start) {
        assert!(child.wait().unwrap().success());
    }
    assert_eq!(files(shared.path()).len(), 1);
    assert!(visit_in(shared.path()));
    assert!(!unused.path().join("tensor8").exists() && !unused.path().join("off").exists());
}
