//! The values of a file's metadata.

/// One value of a [`Gguf`](super::Gguf) file's metadata. Numbers are widened to 64 bits.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// From any unsigned type.
    Unsigned(u64),
    /// From any signed type.
    Signed(i64),
    /// From `f32` or `f64`.
    Float(f64),
    /// A truth value.
    Bool(bool),
    /// Bytes that are not UTF-8 become U+FFFD.
    String(String),
    /// Values of one type.
    Array(Vec<Value>),
}

impl Value {
    /// An integer of either kind, if it is not negative.
    pub fn as_usize(&self) -> Option<usize> {
        match *self {
            Self::Unsigned(number) => number.try_into().ok(),
            Self::Signed(number) => number.try_into().ok(),
            _ => None,
        }
    }

    /// Any number.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Unsigned(number) => Some(number as f64),
            Self::Signed(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            _ => None,
        }
    }

    /// A truth value.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(truth) = self { Some(*truth) } else { None }
    }

    /// A string.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// An array's values.
    pub fn as_array(&self) -> Option<&[Self]> {
        if let Self::Array(values) = self { Some(values) } else { None }
    }
}
