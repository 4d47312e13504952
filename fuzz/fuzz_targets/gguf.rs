//! Parses any bytes as GGUF, and loads every tensor of a file that parses. That may fail, but not panic.
#![no_main]

use std::sync::LazyLock;

use tensor8::{Device, gguf::Gguf};

static DEVICE: LazyLock<Device> = LazyLock::new(|| Device::builder().no_cache().open().expect("an adapter"));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(file) = Gguf::from_bytes(bytes) else { return };
    for name in file.names() {
        let stored = file.stored(name).expect("the file lists this name");
        if let Ok(tensor) = file.tensor(&DEVICE, name) {
            assert_eq!(tensor.shape(), stored.shape);
        }
        if let Ok(weights) = file.weights(&DEVICE, name) {
            assert_eq!(weights.shape().iter().product::<usize>(), stored.shape.iter().product::<usize>());
        }
    }
});
