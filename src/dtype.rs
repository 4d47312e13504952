//! Element types.

use std::fmt;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// IEEE single precision.
    F32,
    /// IEEE half precision. Stored as 16 bits, computed as `f32`.
    F16,
    /// Signed bytes, usually quantized.
    I8,
    /// Unsigned bytes, usually quantized.
    U8,
    /// Signed 32-bit integers: sums, biases and indices.
    I32,
    /// Truth values, stored as one byte of 0 or 1.
    Bool,
}

impl DType {
    /// The size of one element.
    pub const fn size_in_bytes(self) -> usize {
        match self {
            Self::F32 | Self::I32 => 4,
            Self::F16 => 2,
            Self::I8 | Self::U8 | Self::Bool => 1,
        }
    }

    pub(crate) const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16)
    }

    pub(crate) const fn is_byte(self) -> bool {
        matches!(self, Self::I8 | Self::U8)
    }

    /// The smallest and largest value of an integer type.
    pub(crate) const fn integer_range(self) -> Option<(i32, i32)> {
        match self {
            Self::I8 => Some((-128, 127)),
            Self::U8 => Some((0, 255)),
            Self::I32 => Some((i32::MIN, i32::MAX)),
            Self::F32 | Self::F16 | Self::Bool => None,
        }
    }

    /// The type that shaders see. A `u8` lives on the device as the `i8` that is 128 less, and so does its
    /// zero point: their difference is unchanged, and one signed kernel serves all four pairs of signs.
    pub(crate) const fn stored(self) -> Self {
        match self {
            Self::U8 | Self::Bool => Self::I8,
            other => other,
        }
    }

    /// XORing each byte with this converts values to their [stored](Self::stored) type, and back.
    pub(crate) const fn storage_mask(self) -> u8 {
        self.storage_offset() as u8
    }

    /// What is subtracted from a value of this type on its way to the device. See [`Self::stored`].
    pub(crate) const fn storage_offset(self) -> i32 {
        match self {
            Self::U8 => 128,
            _ => 0,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::I8 => "i8",
            Self::U8 => "u8",
            Self::I32 => "i32",
            Self::Bool => "bool",
        })
    }
}

/// A Rust type that a tensor can hold: `f32`, [`f16`](half::f16), `i8`, `u8`, `i32` or `bool`.
pub trait Element: bytemuck::NoUninit + sealed::Sealed {
    /// The matching tensor type.
    const DTYPE: DType;
}

pub(crate) mod sealed {
    pub trait Sealed: bytemuck::Zeroable + Send {
        /// Fills `values` from the device's bytes, each XORed with `mask`.
        fn copy_from_device(stored: &[u8], mask: u8, values: &mut [Self]);
    }
}

macro_rules! numbers {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $rust {
            fn copy_from_device(stored: &[u8], mask: u8, values: &mut [Self]) {
                copy_masked(stored, mask, bytemuck::cast_slice_mut(values));
            }
        }

        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

numbers!(f32 => F32, half::f16 => F16, i8 => I8, u8 => U8, i32 => I32);

fn copy_masked(from: &[u8], mask: u8, to: &mut [u8]) {
    match mask {
        0 => to.copy_from_slice(from),
        _ => to.iter_mut().zip(from).for_each(|(to, from)| *to = from ^ mask),
    }
}

impl sealed::Sealed for bool {
    fn copy_from_device(stored: &[u8], _: u8, values: &mut [Self]) {
        values.iter_mut().zip(stored).for_each(|(value, &byte)| *value = byte != 0);
    }
}

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}
