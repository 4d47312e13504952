//! The contents of each pooling window.

use super::{Window, index_of, positions};

/// The values under one window, and how many of its taps lie in the padding.
pub struct Contents {
    pub values: Vec<f64>,
    pub padding: usize,
}

/// The output's shape, and each window in the output's order.
pub fn windows(x: &[f64], shape: &[usize], window: &Window, ceil_mode: bool) -> (Vec<usize>, Vec<Contents>) {
    let sizes = &shape[2..];
    let padded: Vec<usize> =
        (0..sizes.len()).map(|axis| window.before[axis] + sizes[axis] + window.after[axis]).collect();
    let mut counts = window.count(sizes);
    for (axis, count) in counts.iter_mut().enumerate().filter(|_| ceil_mode) {
        // One more, if the last whole window left something over and the next starts before the padding.
        let next = *count * window.stride[axis];
        let left_over = next - window.stride[axis] + window.span(axis) < padded[axis];
        *count += usize::from(left_over && next < window.before[axis] + sizes[axis]);
    }

    let contents = |plane: &[f64], place: &[usize]| {
        let mut contents = Contents { values: Vec::new(), padding: 0 };
        for target in positions(&window.kernel).map(|tap| window.target(place, &tap)) {
            let in_padded = target.iter().zip(&window.before).map(|(at, &before)| at + before as isize);
            match index_of(target.iter().copied(), sizes) {
                Some(index) => contents.values.push(plane[index]),
                None => contents.padding += usize::from(index_of(in_padded, &padded).is_some()),
            }
        }
        contents
    };
    let planes = x.chunks(sizes.iter().product());
    let all = planes.flat_map(|plane| positions(&counts).map(move |place| contents(plane, &place))).collect();
    ([&shape[..2], &counts].concat(), all)
}
