//! Tensors and their types.

use std::ffi::{c_char, c_int, c_void};

use ort::sys::{
    ONNXTensorElementDataType as Code, ONNXType, OrtAllocator, OrtMemoryInfo,
    OrtTensorTypeAndShapeInfo as Info, OrtTypeInfo, OrtValue,
};

use super::{
    ffi::{handle, list},
    memory::host,
};
use crate::ort::value::{Type, Value};

entries! {
    fn CreateTensorAsOrtValue(
        _allocator: *mut OrtAllocator,
        shape: *const i64,
        rank: usize,
        code: Code,
        out: *mut *mut OrtValue
    ) {
        *out = handle(Value::zeroed(Type::new(code, list(shape, rank).to_vec()))?);
    }

    fn CreateTensorWithDataAsOrtValue(
        _place: *const OrtMemoryInfo,
        data: *mut c_void,
        length: usize,
        shape: *const i64,
        rank: usize,
        code: Code,
        out: *mut *mut OrtValue
    ) {
        *out = handle(Value::borrowed(Type::new(code, list(shape, rank).to_vec()), data, length)?);
    }

    fn IsTensor(_value: *const OrtValue, out: *mut c_int) {
        *out = 1;
    }

    fn GetTensorMutableData(value: *mut OrtValue, out: *mut *mut c_void) {
        *out = (*value.cast::<Value>()).data();
    }

    fn TensorAt(value: *mut OrtValue, index: *const i64, rank: usize, out: *mut *mut c_void) {
        *out = (*value.cast::<Value>()).at(list(index, rank))?;
    }

    fn GetTensorSizeInBytes(value: *const OrtValue, out: *mut usize) {
        *out = (*value.cast::<Value>()).bytes;
    }

    fn GetTensorMemoryInfo(_value: *const OrtValue, out: *mut *const OrtMemoryInfo) {
        *out = host();
    }

    fn GetTypeInfo(value: *const OrtValue, out: *mut *mut OrtTypeInfo) {
        *out = handle((*value.cast::<Value>()).ty.clone());
    }

    fn GetTensorTypeAndShape(value: *const OrtValue, out: *mut *mut Info) {
        *out = handle((*value.cast::<Value>()).ty.clone());
    }

    fn GetTensorElementTypeAndShapeDataReference(
        value: *const OrtValue,
        code: *mut Code,
        shape: *mut *const i64,
        rank: *mut usize
    ) {
        let ty = &(*value.cast::<Value>()).ty;
        (*code, *shape, *rank) = (ty.code, ty.sizes.as_ptr(), ty.sizes.len());
    }

    fn CreateTensorTypeAndShapeInfo(out: *mut *mut Info) {
        *out = handle(Type::new(Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED, Vec::new()));
    }

    fn SetTensorElementType(ty: *mut Info, code: Code) {
        (*ty.cast::<Type>()).code = code;
    }

    fn SetDimensions(ty: *mut Info, sizes: *const i64, rank: usize) {
        let ty = &mut *ty.cast::<Type>();
        *ty = Type::new(ty.code, list(sizes, rank).to_vec());
    }

    fn GetOnnxTypeFromTypeInfo(_ty: *const OrtTypeInfo, out: *mut ONNXType) {
        *out = ONNXType::ONNX_TYPE_TENSOR;
    }

    fn CastTypeInfoToTensorInfo(ty: *const OrtTypeInfo, out: *mut *const Info) {
        *out = ty.cast();
    }

    fn GetTensorElementType(ty: *const Info, out: *mut Code) {
        *out = (*ty.cast::<Type>()).code;
    }

    fn GetDimensionsCount(ty: *const Info, out: *mut usize) {
        *out = (*ty.cast::<Type>()).sizes.len();
    }

    fn GetDimensions(ty: *const Info, out: *mut i64, room: usize) {
        for (position, &size) in (0..room).zip(&(*ty.cast::<Type>()).sizes) {
            out.add(position).write(size);
        }
    }

    fn GetSymbolicDimensions(ty: *const Info, out: *mut *const c_char, room: usize) {
        for (position, symbol) in (0..room).zip(&(*ty.cast::<Type>()).symbols) {
            out.add(position).write(symbol.as_ptr());
        }
    }
}
