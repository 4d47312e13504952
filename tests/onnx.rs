//! What ONNX's node tests do not reach: loading, the cache of programs, patterns, and ONNX Runtime's operators.

use tensor8::{
    ErrorKind, Tensor,
    internals::{onnx_operators, onnx_program, operations},
    onnx::Model,
};

use crate::support::{
    Host, assert_close, assert_error, builder, device,
    onnx_file::{DOUBLE, FLOAT, Graph, INT8, INT32, INT64, UINT8, int, ints, real, text},
    tensor,
};

fn x_to_y(ty: i64, shape: &[&str]) -> Graph {
    Graph::default().input("x", ty, shape).output("y", ty)
}

/// The first output, and the operation of each dispatch.
fn run(graph: &Graph, opset: i64, x: &Tensor) -> (Vec<f64>, Vec<String>) {
    let model = Model::from_bytes(device(), graph.file(opset)).unwrap();
    (
        Host::read(model.run([("x", x)]).unwrap().get("y").unwrap()),
        operations(&onnx_program(&model, &[("x", x)]).unwrap()),
    )
}

#[test]
fn the_docs_list_the_operators() {
    let table = onnx_operators();
    assert!(
        include_str!("../docs/onnx.md").replace('\r', "").contains(&table),
        "docs/onnx.md should hold:\n{table}"
    );
}

#[test]
fn everything_unsupported_is_named_at_once() {
    let graph = x_to_y(FLOAT, &["1"])
        .input("wide", DOUBLE, &[])
        .nodes(&["a = Frobnicate x", "b = com.example.Relu a"])
        .node("c = Relu b", &[int("leak", 1)])
        .node("d = Softmax c", &[real("axis", 1.0)])
        .node("y = Pad d", &[text("mode", "mirror")]);
    let loaded = Model::from_bytes(device(), graph.file(17));
    assert_eq!(loaded.as_ref().unwrap_err().kind(), ErrorKind::Unsupported);
    let words = [
        "operator Frobnicate",
        "operator com.example.Relu",
        "Relu: attribute leak",
        "Softmax: attribute axis",
        "mode = \"mirror\"",
        "\"wide\": type double",
    ];
    assert_error(loaded, "Model::from_bytes", &words);
    for opset in [6, 99] {
        assert_error(
            Model::from_bytes(device(), x_to_y(FLOAT, &[]).nodes(&["y = Add x x"]).file(opset)),
            "Model::from_bytes",
            &[&format!("opset {opset}")],
        );
    }
}

#[test]
fn broken_files_are_refused() {
    let refused = |bytes: Vec<u8>, words: &[&str]| {
        assert_error(Model::from_bytes(device(), bytes), "Model::from_bytes", words)
    };
    let graph = x_to_y(FLOAT, &["2"]);
    refused(graph.clone().nodes(&["y = Add x z", "z = Relu y"]).file(17), &["cycle"]);
    refused(graph.clone().nodes(&["y = Relu x", "y = Abs x"]).file(17), &["\"y\" a second time"]);
    refused(graph.file(17), &["output \"y\""]);
    refused(graph.clone().constant("y", FLOAT, &[1 << 30], &[1.0f32]).file(17), &["tensor \"y\"", "4 bytes"]);
    refused(b"<!DOCTYPE html>".to_vec(), &["web page"]);
    refused(b"version https://git-lfs.github.com/spec/v1".to_vec(), &["Git LFS"]);
    refused(graph.clone().scalar("y", 1.0).scalar("y", 2.0).file(17), &["tensor \"y\" is defined twice"]);
    let whole = graph.nodes(&["y = Relu x"]).constant("w", FLOAT, &[50], &[0.0f32; 50]).file(17);
    (0..whole.len()).for_each(|length| refused(whole[..length].to_vec(), &["the data"]));
    refused(whole[..whole.len() - 100].to_vec(), &["ends within tensor \"w\""]);
    refused(whole[..whole.len() - 212].to_vec(), &["ends after node \"y\""]);
}

