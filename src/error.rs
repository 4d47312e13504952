//! The crate's one error type.

use std::{cell::Cell, fmt};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in which operation, and with which values.
#[derive(Clone, thiserror::Error)]
#[error("{}: {}", .0.operation, .0.message)]
pub struct Error(Box<Details>);

/// Boxed, since every `?` has code that moves an error, and that code is a large part of the WebAssembly.
#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    operation: &'static str,
    message: String,
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { kind, operation, message } = &*self.0;
        f.debug_struct("Error")
            .field("kind", kind)
            .field("operation", operation)
            .field("message", message)
            .finish()
    }
}

/// The class of an [`Error`], for callers that react to some of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The shapes, types or options make no sense together.
    InvalidArgument,
    /// The request makes sense but exceeds a limit of the device or of this crate.
    Limit,
    /// No adapter matches the request.
    NoAdapter,
    /// The device has no memory left.
    OutOfMemory,
    /// The device was destroyed, reset or unplugged.
    DeviceLost,
    /// The driver refused a pipeline or a submission, or lacks a feature.
    Driver,
    /// A file could not be read or written.
    Io,
    /// A file does not hold what it should.
    Format,
    /// A model needs an operator, an attribute or a type that this crate lacks, or a call would block in a browser.
    Unsupported,
    /// The source of a [`Kernel`](crate::Kernel) does not compile, or does not have the bindings that were stated.
    Shader,
}

impl Error {
    /// The error has no operation yet. [`during`] adds the name of the public method that it surfaces in.
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        // A message may quote a file, so control characters are escaped before a terminal can act on them.
        let mut plain = String::new();
        for character in message.to_string().chars() {
            match character {
                '\n' | '"' | '\'' | '\\' => plain.push(character),
                _ => plain.extend(character.escape_debug()),
            }
        }
        Self(Box::new(Details { kind, operation: "tensor8", message: plain }))
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The text without the operation.
    pub(crate) fn message(&self) -> &str {
        &self.0.message
    }

    /// The name of the method that failed, such as `"conv2d"`.
    pub fn operation(&self) -> &str {
        self.0.operation
    }
}

thread_local! {
    static OUTERMOST: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// Runs `body`, and names `operation` in any error. Where calls nest, the outermost name wins, since the user called
/// that method.
pub(crate) fn during<T>(operation: &'static str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    struct Restore(Option<&'static str>);

    impl Drop for Restore {
        fn drop(&mut self) {
            OUTERMOST.set(self.0);
        }
    }

    let _restore = Restore(OUTERMOST.replace(OUTERMOST.get().or(Some(operation))));
    body().map_err(|mut error| {
        error.0.operation = operation;
        error
    })
}

/// The method that the user called, within [`during`].
pub(crate) fn current_operation() -> &'static str {
    OUTERMOST.get().unwrap_or("tensor8")
}

/// Returns an error of the given [`ErrorKind`] with a formatted message.
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::error::Error::new($crate::error::ErrorKind::$kind, format_args!($($message)+)))
    };
}

/// Returns an [`ErrorKind::InvalidArgument`] error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::error::bail!(InvalidArgument, $($message)+);
        }
    }};
}

pub(crate) use {bail, ensure};
