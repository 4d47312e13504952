//! What a module says of itself, held against what the host believes of it.

use anyhow::{Result, ensure};
use tensor8::internals::Shader;

/// The facts that either front end finds in a module.
pub struct Interface {
    /// The name and byte offset of each scalar and vector in the parameter block.
    pub fields: Vec<(String, u32)>,
    /// Each storage binding, and whether the shader may write it.
    pub buffers: Vec<(u32, bool)>,
    /// The binding of the parameter block, unless it is pushed.
    pub uniform: Option<u32>,
    pub threads: u32,
    pub workgroup_bytes: u32,
}

impl Interface {
    pub fn check(&self, shader: &Shader) -> Result<()> {
        let fields: Vec<(&str, u32)> =
            self.fields.iter().map(|(name, offset)| (name.as_str(), *offset)).collect();
        ensure!(
            fields == shader.fields,
            "the shader's parameters are {fields:?}, and Rust's {:?}",
            shader.fields
        );
        let uniform = (!shader.pushed).then_some(shader.writable.len() as u32);
        ensure!(
            self.uniform == uniform,
            "the parameters are at binding {:?}, and the host puts them at {uniform:?}",
            self.uniform
        );
        for &(binding, written) in &self.buffers {
            ensure!(
                shader.writable.get(binding as usize) == Some(&written),
                "binding {binding} is {}, but of the host's bindings these are writable: {:?}",
                if written { "written" } else { "read" },
                shader.writable
            );
        }
        ensure!(
            (1..=shader.max_threads).contains(&self.threads),
            "a workgroup has {} invocations, and the limit is {}",
            self.threads,
            shader.max_threads
        );
        ensure!(
            self.workgroup_bytes <= shader.max_workgroup_bytes,
            "a workgroup takes {} bytes, and the limit is {}",
            self.workgroup_bytes,
            shader.max_workgroup_bytes
        );
        Ok(())
    }
}
