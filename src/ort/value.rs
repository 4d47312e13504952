//! Tensors in the host's memory, and their types, as `ort` holds them.

use std::{
    ffi::{CString, c_void},
    ptr::NonNull,
    slice,
};

use ort::{sys::ONNXTensorElementDataType as Code, value::TensorElementType};

use super::failure::{Failure, Result};
use crate::{
    DType, Device, Tensor,
    onnx::{Dim, ElementType, Model, Port},
};

const TYPES: [(ElementType, Code); 7] = [
    (ElementType::F32, Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT),
    (ElementType::F16, Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16),
    (ElementType::I8, Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8),
    (ElementType::U8, Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8),
    (ElementType::I32, Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32),
    (ElementType::I64, Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64),
    (ElementType::Bool, Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL),
];

/// Stands for both `OrtTypeInfo` and `OrtTensorTypeAndShapeInfo`, since every type is a tensor's.
#[derive(Clone)]
pub(super) struct Type {
    pub code: Code,
    /// -1 where the model leaves one open.
    pub sizes: Vec<i64>,
    /// For each size, its name or nothing.
    pub symbols: Vec<CString>,
}

impl Type {
    pub fn new(code: Code, sizes: Vec<i64>) -> Self {
        Self { code, symbols: vec![CString::default(); sizes.len()], sizes }
    }

    /// `fixed` gives the size of a symbolic axis, if the session's options have one.
    pub fn of(port: &Port, fixed: impl Fn(&str) -> Option<i64>) -> Self {
        let axis = |dim: &Dim| match dim {
            &Dim::Fixed(size) => (size as i64, CString::default()),
            Dim::Symbolic(name) => {
                fixed(name).map_or((-1, c_string(name)), |size| (size, CString::default()))
            }
        };
        let (sizes, symbols) = port.shape.iter().flatten().map(axis).unzip();
        Self { code: code(port.element_type), sizes, symbols }
    }

    /// The bytes that this many elements take.
    fn bytes(&self, elements: usize) -> Result<usize> {
        let element = TensorElementType::from(self.code);
        // Within this bound `byte_size` cannot overflow.
        let bytes = (elements < usize::MAX >> 8).then(|| element.byte_size(elements));
        let bytes =
            bytes.ok_or_else(|| Failure::invalid(format_args!("shape {:?} is too large", self.sizes)))?;
        bytes.ok_or_else(|| Failure::unsupported(format_args!("tensors of {element}")))
    }

    fn total_bytes(&self) -> Result<usize> {
        let grow = |product: usize, &size: &i64| Some(product.saturating_mul(size.try_into().ok()?));
        let elements = self.sizes.iter().try_fold(1, grow);
        self.bytes(
            elements.ok_or_else(|| {
                Failure::invalid(format_args!("shape {:?} has a negative size", self.sizes))
            })?,
        )
    }
}

fn code(ty: ElementType) -> Code {
    TYPES.iter().find(|(known, _)| *known == ty).expect("every type is listed").1
}

/// C has no way to hold a NUL, so one is spelled out.
pub(super) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

pub(super) struct Value {
    pub ty: Type,
    pub bytes: usize,
    data: NonNull<u8>,
    /// What `data` points into, unless that is the caller's. Aligned for every element type.
    _owned: Vec<u128>,
}

impl Value {
    pub fn zeroed(ty: Type) -> Result<Self> {
        let (bytes, mut owned) = (ty.total_bytes()?, Vec::new());
        let units = bytes.div_ceil(size_of::<u128>()).max(1);
        owned
            .try_reserve_exact(units)
            .map_err(|_| Failure::other(format_args!("cannot allocate {bytes} bytes")))?;
        owned.resize(units, 0);
        let data = NonNull::new(owned.as_mut_ptr()).expect("a Vec's pointer is never null").cast();
        Ok(Self { ty, bytes, data, _owned: owned })
    }

