//! An activation such as GELU joins the `f32` layer before it, however a model spells it.

use tensor8::{
    Device,
    internals::{onnx_program, operations},
    onnx::Model,
};

use crate::support::{
    Host, assert_close, assert_same, on_cramped_devices, on_every_path,
    onnx_file::{FLOAT, Graph, INT8, int},
    specialized_on_every_path, tensor,
};

/// Nodes from `h` to `y`, and whether they are one gate.
const SPELLINGS: &[(&[&str], bool)] = &[
    (&["a = Div h root2", "b = Erf a", "c = Add b 1", "d = Mul h c", "y = Mul d 0.5"], true),
    (&["a = Mul 0.5 h", "b = Mul h half_root2", "c = Erf b", "d = Add 1 c", "y = Mul a d"], true),
    (&["y = Gelu h"], true),
    (&["y = com.microsoft.FastGelu h"], true),
    (
        &[
            "a = Pow h 3",
            "b = Mul a 0.044715",
            "c = Add h b",
            "d = Mul c 0.7978846",
            "e = Tanh d",
            "f = Add e 1",
            "g = Mul h 0.5",
            "y = Mul g f",
        ],
        true,
    ),
    (&["a = Sigmoid h", "y = Mul h a"], true),
    (&["y = com.microsoft.QuickGelu h"], true),
    (&["y = HardSwish h"], true),
    (&["a = HardSigmoid h", "y = Mul a h"], true),
    (&["a = Add h 3", "b = Clip a 0 6", "c = Mul h b", "y = Div c 6"], true),
    (&["a = Div h root2", "b = Erf a", "c = Add b 1", "y = Mul h c"], false),
    (&["a = Erf h", "b = Add a 3", "c = Mul h b", "y = Mul c 0.5"], false),
    (&["a = Add h 1", "b = Erf a", "c = Add b 1", "d = Mul h c", "y = Mul d 0.5"], false),
    (&["a = Mul h h", "b = Sigmoid a", "y = Mul h b"], false),
    (&["a = Sigmoid h", "b = Mul h a", "y = Mul b a"], false),
    (&["a = Clip h 0.5 1", "y = Mul h a"], false),
    (&["a = Gelu h", "y = Min a 1"], false),
    (&["y = Sigmoid h"], false),
];

fn with_numbers() -> Graph {
    let graph = Graph::default().scalar("root2", 2f32.sqrt()).scalar("half_root2", 0.5f32.sqrt());
    let numbers = ["0", "0.5", "1", "3", "6", "0.044715", "0.7978846"];
    numbers.iter().fold(graph, |graph, name| graph.scalar(name, name.parse().unwrap()))
}

/// Runs a graph, and again with `h` as a second output, which keeps the activation apart. Returns both results and the first
/// one's operations.
fn fused_and_apart(
    device: &Device,
    graph: Graph,
    x: &[f32],
    shape: &[usize],
) -> ([Vec<f64>; 2], Vec<String>) {
    let (graph, x) = (graph.open_input("x", FLOAT).output("y", FLOAT), tensor(device, x, shape));
    let models = [graph.clone(), graph.output("h", FLOAT)]
        .map(|graph| Model::from_bytes(device, graph.file(21)).unwrap());
    let results = models.each_ref().map(|model| Host::read(&model.run([("x", &x)]).unwrap()[0]));
    (results, operations(&onnx_program(&models[0], &[("x", &x)]).unwrap()))
}

