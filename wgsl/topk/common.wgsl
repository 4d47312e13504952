// Top-k as a merge sort that drops all but the first k of each sorted run.
//
// An entry is a key, whose unsigned order is the wanted one, and the position that it came from. No two entries of a
// row are equal, so each finds its own place by counting those that precede it. Runs are stored as [row][run][pitch].

struct Params {
    rows: u32,
    length: u32,
    k: u32,
    // The elements of a row that each run of the result covers.
    span: u32,
    // XORed into the keys: all ones to put the largest first.
    flip: u32,
    integers: u32,
}

alias Entry = vec2u;

fn precedes(a: Entry, b: Entry) -> bool { return a.x < b.x || (a.x == b.x && a.y < b.y); }

// For runs that cover `span` elements each: where one starts, and how many entries it has.
fn run_start(row: u32, run: u32, span: u32) -> u32 { return (row * div_ceil(params.length, span) + run) * min(span, params.k); }
fn run_length(run: u32, span: u32) -> u32 { return min(min(span, params.k), params.length - run * span); }
