//! The options of a device, and the environment variables that stand in for them.

use super::{
    device::{adapter::env, caps::ShaderPath},
    pipeline::{Specialization, cache_file::CacheFolder},
};
use crate::error::{Result, bail};

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub max_path: Option<ShaderPath>,
    pub adapter_name: Option<String>,
    pub specialization: Specialization,
    pub cache: CacheFolder,
    pub autotune: Option<bool>,
    #[cfg(feature = "__internals")]
    pub hooks: super::device::hooks::TestHooks,
}

impl Options {
    /// The lower of the option and `TENSOR8_PATH`.
    pub(super) fn path_cap(&self) -> Result<ShaderPath> {
        let parse = |name: String| {
            name.parse().or_else(|_| {
                bail!(InvalidArgument, "TENSOR8_PATH is {name:?}; choose portable, wgsl or native")
            })
        };
        let from_env = env("TENSOR8_PATH").map(parse).transpose()?;
        Ok([self.max_path, from_env].into_iter().flatten().min().unwrap_or(ShaderPath::Native))
    }

    /// The option, or else `TENSOR8_AUTOTUNE`.
    pub(super) fn autotunes(&self) -> Result<bool> {
        match (self.autotune, env("TENSOR8_AUTOTUNE").map(|value| value.to_lowercase()).as_deref()) {
            (Some(wanted), _) => Ok(wanted),
            (None, None | Some("off" | "0")) => Ok(false),
            (None, Some("on" | "1")) => Ok(true),
            (None, Some(value)) => bail!(InvalidArgument, "TENSOR8_AUTOTUNE is {value:?}; choose on or off"),
        }
    }
}
