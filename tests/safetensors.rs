//! Loading and saving.

use fastrand::Rng;
use safetensors::{Dtype, tensor::TensorView};
use tensor8::{
    DType::{F16, F32, I8, I32, U8},
    Quant, Safetensors, f16,
};

use crate::support::{Host, assert_error, assert_same, device, tensor};

/// A file as another program would write it, of one-axis tensors.
fn file(tensors: &[(&str, Dtype, &[u8])], metadata: &[(&str, &str)]) -> Vec<u8> {
    let view = |&(name, dtype, bytes): &(_, Dtype, _)| {
        (name, TensorView::new(dtype, vec![<[u8]>::len(bytes) * 8 / dtype.bitsize()], bytes).unwrap())
    };
    let metadata = metadata.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
    safetensors::serialize(tensors.iter().map(view), Some(metadata)).unwrap()
}

#[test]
fn loads_the_types_that_weights_come_in() {
    let bytes = file(
        &[
            ("f32", Dtype::F32, bytemuck::cast_slice(&[1.0f32, -2.0, 96.0])),
            ("f16", Dtype::F16, bytemuck::cast_slice(&[1.0, -2.0, 96.0].map(f16::from_f32))),
            ("bf16", Dtype::BF16, bytemuck::cast_slice(&[0x3f80u16, 0xc000, 0x42c0])),
            ("i8", Dtype::I8, bytemuck::cast_slice(&[1i8, -2, 96])),
            ("i64", Dtype::I64, bytemuck::cast_slice(&[1i64, -2, 96])),
        ],
        &[],
    );
    let file = Safetensors::from_bytes(bytes).unwrap();
    assert_eq!(file.names(), ["bf16", "f16", "f32", "i64", "i8"]);
    for (name, dtype) in file.names().iter().zip([F32, F16, F32, I32, I8]) {
        let loaded = file.tensor(device(), name).unwrap();
        assert_eq!((loaded.dtype(), Host::read(&loaded)), (dtype, vec![1.0, -2.0, 96.0]), "{name}");
    }
}

#[test]
fn saved_tensors_load_unchanged() {
    let rng = &mut Rng::with_seed(0);
    let kinds = [(F32, None), (F16, None), (I8, Some(0)), (U8, None), (U8, Some(2)), (I32, Some(1))];
    let mut hosts =
        kinds.map(|(dtype, axis)| Host::random(rng, dtype, &[2, 3, 5]).quantized(rng, axis)).to_vec();
    hosts.extend([Host::random(rng, U8, &[]), Host::random(rng, F32, &[0, 2])]);
    let tensors: Vec<_> = hosts.iter().map(|host| host.upload_channels_last(device())).collect();

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    Safetensors::save(
        &path,
        tensors.iter().enumerate().map(|(index, tensor)| (index.to_string(), tensor)),
        [("by", "test")],
    )
    .unwrap();
    let file = Safetensors::open(&path).unwrap();
    assert_eq!((file.names().len(), file.metadata("by")), (hosts.len(), Some("test")));

    for (index, host) in hosts.iter().enumerate() {
        let loaded = file.tensor(device(), &index.to_string()).unwrap();
        assert_eq!((loaded.dtype(), loaded.shape()), (host.dtype, &host.shape[..]));
        assert_same(&Host::read(&loaded), &host.values, index);
        let found =
            loaded.quant().map(|quant| (quant.axis(), quant.scales().unwrap(), quant.zero_points().unwrap()));
        assert_eq!(
            found,
            host.quant.clone().map(|quant| (
                quant.axis.map(|axis| axis as isize),
                quant.scales,
                quant.zero_points
            ))
        );
    }
}

/// Spelled out by hand, so that a change to the format cannot pass unnoticed.
fn version_1(version: &str, axis: &str, scales: &[f32]) -> Vec<u8> {
    let tensors = [
        ("w", Dtype::U8, &[10u8, 20][..]),
        ("tensor8.scale.w", Dtype::F32, bytemuck::cast_slice(scales)),
        ("tensor8.zero_point.w", Dtype::I32, bytemuck::cast_slice(&[0, 30])),
    ];
    file(&tensors, &[("tensor8.format", version), ("tensor8.axis.w", axis)])
}

