//! To and from the types of ndarray and image.

use image::{DynamicImage, RgbaImage};
use ndarray::{Array, Array0, Array1, Array3, ArrayD, ShapeBuilder as _, s};
use tensor8::{
    Quant,
    image25::{from_image, to_image},
    ndarray17::{from_array, to_array},
};

use crate::support::{Host, assert_close, assert_error, device, tensor};

#[test]
fn arrays_of_any_strides() {
    let whole = Array::from_shape_fn((3, 4, 5), |(a, b, c)| (100 * a + 10 * b + c) as i32);
    let (fortran, row) =
        (Array::from_shape_vec((2, 3, 1).f(), (0..6).collect()).unwrap(), Array1::from_iter(0..5));
    let views = [
        whole.view(),
        whole.slice(s![1.., ..;-1, ..;2]),
        whole.view().permuted_axes([2, 0, 1]),
        whole.slice(s![.., ..0, ..]),
        fortran.view(),
        row.broadcast((2, 2, 5)).unwrap(),
    ];
    for view in views {
        let back: Array3<i32> = to_array(&from_array(device(), &view).unwrap()).unwrap();
        assert_eq!(back, view);
    }
    let scalar = from_array(device(), &ndarray::arr0(true)).unwrap();
    assert_eq!(to_array::<bool, _>(&scalar).unwrap() as ArrayD<bool>, ndarray::arr0(true).into_dyn());

    let none: tensor8::Result<Array0<i32>> = to_array(&from_array(device(), &whole).unwrap());
    assert_error(none, "to_array", &["[3, 4, 5]", "0 axes"]);
    assert_error(from_array(device(), &row.broadcast((1 << 40, 5)).unwrap()), "from_array", &["limit"]);
}

#[test]
fn images_of_every_kind() {
    let level = |x: u32, y: u32, channel: u32| (x + 43 * y + 60 * channel) as u8;
    let rgba =
        DynamicImage::from(RgbaImage::from_fn(43, 6, |x, y| [0, 1, 2, 3].map(|c| level(x, y, c)).into()));
    let planes =
        Vec::from_iter((0..4 * 6 * 43).map(|at| f64::from(level(at % 43, at / 43 % 6, at / 258)) / 255.0));
    assert_close(&Host::read(&from_image(device(), &rgba).unwrap()), &planes, |_| 1e-6, "RGBA");

    let (rgb, grey) = (DynamicImage::from(rgba.to_rgb8()), DynamicImage::from(rgba.to_luma8()));
    let grey_alpha = DynamicImage::from(rgba.to_luma_alpha8());
    let cases = [
        (rgba.clone(), &rgba),
        (rgba.to_rgba16().into(), &rgba),
        (rgb.clone(), &rgb),
        (rgb.to_rgb32f().into(), &rgb),
        (grey.clone(), &grey),
        (grey.to_luma16().into(), &grey),
        (grey_alpha.clone(), &grey_alpha.to_rgba8().into()),
    ];
    for (image, expected) in cases {
        assert!(
            to_image(&from_image(device(), &image).unwrap()).unwrap() == *expected,
            "{:?}",
            image.color()
        );
    }
}

#[test]
fn what_becomes_a_pixel() {
    let bytes = |x| to_image(&x).unwrap().into_bytes();
    assert_eq!(bytes(tensor(device(), &[-1.0f32, 0.2, 7.0, f32::NAN], [2, 2])), [0, 51, 255, 0]);
    let plain = tensor(device(), &[1u8, 2, 200], [3, 1, 1]);
    assert_eq!(bytes(plain.clone()), [1, 2, 200]);
    assert_eq!(bytes(plain.with_quant(Quant::u8(0.2, 1)).unwrap()), [0, 51, 255]);
    assert_error(to_image(&tensor(device(), &[0u8; 2], [2, 1, 1])), "to_image", &["[2, 1, 1]"]);
}
