// The functions of measure.wgsl, for a kernel whose range is not wanted.

fn measure(four: vec4f, is_element: vec4<bool>) {}
fn store_range(thread: u32) {}