    /// # Safety
    /// `data` must point to `length` bytes that outlive the value.
    pub unsafe fn borrowed(ty: Type, data: *mut c_void, length: usize) -> Result<Self> {
        match (ty.total_bytes()?, NonNull::new(data)) {
            (0, _) => Self::zeroed(ty),
            (bytes, Some(data)) if bytes <= length => {
                Ok(Self { ty, bytes, data: data.cast(), _owned: Vec::new() })
            }
            (bytes, _) => {
                Err(Failure::invalid(format_args!("shape {:?} takes {bytes} bytes, not {length}", ty.sizes)))
            }
        }
    }

    fn with_contents(ty: Type, contents: &[u8]) -> Result<Self> {
        let mut value = Self::zeroed(ty)?;
        value.contents_mut().copy_from_slice(contents);
        Ok(value)
    }

    pub fn data(&self) -> *mut c_void {
        self.data.as_ptr().cast()
    }

    fn contents(&self) -> &[u8] {
        // SAFETY: both constructors make `data` point to `bytes` bytes for as long as the value lives.
        unsafe { slice::from_raw_parts(self.data.as_ptr(), self.bytes) }
    }

    fn contents_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `contents`, and `ort` hands a value over as an output only if it may be written.
        unsafe { slice::from_raw_parts_mut(self.data.as_ptr(), self.bytes) }
    }

    pub fn duplicate(&self) -> Result<Self> {
        Self::with_contents(self.ty.clone(), self.contents())
    }

    /// Gives a value that the caller allocated for the output `name` the contents of `result`.
    pub fn assign(&mut self, name: &str, result: &Self) -> Result<()> {
        if (self.ty.code, &self.ty.sizes) != (result.ty.code, &result.ty.sizes) {
            let show = |ty: &Type| format!("{} {:?}", TensorElementType::from(ty.code), ty.sizes);
            let (held, computed) = (show(&self.ty), show(&result.ty));
            return Err(Failure::invalid(format_args!(
                "output {name:?} is {computed}, but was allocated as {held}"
            )));
        }
        self.contents_mut().copy_from_slice(result.contents());
        Ok(())
    }

    /// The address of one element.
    pub fn at(&self, index: &[i64]) -> Result<*mut c_void> {
        let sizes = &self.ty.sizes;
        if index.len() != sizes.len() || index.iter().zip(sizes).any(|(at, &size)| !(0..size).contains(at)) {
            return Err(Failure::invalid(format_args!("index {index:?} is not within shape {sizes:?}")));
        }
        let position = index.iter().zip(sizes).fold(0, |position, (at, size)| position * size + at);
        Ok(self.data().wrapping_byte_add(self.ty.bytes(position as usize)?))
    }

    /// As the input `port`.
    pub fn upload(&self, device: &Device, model: &Model, port: &Port) -> Result<Tensor> {
        if self.ty.code != code(port.element_type) {
            let given = TensorElementType::from(self.ty.code);
            return Err(Failure::invalid(format_args!("got {given} {:?} for input {port}", self.ty.sizes)));
        }
        let shape = Vec::from_iter(self.ty.sizes.iter().map(|&size| size as usize));
        Ok(match port.element_type {
            ElementType::I64 => {
                model.input_from_i64(&port.name, &bytemuck::pod_collect_to_vec(self.contents()), shape)
            }
            other => Tensor::from_bytes(device, self.contents(), &shape, other.dtype()),
        }?)
    }

    /// Starts to read `x`, and returns the function that waits for it.
    pub fn download(x: &Tensor, ty: ElementType) -> Result<impl FnOnce() -> Result<Self> + use<>> {
        let described = Type::new(code(ty), x.shape().iter().map(|&size| size as i64).collect());
        let (widens, readback) = ((ty, x.dtype()) == (ElementType::I64, DType::I32), x.read_bytes()?);
        Ok(move || {
            let bytes = readback.wait()?;
            if !widens {
                return Self::with_contents(described, &bytes);
            }
            let wide = bytes.as_chunks().0.iter().map(|&word| i64::from(i32::from_le_bytes(word)));
            Self::with_contents(described, bytemuck::cast_slice(&Vec::from_iter(wide)))
        })
    }
}