#[test]
fn graphs_past_the_limits_are_refused() {
    let load = |graph: Graph| Model::from_bytes(device(), graph.file(17));
    let crowded = (0..=1 << 18).fold(Graph::default(), |graph, _| graph.node(" = ", &[]));
    assert_error(load(crowded), "Model::from_bytes", &["limit of 262144 nodes"]);
    let adorned = x_to_y(FLOAT, &[]).node("y = Relu x", &vec![int("a", 0); 65]);
    let vast = |line: &str, sizes: &[i64], attributes: &[_]| {
        let graph = Graph::default().output("y", FLOAT).constant("x", FLOAT, &[1], &[0.0f32]);
        load(graph.constant("n", INT64, &[sizes.len() as i64], sizes).node(line, attributes))
    };
    let too_long = ["node \"y\"", "limit is 33554432"];
    assert_error(vast("y = Resize x   n", &[1 << 30], &[]), "Model::from_bytes", &too_long);
    assert_error(vast("y = Pad x n", &[0, 1 << 30], &[text("mode", "edge")]), "Model::from_bytes", &too_long);
    assert_error(vast("y = Split x n", &[0, 0, 1], &[]), "Model::from_bytes", &["in 1 outputs"]);
    assert_error(load(adorned), "Model::from_bytes", &["node \"y\"", "limit of 64 attributes"]);
}

#[test]
fn names_from_a_model_stay_text() {
    let (name, folder) = ("\u{1b}[2J\"}\u{202e}", tempfile::tempdir().unwrap());
    let is_plain = |text: String| text.contains("[2J") && !text.contains(['\u{1b}', '\u{202e}']);
    let graph = Graph::default().input("x", FLOAT, &[name]).output(name, FLOAT);
    let model =
        Model::from_bytes(device(), graph.clone().nodes(&[&format!("{name} = Relu x")]).file(17)).unwrap();
    let profile = model.profile([("x", &tensor(device(), &[1.0f32], [1]))]).unwrap();
    assert!(is_plain(profile.to_string()) && is_plain(model.inputs()[0].to_string()));
    let trace: serde_json::Value = serde_json::from_str(&profile.to_chrome_trace()).unwrap();
    assert_eq!(trace["traceEvents"][0]["name"], format!("{name}: relu"));

    let file = folder.path().join("model.onnx");
    std::fs::write(&file, graph.external(name, &[1], &[("location", name)]).file(17)).unwrap();
    assert!(is_plain(Model::load(device(), file).unwrap_err().to_string()));
}

#[test]
fn external_data_stays_within_the_folder() {
    let root = tempfile::tempdir().unwrap();
    let (folder, secret) = (root.path().join("model"), root.path().join("secret"));
    std::fs::create_dir(&folder).unwrap();
    for file in [&secret, &folder.join("data")] {
        std::fs::write(file, bytemuck::cast_slice(&[1.0f32, 2.0, 3.0])).unwrap();
    }
    let load = |location: &str, offset: &str| {
        let graph = x_to_y(FLOAT, &["2"])
            .external("w", &[2], &[("location", location), ("offset", offset)])
            .nodes(&["y = Mul x w"]);
        std::fs::write(folder.join("model.onnx"), graph.file(17)).unwrap();
        Model::load(device(), folder.join("model.onnx"))
    };
    let outputs = load("data", "4").unwrap().run([("x", &tensor(device(), &[10.0f32; 2], [2]))]).unwrap();
    assert_eq!(outputs[0].to_vec::<f32>().unwrap(), [20.0, 30.0]);
    assert_error(load("data", "8"), "Model::load", &["tensor \"w\"", "4 bytes"]);
    #[cfg(unix)]
    std::os::unix::fs::symlink(&secret, folder.join("link")).unwrap();
    for location in ["../secret", secret.to_str().unwrap()].into_iter().chain(cfg!(unix).then_some("link")) {
        assert_error(
            load(location, "0"),
            "Model::load",
            &[&format!("{location:?}"), "within the model's folder"],
        );
    }
}

#[test]
fn programs_are_bounded_and_share_their_weights() {
    let device = builder().specialization(tensor8::Specialization::Never).open().unwrap();
    let graph = x_to_y(FLOAT, &["rows", "256"])
        .constant("w", FLOAT, &[256, 256], &vec![0.5f32; 1 << 16])
        .nodes(&["t = Transpose w", "a = MatMul x t", "y = MatMul a w"]);
    let model = Model::from_bytes(&device, graph.file(13)).unwrap();
    let after = |turns: std::ops::Range<usize>| {
        for rows in turns.map(|turn| 1 + turn % 40) {
            let y = model.run([("x", &tensor(&device, &vec![1.0f32; rows * 256], [rows, 256]))]).unwrap();
            assert_eq!(y[0].to_vec::<f32>().unwrap(), vec![16384.0; rows * 256]);
        }
        // Without the idle buffers, what is left is the weights and the programs' activations.
        device.trim().unwrap();
        device.allocated_bytes()
    };
    let (early, late) = (after(0..80), after(80..160));
    // The weights, their transpose and a packed copy of each; and 16 programs with at most 40 rows.
    let most = 4 * (256 << 10) + 16 * (40 << 10);
    assert!(early < most && late < most, "{early} bytes, then {late}");
}

