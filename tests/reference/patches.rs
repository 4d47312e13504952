//! im2col and col2im by their definitions. col2im scatters, where the kernel gathers.

use super::{Window, index_of, positions};

/// For each element of the matrix, the element of the image that it stands for, if it is not padding.
pub fn links(image: &[usize], window: &Window, rows: bool) -> (Vec<usize>, Vec<Option<usize>>) {
    let counts = window.count(&image[2..]);
    let (rank, mut links) = (counts.len(), Vec::new());
    let patch = [&image[1..2], &window.kernel].concat();
    for batch in 0..image[0] {
        let (outer, inner) = if rows { (&counts, &patch) } else { (&patch, &counts) };
        for at in positions(&[&outer[..], inner].concat()) {
            let (place, element) =
                if rows { (&at[..rank], &at[rank..]) } else { (&at[rank + 1..], &at[..=rank]) };
            let plane = [batch as isize, element[0] as isize];
            links.push(index_of(plane.into_iter().chain(window.target(place, &element[1..])), image));
        }
    }
    let (windows, patch) = (counts.iter().product(), patch.iter().product());
    (if rows { vec![image[0], windows, patch] } else { vec![image[0], patch, windows] }, links)
}

pub fn im2col(links: &[Option<usize>], image: &[f64], padding: f64) -> Vec<f64> {
    links.iter().map(|link| link.map_or(padding, |index| image[index])).collect()
}

pub fn col2im(links: &[Option<usize>], matrix: &[f64], elements: usize) -> Vec<f64> {
    let mut image = vec![0.0; elements];
    for (link, value) in links.iter().zip(matrix) {
        link.iter().for_each(|&index| image[index] += value);
    }
    image
}
