// Runs an elementwise formula over up to four strided operands. An invocation writes one quad, or one chunk of bytes.
//
// The generic pipeline interprets the formula. In a specialized one each step is a constant, so the compiler
// folds the interpreter away and leaves straight code. With a formula that only copies, the strides make this
// the kernel of permute, slice and broadcast too.

struct Params {
    // Steps, until one that is 0. `execute` gives their bits.
    early: vec4u,
    middle: vec4u,
    late: vec4u,
    // For each operand, its type, plus 8 times how it is read.
    operands: vec4u,
    rank: u32,
    walk: u32,
    elements: u32,
    zero: u32,
}

override EARLY_X = GENERIC;
override EARLY_Y = GENERIC;
override EARLY_Z = GENERIC;
override EARLY_W = GENERIC;
override MIDDLE_X = GENERIC;
override MIDDLE_Y = GENERIC;
override MIDDLE_Z = GENERIC;
override MIDDLE_W = GENERIC;
override LATE_X = GENERIC;
override LATE_Y = GENERIC;
override LATE_Z = GENERIC;
override LATE_W = GENERIC;
override OPERANDS_X = GENERIC;
override OPERANDS_Y = GENERIC;
override OPERANDS_Z = GENERIC;
override OPERANDS_W = GENERIC;
override RANK = GENERIC;
override WALK = GENERIC;

// The values of `walk`, as `Walk` in src/kernel/map.rs.
const RAGGED_QUADS = 1u;
const CHUNKS = 2u;

fn walks(how: u32) -> bool { return known(WALK, params.walk) == how && (how != CHUNKS || Y_TYPE == I8); }

const ABSENT = 0u;
const BY_QUADS = 1u;
const BY_ONE_ELEMENT = 2u;
const BY_LANES = 3u;
const BY_CHUNKS = 4u;

// An axis of the output as it is stored. Strides count elements, and wrap where they are negative.
struct Axis {
    strides: vec4u,
    size: u32,
    // The last position that is not padding.
    last: u32,
}

struct Table {
    starts: vec4u,
    constants: array<u32, 36>,
    bytes: array<u32, 64>,
    // Innermost first.
    axes: array<Axis>,
}

@group(0) @binding(0) var<storage, read> x0: array<vec4u>;
@group(0) @binding(1) var<storage, read> x1: array<vec4u>;
@group(0) @binding(2) var<storage, read> x2: array<vec4u>;
@group(0) @binding(3) var<storage, read> x3: array<vec4u>;
@group(0) @binding(4) var<storage, read> table: Table;
@group(0) @binding(5) var<storage, read_write> y: array<YQuad>;

// The operands, and then the results of the steps: the bits of four f32 or i32 each.
var<private> registers: array<vec4u, 16>;
// The quads that are left of each operand's chunk.
var<private> chunks: array<vec4u, 4>;
// The lanes of the result that are elements, and not padding.
var<private> is_element: vec4<bool>;
var<private> result: vec4u;
var<private> result_type: u32;

// Always four. The generic pipeline hides that from its compiler, because unrolled loops compile much more slowly.
fn lanes() -> u32 { return select(4, 4 + params.zero, EARLY_X == GENERIC); }

fn chunk(operand: u32, at: u32) -> vec4u {
    switch operand {
        case 0u { return x0[at]; }
        case 1u { return x1[at]; }
        case 2u { return x2[at]; }
        default { return x3[at]; }
    }
}

fn word(operand: u32, at: u32) -> u32 {
    switch operand {
        case 0u { return x0[at / 4][at % 4]; }
        case 1u { return x1[at / 4][at % 4]; }
        case 2u { return x2[at / 4][at % 4]; }
        default { return x3[at / 4][at % 4]; }
    }
}

fn load_quad(operand: u32, kind: u32, quad: u32) -> vec4u {
    switch kind {
        case F32, I32 { return chunk(operand, quad); }
        case F16 {
            // FXC computes the wrong address for `word(operand, 2 * quad + 1)`.
            let eight = chunk(operand, quad / 2);
            return bitcast<vec4u>(decode_f16(select(eight.xy, eight.zw, quad % 2 == 1)));
        }
        default { return bitcast<vec4u>(decode_i8(word(operand, quad)) + offset_of(kind)); }
    }
}

fn load_element(operand: u32, kind: u32, at: u32) -> u32 {
    let found = word(operand, at >> select(select(2u, 1u, kind == F16), 0u, kind == F32 || kind == I32));
    switch kind {
        case F32, I32 { return found; }
        case F16 { return bitcast<u32>(pick_f16(found, at)); }
        default { return bitcast<u32>(pick_i8(found, at) + offset_of(kind)); }
    }
}

// `at` is where each lane's element lies.
fn load(operand: u32, form: u32, at: vec4u) {
    let kind = form % 8;
    if form / 8 == BY_QUADS {
        registers[operand] = load_quad(operand, kind, at.x / 4);
    } else if form / 8 == BY_CHUNKS {
        chunks[operand] = chunk(operand, at.x / 16);
    } else if form / 8 != ABSENT {
        var four: vec4u;
        for (var lane = 0u; lane < select(1, lanes(), form / 8 == BY_LANES); lane++) {
            four = select(four, vec4u(load_element(operand, kind, at[lane])), is_lane(lane));
        }
        registers[operand] = select(four.xxxx, four, form / 8 == BY_LANES);
    }
}

