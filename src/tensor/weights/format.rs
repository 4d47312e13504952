//! The layouts in which files store weights, and how they become the forms that kernels read.

use std::fmt;

use half::{bf16, f16};

use crate::op::packed::{Codes, Form, Scales, UNIT};

/// How a file stores a row of weights. The block formats are GGML's, as in GGUF files.
///
/// | Formats | Bits for each weight on the device |
/// |---|---|
/// | `Q4_0` | 4.5 |
/// | `Q4_1`, `Q4K` | 5 |
/// | `Q5_0` | 6 |
/// | `Q8_0` | 8.5 |
/// | `Q5_1`, `Q5K`, `Q6K` | 9 |
///
/// The three `K` formats have a scale of two factors. The device keeps their product as `f16`, which rounds it by up to
/// one part in 2,048. All other formats keep their values exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WeightFormat {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// The high half of an `f32`.
    Bf16,
    /// Blocks of 32 signed bytes with a scale.
    Q8_0,
    /// Blocks of 32 four-bit values with a scale.
    Q4_0,
    /// The same, with an offset.
    Q4_1,
    /// Blocks of 32 five-bit values with a scale.
    Q5_0,
    /// The same, with an offset.
    Q5_1,
    /// Blocks of 256 four-bit values, with a scale and an offset for every 32.
    Q4K,
    /// The same, of five bits.
    Q5K,
    /// Blocks of 256 six-bit values, with a scale for every 16.
    Q6K,
}

impl fmt::Display for WeightFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_uppercase().replace('K', "_K"))
    }
}

/// A block as integers, and the entries of its scales: one `f16` or two for each run of weights.
struct Unpacked {
    codes: [i8; 256],
    scales: [f16; 16],
}

impl WeightFormat {
    /// The weights in one block, and its size in bytes.
    pub(crate) fn block(self) -> [usize; 2] {
        match self {
            Self::F32 => [1, 4],
            Self::F16 | Self::Bf16 => [1, 2],
            Self::Q8_0 => [32, 34],
            Self::Q4_0 => [32, 18],
            Self::Q4_1 => [32, 20],
            Self::Q5_0 => [32, 22],
            Self::Q5_1 => [32, 24],
            Self::Q4K => [256, 144],
            Self::Q5K => [256, 176],
            Self::Q6K => [256, 210],
        }
    }

    pub(super) fn form(self) -> Form {
        let (codes, scales, block) = match self {
            Self::F32 => (Codes::F32, Scales::None, UNIT),
            Self::F16 => (Codes::F16, Scales::None, UNIT),
            Self::Bf16 => (Codes::Bf16, Scales::None, UNIT),
            Self::Q4_0 => (Codes::Nibbles, Scales::Half, 32),
            Self::Q4_1 | Self::Q4K => (Codes::Nibbles, Scales::HalfPair, 32),
            Self::Q5_0 => (Codes::Nibbles, Scales::HalfAndBits, UNIT),
            Self::Q8_0 => (Codes::Bytes, Scales::Half, 32),
            Self::Q5_1 | Self::Q5K => (Codes::Bytes, Scales::HalfPair, 32),
            Self::Q6K => (Codes::Bytes, Scales::Half, 16),
        };
        Form { codes, scales, block }
    }

    /// Converts one row to this format's [`form`](Self::form). Returns whether all of its scales are finite.
    pub(super) fn repack(self, row: &[u8], codes: &mut [u8], scales: &mut [u8]) -> bool {
        let ([weights, bytes], form) = (self.block(), self.form());
        if weights == 1 {
            codes[..row.len()].copy_from_slice(row);
            return true;
        }
        let codes = codes.chunks_exact_mut(weights / UNIT * form.codes.unit_bytes());
        let scales = scales.chunks_exact_mut(weights / form.block * form.scales.entry_bytes());
        let (mut block, mut is_finite) = (Unpacked { codes: [0; 256], scales: [f16::ZERO; 16] }, true);
        for ((stored, codes), scales) in row.chunks_exact(bytes).zip(codes).zip(scales) {
            self.unpack(stored, &mut block);
            let unpacked: &[u8] = bytemuck::cast_slice(&block.codes[..weights]);
            match form.codes {
                Codes::Nibbles => codes
                    .iter_mut()
                    .zip(unpacked.as_chunks().0)
                    .for_each(|(byte, [low, high])| *byte = low | high << 4),
                _ => codes.copy_from_slice(unpacked),
            }
            let entries = &block.scales[..scales.len() / 2];
            scales.copy_from_slice(bytemuck::cast_slice(entries));
            let step = if form.scales == Scales::HalfAndBits { 2 } else { 1 };
            is_finite &= entries.iter().step_by(step).all(|entry| entry.is_finite());
        }
        is_finite
    }

