//! Files that a release wrote. `tests/fixtures/README.md` says how each was made.

use tensor8::{
    DType::{self, Bool, F16, F32, I8, I32, U8},
    Safetensors,
};

use crate::support::{Host, device};

/// Name, type, shape, stored values, and the reals that those stand for if they are quantized.
type Expected<'a> = (&'a str, DType, &'a [usize], &'a [f64], Option<&'a [f64]>);

#[test]
fn tensor8_format_1_opens_whole() {
    let file = Safetensors::from_bytes(&include_bytes!("fixtures/tensor8.format-1.safetensors")[..]).unwrap();
    let expected: [Expected<'_>; 11] = [
        ("blocks", I8, &[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], Some(&[0.5, 1.0, 2.0, 4.0, 6.0, 12.0])),
        ("bool", Bool, &[3], &[1.0, 0.0, 1.0], None),
        ("empty", I8, &[0], &[], Some(&[])),
        ("f16", F16, &[2], &[0.5, -2048.0], None),
        ("f32", F32, &[2, 2], &[1.5, -2.0, 0.0, 96.0], None),
        ("i32", I32, &[], &[-100_000.0], None),
        ("i32_per_axis", I32, &[2], &[1000.0, -1000.0], Some(&[250.0, -500.0])),
        ("i8", I8, &[2], &[-128.0, 127.0], None),
        ("i8_per_axis", I8, &[2, 2], &[1.0, 2.0, 3.0, 4.0], Some(&[1.0, 0.0, 2.0, 4.0])),
        ("u8", U8, &[2], &[0.0, 255.0], None),
        ("u8_per_tensor", U8, &[3], &[0.0, 100.0, 255.0], Some(&[-25.0, 0.0, 38.75])),
    ];
    assert_eq!(file.names(), expected.map(|(name, ..)| name));
    assert_eq!(file.metadata("made by"), Some("a2adb0b"));
    for (name, dtype, shape, values, reals) in expected {
        let x = file.tensor(device(), name).unwrap();
        assert_eq!((x.dtype(), x.shape(), &Host::read(&x)[..]), (dtype, shape, values), "{name}");
        let found = x.quant().map(|_| Host::read(&x.dequantize().unwrap()));
        assert_eq!(found.as_deref(), reals, "{name}");
    }
    let quant = file.tensor(device(), "empty").unwrap().quant().unwrap();
    assert_eq!((quant.scales().unwrap(), quant.zero_points().unwrap()), (vec![0.125], vec![-7]));
}
