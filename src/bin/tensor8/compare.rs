//! Compares an output with its reference.

use tensor8::onnx::ElementType;

use crate::npy::Array;

#[derive(clap::Args)]
pub struct Tolerance {
    /// A value matches if it is within atol + rtol * |expected|
    #[arg(long, default_value_t = 1e-4, requires = "expect")]
    atol: f64,
    /// It applies only to floats
    #[arg(long, default_value_t = 1e-3, requires = "expect")]
    rtol: f64,
}

impl Tolerance {
    /// Whether the arrays match, and a description of their difference. NaN matches NaN.
    pub fn compare(&self, found: &Array, expected: &Array) -> (bool, String) {
        if (found.ty(), &found.shape) != (expected.ty(), &expected.shape) {
            return (
                false,
                format!(
                    "it is {} {:?}, and the reference {} {:?}",
                    found.ty(),
                    found.shape,
                    expected.ty(),
                    expected.shape
                ),
            );
        }
        let rtol = if matches!(found.ty(), ElementType::F32 | ElementType::F16) { self.rtol } else { 0.0 };
        let (mut count, mut wrong, mut largest, mut error_squares, mut squares) =
            (0usize, 0usize, 0f64, 0.0, 0.0);
        for (value, reference) in found.numbers().zip(expected.numbers()) {
            let error = match (value - reference).abs() {
                _ if value == reference || (value.is_nan() && reference.is_nan()) => 0.0,
                error if error.is_nan() => f64::INFINITY,
                error => error,
            };
            let size = if reference.is_finite() { reference.abs() } else { 0.0 };
            count += 1;
            wrong += usize::from(error > self.atol + rtol * size);
            largest = largest.max(error);
            error_squares += error * error;
            squares += size * size;
        }
        let relative = if error_squares == 0.0 { 0.0 } else { (error_squares / squares).sqrt() };
        (
            wrong == 0,
            format!(
                "largest error {largest:.3e}, relative L2 error {relative:.3e}, {wrong} of {count} beyond the tolerance"
            ),
        )
    }
}
