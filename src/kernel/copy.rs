//! Copies between buffers of any size, through windows that each fit a binding.

use super::workgroups_for;
use crate::{
    error::Result,
    gpu::{
        BINDING_ALIGNMENT, Buffer, Dispatch, Stream,
        params::{Params as _, params},
        shader::{
            Access::{Read, ReadWrite},
            Code, Kernel, Variant, wgsl,
        },
    },
};

static COPY: Kernel = Kernel {
    name: "copy",
    code: Code::Wgsl(&[wgsl!("copy")]),
    bindings: &[Read, ReadWrite],
    params: Params::block,
};

params! {
    struct Params {
        pushed rows: u32,
        pushed run: u32,
        pushed run_words: u32,
        pushed x_start: u32,
        pushed x_stride: u32,
        pushed y_start: u32,
        pushed y_stride: u32,
    }
}

fn variant(element_bytes: usize) -> Variant {
    COPY.variant().constant("BITS", 8 * element_bytes as u32)
}

pub(crate) fn variants() -> Vec<Variant> {
    [1, 2, 4].map(variant).into()
}

/// Where the rows lie in a buffer, in elements.
#[derive(Clone, Copy)]
pub(super) struct Side<'a> {
    pub buffer: &'a Buffer,
    pub start: usize,
    pub stride: usize,
}

/// Copies `rows` rows of `run` elements.
pub(super) fn copy(
    stream: &Stream,
    [x, y]: [Side<'_>; 2],
    [rows, run]: [usize; 2],
    element_bytes: usize,
) -> Result<()> {
    if rows == 0 || run == 0 {
        return Ok(());
    }
    let (per_word, aligned) = (4 / element_bytes, BINDING_ALIGNMENT / element_bytes);
    // A binding must start on an aligned offset, which may be up to one alignment before the first element.
    let room = (stream.caps.binding_bytes / element_bytes as u64) as usize - aligned;
    let most_rows = room.saturating_sub(run) / x.stride.max(y.stride) + 1;
    for row in (0..rows).step_by(most_rows) {
        for column in (0..run).step_by(room) {
            let (rows, run) = (most_rows.min(rows - row), room.min(run - column));
            let [(x_window, x_start), (y_window, y_start)] = [x, y].map(|side| {
                let first = side.start + row * side.stride + column;
                let offset = (first - first % aligned) as u64 * element_bytes as u64;
                (side.buffer.window_at(offset), (first % aligned) as u32)
            });
            let run_words = (run + per_word - 1).div_ceil(per_word);
            let params = Params {
                rows: rows as u32,
                run: run as u32,
                run_words: run_words as u32,
                x_start,
                x_stride: x.stride as u32,
                y_start,
                y_stride: y.stride as u32,
            };
            stream.dispatch(Dispatch {
                variant: variant(element_bytes),
                params,
                inputs: &[&x_window],
                outputs: &[&y_window],
                workgroups: workgroups_for(rows * run_words),
            })?;
        }
    }
    Ok(())
}
