//! GGUF files. Python's `gguf` wrote the fixture, and decoded each of its tensors.

use tensor8::{
    ErrorKind,
    gguf::{Gguf, Value},
};

use crate::support::{self, assert_close, assert_error};

const FILE: &[u8] = include_bytes!("fixtures/blocks.gguf");

#[test]
fn every_block_layout_decodes_as_in_python() {
    let file = Gguf::from_bytes(FILE).unwrap();
    support::on_both_wgsl_paths(|device| {
        let values = |name: &str| {
            let floats = file.tensor(device, name).unwrap().dequantize().unwrap().to_vec::<f32>().unwrap();
            Vec::from_iter(floats.into_iter().map(f64::from))
        };
        for name in ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"] {
            let (stored, expected) = (file.stored(name).unwrap(), values(&format!("{name}.expected")));
            assert_eq!((&*stored.shape, &*stored.type_name), (&[2, 512][..], name));
            assert_eq!(file.weights(device, name).unwrap().shape(), [2, 512]);
            // The device keeps the scales and the offsets of the K formats in 11 bits.
            let largest = |index: usize| {
                expected[index / 256 * 256..][..256].iter().fold(0.0, |most, value| value.abs().max(most))
            };
            assert_close(
                &values(name),
                &expected,
                |index| largest(index) * if name.ends_with('K') { 1e-3 } else { 1e-7 },
                name,
            );
        }
    });
}

#[test]
fn metadata_and_types_that_cannot_be_loaded() {
    let file = Gguf::from_bytes(FILE).unwrap();
    assert_eq!(Vec::from_iter(file.keys()), ["general.architecture", "half", "negative", "truth", "words"]);
    assert_eq!(
        file.metadata("words"),
        Some(&Value::Array(["one", "twö"].map(|word| Value::String(word.into())).into()))
    );
    assert_eq!(["negative", "half"].map(|key| file.metadata(key).unwrap().as_f64()), [Some(-3.0), Some(0.5)]);
    assert_eq!(
        (file.metadata("negative").unwrap().as_usize(), file.metadata("truth").unwrap().as_bool()),
        (None, Some(true))
    );
    assert_eq!((file.names().count(), &*file.stored("unsupported").unwrap().type_name), (23, "Q2_K"));
    assert_error(
        file.weights(support::device(), "unsupported"),
        "Gguf::weights",
        &["\"unsupported\"", "Q2_K"],
    );
    assert_error(file.tensor(support::device(), "absent"), "Gguf::tensor", &["no tensor \"absent\""]);
}

#[test]
fn a_file_is_read_when_a_tensor_is_asked_for() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("blocks.gguf");
    assert_eq!(Gguf::open(&path).unwrap_err().kind(), ErrorKind::Io);
    std::fs::write(&path, FILE).unwrap();
    let file = Gguf::open(&path).unwrap();
    assert_eq!(file.tensor(support::device(), "Q4_0").unwrap().shape(), [2, 512]);
    std::fs::write(&path, &FILE[..100]).unwrap();
    assert_error(file.tensor(support::device(), "Q4_0"), "Gguf::tensor", &["\"Q4_0\"", "has changed"]);
}

#[test]
fn a_file_that_is_cut_short_or_lies_is_an_error() {
    for length in (0..1500).chain([FILE.len() - 200]) {
        assert_error(Gguf::from_bytes(&FILE[..length]), "Gguf::from_bytes", &["cut short"]);
    }
    let after = |text: &str| {
        FILE.windows(text.len()).position(|window| window == text.as_bytes()).unwrap() + text.len()
    };
    let huge = &(u64::MAX / 2 + 1).to_le_bytes()[..];
    let cases: [(usize, &[u8], &str); 11] = [
        (0, b"<htm", "not a GGUF file"),
        (4, &[1], "version 1"),
        (4, &[0, 0, 0, 3], "big-endian"),
        (8, huge, "9223372036854775808 tensors"),
        (24, huge, "bytes of text"),
        (after("words") + 8, huge, "in key \"words\""),
        (after("truth"), &[13], "unknown type 13"),
        (after("Q4_0"), &[200], "200 axes"),
        (after("Q4_0") + 4, &[1], "rows of 513"),
        (after("Q4_0") + 12, huge, "tensor \"Q4_0\" ends at byte"),
        (after("Q4_0") - 1, b"1", "\"Q4_1\" twice"),
    ];
    for (at, lie, words) in cases {
        let mut bytes = FILE.to_vec();
        bytes[at..][..lie.len()].copy_from_slice(lie);
        assert_error(Gguf::from_bytes(bytes), "Gguf::from_bytes", &[words]);
    }
}