#[test]
fn inputs_that_decide_shapes_select_the_program() {
    let graph = x_to_y(FLOAT, &["n", "3"]).input("axes", INT64, &["1"]).nodes(&["y = ReduceSum x axes"]);
    let (model, x) =
        (Model::from_bytes(device(), graph.file(13)).unwrap(), tensor(device(), &[1.0f32; 6], [2, 3]));
    let sum = |axis: i64| {
        model
            .run([("axes", &Tensor::from_i64(device(), &[axis], [1])?), ("x", &x)])
            .map(|y| Host::read(&y[0]))
    };
    assert_eq!([0, 1, 0].map(|axis| sum(axis).unwrap()), [vec![2.0; 3], vec![3.0; 2], vec![2.0; 3]]);

    assert_error(sum(2), "Model::run", &["ReduceSum node \"y\"", "axis 2"]);
    assert_error(sum(1 << 40), "from_i64", &["1099511627776"]);
    assert_error(model.run([("x", &x)]), "Model::run", &["missing input axes: i64 [1]"]);
    assert_error(model.run([("z", &x)]), "Model::run", &["\"z\"", "\"axes\""]);
    assert_error(
        model.run([("x", &x.reshape([3, 2]).unwrap())]),
        "Model::run",
        &["f32 [3, 2]", "x: f32 [n, 3]"],
    );
}

#[test]
fn softmax_flattens_before_opset_13() {
    let (graph, x) = (
        x_to_y(FLOAT, &["1", "2", "4"]).nodes(&["y = Softmax x"]),
        tensor(device(), &[0.0f32; 8], [1, 2, 4]),
    );
    assert_eq!([11, 13].map(|opset| run(&graph, opset, &x).0), [vec![0.125; 8], vec![0.25; 8]]);
}

#[test]
fn resize_has_its_own_rounding_in_opset_10() {
    let graph = x_to_y(FLOAT, &["2", "4"]).constant("scales", FLOAT, &[2], &[1.5f32, 0.6]);
    let x = tensor(device(), &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0], [2, 4]);
    assert_eq!(run(&graph.nodes(&["y = Resize x scales"]), 10, &x).0, [1.0, 3.0, 1.0, 3.0, 5.0, 7.0]);
}

#[test]
fn spelled_out_layer_norm_and_gelu_are_a_dispatch_each() {
    let last = [ints("axes", &[-1])];
    let graph = x_to_y(FLOAT, &["1", "4"])
        .constant("w", FLOAT, &[4], &[2.0f32; 4])
        .constant("b", FLOAT, &[4], &[1.0f32; 4])
        .node("mean = ReduceMean x", &last)
        .nodes(&[
            "c = Sub x mean",
            "q = Pow c two",
            "e = Add variance tiny",
            "s = Sqrt e",
            "n = Div c s",
            "m = Mul n w",
            "h = Add m b",
        ])
        .node("variance = ReduceMean q", &last)
        .nodes(&["u = Div h root", "f = Erf u", "g = Add f one", "p = Mul h g", "y = Mul p half"]);
    let graph = [("two", 2.0), ("tiny", 1e-12), ("root", 2f32.sqrt()), ("one", 1.0), ("half", 0.5)]
        .into_iter()
        .fold(graph, |graph, (name, value)| graph.scalar(name, value));
    let (y, dispatches) = run(&graph, 11, &tensor(device(), &[3.0f32, 7.0, 3.0, 7.0], [1, 4]));
    assert_close(&y, &[-0.158655, 2.995950, -0.158655, 2.995950], |_| 1e-5, "GELU of -1 and 3");
    assert_eq!(dispatches, ["h: layer_norm", "u: div + erf + add + mul + mul"]);
}