#[test]
fn format_version_1_opens() {
    let loaded =
        Safetensors::from_bytes(version_1("1", "0", &[0.5, 2.0])).unwrap().tensor(device(), "w").unwrap();
    assert_eq!(loaded.dequantize().unwrap().to_vec::<f32>().unwrap(), [5.0, -20.0]);
}

#[test]
fn bad_files() {
    let whole = version_1("1", "0", &[0.5, 2.0]);
    let open = |bytes: &[u8], words: &[&str]| {
        assert_error(Safetensors::from_bytes(bytes), "Safetensors::from_bytes", words)
    };
    (0..whole.len()).for_each(|length| open(&whole[..length], &[]));
    open(&whole[..whole.len() - 1], &["tensor \"w\" ends at byte"]);
    let header = br#"{"big":{"dtype":"F32","shape":[4000000000,4000000000],"data_offsets":[0,4]}}"#;
    open(&[&(header.len() as u64).to_le_bytes(), &header[..], &[0; 4]].concat(), &["tensor \"big\"", "0..4"]);
    open(b"\n<!DOCTYPE html><html>", &["web page"]);
    open(b"version https://git-lfs.github.com/spec/v1\n", &["Git LFS"]);
    open(&version_1("2", "0", &[0.5, 2.0]), &["format \"2\""]);
    assert_error(Safetensors::open("no/such/file"), "Safetensors::open", &["no/such/file"]);

    let load = |bytes: Vec<u8>, name, words: &[&str]| {
        assert_error(
            Safetensors::from_bytes(bytes).unwrap().tensor(device(), name),
            "Safetensors::tensor",
            words,
        );
    };
    load(whole, "v", &["no tensor \"v\""]);
    load(version_1("1", "up", &[0.5, 2.0]), "w", &["\"w\"", "axis \"up\""]);
    load(version_1("1", "0", &[0.5, 0.0]), "w", &["\"w\"", "scale 0"]);
    load(version_1("1", "0", &[0.5]), "w", &["\"w\"", "1 scales"]);
    load(file(&[("w", Dtype::F64, &[0; 8])], &[]), "w", &["\"w\"", "F64"]);
    load(file(&[("w", Dtype::I64, &(1i64 << 40).to_le_bytes())], &[]), "w", &["1099511627776"]);
}

#[test]
fn a_refused_save_leaves_the_old_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    std::fs::write(&path, "old").unwrap();
    let x = tensor(device(), &[1i8], [1]);
    let spoiled = x.with_quant(Quant::from_tensors(&tensor(device(), &[f32::NAN], []), &x)).unwrap();

    assert_error(
        Safetensors::save(&path, [("a", &x), ("a", &x)], []),
        "Safetensors::save",
        &["\"a\"", "twice"],
    );
    assert_error(Safetensors::save(&path, [("tensor8.a", &x)], []), "Safetensors::save", &["reserved"]);
    assert_error(Safetensors::save(&path, [("a", &spoiled)], []), "Safetensors::save", &["scale NaN"]);
    assert_error(
        Safetensors::save(path.join("below"), [("a", &x)], []),
        "Safetensors::save",
        &["cannot write", "below"],
    );
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "old");
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_lazy_file_reads_each_tensor_when_it_is_asked_for() {
    let (device, folder) = (crate::support::device(), tempfile::tempdir().unwrap());
    let path = folder.path().join("lazy.safetensors");
    let x = tensor(device, &[0.5f32, -1.0], [1, 2]).quantize(Quant::i8(0.25, 0)).unwrap();
    Safetensors::save(&path, [("x", &x)], []).unwrap();
    let (lazy, whole) = (Safetensors::open_lazy(&path).unwrap(), Safetensors::open(&path).unwrap());
    let stored = lazy.stored("x").unwrap();
    assert_eq!((&*stored.shape, &*stored.type_name, lazy.stored("y")), (&[1, 2][..], "I8", None));
    let load = |file: &Safetensors| file.tensor(device, "x")?.dequantize()?.to_vec::<f32>();
    assert_eq!(load(&lazy).unwrap(), [0.5, -1.0]);

    std::fs::write(&path, "overwritten").unwrap();
    assert_error(load(&lazy), "Safetensors::tensor", &["\"x\"", "has changed"]);
    assert_eq!(load(&whole).unwrap(), [0.5, -1.0]);
    assert_error(Safetensors::open_lazy(&path), "Safetensors::open_lazy", &["not a whole safetensors file"]);
}
