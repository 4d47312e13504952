//! Loops, branches, and sizes that depend on data.

use tensor8::onnx::Model;

use crate::support::{
    Host, assert_error, device,
    onnx_file::{BOOL, FLOAT, Graph, INT64, subgraph},
    onnx_unary::{floats, from_to},
    tensor,
};

#[test]
fn a_size_may_depend_on_data() {
    let model =
        Model::from_bytes(device(), from_to(FLOAT, INT64).nodes(&["y = NonZero x"]).file(21)).unwrap();
    for (x, expected) in
        [([0f32, 3.0, 0.0, -1.0], &[1.0, 3.0][..]), ([0.0; 4], &[]), ([1.0, 0.0, 2.0, 0.0], &[0.0, 2.0])]
    {
        assert_eq!(Host::read(&model.run([("x", &tensor(device(), &x, [4]))]).unwrap()[0]), expected);
    }
}

#[test]
fn a_loop_ends_at_its_condition_or_at_the_limit() {
    let body = Graph::default().input("i", INT64, &[]).input("go", BOOL, &[]).input("v", FLOAT, &[]);
    let body =
        body.output("more", BOOL).output("next", FLOAT).nodes(&["next = Add v x", "more = Less next ten"]);
    let graph = floats()
        .scalar("ten", 10.0)
        .constant("yes", BOOL, &[], &[1u8])
        .node("y = Loop  yes x", &[subgraph("body", &body)]);
    let model = Model::from_bytes(device(), graph.file(21)).unwrap().loop_limit(20);
    let run = |step: f32| model.run([("x", &tensor(device(), &[step], []))]);
    assert_eq!(Host::read(&run(3.0).unwrap()[0]), [12.0]);
    assert_error(run(0.0), "Model::run", &["Loop node \"y\"", "limit of 20 iterations"]);

    // The future is `Send`, so another thread may await it.
    let run_async = |step: f32| {
        let x = tensor(device(), &[step], []);
        let future = model.run_async([("x", &x)]);
        std::thread::scope(|scope| scope.spawn(|| pollster::block_on(future)).join().unwrap())
    };
    assert_eq!(Host::read(&run_async(4.0).unwrap()[0]), [12.0]);
    assert_error(run_async(0.0), "Model::run_async", &["limit of 20 iterations"]);
}

#[test]
fn what_a_subgraph_lacks_is_named_at_load() {
    let branch = |line: &str| Graph::default().output("r", FLOAT).nodes(&[line]);
    let branches = [
        subgraph("then_branch", &branch("r = Frobnicate x")),
        subgraph("else_branch", &branch("r = Twiddle x")),
    ];
    let graph = floats().input("c", BOOL, &[]).node("y = If c", &branches);
    assert_error(
        Model::from_bytes(device(), graph.file(21)),
        "Model::from_bytes",
        &["Frobnicate", "Twiddle"],
    );
}

#[test]
fn subgraphs_nest_sixteen_deep() {
    let load = |depth: usize| {
        let branch = |line: &str| Graph::default().output("y", FLOAT).nodes(&[line]);
        let choose = |graph: Graph, inner: &Graph| {
            let branches = [subgraph("then_branch", inner), subgraph("else_branch", &branch("y = Abs x"))];
            graph.node("y = If c", &branches)
        };
        let inner = (1..depth)
            .fold(branch("y = Neg x"), |inner, _| choose(Graph::default().output("y", FLOAT), &inner));
        Model::from_bytes(device(), choose(floats().input("c", BOOL, &[]), &inner).file(21))
    };
    let (x, c) = (tensor(device(), &[3.0f32], [1]), tensor(device(), &[true], []));
    assert_eq!(Host::read(&load(16).unwrap().run([("x", &x), ("c", &c)]).unwrap()[0]), [-3.0]);
    assert_error(load(17), "Model::from_bytes", &["subgraphs nest", "16"]);
}
