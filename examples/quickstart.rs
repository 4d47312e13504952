//! An int8 convolution, traced into a program.

use tensor8::{Conv2d, Device, Program, Quant, Tensor};

fn main() -> tensor8::Result<()> {
    let device = Device::new()?;
    let image = Tensor::from_slice(&device, &vec![0.5f32; 3 * 32 * 32], [1, 3, 32, 32])?;
    let weights = Tensor::from_slice(&device, &[0.25f32; 8 * 27], [8, 3, 3, 3])?.quantize_per_channel()?;
    let conv = Conv2d::new().stride(2).relu().output(Quant::u8(0.125, 0));

    // Call the methods directly, or trace them once into a fused program.
    let net = Program::trace([image.spec()], |[x]| {
        x.quantize(Quant::i8(0.01, -14))?.conv2d(&weights, &conv)?.mean([2, 3])?.softmax(-1)
    })?;
    let scores = net.run([&image])?.to_vec::<f32>()?;
    println!("{scores:?} on {}", device.adapter_name());
    assert_eq!(scores, [0.125; 8]);
    Ok(())
}