#[test]
fn a_qdq_block_stays_in_integers() {
    let graph = x_to_y(UINT8, &["1", "8", "1", "1"])
        .scalar("s", 0.5)
        .scalar("unit", 0.25)
        .constant("z", UINT8, &[], &[10u8])
        .constant("w", INT8, &[8, 8, 1, 1], &[1i8; 64])
        .constant("b", INT32, &[8], &[-99, 0, 1, 2, 3, 4, 5, i32::MAX])
        .nodes(&[
            "xf = DequantizeLinear x s z",
            "wf = DequantizeLinear w s",
            "bf = DequantizeLinear b unit",
            "c = Conv xf wf bf",
            "r = Relu c",
        ])
        .nodes(&[
            "q = QuantizeLinear r s z",
            "qf = DequantizeLinear q s z",
            "a = Add qf xf",
            "y = QuantizeLinear a s z",
        ]);
    let (y, dispatches) = run(&graph, 13, &tensor(device(), &[11u8; 8], [1, 8, 1, 1]));
    assert_eq!(y, [11.0, 15.0, 15.0, 16.0, 17.0, 17.0, 17.0, 255.0]);
    // The first only puts the input in the kernel's layout.
    assert_eq!(dispatches, ["q: conv2d + add"; 2]);
}

#[test]
fn a_bias_of_zeros_with_a_large_scale_stays_in_its_layer() {
    let cases = [([3i8; 4], 12.0, true), ([3, 3, 3, 4], 112.0, false)];
    for ((bias, last, is_fused), is_shared) in
        cases.into_iter().flat_map(|case| [(case, false), (case, true)])
    {
        let graph = x_to_y(INT8, &["1", "4"])
            .scalar("s", 0.01)
            .scalar("one", 1.0)
            .constant("z", INT8, &[], &[0i8])
            .constant("three", INT8, &[], &[3i8])
            .constant("w", INT8, &[4, 4], &[1i8; 16])
            .nodes(&["xf = DequantizeLinear x s z", "wf = DequantizeLinear w one z", "p = MatMul xf wf"]);
        // An exporter keeps one of several equal constants, and the quantizer takes the copies for activations.
        let graph = match is_shared {
            true => graph
                .constant("first", INT8, &[4], &bias)
                .nodes(&["reals = DequantizeLinear first one three", "copy = Identity reals"])
                .nodes(&["b = QuantizeLinear copy one three"]),
            false => graph.constant("b", INT8, &[4], &bias),
        };
        let graph = graph.nodes(&["q = QuantizeLinear p s z", "qf = DequantizeLinear q s z"]).nodes(&[
            "bf = DequantizeLinear b one three",
            "a = Add bf qf",
            "y = QuantizeLinear a s z",
        ]);
        let (y, dispatches) = run(&graph, 13, &tensor(device(), &[3i8; 4], [1, 4]));
        assert_eq!(y, [12.0, 12.0, 12.0, last]);
        assert_eq!(dispatches.iter().all(|name| name.contains("matmul")), is_fused, "{dispatches:?}");
    }
}

#[test]
fn a_dynamically_quantized_layer_is_one_kernel_with_the_same_bits() {
    let weights = Vec::from_iter((0..16).map(|index| (index * 37) as u8));
    let values = Vec::from_iter((0..16).map(|index| (index * 5 % 13) as f32 / 3.0 - 1.0));
    let x = tensor(device(), &values, [1, 4, 4]);
    for (layer, weight_shape, scales) in [
        ("MatMulInteger", &[4, 4][..], &[0.3f32, 0.01, 2.0, 0.7][..]),
        ("MatMulInteger", &[4, 4], &[0.3]),
        ("ConvInteger", &[4, 4, 1], &[0.3]),
        // No layer takes this scale, so the nodes stay as they are.
        ("MatMulInteger", &[4, 4], &[-0.3]),
    ] {
        let scale_shape = &[4][..scales.len() / 4];
        let graph = x_to_y(FLOAT, &["1", "4", "4"])
            .constant("w", UINT8, weight_shape, &weights)
            .constant("ws", FLOAT, scale_shape, scales)
            .constant("wz", UINT8, scale_shape, &[3u8, 200, 128, 0][..scales.len()])
            .nodes(&["q,s,z = DynamicQuantizeLinear x", &format!("sums = {layer} q w z wz")])
            .node("reals = Cast sums", &[int("to", FLOAT)])
            .nodes(&["unit = Mul s ws", "y = Mul reals unit"]);
        let (found, dispatches) = run(&graph, 11, &x);
        // Sums that something else reads are not rewritten.
        let kept = graph.clone().output("sums", INT32);
        let (expected, spelled_out) = run(&kept, 11, &x);
        assert_eq!(found, expected, "{layer} with {scales:?}");
        let (of_nan, _) = run(&graph, 11, &x.mul(f32::NAN).unwrap());
        assert!(of_nan.iter().all(|value| value.is_nan()), "{layer} with {scales:?}: {of_nan:?}");
        let multiplies = |operations: &[String]| operations.iter().any(|name| name.contains("cast + mul"));
        assert_eq!((multiplies(&dispatches), multiplies(&spelled_out)), (scales[0] < 0.0, true));
        assert!(scales[0] < 0.0 || !dispatches.concat().contains("quant_tensors"), "{dispatches:?}");
    }
}

