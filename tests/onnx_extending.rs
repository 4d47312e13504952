//! What a library builds around a model: its own operators, a trace that holds the model, and many shapes.

use tensor8::{Program, Tensor, onnx::Model};

use crate::support::{
    assert_error, device,
    onnx_file::{FLOAT, Graph, INT64, real},
    tensor,
};

fn floats() -> Graph {
    Graph::default().open_input("x", FLOAT).output("y", FLOAT)
}

#[test]
fn a_registered_operator_runs_among_the_others() {
    let file =
        |attributes: &[_]| floats().node("s = example.Scale x", attributes).nodes(&["y = Neg s"]).file(17);
    let builder = Model::builder().operator("example", "Scale", |node| {
        Ok(vec![node.input(0)?.mul(node.float("factor").ok_or("it has no factor")?)?])
    });
    let x = tensor(device(), &[1f32, 2.0], [2]);
    let run = |file| builder.load_bytes(device(), file).unwrap().run([("x", &x)]);
    assert_eq!(run(file(&[real("factor", 3.0)])).unwrap()[0].to_vec::<f32>().unwrap(), [-3.0, -6.0]);
    assert_error(run(file(&[])), "Model::run", &["node \"s\"", "it has no factor"]);
    assert_error(Model::from_bytes(device(), file(&[])), "Model::from_bytes", &["example.Scale"]);
    let replacing = builder.operator("ai.onnx", "Neg", |_| Ok(Vec::new()));
    assert_error(replacing.load_bytes(device(), file(&[])), "Model::from_bytes", &["built-in operator Neg"]);
}

#[test]
fn a_model_in_a_trace_fuses_with_the_work_around_it() {
    let model = Model::from_bytes(device(), floats().nodes(&["y = Neg x"]).file(17)).unwrap();
    let x = tensor(device(), &[1f32, 2.0], [2]);
    let program = Program::trace([x.spec()], |[x]| model.run([("x", &x.add(1.0)?)])?[0].mul(10.0)).unwrap();
    assert_eq!(program.dispatch_count(), 1);
    assert_eq!(program.run([&x]).unwrap().to_vec::<f32>().unwrap(), [-20.0, -30.0]);
    assert_eq!(program.run([&x.mul(2.0).unwrap()]).unwrap().to_vec::<f32>().unwrap(), [-30.0, -50.0]);
}

#[test]
fn a_model_in_a_trace_keeps_its_checks() {
    let square = Graph::default().open_input("x", INT64).output("y", INT64).nodes(&["y = Mul x x"]);
    let traced = |graph: Graph, x: &Tensor| {
        let model = Model::from_bytes(device(), graph.file(17)).unwrap();
        Program::trace([x.spec()], |[x]| model.run([("x", &x)]).map(|outputs| outputs.to_vec()))
    };
    let [small, large] = [3, 1 << 20].map(|value| tensor(device(), &[value], [1]));
    let program = traced(square, &small).unwrap();
    let outputs = program.run([&small]).unwrap();
    assert_eq!((outputs.len(), outputs[0].to_vec::<i32>().unwrap()), (1, vec![9]));
    assert_error(program.run([&large]), "Program::run", &["Mul node", "int64"]);

    let x = tensor(device(), &[1f32], [1]);
    let sized = Graph::default().open_input("x", FLOAT).output("y", INT64).nodes(&["y = NonZero x"]);
    assert_error(traced(sized, &x), "Model::run", &["on the host"]);
    assert_error(traced(floats().nodes(&["y = RandomNormalLike x"]), &x), "Model::run", &["random"]);
}

#[test]
fn narrowing_rounds_the_operands_of_a_product_but_not_its_sums() {
    let file = floats().constant("w", FLOAT, &[3, 1], &[1f32; 3]).nodes(&["y = MatMul x w"]).file(17);
    // In `f16` the second is 1, and so is 2048 + 1 - 2048 only if the sums are wider.
    let x = tensor(device(), &[2048f32, 1.000_244_1, -2048.0], [1, 3]);
    let sums = [false, true].map(|narrow| {
        let model = Model::builder().narrow_to_f16(narrow).load_bytes(device(), file.clone()).unwrap();
        model.run([("x", &x)]).unwrap()[0].to_vec::<f32>().unwrap()[0]
    });
    assert_eq!(sums, [1.000_244_1, 1.0]);
}

#[test]
fn programs_that_share_activations_do_not_disturb_each_other() {
    let model =
        Model::from_bytes(device(), floats().nodes(&["a = Neg x", "s = Softmax a", "y = Neg s"]).file(17))
            .unwrap();
    let inputs =
        Vec::from_iter((1..=40).map(|rows| tensor(device(), &vec![rows as f32; rows * 64], [rows, 64])));
    // All runs are queued, from several threads, before any is read.
    let run = |x| model.run([("x", x)]).unwrap();
    std::thread::scope(|scope| {
        for reversed in [false, true] {
            let (inputs, run) = (&inputs, &run);
            scope.spawn(move || {
                let mut order = Vec::from_iter(inputs);
                order.sort_by_key(|x| if reversed { 99 - x.shape()[0] } else { x.shape()[0] });
                for outputs in Vec::from_iter(order.into_iter().map(run)) {
                    assert!(
                        outputs[0].to_vec::<f32>().unwrap().iter().all(|y| (y + 1.0 / 64.0).abs() < 1e-6)
                    );
                }
            });
        }
    });
}
