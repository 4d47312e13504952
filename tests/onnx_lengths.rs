//! A model whose length varies runs on padded programs. Each length must give what a trace of that length alone gives.

use std::{collections::HashSet, ops::Range};

use fastrand::Rng;
use tensor8::{
    Result, Specialization, Tensor,
    internals::{onnx_is_padded, onnx_program, operations, pipeline_counts},
    onnx::Model,
};

use crate::support::{
    Host, assert_close, assert_error, builder, device,
    onnx_file::{BOOL, FLOAT, Graph, INT32, INT64, Message, int, ints},
    seeds, tensor,
};

type Inputs = Vec<(&'static str, Tensor)>;

fn floats(shape: &[usize]) -> Tensor {
    let rng = &mut Rng::with_seed(shape.iter().sum::<usize>() as u64);
    tensor(device(), &Vec::from_iter((0..shape.iter().product()).map(|_| rng.f32() * 2.0 - 1.0)), shape)
}

fn integers(shape: &[usize], values: Range<i32>) -> Tensor {
    let rng = &mut Rng::with_seed(shape.iter().sum::<usize>() as u64);
    tensor(device(), &Vec::from_iter((0..shape.iter().product()).map(|_| rng.i32(values.clone()))), shape)
}

fn weights(graph: Graph, name: &str, shape: &[usize]) -> Graph {
    let sizes = Vec::from_iter(shape.iter().map(|&size| size as i64));
    graph.constant(name, FLOAT, &sizes, &floats(shape).to_vec::<f32>().unwrap())
}

/// Has `i3` as a scalar and `v3` as a vector of one `int64`, from -3 to 3, and a few other constants.
fn with_numbers() -> Graph {
    let add = |graph: Graph, number: i64| {
        graph.constant(&format!("i{number}"), INT64, &[], &[number]).constant(
            &format!("v{number}"),
            INT64,
            &[1],
            &[number],
        )
    };
    (-3..=3).fold(
        Graph::default()
            .constant("end", INT64, &[1], &[i64::MAX])
            .constant("large", INT64, &[], &[1i64 << 25])
            .scalar("zero", 0.0),
        add,
    )
}

fn run(model: &Model, inputs: &Inputs) -> Result<Vec<Tensor>> {
    Ok(model.run(inputs.iter().map(|(name, x)| (name, x)))?.to_vec())
}

fn borrowed(inputs: &Inputs) -> Vec<(&str, &Tensor)> {
    inputs.iter().map(|(name, x)| (*name, x)).collect()
}

/// Compares one model, which runs at all the lengths, with a new one for each. Returns the lengths that were padded.
fn compare(
    file: &[u8],
    lengths: impl Iterator<Item = usize>,
    inputs: impl Fn(usize) -> Inputs,
    context: &str,
) -> Vec<usize> {
    let load = || Model::from_bytes(device(), file).unwrap();
    let (model, mut padded) = (load(), Vec::new());
    for length in lengths {
        let (inputs, context) = (inputs(length), format!("length {length} of {context}"));
        match (run(&model, &inputs), run(&load(), &inputs)) {
            (Ok(found), Ok(expected)) => {
                for (found, expected) in found.iter().zip(&expected) {
                    assert_eq!(found.shape(), expected.shape(), "{context}");
                    let expected = Host::read(expected);
                    let most =
                        expected.iter().filter(|x| x.is_finite()).fold(1.0, |most, x| x.abs().max(most));
                    assert_close(&Host::read(found), &expected, |_| 1e-4 * most, &context);
                }
                padded.extend(onnx_is_padded(&model, &borrowed(&inputs)).unwrap_or(false).then_some(length));
            }
            (found, expected) => {
                assert_eq!(found.is_ok(), expected.is_ok(), "{context}: {found:?}, {expected:?}")
            }
        }
    }
    padded
}

/// Two heads of self-attention over `x`, as exporters spell it, with the keys and values that `caches` makes of `k` and `v`.
fn attention(graph: Graph, caches: impl Fn(Graph) -> Graph) -> Graph {
    let graph = ["wq", "wk", "wv"].iter().fold(graph, |graph, name| weights(graph, name, &[8, 8]));
    let heads = |graph: Graph, name: &str| {
        graph
            .nodes(&[
                &format!("{name}_all = MatMul x w{name}"),
                &format!("{name}_split = Reshape {name}_all heads"),
            ])
            .node(&format!("{name} = Transpose {name}_split"), &[ints("perm", &[0, 2, 1, 3])])
    };
    let graph =
        graph.constant("heads", INT64, &[4], &[0i64, 0, 2, 4]).constant("joined", INT64, &[3], &[0i64, 0, 8]);
    caches(["q", "k", "v"].into_iter().fold(graph, heads))
        .node("kt = Transpose keys", &[ints("perm", &[0, 1, 3, 2])])
        .nodes(&["s = MatMul q kt", "masked = Add s bias", "p = Softmax masked", "nan = IsNaN p"])
        .nodes(&["guarded = Where nan zero p", "a = MatMul guarded values"])
        .node("at = Transpose a", &[ints("perm", &[0, 2, 1, 3])])
        .nodes(&["y = Reshape at joined"])
}

/// Embeddings of up to 30 positions, attention under a mask, a dynamic quantization, and a mean over the tokens.
fn encoder() -> Vec<u8> {
    let graph = with_numbers().open_input("ids", INT64).open_input("mask", FLOAT);
    let graph = weights(weights(graph, "words", &[50, 8]), "places", &[30, 8])
        .nodes(&["size = Shape ids", "length = Gather size v1", "own = Slice places v0 length"])
        .nodes(&["picked = Gather words ids", "x = Add picked own"])
        .nodes(&["m = Unsqueeze mask v1", "bias = Unsqueeze m v1"]);
    attention(graph, |graph| graph.nodes(&["keys = Identity k", "values = Identity v"]))
        .node("pooled = ReduceMean y", &[ints("axes", &[1])])
        .nodes(&["bytes,scale,offset = DynamicQuantizeLinear y"])
        .output("y", FLOAT)
        .output("pooled", FLOAT)
        .output("scale", FLOAT)
        .output("size", INT64)
        .file(17)
}

fn encoder_inputs(length: usize) -> Inputs {
    vec![("ids", integers(&[2, length], 0..50)), ("mask", floats(&[2, length]))]
}

#[test]
fn an_encoder_shares_a_program_among_lengths_and_keeps_its_attention_fused() {
    // The table of positions ends within the last bucket, so its lengths are traced, and the longer ones fail.
    assert_eq!(compare(&encoder(), 1..33, encoder_inputs, "the encoder"), Vec::from_iter(7..=24));

    let model = Model::from_bytes(device(), encoder()).unwrap();
    let program = |length| onnx_program(&model, &borrowed(&encoder_inputs(length))).unwrap();
    let programs = Vec::from_iter((1..=24).map(program));
    let capacities = HashSet::<usize>::from_iter(programs[6..].iter().map(|own| own.inputs()[0].shape()[1]));
    assert_eq!(capacities, HashSet::from([8, 16, 24]));
    let runs = |method: &str| operations(&programs[20]).iter().any(|name| name.contains(method));
    assert!(runs("attention") && !runs("softmax"));
    assert_error(run(&model, &encoder_inputs(31)), "Model::run", &["Add node", "31"]);
}

/// Two new tokens behind a past. Their positions and their causal mask come from its size.
fn decoder() -> Vec<u8> {
    let graph =
        with_numbers().open_input("tokens", FLOAT).open_input("past_k", FLOAT).open_input("past_v", FLOAT);
    let graph = weights(graph, "places", &[220, 8])
        .scalar("hidden", f32::NEG_INFINITY)
        .nodes(&["size = Shape past_k", "past = Gather size i2", "total = Add past i2"])
        .nodes(&["new = Range past total i1", "all = Range i0 total i1", "column = Unsqueeze new v1"])
        .nodes(&["is_later = Less column all", "bias = Where is_later hidden zero"])
        .nodes(&["own = Gather places new", "x = Add tokens own"]);
    let join = |graph: Graph| {
        graph
            .node("keys = Concat past_k k", &[int("axis", 2)])
            .node("values = Concat past_v v", &[int("axis", -2)])
    };
    attention(graph, join).output("y", FLOAT).output("keys", FLOAT).output("values", FLOAT).file(17)
}

#[test]
fn a_decoder_whose_past_grows_is_right() {
    let inputs = |past| {
        vec![
            ("tokens", floats(&[1, 2, 8])),
            ("past_k", floats(&[1, 2, past, 4])),
            ("past_v", floats(&[1, 2, past, 4])),
        ]
    };
    // The table of positions ends within a wide bucket, and within the narrow one from 209 on.
    let lengths = (0..12).chain(30..35).chain([200, 208, 209, 219]);
    let padded = Vec::from_iter((6..12).chain(30..35).chain([200, 208]));
    assert_eq!(compare(&decoder(), lengths, inputs, "the decoder"), padded);
}

#[test]
fn a_decoder_that_is_fed_back_traces_and_compiles_only_at_a_new_bucket() {
    let device = builder().specialization(Specialization::UpFront).open().unwrap();
    let model = Model::from_bytes(&device, decoder()).unwrap();
    let (tokens, empty) =
        (tensor(&device, &[0.5f32; 16], [1, 2, 8]), tensor::<f32>(&device, &[], [1, 2, 0, 4]));
    let (mut past, mut seen) = ([empty.clone(), empty], HashSet::new());
    for step in 0..48 {
        let inputs = [("tokens", &tokens), ("past_k", &past[0]), ("past_v", &past[1])];
        let outputs = model.run(inputs).unwrap();
        if step >= 20 {
            let capacity = onnx_program(&model, &inputs).unwrap().inputs()[0].shape()[2];
            seen.insert((capacity, pipeline_counts(&device)));
        }
        past = [outputs[1].clone(), outputs[2].clone()];
    }
    assert_eq!(past[0].shape(), [1, 2, 96, 4]);
    assert_eq!(HashSet::<usize>::from_iter(seen.iter().map(|own| own.0)), HashSet::from([64, 96]));
    assert!(seen.len() <= 4, "{seen:?}");
}

#[test]
fn fused_attention_operators_hide_the_padding() {
    let qkv = with_numbers().open_input("x", FLOAT).open_input("mask", BOOL).output("y", FLOAT);
    let heads = [int("q_num_heads", 2), int("kv_num_heads", 2)];
    let inputs = |length| {
        vec![("x", floats(&[2, length, 8])), ("mask", integers(&[length, length], 0..4).greater(0).unwrap())]
    };
    let with = |extra: Message| [&heads[..], &[extra]].concat();
    for (line, attributes) in [
        ("a = Attention x x x", heads.to_vec()),
        ("a = Attention x x x mask", with(int("is_causal", 1))),
        ("a = Attention x x x", with(int("left_window_size", 1))),
        ("a = com.microsoft.Attention x w", vec![int("num_heads", 2), int("unidirectional", 1)]),
    ] {
        let graph =
            weights(qkv.clone(), "w", &[8, 24]).node(line, &attributes).nodes(&["y = ReduceMax a v1"]);
        assert_eq!(compare(&graph.file(25), 2..12, inputs, line), [8, 9, 10, 11], "{line}");
    }
}

#[test]
fn group_query_attention_takes_a_padded_past_and_checks_its_length() {
    let graph = ["x", "past"].iter().fold(Graph::default(), |graph, name| graph.open_input(name, FLOAT));
    let graph =
        graph.open_input("last", INT32).open_input("total", INT32).output("y", FLOAT).output("keys", FLOAT);
    let line = "y,keys,values = com.microsoft.GroupQueryAttention x x x past past last total";
    let file = graph.node(line, &[int("num_heads", 2), int("kv_num_heads", 2)]).file(21);
    let inputs = |past: usize| {
        // The second sequence is shorter, and at one length too long.
        let last = [past as i32, if past == 11 { 12 } else { past as i32 - 1 }];
        let (last, total) = (tensor(device(), &last, [2]), tensor(device(), &[past as i32 + 1], []));
        vec![("x", floats(&[2, 1, 8])), ("past", floats(&[2, 2, past, 4])), ("last", last), ("total", total)]
    };
    assert_eq!(compare(&file, 2..14, inputs, line), [8, 9, 10, 12, 13]);
}

#[test]
fn an_infinity_in_the_last_position_of_a_product_stays_one() {
    let graph = Graph::default().open_input("a", FLOAT).open_input("b", FLOAT).output("y", FLOAT);
    let model = Model::from_bytes(device(), graph.nodes(&["y = MatMul a b"]).file(21)).unwrap();
    for (length, side) in (2..14).flat_map(|length| [(length, 0), (length, 1)]) {
        let mut sides = [(); 2].map(|()| vec![1.0; length]);
        sides[side][length - 1] = f32::INFINITY;
        let [a, b] = sides;
        let inputs = vec![("a", tensor(device(), &a, [1, length])), ("b", tensor(device(), &b, [length, 1]))];
        assert_eq!(run(&model, &inputs).unwrap()[0].to_vec::<f32>().unwrap(), [f32::INFINITY], "{length}");
        assert_eq!(onnx_is_padded(&model, &borrowed(&inputs)).unwrap(), length >= 8);
    }
}

/// Lines that make `y` of the floats `A` and `B`. `N` is a vector of one size, `I` a small one, and `X` an axis.
const TEMPLATES: &[&[&str]] = &[
    &["y = Add A B"],
    &["y = Tanh A"],
    &["y = Transpose A"],
    &["y = Softmax A"],
    &["y = Softmax A axis"],
    &["y = LogSoftmax A axis"],
    &["y = LpNormalization A axis"],
    &["y = MatMul A B"],
    &["t = Transpose B", "y = MatMul A t"],
    &["t = Softmax A", "u = IsNaN t", "w = Where u zero t", "y = MatMul w B"],
    &["y = Concat A B axis"],
    &["y = Concat A B A axis"],
    &["t = Slice A I end X", "y = Concat A t B axis"],
    &["y = Slice A I end X"],
    &["y = Slice A v0 I X"],
    &["y = Slice A v0 N X"],
    &["t = Squeeze X", "u = Exp A", "w = CumSum u t", "y = Slice w v0 v-2 X"],
    &["t = Sub N v2", "y = Slice A t N X"],
    &["y = Slice A v-1 v-3 X v-1"],
    &["y = Slice A v0 end X v2"],
    &["y,t = Split A halves"],
    &["y = Gather A I axis"],
    &["t = Sub N v3", "y = Gather A t axis"],
    &["t = Squeeze N", "u = Neg t", "w = Range u i-1 i1", "y = Gather A w axis"],
    &["t = Floor A", "u = Cast t int64", "y = GatherElements A u axis"],
    &["t = Concat I v-1 first", "y = GatherND A t"],
    &["y = Reshape A v-1"],
    &["t = Concat v-1 N first", "y = Reshape A t"],
    &["t = Concat N v-1 first", "y = Reshape A t"],
    &["y = Flatten A axis"],
    &["y = Unsqueeze A X"],
    &["t = Concat N v1 first", "y = Expand A t"],
    &["t = ConstantOfShape N", "u = Exp t", "w = CumSum u i0", "y = Mul A w"],
    &["t = Squeeze N", "u = Range i0 t i1", "w = Cast u float", "y = Sin w"],
    &["t = Cast N float", "y = Div A t"],
    &["t = Mul N N", "u = Cast t float", "y = Div A u"],
    &["t = Mul N N", "u = Mul t large", "w = Cast u float", "y = Add A w"],
    &["t = Div N v2", "y = Slice A v0 t X"],
    &["t = Add v3 v3", "u = Add t t", "w = Min N u", "y = Slice A v0 w X"],
    &["t = Add v3 v3", "u = Add t t", "w = Equal N u", "y = Where w A zero"],
    &["y = Trilu A"],
    &["t = Squeeze X", "y = CumSum A t"],
    &["y = ReduceSum A X"],
    &["y = ReduceMean A X"],
    &["y = ReduceMax A X"],
    &["y = ReduceLogSumExp A X"],
    &["y = ReduceL2 A"],
    &["t,y,u = DynamicQuantizeLinear A"],
];

const GIVEN: usize = 3;

/// Adds the nodes of a template, whose result is the next of the `count` values `f0`, `f1` and so on.
fn extend(graph: Graph, template: &[&str], count: usize, rng: &mut Rng, lines: &mut Vec<String>) -> Graph {
    let [a, b, sized] =
        [if count > GIVEN { count - 1 } else { 0 }, 0, 0].map(|first| rng.usize(first..count));
    let [axis, sized_axis] = [(); 2].map(|()| rng.choice([-2, -2, -2, -1, -1, 0, 1]).unwrap());
    let size = [format!("s{count} = Shape f{sized}"), format!("N{count} = Gather s{count} v{sized_axis}")];
    let (mut graph, small) = (graph.nodes(&[&size[0], &size[1]]), rng.i64(-3..=3));
    lines.extend(size);
    for line in template {
        let mut attributes = Vec::new();
        let name = |word: &str| match word {
            "A" | "B" => format!("f{}", if word == "A" { a } else { b }),
            "y" => format!("f{count}"),
            "t" | "u" | "w" | "N" => format!("{word}{count}"),
            "I" | "X" => format!("v{}", if word == "I" { small } else { axis }),
            other => other.to_owned(),
        };
        let mut words = Vec::new();
        for word in line.split(' ') {
            match word {
                "axis" | "first" => attributes.push(int("axis", if word == "axis" { axis } else { 0 })),
                "halves" => attributes.extend([int("axis", axis), int("num_outputs", 2)]),
                "float" | "int64" => attributes.push(int("to", if word == "float" { FLOAT } else { INT64 })),
                _ => words.push(Vec::from_iter(word.split(',').map(name)).join(",")),
            }
        }
        lines.push(format!("{} (axis {axis})", words.join(" ")));
        graph = graph.node(&words.join(" "), &attributes);
    }
    graph
}

/// Each template starts several graphs. The extremes of each value show whether its padding holds anything but copies.
#[test]
fn random_graphs_are_the_same_padded() {
    let inputs = |length: usize| {
        vec![("f0", floats(&[2, length, 3])), ("f1", floats(&[length + 1, 3])), ("f2", floats(&[3, length]))]
    };
    let (seeds, mut padded) = (seeds(3 * TEMPLATES.len() as u64), 0);
    for seed in seeds.clone() {
        let (rng, mut lines, mut count) = (&mut Rng::with_seed(seed), Vec::new(), GIVEN);
        let mut graph =
            inputs(0).iter().fold(with_numbers(), |graph, (name, _)| graph.open_input(name, FLOAT));
        let (mut template, end) = (TEMPLATES[seed as usize % TEMPLATES.len()], GIVEN + rng.usize(1..=3));
        while count < end {
            let mut own = Vec::new();
            let longer =
                extend(graph.clone(), template, count, rng, &mut own).output(&format!("f{count}"), FLOAT);
            let outputs =
                Model::from_bytes(device(), longer.file(21)).and_then(|model| run(&model, &inputs(11)));
            let is_valid = outputs.is_ok_and(|all| all.iter().all(|y| !y.shape().contains(&0)));
            if is_valid {
                let probe = |graph: Graph, name: &&str| {
                    let output = format!("{name}{count}");
                    graph.nodes(&[&format!("{output} = {name} f{count}")]).output(&output, FLOAT)
                };
                (graph, count) = (["ReduceMin", "ReduceMax"].iter().fold(longer, probe), count + 1);
                lines.extend(own);
            }
            if is_valid || count > GIVEN {
                template = TEMPLATES[rng.usize(..TEMPLATES.len())];
            }
        }
        let (lengths, context) = ((17..23).chain([3, 9, 12, 16]), format!("seed {seed}, {lines:#?}"));
        padded += u64::from(!compare(&graph.file(21), lengths, inputs, &context).is_empty());
    }
    assert!(padded > seeds.end / 2, "only {padded} graphs were padded");
}