#[test]
fn each_matrix_of_a_product_may_have_its_own_scales_and_zero_points() {
    let graph = Graph::default()
        .input("x", INT8, &["2", "1", "2"])
        .constant("b", INT8, &[2, 2, 2], &[1i8, 2, 3, 4, 5, 6, 7, 8])
        .constant("v", INT8, &[2], &[1i8, 2])
        .constant("xs", FLOAT, &[2, 1, 1], &[1.0f32, 2.0])
        .constant("xz", INT8, &[2, 1, 1], &[1i8, 2])
        .constant("bs", FLOAT, &[2, 1, 2], &[1.0f32, 2.0, 0.5, 1.0])
        .constant("bz", INT8, &[2, 1, 2], &[0i8, 1, 2, 3])
        .scalar("s", 1.0)
        .constant("z", INT8, &[], &[0i8]);
    // Less their zero points, x is (1, 2) and (2, 3), and the columns of b are (1, 3), (1, 3), (3, 5) and (3, 5).
    let cases: [(&str, i64, &[f64]); 6] = [
        ("MatMulInteger x b xz bz", INT32, &[7.0, 7.0, 21.0, 21.0]),
        ("MatMulInteger x v xz", INT32, &[5.0, 8.0]),
        ("MatMulInteger v b z bz", INT32, &[7.0, 7.0, 13.0, 13.0]),
        ("QLinearMatMul x xs xz b bs bz s z", INT8, &[7.0, 14.0, 21.0, 42.0]),
        ("QLinearMatMul x xs xz v s z s z", INT8, &[5.0, 16.0]),
        ("QLinearMatMul v s z b bs bz s z", INT8, &[7.0, 14.0, 6.0, 13.0]),
    ];
    for (line, ty, expected) in cases {
        let graph = graph.clone().output("y", ty).nodes(&[&format!("y = {line}")]);
        assert_eq!(run(&graph, 13, &tensor(device(), &[2i8, 3, 4, 5], [2, 1, 2])).0, expected, "{line}");
    }
    let too_many = graph.output("y", INT32).nodes(&["y = MatMulInteger v v z bz"]);
    assert_error(
        Model::from_bytes(device(), too_many.file(13)),
        "Model::from_bytes",
        &["MatMulInteger", "[2, 1, 2]"],
    );
}

#[test]
fn onnx_runtimes_operators() {
    let graph = x_to_y(UINT8, &["1", "2", "2"])
        .scalar("s", 0.5)
        .scalar("fine", 1.0 / 128.0)
        .constant("z", UINT8, &[], &[10u8])
        .constant("shape", INT64, &[2], &[2i64, 2]);
    let graph = graph.constant("c", INT32, &[2], &[4, -4]).nodes(&["m = Reshape x shape"]);
    // The reals are -1, 0, 1 and 3.
    let cases: [(&str, &[_], &[f64]); 8] = [
        ("QLinearAdd x s z x s z s z", &[], &[6.0, 10.0, 14.0, 22.0]),
        ("QLinearMul x s z x s z s z", &[], &[12.0, 10.0, 12.0, 28.0]),
        ("QLinearSigmoid x s z fine z", &[], &[44.0, 74.0, 104.0, 132.0]),
        (
            "QLinearConcat s z x s z x fine z",
            &[int("axis", 0)],
            &[8.0, 10.0, 12.0, 16.0, 10.0, 10.0, 10.0, 10.0],
        ),
        ("QLinearAveragePool x s z s z", &[ints("kernel_shape", &[2])], &[9.0, 14.0]),
        ("QLinearGlobalAveragePool x s z s z", &[int("channels_last", 0)], &[9.0, 14.0]),
        ("QGemm m s z m s z c s z", &[int("transB", 1)], &[14.0, 6.0, 10.0, 28.0]),
        ("QGemm m s z m s z c s z", &[real("alpha", 2.0)], &[18.0, 6.0, 22.0, 42.0]),
    ];
    for (line, attributes, expected) in cases {
        let graph = graph.clone().node(&format!("y = com.microsoft.{line}"), attributes);
        assert_eq!(run(&graph, 13, &tensor(device(), &[8u8, 10, 12, 16], [1, 2, 2])).0, expected, "{line}");
    }
}
