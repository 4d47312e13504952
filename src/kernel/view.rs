//! Reshape, permute, slice and broadcast. Each shares its source's buffer if the elements are already in the right
//! order.

use super::{
    array::{Array, Layout},
    encoding::Encoding,
    map::{Strided, evaluate},
    relayout::relayout,
};
use crate::{
    error::{Result, bail, ensure},
    gpu::Stream,
    op::{
        formula::{Argument, Formula},
        view::View,
    },
    shape::Shape,
};

pub(super) fn reshape(stream: &Stream, x: &Array, shape: &Shape) -> Result<Array> {
    let (before, after) = (x.shape.elements(), shape.elements());
    ensure!(before == after, "shape {:?} holds {before} values, but {shape:?} holds {after}", x.shape);
    // Only the spatial axes change, and their order in memory does not.
    let keeps_channels = shape.len() > 2 && x.shape.starts_with(&shape[..2]);
    let blocked = x.encoding.as_ref().is_some_and(|encoding| encoding.granularity.block.is_some());
    ensure!(
        !blocked || *shape == x.shape,
        "scales serve blocks of {:?}, which {shape:?} does not keep",
        x.shape
    );
    let mut y = relayout(stream, x, if keeps_channels { x.layout } else { Layout::Dense })?;
    if let Some(old) = y.encoding.as_mut().and_then(|encoding| encoding.granularity.axis.as_mut()) {
        let survives = |&new: &usize| shape[new] == x.shape[*old] && shape.inner(new) == x.shape.inner(*old);
        let Some(new) = (0..shape.len()).find(survives) else {
            bail!(
                InvalidArgument,
                "scales run along axis {old} of {:?}, which {shape:?} does not keep",
                x.shape
            );
        };
        *old = new;
    }
    Ok(Array { shape: shape.clone(), ..y })
}

/// The encoding of a view of `x`. The caller has checked that the view keeps any axis that the scales run along.
pub(super) fn viewed_encoding(x: &Array, view: &View) -> Option<Encoding> {
    let mut encoding = x.encoding.clone()?;
    encoding.granularity.axis = encoding.granularity.axis.and_then(|axis| view.survivor(&x.shape, axis));
    Some(encoding)
}

pub(super) fn view(stream: &Stream, x: &Array, view: &View) -> Result<Array> {
    let (encoding, source) = (viewed_encoding(x, view), Strided::new(x, view));
    let may_be_channels_last = view.shape.len() > 2 && x.buffer.bytes() <= stream.caps.binding_bytes;
    for layout in [Layout::Dense].into_iter().chain(may_be_channels_last.then_some(Layout::ChannelsLast)) {
        let shared = Array { shape: view.shape.clone(), layout, encoding: encoding.clone(), ..x.clone() };
        if source.lies_as(&shared) {
            return Ok(shared);
        }
    }

    let keeps_channels = view.shape.len() > 2 && matches!(view.axes[1], Some((1, _)));
    let y = Array::allocate(
        stream,
        view.shape.clone(),
        x.dtype,
        if keeps_channels { x.layout } else { Layout::Dense },
    )?;
    let copy = Formula::default().finish(Argument::Operand(0), x.dtype);
    Ok(evaluate(stream, &copy, &[source], y.encoded(encoding).into())?.y)
}