#[test]
fn gates_are_found_in_every_spelling_and_nothing_else_is() {
    let mut x = Vec::from_iter((-400..400).map(|at| at as f32 / 40.0));
    x.extend([1e-20, 1e15, -1e15, 1e37, f32::INFINITY, f32::NAN]);
    on_every_path(|device| {
        for &(lines, is_gate) in SPELLINGS {
            let graph = with_numbers().constant("w", FLOAT, &[1, 1], &[1f32]).nodes(&["h = MatMul x w"]);
            let ([fused, apart], operations) = fused_and_apart(device, graph.nodes(lines), &x, &[x.len(), 1]);
            assert_close(
                &fused,
                &apart,
                |at| 1e-6 * f64::from(x[at]).abs().min(1e38),
                format_args!("{lines:?}"),
            );
            let joined = operations.iter().all(|operation| operation.contains("matmul"));
            assert_eq!(joined, is_gate, "{lines:?}: {operations:?}");
        }
    });
}

#[test]
fn a_convolution_takes_a_gate_after_its_bounds() {
    let x = Vec::from_iter((0..2 * 8 * 30 * 30).map(|at| (at as f32).sin() * 3.0));
    let case = |device: &Device| {
        for groups in [1, 8] {
            let graph = with_numbers()
                .scalar("-1", -1.0)
                .constant("w", FLOAT, &[8, 8 / groups, 3, 3], &x[..8 * 72 / groups as usize])
                .node("c = Conv x w", &[int("group", groups)])
                .nodes(&["h = Clip c -1 6", "a = Sigmoid h", "y = Mul h a"]);
            let ([fused, apart], operations) = fused_and_apart(device, graph, &x, &[2, 8, 30, 30]);
            assert_close(&fused, &apart, |_| 6e-6, groups);
            assert!(
                operations.iter().any(|name| name.contains("conv") && name.contains("sigmoid")),
                "{operations:?}"
            );
        }
    };
    on_every_path(case);
    on_cramped_devices(case);
}

/// As the feed-forward block of a transformer, which ONNX Runtime has quantized without calibration.
#[test]
fn a_gate_between_dynamic_stages_is_quantized_to_its_own_range() {
    let (rows, depth, columns) = (70, 48, 132);
    let x = Vec::from_iter((0..rows * depth).map(|at| (at as f32).sin() + 0.2));
    let weights = Vec::from_iter((0..depth * columns).map(|at| (at * at % 251) as i8));
    let case = |device: &Device| {
        for lines in [SPELLINGS[0].0, SPELLINGS[4].0, SPELLINGS[7].0] {
            let graph = with_numbers()
                .constant("w", INT8, &[depth as i64, columns as i64], &weights)
                .constant("bias", FLOAT, &[columns as i64], &x[..columns])
                .constant("none", INT8, &[], &[0i8])
                .scalar("scale", 0.004)
                .nodes(&["q,step,zero = DynamicQuantizeLinear x", "sums = MatMulInteger q w zero none"])
                .node("reals = Cast sums", &[int("to", FLOAT)])
                .nodes(&["unit = Mul step scale", "scaled = Mul reals unit", "h = Add bias scaled"])
                .nodes(lines);
            let ([fused, apart], _) = fused_and_apart(device, graph.clone(), &x, &[rows, depth]);
            assert_close(&fused, &apart, |at| 1e-6 * apart[at].abs().max(4.0), format_args!("{lines:?}"));

            let graph = graph.nodes(&["bytes,range,offset = DynamicQuantizeLinear y"]).output("range", FLOAT);
            let model = Model::from_bytes(device, graph.open_input("x", FLOAT).file(21)).unwrap();
            let x = tensor(device, &x, [rows, depth]);
            let [least, most] = [f64::min, f64::max].map(|pick| fused.iter().copied().fold(0.0, pick) as f32);
            assert_same(
                &Host::read(&model.run([("x", &x)]).unwrap()[0]),
                &[((most - least) / 255.0).into()],
                "the scale",
            );
            let operations = operations(&onnx_program(&model, &[("x", &x)]).unwrap());
            let has_product = |name: &&String| name.contains("matmul");
            assert!(
                operations.iter().filter(has_product).all(|name| name.matches('+').count() > 1),
                "{operations:?}"
            );
        }
    };
    on_every_path(case);
    specialized_on_every_path(case);
}
