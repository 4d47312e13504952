//! Picks a sample of the shader variants.

use std::collections::{BTreeMap, HashSet};

use tensor8::internals::Shader;

/// For each kernel, the first `most` variants of its [`cover`].
pub fn sample<'a>(shaders: impl IntoIterator<Item = &'a Shader>, most: usize) -> Vec<&'a Shader> {
    let mut kernels: BTreeMap<&str, Vec<(&str, &Shader)>> = BTreeMap::new();
    for shader in shaders {
        let kernel = shader.name.split('-').next().unwrap_or_default();
        kernels.entry(kernel).or_default().push((&shader.name, shader));
    }
    kernels.values().flat_map(|variants| cover(variants).take(most)).map(|(_, shader)| shader).collect()
}

/// A few of a kernel's variants that between them have each of its optional files, each type of each operand and
/// each value of each constant. Those are the parts of a variant's name. This is the greedy set cover.
fn cover<'a, T: Copy>(variants: &[(&'a str, T)]) -> impl Iterator<Item = (&'a str, T)> {
    let mut covered = HashSet::new();
    std::iter::from_fn(move || {
        let gain = |name: &str| name.split('-').filter(|part| !covered.contains(part)).count();
        let best = *variants.iter().max_by_key(|(name, _)| gain(name)).filter(|(name, _)| gain(name) > 0)?;
        covered.extend(best.0.split('-'));
        Some(best)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_cover_has_every_part_and_no_needless_variant() {
        let variants = ["k-a-x", "k-a-y", "k-b-x", "k-b-y", "k-c-y"].map(|name| (name, ""));
        assert_eq!(
            Vec::from_iter(super::cover(&variants).map(|(name, _)| name)),
            ["k-c-y", "k-b-x", "k-a-y"]
        );
    }
}
