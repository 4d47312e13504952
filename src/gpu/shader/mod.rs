//! Kernels and their variants, and how a variant becomes one module.

pub(crate) mod params;
pub(crate) mod spirv;

use std::{
    fmt::{self, Write},
    hash::{Hash, Hasher},
    iter,
    sync::Arc,
};

use self::{params::Block, spirv::specialize};
use crate::{dtype::DType, error::Result, op::custom::Module};

/// The [`File`] `wgsl/NAME.wgsl`.
macro_rules! wgsl {
    ($name:expr) => {
        $crate::gpu::shader::File {
            name: $name,
            text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/wgsl/", $name, ".wgsl")),
        }
    };
}

/// The [`Code`] compiled from `spirv/NAME.comp`. A browser cannot run SPIR-V, and so need not download it.
macro_rules! spirv_code {
    ($name:expr) => {
        $crate::gpu::shader::Code::Spirv(match $crate::platform::IS_BROWSER {
            true => $crate::gpu::shader::Modules { pushed: &[], uniform: &[] },
            false => $crate::gpu::shader::Modules {
                pushed: include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/spirv/", $name, ".spv")),
                uniform: include_bytes!(concat!(
                    env!("CARGO_MANIFEST_DIR"),
                    "/spirv/",
                    $name,
                    ".uniform.spv"
                )),
            },
        })
    };
}

pub(crate) use {spirv_code, wgsl};

/// A WGSL file, known by its name.
#[derive(Clone, Copy, Debug)]
pub(crate) struct File {
    pub name: &'static str,
    pub text: &'static str,
}

#[derive(Debug)]
pub(crate) enum Code {
    /// Whole files, joined behind `wgsl/common.wgsl` and the variant's prelude.
    Wgsl(&'static [File]),
    Spirv(Modules),
}

/// Where a shader finds its parameter block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Pushed,
    Uniform,
    /// A read-only storage buffer, where the driver mishandles uniform ones. WGSL only.
    Storage,
}

/// One SPIR-V module for each place that the parameter block may be in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Modules {
    pub pushed: &'static [u8],
    pub uniform: &'static [u8],
}

/// What a kernel does with one of its bindings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    /// Writes all or part of the buffer, and does not depend on what it held.
    Write,
    /// Updates the buffer in place.
    ReadWrite,
}

impl Access {
    pub fn reads(self) -> bool {
        self != Self::Write
    }

    pub fn writes(self) -> bool {
        self != Self::Read
    }
}

/// A shader and its interface.
#[derive(Debug)]
pub(crate) struct Kernel {
    /// Unique among kernels.
    pub name: &'static str,
    pub code: Code,
    /// The access mode of each binding, from binding 0 on.
    pub bindings: &'static [Access],
    pub params: fn() -> Block,
}

impl Kernel {
    /// The binding of a parameter block that is not pushed. wgpu closes any gap between bindings, and would
    /// not tell a SPIR-V module, so it follows the last buffer.
    pub fn params_binding(&self) -> u32 {
        self.bindings.len() as u32
    }

    /// Whether another kernel can take over if a driver fails this one: it is SPIR-V, or WGSL on matrix units.
    pub fn has_fallback(&self) -> bool {
        match self.code {
            Code::Wgsl(files) => files.iter().any(|file| file.name.contains("matrix")),
            Code::Spirv(_) => true,
        }
    }

    pub fn variant(&'static self) -> Variant {
        Variant {
            kernel: self,
            files: Vec::new(),
            elements: Vec::new(),
            constants: Vec::with_capacity(16),
            textured: false,
            custom: None,
        }
    }
}

macro_rules! compared_by_name {
    ($($type:ty),+) => {$(
        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                self.name == other.name
            }
        }

        impl Eq for $type {}

        impl Hash for $type {
            fn hash<H: Hasher>(&self, state: &mut H) {
                self.name.hash(state);
            }
        }
    )+};
}

compared_by_name!(File, Kernel);

