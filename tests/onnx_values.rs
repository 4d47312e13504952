//! Small models of the kinds that get wrong answers from other runtimes, with the right values.

use tensor8::{f16, internals, onnx::Model};

use crate::support::{
    Host, assert_close, assert_error, device,
    onnx_file::{FLOAT, FLOAT16, Graph, INT8, INT32, INT64, int, ints, real, text},
    onnx_unary::{floats, from_to, output, values},
    tensor,
};

fn list(graph: Graph, name: &str, values: &[i64]) -> Graph {
    graph.constant(name, INT64, &[values.len() as i64], values)
}

/// `layer` reads `a` and `b`, which are `x` and `w` dequantized. The scales are theirs and the result's.
fn qdq(layer: &str, [sx, sw, sy]: [f32; 3], w: &[i8], shape: &[i64]) -> Graph {
    let graph = from_to(INT8, INT8).scalar("sx", sx).scalar("sw", sw).scalar("sy", sy);
    graph.constant("z", INT8, &[], &[0i8]).constant("w", INT8, shape, w).nodes(&[
        "a = DequantizeLinear x sx z",
        "b = DequantizeLinear w sw z",
        &format!("r = {layer}"),
        "y = QuantizeLinear r sy z",
    ])
}

#[test]
fn a_float_bias_is_neither_clipped_nor_rounded() {
    for layer in ["Conv", "ConvTranspose"] {
        let graph = qdq(&format!("{layer} a b c"), [0.5, 1e-10, 0.1], &[100], &[1, 1, 1]);
        assert_eq!(
            values(graph.constant("c", FLOAT, &[1], &[5f32]), 21, &[10i8], &[1, 1, 1]),
            [50.0],
            "{layer}"
        );
    }
    let graph =
        qdq("Gemm a b c", [1.0, 1.0, 1.0 / 64.0], &[1], &[1, 1]).constant("c", FLOAT, &[1], &[0.375f32]);
    assert_eq!(values(graph, 21, &[1i8], &[1, 1]), [88.0]);
}

#[test]
fn a_sum_of_far_scales_keeps_the_small_side() {
    for (layer, expected) in [("Add a b", [100.0, -50.0]), ("Sub a b", [-100.0, 50.0])] {
        assert_eq!(values(qdq(layer, [1e6, 0.01, 0.01], &[100, -50], &[2]), 21, &[0i8, 0], &[2]), expected);
    }
}

#[test]
fn a_long_quantized_sum_does_not_wrap() {
    let (codes, scales) = (vec![127i8; 140_000], [1.0, 1.0, 2f32.powi(25)]);
    for layer in ["MatMul a b", "Gemm a b"] {
        assert_eq!(
            values(qdq(layer, scales, &codes, &[140_000, 1]), 21, &codes, &[1, 140_000]),
            [67.0],
            "{layer}"
        );
    }
    assert_eq!(
        values(qdq("Conv a b", scales, &codes, &[1, 140_000, 1]), 21, &codes, &[1, 140_000, 1]),
        [67.0]
    );
}

#[test]
fn scales_may_be_zero_or_negative() {
    let graph = from_to(INT8, FLOAT).constant("s", FLOAT, &[2], &[0f32, 2.0]);
    assert_eq!(
        values(graph.node("y = DequantizeLinear x s", &[int("axis", 0)]), 21, &[3i8, 4], &[2]),
        [0.0, 8.0]
    );
    let negative = |x: i64, y: i64| from_to(x, y).scalar("s", -0.5).constant("z", INT8, &[], &[0i8]);
    for domain in ["", "com.microsoft."] {
        let graph = negative(FLOAT, INT8).nodes(&[&format!("y = {domain}QuantizeLinear x s z")]);
        assert_eq!(values(graph, 21, &[3f32, -4.0], &[2]), [-6.0, 8.0]);
    }
    // The largest real has the smallest code.
    let reals = negative(INT8, FLOAT).nodes(&["r = DequantizeLinear x s z"]);
    for (line, attributes, expected) in [
        ("y = ReduceMax r", &[][..], &[4.0][..]),
        ("y = MaxPool r", &[ints("kernel_shape", &[2])], &[4.0]),
        ("y = Relu r", &[], &[0.0, 4.0]),
    ] {
        assert_eq!(
            values(reals.clone().node(line, attributes), 21, &[6i8, -8], &[1, 1, 2]),
            expected,
            "{line}"
        );
    }
}

#[test]
fn resizing_reads_the_exact_neighbour() {
    let x = Vec::from_iter((0..14).map(|index| index as f32));
    let modes = [text("coordinate_transformation_mode", "asymmetric"), text("nearest_mode", "floor")];
    let found = values(list(floats(), "n", &[18]).node("y = Resize x   n", &modes), 21, &x, &[14]);
    assert_eq!(found, Vec::from_iter((0..18).map(|index| f64::from(index * 14 / 18))));
    let halved = floats().constant("s", FLOAT, &[1], &[0.5f32]);
    let graph =
        halved.node("y = Resize x  s", &[text("coordinate_transformation_mode", "tf_half_pixel_for_nn")]);
    assert_eq!(values(graph, 11, &x[..4], &[4]), [1.0, 3.0]);
}

