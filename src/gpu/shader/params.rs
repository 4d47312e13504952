//! Parameter blocks: the values that a dispatch hands to its shader.

use encase::{
    ShaderType,
    internal::WriteInto,
    vector::{AsMutVectorParts, AsRefVectorParts, FromVectorParts},
};

/// A `vec3u` or a `vec4u`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct UVec<const N: usize>(pub [u32; N]);

pub(crate) type UVec3 = UVec<3>;
pub(crate) type UVec4 = UVec<4>;

impl<const N: usize> AsRefVectorParts<u32, N> for UVec<N> {
    fn as_ref_parts(&self) -> &[u32; N] {
        &self.0
    }
}

impl<const N: usize> AsMutVectorParts<u32, N> for UVec<N> {
    fn as_mut_parts(&mut self) -> &mut [u32; N] {
        &mut self.0
    }
}

impl<const N: usize> FromVectorParts<u32, N> for UVec<N> {
    fn from_parts(parts: [u32; N]) -> Self {
        Self(parts)
    }
}

encase::impl_vector!(3, UVec3, u32);
encase::impl_vector!(4, UVec4, u32);

/// A parameter block, or one of its fields.
pub(crate) trait Params: ShaderType + WriteInto {
    /// Lists the scalars and vectors within, for a value called `name` at byte `offset`.
    fn describe(name: &'static str, offset: u32, fixed: bool, fields: &mut Vec<Field>);

    /// Appends the values that a specialized pipeline is compiled for.
    fn push_fixed(&self, values: &mut Vec<u32>);

    fn block() -> Block {
        let mut fields = Vec::new();
        Self::describe("", 0, true, &mut fields);
        Block { fields, bytes: Self::min_size().get() as u32 }
    }

    /// The values, as part of the key of a [`derived`](crate::gpu::Stream::derived) buffer.
    fn key(&self) -> Vec<u64> {
        bytemuck::pod_collect_to_vec(&self.bytes())
    }

    fn bytes(&self) -> Vec<u8> {
        let mut buffer = encase::UniformBuffer::new(Vec::new());
        buffer.write(self).expect("a Vec grows to fit");
        buffer.into_inner()
    }
}

macro_rules! leaves {
    ($($type:ty: $suffixes:expr, $words:expr;)+) => {$(
        impl Params for $type {
            fn describe(name: &'static str, offset: u32, fixed: bool, fields: &mut Vec<Field>) {
                fields.push(Field { name, offset, suffixes: if fixed { &$suffixes } else { &[] } });
            }

            fn push_fixed(&self, values: &mut Vec<u32>) {
                values.extend($words(*self));
            }
        }
    )+};
}

leaves! {
    u32: [""], |value: u32| [value];
    i32: [""], |value: i32| [value as u32];
    f32: [""], |value: f32| [value.to_bits()];
    UVec3: ["_X", "_Y", "_Z"], |value: UVec3| value.0;
    UVec4: ["_X", "_Y", "_Z", "_W"], |value: UVec4| value.0;
}

/// A scalar or a vector in a parameter block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Field {
    pub name: &'static str,
    #[cfg_attr(not(feature = "__internals"), expect(dead_code, reason = "the shader checks read it"))]
    pub offset: u32,
    /// What each of its constants adds to its name. Empty unless the field is `fixed`.
    pub suffixes: &'static [&'static str],
}

/// The fields and the size of a parameter block.
#[derive(Clone, Debug)]
pub(crate) struct Block {
    pub fields: Vec<Field>,
    pub bytes: u32,
}

impl Block {
    /// The shader's names for the values of [`Params::push_fixed`], in order.
    pub fn constant_names(&self) -> impl Iterator<Item = String> {
        let names = |field: &Field| {
            let name = field.name.to_uppercase();
            field.suffixes.iter().map(move |suffix| format!("{name}{suffix}"))
        };
        self.fields.iter().flat_map(names)
    }
}

/// Declares the Rust side of a shader's parameter struct, with the same names in the same order, which
/// `cargo xtask shaders` checks.
///
/// A `pushed` field may change with every dispatch. A `fixed` field is pushed too, but also has a constant
/// in the shader, under its name in capitals, that replaces it in a specialized pipeline. A `fixed` struct
/// leaves the choice to its own fields.
macro_rules! params {
    ($(#[$doc:meta])* $visibility:vis struct $name:ident { $($kind:ident $field:ident: $type:ty,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, encase::ShaderType)]
        $visibility struct $name {
            $(pub $field: $type,)+
        }

        impl $crate::gpu::params::Params for $name {
            fn describe(_: &'static str, offset: u32, _: bool, fields: &mut Vec<$crate::gpu::params::Field>) {
                let mut offsets = <Self as encase::ShaderType>::METADATA.extra.offsets.into_iter();
                $(
                    let at = offset + offsets.next().expect("one offset for each field") as u32;
                    <$type>::describe(stringify!($field), at, params!(@is_fixed $kind), fields);
                )+
            }

            fn push_fixed(&self, values: &mut Vec<u32>) {
                $(if params!(@is_fixed $kind) {
                    self.$field.push_fixed(values);
                })+
            }
        }
    };
    (@is_fixed fixed) => { true };
    (@is_fixed pushed) => { false };
}

pub(crate) use params;
