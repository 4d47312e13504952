//! Loads any bytes as a model, and runs it if it loads. The worst allowed is an error that blames the model.
#![no_main]

mod mutate;

use std::sync::LazyLock;

use fastrand::Rng;
use tensor8::{
    DType, Device, ErrorKind, Result, Specialization, Tensor,
    internals::TestHooks as _,
    onnx::{Dim, Model, Port},
};

/// With so little memory no model can be slow, and guards show a stray write.
static DEVICE: LazyLock<Device> = LazyLock::new(|| {
    let builder = Device::builder().no_cache().specialization(Specialization::Never);
    builder.poisoned().limit_memory(8 << 20).open().expect("fuzzing needs an adapter")
});

const MOST_INPUT_ELEMENTS: usize = 1 << 14;
/// Inputs may be sizes, axes or indices.
const NUMBERS: [i32; 12] = [0, 1, 1, 1, 2, 2, 3, 4, -1, -2, i32::MAX, i32::MIN];

fn input(port: &Port, rng: &mut Rng) -> Option<Tensor> {
    let mut size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { rng.usize(..4) };
    let shape = Vec::from_iter(port.shape.iter().flatten().map(&mut size));
    let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size))?;
    let usable = if rng.bool() { &NUMBERS[1..6] } else { &NUMBERS[..] };
    let values =
        (count <= MOST_INPUT_ELEMENTS).then(|| (0..count).map(|_| usable[rng.usize(..usable.len())]))?;
    Tensor::from_slice(&DEVICE, &Vec::from_iter(values), shape).ok()?.cast(port.element_type.dtype()).ok()
}

fn load_and_run(bytes: &[u8]) -> Result<()> {
    let (model, rng) =
        (Model::from_bytes(&DEVICE, bytes)?, &mut Rng::with_seed(crc32fast::hash(bytes).into()));
    let inputs =
        Vec::from_iter(model.inputs().iter().filter_map(|port| Some((&port.name, input(port, rng)?))));
    for output in model.run(inputs.iter().map(|(name, x)| (name, x)))?.iter() {
        output.cast(DType::F32)?.to_vec::<f32>()?;
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Err(error) = load_and_run(bytes) {
        assert!(!matches!(error.kind(), ErrorKind::Driver | ErrorKind::DeviceLost), "{error}");
    }
});

/// Writes `bytes` to the start of `room`, and returns their length.
fn deliver(bytes: &[u8], room: &mut [u8]) -> Option<usize> {
    room.get_mut(..bytes.len())?.copy_from_slice(bytes);
    Some(bytes.len())
}

libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], size: usize, most: usize, seed: u32| {
    let rng = &mut Rng::with_seed(seed.into());
    let changed = (rng.usize(..8) > 0).then(|| mutate::mutate(&bytes[..size], rng)).flatten();
    let size_now = changed.and_then(|changed| deliver(&changed, &mut bytes[..most]));
    size_now.unwrap_or_else(|| libfuzzer_sys::fuzzer_mutate(bytes, size, most))
});

libfuzzer_sys::fuzz_crossover!(|first: &[u8], second: &[u8], room: &mut [u8], _seed: u32| {
    mutate::chain(first, second).and_then(|chained| deliver(&chained, room)).unwrap_or(0)
});