fn take_next_quad(operand: u32, form: u32) {
    if form / 8 == BY_CHUNKS {
        registers[operand] = bitcast<vec4u>(decode_i8(chunks[operand].x) + offset_of(form % 8));
        chunks[operand] = chunks[operand].yzwx;
    }
}

fn forms() -> vec4u {
    let constants = vec4u(OPERANDS_X, OPERANDS_Y, OPERANDS_Z, OPERANDS_W);
    return select(constants, params.operands, constants == vec4u(GENERIC));
}

// Where a row of the innermost axis starts in each operand.
fn row_starts(row: u32, rank: u32) -> vec4u {
    var starts = table.starts;
    var rest = row;
    for (var i = 1u; i + 1 < rank; i++) {
        starts += rest % table.axes[i].size * table.axes[i].strides;
        rest /= table.axes[i].size;
    }
    if rank > 1 { starts += rest * table.axes[rank - 1].strides; }
    return starts;
}

fn load_operands(first: u32) {
    let rank = known(RANK, params.rank);
    let inner = table.axes[0];
    var at: array<vec4u, 4>;
    if walks(RAGGED_QUADS) {
        is_element = vec4(true);
        for (var lane = 0u; lane < lanes(); lane++) {
            let element = min(first + lane, params.elements - 1);
            at[lane] = row_starts(element / inner.size, rank) + element % inner.size * inner.strides;
        }
    } else {
        let row = select(0, first / inner.size, rank > 1);
        let starts = row_starts(row, rank);
        is_element = first - row * inner.size + LANE <= vec4u(inner.last);
        for (var lane = 0u; lane < 4; lane++) { at[lane] = starts + min(first - row * inner.size + lane, inner.last) * inner.strides; }
    }
    load(0, forms().x, vec4u(at[0].x, at[1].x, at[2].x, at[3].x));
    load(1, forms().y, vec4u(at[0].y, at[1].y, at[2].y, at[3].y));
    load(2, forms().z, vec4u(at[0].z, at[1].z, at[2].z, at[3].z));
    load(3, forms().w, vec4u(at[0].w, at[1].w, at[2].w, at[3].w));
}

// Some bits of a step. SwiftShader does not fold `extractBits`, and its time to compile then grows exponentially with the steps.
fn field(step: u32, first: u32, count: u32) -> u32 { return (step >> first) & ((1u << count) - 1); }

// Past the registers come the constants.
fn argument(step: u32, position: u32) -> vec4u {
    let index = field(step, 10 + 6 * position, 6);
    if index < 16 { return registers[index % 16]; }
    return vec4u(table.constants[max(index, 16) - 16]);
}

// A step is 6 bits of function, 1 for integer arguments, 3 for the result's type, and 6 for each argument.
fn execute(index: u32, step: u32) {
    if step != 0 {
        result_type = field(step, 7, 3);
        let value = evaluate(step % 64, (step & 64) != 0, result_type, argument(step, 0), argument(step, 1), argument(step, 2));
        // As `opaque`: no two steps share a rounding, so a chain gives the same bits whether or not it is fused.
        result = narrow(value, result_type) ^ vec4u(select(0, params.zero, result_type <= F16));
        registers[4 + index] = result;
    }
}

fn execute_four(first: u32, steps: vec4u) {
    execute(first, steps.x);
    execute(first + 1, steps.y);
    execute(first + 2, steps.z);
    execute(first + 3, steps.w);
}

// Runs the formula on the operands in the registers, and returns the result as it is stored.
fn execute_all() -> vec4u {
    if EARLY_X == GENERIC {
        for (var i = 0u; i < 12; i++) {
            let step = select(select(params.late, params.middle, i < 8), params.early, i < 4)[i % 4];
            if step == 0 { break; }
            execute(i, step);
        }
    } else {
        execute_four(0, vec4u(EARLY_X, EARLY_Y, EARLY_Z, EARLY_W));
        if MIDDLE_X != 0 { execute_four(4, vec4u(MIDDLE_X, MIDDLE_Y, MIDDLE_Z, MIDDLE_W)); }
        if LATE_X != 0 { execute_four(8, vec4u(LATE_X, LATE_Y, LATE_Z, LATE_W)); }
    }
    return result - u32(offset_of(result_type));
}

@compute @workgroup_size(WORKGROUP)
fn main(grid: Grid, @builtin(local_invocation_index) thread: u32) {
    let quads = select(1u, 4u, walks(CHUNKS));
    let first = invocation_index(grid, thread) * quads;
    if first < div_ceil(params.elements, 4) {
        load_operands(first * 4);
        var four: vec4u;
        var bytes: vec4u;
        for (var i = 0u; i < quads; i++) {
            take_next_quad(0, forms().x);
            take_next_quad(1, forms().y);
            take_next_quad(2, forms().z);
            take_next_quad(3, forms().w);
            four = execute_all();
            bytes = vec4u(bytes.yzw, encode_i8(bitcast<vec4i>(four)));
        }
        if walks(CHUNKS) {
            for (var i = 0u; i < 4; i++) { y[first + i] = repack_y(bytes[i]); }
        } else {
            y[first] = encode_y(bitcast<vec4<YValue>>(four));
            measure(bitcast<vec4f>(four), is_element);
        }
    }
    store_range(thread);
}