/// A kernel with its hooks, element types and compile-time constants chosen.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Variant {
    pub kernel: &'static Kernel,
    files: Vec<File>,
    elements: Vec<(&'static str, DType)>,
    constants: Vec<(&'static str, u32)>,
    pub(in crate::gpu) textured: bool,
    /// A user's own module, which takes the place of the kernel's code and bindings.
    pub(in crate::gpu) custom: Option<Arc<Module>>,
}

impl Variant {
    pub(in crate::gpu) fn custom(module: &Arc<Module>) -> Self {
        static CUSTOM: Kernel = Kernel {
            name: "custom",
            code: Code::Wgsl(&[]),
            bindings: &[],
            params: || Block { fields: Vec::new(), bytes: 0 },
        };
        Self { custom: Some(Arc::clone(module)), ..CUSTOM.variant() }
    }

    /// The access mode of each binding.
    pub(in crate::gpu) fn bindings(&self) -> impl Iterator<Item = Access> {
        let (inputs, outputs) = self.custom.as_ref().map_or((0, 0), |module| (module.inputs, module.outputs));
        let custom = iter::repeat_n(Access::Read, inputs).chain(iter::repeat_n(Access::ReadWrite, outputs));
        self.kernel.bindings.iter().copied().chain(custom)
    }

    /// Adds a WGSL file that defines some of the functions that the kernel calls.
    pub fn with(mut self, file: File) -> Self {
        self.files.push(file);
        self
    }

    /// Gives the WGSL operand `role` an element type. `wgsl/common.wgsl` lists what that declares.
    pub fn element(mut self, role: &'static str, dtype: DType) -> Self {
        self.elements.push((role, dtype.stored()));
        self
    }

    /// Sets a `const` in WGSL, or a specialization constant in SPIR-V.
    pub fn constant(mut self, name: &'static str, value: impl Into<u32>) -> Self {
        self.constants.push((name, value.into()));
        self
    }

    /// Makes the first input a texture of floats.
    pub fn reading_texture(self) -> Self {
        Self { textured: true, ..self }
    }

    /// The size of the source or of the SPIR-V module.
    pub fn code_bytes(&self) -> usize {
        match self.kernel.code {
            Code::Wgsl(files) => files.iter().chain(&self.files).map(|file| file.text.len()).sum(),
            Code::Spirv(modules) => modules.pushed.len(),
        }
    }

    /// The complete module.
    pub fn wgsl(&self, files: &[File], place: Place) -> String {
        let mut prelude = String::new();
        self.write_prelude(&mut prelude, place).expect("a String grows to fit");
        let texts = [wgsl!("common")].into_iter().chain(files.iter().chain(&self.files).copied());
        let lines = prelude.lines().chain(texts.flat_map(|file| file.text.lines()));
        // Directives must come ahead of all declarations.
        let (directives, rest): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with("enable "));
        [directives, rest].concat().join("\n")
    }

    /// The module with the variant's constants set, and those in `geometry`.
    pub fn spirv(
        &self,
        modules: Modules,
        pushed: bool,
        mut geometry: Vec<(String, u32)>,
    ) -> Result<Vec<u32>> {
        geometry.extend(self.constants.iter().map(|&(name, value)| (name.to_owned(), value)));
        specialize(if pushed { modules.pushed } else { modules.uniform }, &geometry)
    }

    fn write_prelude(&self, out: &mut String, place: Place) -> fmt::Result {
        let binding = self.kernel.params_binding();
        match place {
            Place::Pushed => writeln!(out, "var<immediate> params: Params;")?,
            Place::Uniform => writeln!(out, "@group(0) @binding({binding}) var<uniform> params: Params;")?,
            Place::Storage => writeln!(out, "@group(0) @binding({binding}) var<storage> params: Params;")?,
        }
        for (name, value) in &self.constants {
            writeln!(out, "const {name} = {value}u;")?;
        }
        for (role, dtype) in &self.elements {
            let (upper, kind) = (role.to_uppercase(), dtype.to_string().to_uppercase());
            let value = if dtype.is_float() { "f32" } else { "i32" };
            writeln!(out, "const {upper}_TYPE = {kind};")?;
            writeln!(out, "const {upper}_PER_WORD = {}u;", 4 / dtype.size_in_bytes())?;
            writeln!(out, "alias {upper}Value = {value};")?;
            writeln!(out, "alias {upper}Quad = Quad{kind};")?;
            writeln!(
                out,
                "fn decode_{role}(quad: {upper}Quad) -> vec4<{value}> {{ return decode_{dtype}(quad); }}"
            )?;
            writeln!(
                out,
                "fn encode_{role}(four: vec4<{value}>) -> {upper}Quad {{ return encode_{dtype}(four); }}"
            )?;
            let repacked = match dtype {
                DType::I8 => "bytes".to_owned(),
                _ => format!("encode_{dtype}(vec4<{value}>(decode_i8(bytes)))"),
            };
            writeln!(out, "fn repack_{role}(bytes: u32) -> {upper}Quad {{ return {repacked}; }}")?;
            writeln!(
                out,
                "fn pick_{role}(word: u32, index: u32) -> {value} {{ return pick_{dtype}(word, index); }}"
            )?;
        }
        Ok(())
    }
}

/// For example `conv_dot x=i8 y=f32 tile_m=64`.
impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.custom.as_ref().map_or(self.kernel.name, |module| &module.name))?;
        self.files
            .iter()
            .try_for_each(|file| write!(f, " {}", file.name.rsplit('/').next().unwrap_or_default()))?;
        self.elements.iter().try_for_each(|(role, dtype)| write!(f, " {role}={dtype}"))?;
        self.constants.iter().try_for_each(|(name, value)| write!(f, " {}={value}", name.to_lowercase()))
    }
}
