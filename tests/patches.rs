//! im2col and col2im.

use fastrand::Rng;
use tensor8::{
    Conv2d,
    DType::{self, F16, F32, I8, I32, U8},
    Linear, Patches, Patches1d, Patches2d, Quant, Tensor,
};

use crate::{
    reference::{self, Window, array, patches::links},
    support::{
        Host, HostQuant, assert_close, assert_error, assert_same, device, on_both_wgsl_paths, on_every_path,
        seeds, specialized_on_every_path, tensor,
    },
};

#[derive(Debug)]
struct Case {
    image: Vec<usize>,
    window: Window,
    rows: bool,
    dtype: DType,
}

impl Case {
    fn random(rng: &mut Rng) -> Self {
        let rank = [1, 2, 2, 3][rng.usize(..4)];
        let (window, sizes) = Window::random(rng, rank);
        let image = [&[rng.usize(1..3), rng.usize(1..7)][..], &sizes].concat();
        Self { image, window, rows: rng.usize(..3) == 0, dtype: [F32, F16, I8, U8, I32][rng.usize(..5)] }
    }

    fn options<const N: usize>(&self, output: Option<Quant>) -> Patches<N> {
        let Window { kernel, stride, dilation, before, after } = &self.window;
        let patches = Patches::new(array(kernel))
            .stride(array(stride))
            .dilation(array(dilation))
            .padding_sides(array(before), array(after));
        output.into_iter().fold(if self.rows { patches.rows() } else { patches }, Patches::output)
    }

    fn im2col(&self, x: &Tensor, output: Option<Quant>) -> Tensor {
        match self.image.len() {
            3 => x.im2col(&self.options::<1>(output)),
            4 => x.im2col(&self.options::<2>(output)),
            _ => x.im2col(&self.options::<3>(output)),
        }
        .unwrap()
    }

    fn col2im(&self, x: &Tensor) -> Tensor {
        let size = &self.image[2..];
        match size.len() {
            1 => x.col2im(array(size), &self.options::<1>(None)),
            2 => x.col2im(array(size), &self.options::<2>(None)),
            _ => x.col2im(array(size), &self.options::<3>(None)),
        }
        .unwrap()
    }
}

fn check_both_ways(device: &tensor8::Device, seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let case = Case::random(rng);
    let (shape, links) = links(&case.image, &case.window, case.rows);
    let context = format!("seed {seed}: {case:?}");

    let x = Host::random(rng, case.dtype, &case.image).quantized(rng, None);
    let matrix = case.im2col(&x.upload_either(device, rng), None);
    assert_eq!((matrix.shape(), matrix.dtype()), (&shape[..], case.dtype), "{context}");
    let zero_point = x.quant_or_identity().zero_points[0].into();
    assert_same(&Host::read(&matrix), &reference::patches::im2col(&links, &x.values, zero_point), &context);

    let columns = Host::random(rng, case.dtype, &shape).quantized(rng, None);
    let image = case.col2im(&columns.upload_either(device, rng));
    assert_eq!(image.shape(), case.image, "{context}");
    let expected = reference::patches::col2im(&links, &columns.centered(), x.values.len());
    let tolerance = |index: usize| match case.dtype {
        F32 => 1e-5,
        F16 => 1e-3 * expected[index].abs() + 1e-4,
        _ => 0.0,
    };
    assert_close(&Host::read(&image), &expected, tolerance, &context);
    if let Some(quant) = &columns.quant {
        let own = image.quant().unwrap();
        assert_eq!(
            (own.dtype(), own.scales().unwrap(), own.zero_points().unwrap()),
            (I32, quant.scales.clone(), vec![0])
        );
    }
}

#[test]
fn both_match_their_definitions() {
    on_every_path(|device| seeds(60).for_each(|seed| check_both_ways(device, seed)));
    specialized_on_every_path(|device| seeds(3).for_each(|seed| check_both_ways(device, 1000 + seed)));
}

/// `<im2col(x), c> = <x, col2im(c)>`, exactly on integers.
#[test]
fn col2im_is_the_adjoint_of_im2col() {
    on_both_wgsl_paths(|device| {
        for seed in seeds(30) {
            let rng = &mut Rng::with_seed(seed);
            let case = Case::random(rng);
            let x = Host::random(rng, I8, &case.image);
            let matrix = case.im2col(&x.upload(device), None);
            let columns = Host::random(rng, U8, matrix.shape());
            let dot = |a: &[f64], b: &Tensor| a.iter().zip(Host::read(b)).map(|(a, b)| a * b).sum::<f64>();
            assert_eq!(
                dot(&columns.values, &matrix),
                dot(&x.values, &case.col2im(&columns.upload(device))),
                "seed {seed}: {case:?}"
            );
        }
    });
}

