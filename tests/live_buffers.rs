//! Programs that capture a tensor over a host application's buffer. Each run reads the buffer anew.

use tensor8::{
    Conv2d, DType, Linear, Program, Quant, Result, Tensor,
    wgpu30::{from_buffer, to_buffer},
};

use crate::support::{Host, application::in_applications, assert_error, tensor};

type Function = fn(&Tensor, &Tensor) -> Result<Tensor>;

/// Functions of an input and a captured tensor, both `[n, n]`.
const USES: [(&str, Function); 12] = [
    ("an operand", |x, c| x.add(c)),
    ("a function of it", |x, c| x.add(&c.mul(1.0)?)),
    ("a longer one", |x, c| x.add(&c.transpose(0, 1)?.sum(0)?.neg()?)),
    ("an output", |_, c| c.mul(2.0)),
    ("a matrix", |x, c| x.matmul(c)),
    ("weights", |x, c| x.linear(c, &Linear::new())),
    ("quantized weights", |x, c| {
        x.quantize(Quant::i8(1.0, 0))?.linear(&c.quantize_per_channel()?, &Linear::new())
    }),
    ("a filter", |x, c| image(x)?.conv2d(&image(c)?, &Conv2d::new())),
    ("a bias", |x, c| x.linear(x, &Linear::new().bias(&c.sum(0)?))),
    ("a one-row addend", |x, c| x.slice(0, ..1)?.matmul(x)?.add(&c.slice(0, ..1)?)),
    ("an addend of a convolution", |x, c| {
        let ones = tensor(x.device(), &[1.0f32], [1, 1, 1, 1]);
        image(x)?.conv2d(&ones, &Conv2d::new())?.add(&c.max([0, 1])?.reshape([1, 1, 1, 1])?)
    }),
    ("a scale", |x, c| {
        let zero_point = tensor(x.device(), &[0i8], [1]);
        x.mul(10.0)?.quantize(Quant::from_tensors(&c.max([0, 1])?, &zero_point))?.dequantize()?.add(c)
    }),
];

fn image(x: &Tensor) -> Result<Tensor> {
    x.reshape([1, 1, x.shape()[0], x.shape()[1]])
}

#[test]
fn every_use_follows_the_buffer() {
    in_applications(|app| {
        for (size, (name, function)) in [2, 4].into_iter().flat_map(|size| USES.map(|one| (size, one))) {
            let ones = vec![1.0f32; size * size];
            let (buffer, x) = (app.buffer(&ones), tensor(&app.device, &ones, [size, size]));
            let captured = from_buffer(&app.device, buffer.slice(..), DType::F32, [size, size]).unwrap();
            let programs = [true, false].map(|fuse| {
                Program::builder().fuse(fuse).trace(&[x.spec()], |x| function(&x[0], &captured)).unwrap()
            });
            let [first, second] = [1.0f32, 5.0].map(|value| {
                app.queue.write_buffer(&buffer, 0, bytemuck::cast_slice(&vec![value; size * size]));
                let copy = tensor(&app.device, &vec![value; size * size], [size, size]);
                let expected = Host::read(&function(&x, &copy).unwrap());
                for program in &programs {
                    assert_eq!(Host::read(&program.run([&x]).unwrap()), expected, "{name}, size {size}");
                }
                expected
            });
            assert_ne!(first, second, "{name} does not depend on the buffer");
        }
    });
}

#[test]
fn a_bias_that_is_the_buffer_itself_follows_it() {
    in_applications(|app| {
        let (x, weights) =
            (tensor(&app.device, &[1.0f32; 4], [1, 4]), tensor(&app.device, &[1.0f32; 16], [4, 4]));
        for shape in [&[4][..], &[1, 4]] {
            let buffer = app.buffer(&[1.0f32; 4]);
            let addend = from_buffer(&app.device, buffer.slice(..), DType::F32, shape).unwrap();
            let program = Program::trace([x.spec()], |[x]| x.matmul(&weights)?.add(&addend)).unwrap();
            assert_eq!(program.run([&x]).unwrap().to_vec::<f32>().unwrap(), [5.0; 4]);
            app.queue.write_buffer(&buffer, 0, bytemuck::cast_slice(&[5.0f32; 4]));
            assert_eq!(program.run([&x]).unwrap().to_vec::<f32>().unwrap(), [9.0; 4]);
        }
    });
}

/// A `u8` buffer, or a slice at an odd offset, is copied. Within a trace, every run makes that copy.
#[test]
fn a_buffer_that_is_wrapped_within_the_trace_is_followed_even_if_it_is_copied() {
    in_applications(|app| {
        let (buffer, x) = (app.buffer(&[1u8; 16]), tensor(&app.device, &[1.0f32; 4], [4]));
        let wrap = || from_buffer(&app.device, buffer.slice(4..), DType::U8, [4]);
        let program = Program::trace([x.spec()], |[x]| x.add(&wrap()?.cast(DType::F32)?)).unwrap();
        app.queue.write_buffer(&buffer, 0, &[5; 16]);
        assert_eq!(program.run([&x]).unwrap().to_vec::<f32>().unwrap(), [6.0; 4]);
    });
}

#[test]
fn a_result_that_was_handed_to_the_host_is_followed_too() {
    in_applications(|app| {
        let x = tensor(&app.device, &[1.0f32; 4], [4]);
        let captured = x.neg().unwrap();
        let buffer = to_buffer(&captured).unwrap();
        let program = Program::trace([x.spec()], |[x]| x.add(&captured.mul(2.0)?)).unwrap();
        app.queue.write_buffer(&buffer, 0, bytemuck::cast_slice(&[5.0f32; 4]));
        assert_eq!(program.run([&x]).unwrap().to_vec::<f32>().unwrap(), [11.0; 4]);

        let outer = Program::trace([x.spec()], |[y]| y.add(&program.run([&x])?));
        assert_error(outer, "Program::run", &["host application's buffer", "being traced"]);
    });
}