#[test]
fn an_rms_norm_without_its_scale_is_an_error() {
    let y = output(floats().nodes(&["y = RMSNormalization x"]), 23, &[3f32, 4.0], &[1, 2]);
    assert_error(y, "Model::run", &["RMSNormalization", "input 1"]);
}

#[test]
fn codes_are_packed_from_the_lowest_bit_up() {
    const UINT8: i64 = 2;
    let pack = |attributes: &[_]| from_to(UINT8, UINT8).node("y = Pack x", attributes);
    let unpack = |count: i64, attributes: &[_]| {
        from_to(UINT8, UINT8).constant("n", INT64, &[], &[count]).node("y = Unpack x n", attributes)
    };
    let down = [int("bits", 5), int("axis", 0)];
    assert_eq!(values(pack(&down), 29, &[1u8, 31, 2, 0, 3, 16], &[3, 2]), [65.0, 31.0, 12.0, 64.0]);
    assert_eq!(values(unpack(3, &down), 29, &[65u8, 31, 12, 64], &[2, 2]), [1.0, 31.0, 2.0, 0.0, 3.0, 16.0]);
    let widest = [int("radix", 2), int("group_size", 31)];
    assert_eq!(
        values(pack(&widest), 29, &[1u8; 32], &[32]),
        [255.0, 255.0, 255.0, 255.0, 0.0, 0.0, 0.0, 0.0]
    );
    assert_error(
        output(unpack(9, &[int("bits", 1)]), 29, &[0u8], &[1]),
        "Model::run",
        &["9 codes", "2 bytes"],
    );
}

#[test]
fn a_spelled_out_rms_norm_is_one_dispatch() {
    let graph = floats().scalar("one", 1.0).scalar("two", 2.0).scalar("epsilon", 3.5);
    let graph =
        graph.constant("w", FLOAT, &[2], &[1f32, -2.0]).node("m = ReduceMean p", &[ints("axes", &[-1])]);
    let graph = graph.nodes(&["p = Pow x two", "e = Add m epsilon", "s = Sqrt e"]);
    let forms: [(&[&str], [f64; 2], bool); 4] = [
        (&["r = Reciprocal s", "n = Mul x r", "y = Mul w n"], [0.75, -2.0], true),
        (&["r = Div one s", "y = Mul r x"], [0.75, 1.0], true),
        (&["n = Div x s", "y = Mul n w"], [0.75, -2.0], true),
        (&["r = Div two s", "y = Mul r x"], [1.5, 2.0], false),
    ];
    for (lines, expected, is_norm) in forms {
        let model = Model::from_bytes(device(), graph.clone().nodes(lines).file(14)).unwrap();
        let inputs = [("x", &tensor(device(), &[3f32, 4.0], [1, 2]))];
        assert_close(
            &Host::read(&model.run(inputs).unwrap()[0]),
            &expected,
            |_| 1e-6,
            format_args!("{lines:?}"),
        );
        assert_eq!(
            internals::onnx_program(&model, &inputs).unwrap().dispatch_count() == 1,
            is_norm,
            "{lines:?}"
        );
    }
}

#[test]
fn f16_intermediates_do_not_overflow() {
    let halves = |values: &[f32]| Vec::from_iter(values.iter().copied().map(f16::from_f32));
    let (graph, x) = (from_to(FLOAT16, FLOAT16), halves(&[300.0, -300.0]));
    // The first is rewritten as one kernel, and the second is not.
    for axis in [-1, 2] {
        let norm = (graph.clone().constant("two", FLOAT16, &[], &halves(&[2.0])))
            .constant("tiny", FLOAT16, &[], &halves(&[1e-5]))
            .node("m = ReduceMean x", &[ints("axes", &[axis])])
            .node("v = ReduceMean p", &[ints("axes", &[axis])])
            .nodes(&["d = Sub x m", "p = Pow d two", "e = Add v tiny", "s = Sqrt e", "y = Div d s"]);
        assert_close(&values(norm, 14, &x, &[1, 1, 2]), &[1.0, -1.0], |_| 2e-3, axis);
    }
    let affine = graph.clone().constant("w", FLOAT16, &[1], &halves(&[1.0])).constant(
        "b",
        FLOAT16,
        &[1],
        &halves(&[0.0]),
    );
    let found = values(affine.nodes(&["y = InstanceNormalization x w b"]), 21, &x, &[1, 1, 2]);
    assert_close(&found, &[1.0, -1.0], |_| 2e-3, "InstanceNormalization");
    let large = halves(&[256.0; 2]);
    let gemm = graph.constant("w", FLOAT16, &[2, 1], &large).node("y = Gemm x w", &[real("alpha", 0.125)]);
    assert_eq!(values(gemm, 21, &large, &[1, 2]), [16384.0]);
}

