//! An error as ONNX Runtime's API reports one.

use std::fmt::Display;

use ort::sys::OrtErrorCode;

use crate::{Error, ErrorKind};

pub(super) type Result<T> = std::result::Result<T, Failure>;

pub(super) struct Failure {
    pub code: OrtErrorCode,
    pub message: String,
}

impl Failure {
    pub fn invalid(message: impl Display) -> Self {
        Self { code: OrtErrorCode::ORT_INVALID_ARGUMENT, message: message.to_string() }
    }

    pub fn unsupported(what: impl Display) -> Self {
        Self { code: OrtErrorCode::ORT_NOT_IMPLEMENTED, message: format!("tensor8 does not support {what}") }
    }

    pub fn other(message: impl Display) -> Self {
        Self { code: OrtErrorCode::ORT_FAIL, message: message.to_string() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::InvalidArgument | ErrorKind::Limit => OrtErrorCode::ORT_INVALID_ARGUMENT,
            ErrorKind::Io => OrtErrorCode::ORT_NO_SUCHFILE,
            ErrorKind::Format => OrtErrorCode::ORT_INVALID_GRAPH,
            ErrorKind::Unsupported => OrtErrorCode::ORT_NOT_IMPLEMENTED,
            _ => OrtErrorCode::ORT_EP_FAIL,
        };
        Self { code, message: error.to_string() }
    }
}