#[test]
fn quantizing_on_the_way_gives_the_bytes_of_quantizing_first() {
    on_both_wgsl_paths(|device| {
        for seed in seeds(20) {
            let rng = &mut Rng::with_seed(seed);
            let case = Case::random(rng);
            let x =
                Host::random(rng, case.dtype, &case.image).quantized(rng, Some(1)).upload_either(device, rng);
            let quant = HostQuant::random(rng, [I8, U8][seed as usize % 2], None, 1, 0.02).constants();
            let fused = case.im2col(&x, Some(quant.clone()));
            assert!(fused.kernel().unwrap().starts_with("im2col"));
            assert_same(
                &Host::read(&fused),
                &Host::read(&case.im2col(&x.quantize(quant).unwrap(), None)),
                format_args!("seed {seed}: {case:?}"),
            );
        }
    });
}

#[test]
fn overlaps_add() {
    on_every_path(|device| {
        let patches = Patches2d::new(2);
        let expected = [1.0, 2.0, 1.0, 2.0, 4.0, 2.0, 1.0, 2.0, 1.0];
        for ones in [tensor(device, &[1i8; 16], [1, 4, 4]), tensor(device, &[1.0f32; 16], [1, 4, 4])] {
            assert_same(&Host::read(&ones.col2im(3, &patches).unwrap()), &expected, "ones");
            let halved = ones.col2im(3, &patches.clone().output(Quant::u8(2.0, 1))).unwrap();
            assert_eq!(halved.to_vec::<u8>().unwrap(), [1, 2, 1, 2, 3, 2, 1, 2, 1]);
        }
    });
}

#[test]
fn a_convolution_by_hand() {
    on_every_path(|device| {
        let rng = &mut Rng::with_seed(0);
        let x = Host::random(rng, I8, &[2, 5, 6, 7]).quantized(rng, None).upload(device);
        let weights = Host::random(rng, I8, &[9, 5, 3, 3]).quantized(rng, Some(0)).upload(device);
        let rows = x.im2col(&Patches2d::new(3).padding(1).rows()).unwrap();
        let product =
            rows.linear(&weights.reshape([9, 45]).unwrap(), &Linear::new().output_dtype(I32)).unwrap();
        let image = product.col2im([6, 7], &Patches2d::new(1).rows()).unwrap();
        let direct = x.conv2d(&weights, &Conv2d::new().padding(1).output_dtype(I32)).unwrap();
        assert_eq!(image.shape(), direct.shape());
        assert_eq!(image.to_vec::<i32>().unwrap(), direct.to_vec::<i32>().unwrap());
    });
}

#[test]
fn empty_batches_and_bad_arguments() {
    let zeros = |shape: &[usize]| tensor(device(), &vec![0.0f32; shape.iter().product()], shape);
    let patches = Patches2d::new(2);
    assert_eq!(zeros(&[0, 3, 3, 3]).im2col(&patches).unwrap().shape(), [0, 12, 4]);
    assert_eq!(zeros(&[1, 0, 4]).col2im(3, &patches).unwrap().shape(), [1, 0, 3, 3]);

    assert_error(zeros(&[3, 3]).im2col(&patches), "im2col", &["[3, 3]", "4 axes"]);
    assert_error(zeros(&[1, 1, 1, 3]).im2col(&patches), "im2col", &["kernel 2", "has 1"]);
    assert_error(zeros(&[1, 1, 3, 3]).im2col(&patches.clone().stride(0)), "im2col", &["stride is 0"]);
    assert_error(zeros(&[1, 1, 1, 1]).im2col(&Patches2d::new(1).padding(1 << 29)), "im2col", &["limit"]);
    assert_error(zeros(&[4, 4]).col2im(3, &patches), "col2im", &["[4, 4]", "windows]"]);
    assert_error(zeros(&[1, 6, 4]).col2im(3, &patches), "col2im", &["6 values", "4 taps"]);
    assert_error(zeros(&[1, 4, 5]).col2im(3, &patches), "col2im", &["5 windows", "has 4"]);
    assert_error(zeros(&[1, 4, 4]).col2im(3, &Patches2d::new(0)), "col2im", &["kernel size is 0"]);
    assert_error(
        zeros(&[1, 20_000, 1]).col2im(20_000, &Patches1d::new(20_000)),
        "col2im",
        &["20000", "16384"],
    );
}
