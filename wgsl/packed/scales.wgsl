// The parameters of every kernel on a packed matrix, and the scales of its blocks. src/op/packed.rs gives the forms.
//
// A unit is 16 neighbouring weights of a row, and is decoded into the four columns of a mat4x4f. Another file binds
// the codes, and defines `Codes`, `load_codes`, `unpack_codes` and MIDDLE_CODE.

struct Params {
    // The rows of the input, or the indices of a gather.
    count: u32,
    weight_rows: u32,
    columns: u32,
    // The units that share an entry of `scales`.
    block_units: u32,
    flags: u32,
    // The invocations that share a sum in the vector kernel.
    lanes: u32,
    epsilon: f32,
    // In a gather: where this matrix starts in its table, and the rows of the whole table.
    first_row: u32,
    table_rows: u32,
}

override COLUMNS = GENERIC;
override BLOCK_UNITS = GENERIC;
override FLAGS = GENERIC;
override LANES = GENERIC;

// The values of SCALES.
const NO_SCALES = 0u;
const HALF = 1u;
const HALF_PAIR = 2u;
const HALF_AND_BITS = 4u;

@group(0) @binding(2) var<storage, read> scales: array<u32>;

fn row_units() -> u32 { return div_ceil(known(COLUMNS, params.columns), 16); }

// A unit as it is loaded. Nothing is computed from it yet, so that many loads can be in flight.
struct Unit {
    codes: Codes,
    entry: vec2u,
}

fn load_unit(row: u32, unit: u32) -> Unit {
    let block_units = known(BLOCK_UNITS, params.block_units);
    let at = row * div_ceil(row_units(), block_units) + unit / block_units;
    let codes = load_codes(row * row_units() + unit);
    if SCALES == NO_SCALES { return Unit(codes, vec2u(0)); }
    if SCALES == HALF { return Unit(codes, vec2u(scales[at / 2], at)); }
    if SCALES == HALF_PAIR || SCALES == HALF_AND_BITS { return Unit(codes, vec2u(scales[at], 0)); }
    return Unit(codes, vec2u(scales[2 * at], scales[2 * at + 1]));
}

// A code q stands for (q - zero) * scale + offset.
struct Scale {
    scale: f32,
    zero: f32,
    offset: f32,
}

fn scale_of(unit: Unit) -> Scale {
    if SCALES == NO_SCALES { return Scale(1, 0, 0); }
    if SCALES == HALF { return Scale(pick_f16(unit.entry.x, unit.entry.y), MIDDLE_CODE, 0); }
    if SCALES == HALF_AND_BITS { return Scale(pick_f16(unit.entry.x, 0), 16, 0); }
    if SCALES == HALF_PAIR {
        let pair = unpack2x16float(unit.entry.x);
        return Scale(pair.x, 0, pair.y);
    }
    return Scale(bitcast<f32>(unit.entry.x), f32(bitcast<i32>(unit.entry.y)), 0);
}

// What four fifth bits add to their codes.
fn sixteens(bits: u32) -> vec4f { return select(vec4f(0), vec4f(16), (vec4u(bits) & vec4u(1, 2, 4, 8)) != vec4u(0)); }

// q - zero, for each code.
fn centered(unit: Unit, zero: f32) -> mat4x4f {
    let q = unpack_codes(unit.codes, zero);
    if SCALES != HALF_AND_BITS { return q; }
    let bits = unit.entry.x;
    return mat4x4f(q[0] + sixteens(bits >> 16), q[1] + sixteens(bits >> 20), q[2] + sixteens(bits >> 24), q[3] + sixteens(bits >> 28));
}

fn decode_unit(unit: Unit) -> mat4x4f {
    let s = scale_of(unit);
    let q = centered(unit, s.zero);
    if SCALES != HALF_PAIR { return mat4x4f(q[0] * s.scale, q[1] * s.scale, q[2] * s.scale, q[3] * s.scale); }
    return mat4x4f(q[0] * s.scale + s.offset, q[1] * s.scale + s.offset, q[2] * s.scale + s.offset, q[3] * s.scale + s.offset);
}