#[test]
fn float_functions_are_accurate_at_their_extremes() {
    assert_eq!(
        values(floats().scalar("e", 0.5).nodes(&["y = Pow x e"]), 21, &[9f32, 49.0], &[2]),
        [3.0, 7.0]
    );
    let angles = [1e6f32, 1e7, 1e9];
    let found = values(floats().nodes(&["y = Sin x"]), 21, &angles, &[3]);
    assert_close(&found, &angles.map(|angle| f64::from(angle).sin()), |_| 1e-5, "Sin");
    let clip = floats().node("y = Clip x", &[real("min", 0.0)]);
    assert_eq!(values(clip, 9, &[f32::INFINITY], &[1]), [f64::from(f32::MAX)]);
}

/// The nodes are the branch of PyTorch's `atan2` for a negative real part.
#[test]
fn a_spectrum_has_pytorchs_phases_unless_its_length_is_a_power_of_two() {
    let phases = |pair: [f32; 2], length: usize| {
        let graph = list(list(floats(), "first", &[0]), "second", &[1]).scalar("zero", 0.0);
        let graph = graph
            .scalar("pi", std::f32::consts::PI)
            .node("bins = DFT x", &[int("onesided", 1)])
            .node("real = Gather bins first", &[int("axis", 2)])
            .node("imaginary = Gather bins second", &[int("axis", 2)])
            .nodes(&[
                "slope = Div imaginary real",
                "angle = Atan slope",
                "is_above = Greater imaginary zero",
                "above = Add angle pi",
                "below = Sub angle pi",
                "y = Where is_above above below",
            ]);
        values(graph, 17, &pair.repeat(length / 2), &[1, length, 1])
    };
    let pi = f64::from(std::f32::consts::PI);
    for length in [6, 20, 400] {
        let found = phases([-0.7, -0.2], length);
        assert_eq!([found[0], found[length / 2]], [pi; 2], "both real bins of {length} are negative");
        // The middle bin of a constant cancels exactly.
        let found = phases([0.5, 0.5], length);
        assert!(found.iter().all(|phase| phase.is_finite()), "{length}: {found:?}");
    }
    assert_eq!(phases([-0.7, -0.2], 16)[0], -pi);
}

#[test]
fn integers_never_pass_through_f32() {
    let odd = (1 << 24) + 1;
    for (operator, x, expected) in [
        ("ReduceMean x", [odd, odd], odd),
        ("ReduceMean x", [i32::MAX, i32::MAX - 2], i32::MAX - 1),
        ("ReduceL2 x", [odd, 0], odd),
        ("MatMul x x", [4097, 0], 4097 * 4097),
    ] {
        let graph = from_to(INT32, INT32).nodes(&[&format!("y = {operator}")]);
        assert_eq!(values(graph, 21, &x, &[2]), [f64::from(expected)], "{operator}");
    }
}

#[test]
fn int64_never_wraps_in_silence() {
    let graph = from_to(INT64, INT64).constant("zero", INT64, &[], &[0i64]);
    let cases = [
        ("Mul x x", 9.0),
        ("Add x x", 6.0),
        ("ReduceSum x", 6.0),
        ("ReduceProd x", 9.0),
        ("MatMul x x", 18.0),
        ("CumSum x zero", 6.0),
    ];
    for (line, of_threes) in cases {
        let graph = graph.clone().nodes(&[&format!("y = {line}")]);
        assert_eq!(values(graph.clone(), 21, &[3, 3], &[2]).last(), Some(&of_threes), "{line}");
        assert_error(output(graph, 21, &[2_000_000_000; 2], &[2]), "Model::run", &["node \"y\"", "range"]);
    }
}

#[test]
fn int64_max_serves_as_a_bound() {
    let bounds =
        from_to(INT64, INT64).constant("low", INT64, &[], &[0i64]).constant("high", INT64, &[], &[i64::MAX]);
    for (line, expected) in [("y = Clip x low high", [0.0, 5.0]), ("y = Min x high", [-3.0, 5.0])] {
        assert_eq!(values(bounds.clone().nodes(&[line]), 21, &[-3, 5], &[2]), expected, "{line}");
    }
    let graph = list(floats().input("end", INT64, &["1"]), "start", &[1]).nodes(&["y = Slice x start end"]);
    let model = Model::from_bytes(device(), graph.file(21)).unwrap();
    let end = model.input_from_i64("end", &[i64::MAX], [1]).unwrap();
    assert_eq!(
        Host::read(&model.run([("x", &tensor(device(), &[1f32, 2.0], [2])), ("end", &end)]).unwrap()[0]),
        [2.0]
    );
}

#[test]
fn a_scatter_keeps_the_last_update_and_checks_its_indices() {
    let graph = from_to(INT64, FLOAT).constant("d", FLOAT, &[3], &[0f32; 3]).constant(
        "u",
        FLOAT,
        &[3],
        &[1f32, 2.0, 3.0],
    );
    let graph = graph.nodes(&["y = ScatterElements d x u"]);
    assert_eq!(values(graph.clone(), 21, &[2, 0, -1], &[3]), [2.0, 0.0, 3.0]);
    assert_error(
        output(graph, 21, &[2, 0, 3], &[3]),
        "Model::run",
        &["ScatterElements node \"y\"", "sizes [3]"],
    );
}