    fn unpack(self, block: &[u8], Unpacked { codes, scales }: &mut Unpacked) {
        let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]);
        let times = |at: usize, factor: f32| f16::from_f32(half(at).to_f32() * factor);
        match self {
            Self::F32 | Self::F16 | Self::Bf16 => {}
            Self::Q8_0 => {
                scales[0] = half(0);
                codes[..32].copy_from_slice(bytemuck::cast_slice(&block[2..]));
            }
            Self::Q4_0 | Self::Q4_1 | Self::Q5_0 | Self::Q5_1 => {
                match self {
                    // Each half of the block gets the scale, and its own fifth bits.
                    Self::Q5_0 => scales[..4].copy_from_slice(&[0, 2, 0, 4].map(half)),
                    // A format without an offset ignores the second entry.
                    _ => scales[..2].copy_from_slice(&[0, 2].map(half)),
                }
                let (head, nibbles) = block.split_at(block.len() - 16);
                let fifth = head.last_chunk().filter(|_| self == Self::Q5_1);
                let fifth = fifth.map_or(0, |bits| u32::from_le_bytes(*bits));
                for (index, code) in codes[..32].iter_mut().enumerate() {
                    let low = nibbles[index % 16] >> (index / 16 * 4) & 15;
                    *code = (low | ((fifth >> index & 1) as u8) << 4) as i8;
                }
            }
            Self::Q4K | Self::Q5K => {
                let (six_bits, nibbles) = (&block[4..16], &block[block.len() - 128..]);
                let fifth: &[u8] = if self == Self::Q5K { &block[16..48] } else { &[0; 32] };
                for (group, codes) in codes.chunks_exact_mut(32).enumerate() {
                    let [scale, minimum] = [0, 1].map(|which| match group {
                        0..4 => six_bits[group + 4 * which] & 63,
                        _ => {
                            six_bits[group + 4] >> (4 * which) & 15
                                | six_bits[group + 4 * which - 4] >> 6 << 4
                        }
                    });
                    (scales[2 * group], scales[2 * group + 1]) =
                        (times(0, scale.into()), -times(2, minimum.into()));
                    for ((code, low), high) in codes.iter_mut().zip(&nibbles[group / 2 * 32..]).zip(fifth) {
                        *code = (low >> (group % 2 * 4) & 15 | (high >> group & 1) << 4) as i8;
                    }
                }
            }
            Self::Q6K => {
                scales
                    .iter_mut()
                    .zip(&block[192..])
                    .for_each(|(scale, &factor)| *scale = times(208, (factor as i8).into()));
                for (group, codes) in codes.chunks_exact_mut(32).enumerate() {
                    let (side, quarter) = (group / 4, group % 4);
                    let (nibbles, pairs) =
                        (&block[64 * side + quarter % 2 * 32..], &block[128 + 32 * side..]);
                    for ((code, low), high) in codes.iter_mut().zip(nibbles).zip(pairs) {
                        *code = (low >> (quarter / 2 * 4) & 15 | (high >> (2 * quarter) & 3) << 4) as i8 - 32;
                    }
                }
            }
        }
    }

    /// The bytes of whole blocks that stand for `values`, unless this format can only be read.
    pub(super) fn encode(self, values: &[f32]) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(values.len() / self.block()[0] * self.block()[1]);
        match self {
            Self::F32 => bytes.extend(values.iter().flat_map(|value| value.to_le_bytes())),
            Self::F16 => bytes.extend(values.iter().flat_map(|&value| f16::from_f32(value).to_le_bytes())),
            Self::Bf16 => bytes.extend(values.iter().flat_map(|&value| bf16::from_f32(value).to_le_bytes())),
            Self::Q8_0 | Self::Q4_0 => {
                for block in values.as_chunks::<32>().0 {
                    // The extreme value becomes the code of the largest magnitude, which for nibbles is -8.
                    let extreme = block
                        .iter()
                        .fold(0f32, |most, &value| if value.abs() > most.abs() { value } else { most });
                    let scale = if self == Self::Q8_0 { extreme.abs() / 127.0 } else { extreme / -8.0 };
                    let inverse = if scale.is_normal() { scale.recip() } else { 0.0 };
                    bytes.extend(f16::from_f32(scale).to_le_bytes());
                    let nibble = |index: usize| ((block[index] * inverse + 8.5) as u8).min(15);
                    match self {
                        Self::Q8_0 => bytes.extend(block.map(|value| (value * inverse).round() as i8 as u8)),
                        _ => bytes.extend((0..16).map(|index| nibble(index) | nibble(index + 16) << 4)),
                    }
                }
            }
            Self::Q4_1 | Self::Q5_0 | Self::Q5_1 | Self::Q4K | Self::Q5K | Self::Q6K => return None,
        }
        Some(bytes)
    }
}
