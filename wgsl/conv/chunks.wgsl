// How a convolution's sums divide into chunks: [kernel row][tap][chunk of the block's channels]. A NARROW chunk is four taps.

fn block_chunks() -> u32 { return div_ceil(gemm().block_inputs, CHUNK_TERMS); }

fn row_chunks() -> u32 { return select(row_kernel().x * block_chunks(), div_ceil(row_kernel().x, 4), bool(NARROW)); }

fn depth_chunks() -> u32 { return row_chunks() * row_kernel().y * row_kernel().z; }

// The tap that chunk `k` of a sum belongs to, unless NARROW.
fn tap_of(anchor: Anchor, k: u32) -> Tap { return locate_in_row(anchor, unflatten(k / block_chunks(), row_kernel()).xyz); }

fn weights_start(matrix: u32) -> u32 { return matrix * gemm().out_channels; }

fn weight_index(start: u32, channel: u32, k: u32) -> u32 { return (start + channel) * depth_chunks() + k; }
