//! Sets specialization constants in a SPIR-V module.
//!
//! wgpu sends Vulkan no `VkSpecializationInfo`, so the values replace the defaults in a copy of the module.
//! The driver folds them just the same. Constants go by their GLSL names, so the host knows no ids.

use std::collections::HashMap;

use crate::error::{Result, bail};

const MAGIC: u32 = 0x0723_0203;
const HEADER_WORDS: usize = 5;
const OP_NAME: u32 = 5;
const OP_SPEC_CONSTANT: u32 = 50;
const OP_DECORATE: u32 = 71;
const SPEC_ID: u32 = 1;

/// A copy of `module` in which each named 32-bit constant has the given value.
pub(crate) fn specialize(module: &[u8], constants: &[(String, u32)]) -> Result<Vec<u32>> {
    let (words, rest) = module.as_chunks::<4>();
    let mut words: Vec<u32> = words.iter().copied().map(u32::from_le_bytes).collect();
    if !rest.is_empty() || words.len() < HEADER_WORDS || words[0] != MAGIC {
        bail!(Driver, "{} bytes are not a SPIR-V module", module.len());
    }

    let mut names = HashMap::new();
    let mut spec_ids = HashMap::new();
    let mut places = Vec::new();
    let mut at = HEADER_WORDS;
    while at < words.len() {
        let (opcode, length) = (words[at] & 0xffff, (words[at] >> 16) as usize);
        let Some(operands) = words.get(at + 1..at + length) else {
            bail!(Driver, "the SPIR-V instruction at word {at} claims {length} words");
        };
        match (opcode, operands) {
            (OP_NAME, [id, text @ ..]) => drop(names.insert(string(text), *id)),
            (OP_DECORATE, [id, SPEC_ID, spec_id]) => drop(spec_ids.insert(*id, *spec_id)),
            (OP_SPEC_CONSTANT, [_, id, _]) => places.push((*id, at + 3)),
            _ => {}
        }
        at += length;
    }

    for (name, value) in constants {
        let Some(spec_id) = names.get(name.as_bytes()).and_then(|id| spec_ids.get(id)) else {
            bail!(Driver, "the SPIR-V module has no specialization constant {name}");
        };
        // The workgroup size is a second, unnamed constant with the same `SpecId`.
        for (_, place) in places.iter().filter(|(id, _)| spec_ids.get(id) == Some(spec_id)) {
            words[*place] = *value;
        }
    }
    Ok(words)
}

fn string(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn module(instructions: &[u32]) -> Vec<u8> {
        [MAGIC, 0x0001_0000, 0, 9, 0].iter().chain(instructions).flat_map(|word| word.to_le_bytes()).collect()
    }

    /// A constant `TILE`, its unnamed twin, and another constant.
    fn tile_is(value: u32) -> Vec<u32> {
        let name = [4 << 16 | OP_NAME, 2, u32::from_le_bytes(*b"TILE"), 0];
        let spec_id = |id, spec_id| [4 << 16 | OP_DECORATE, id, SPEC_ID, spec_id];
        let constant = |id, value| [4 << 16 | OP_SPEC_CONSTANT, 1, id, value];
        [
            name,
            spec_id(2, 0),
            spec_id(3, 0),
            spec_id(4, 1),
            constant(2, value),
            constant(3, value),
            constant(4, 7),
        ]
        .concat()
    }

    #[test]
    fn sets_a_constant_and_nothing_else() {
        let words = specialize(&module(&tile_is(7)), &[("TILE".into(), 64)]).unwrap();
        assert_eq!(words[HEADER_WORDS..], tile_is(64));
    }

    #[test]
    fn refuses_an_unknown_name() {
        let error = specialize(&module(&tile_is(7)), &[("TIL".into(), 64)]).unwrap_err();
        assert!(error.to_string().ends_with("no specialization constant TIL"), "{error}");
    }

    #[test]
    fn refuses_broken_modules() {
        for bytes in [vec![], vec![0; 20], module(&[0]), module(&tile_is(7)[..7])] {
            assert!(specialize(&bytes, &[]).is_err(), "{bytes:?}");
        }
    }
}
