//! A program that is written against `ort` alone. `cargo xtask conformance` takes real models the same way.

use std::sync::LazyLock;

use ort::{
    ErrorCode,
    environment::Environment,
    inputs,
    memory::{AllocationDevice, Allocator, AllocatorType, MemoryInfo, MemoryType},
    session::{OutputSelector, RunOptions, Session, SessionOutputs, builder::GraphOptimizationLevel},
    value::{Tensor, TensorElementType, TensorRef, ValueType},
};

use crate::support::onnx_file::{FLOAT, Graph, INT64};

static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(|| {
    ort::set_api(tensor8::ort::api_on(crate::support::device()));
    ort::init().with_name("test").build().unwrap()
});

/// `y = relu(x)` and `twice = ids + ids`.
fn file() -> Vec<u8> {
    let graph = Graph::default().input("x", FLOAT, &["batch", "2"]).input("ids", INT64, &["length"]);
    let graph = graph.output("y", FLOAT).output("twice", INT64).nodes(&["y = Relu x", "twice = Add ids ids"]);
    graph.described_file("a test", ("classes", "cat,dog"))
}

fn session() -> Session {
    Session::builder(&ENVIRONMENT).unwrap().commit_from_memory(&file()).unwrap()
}

fn arguments() -> (Tensor<f32>, Tensor<i64>) {
    LazyLock::force(&ENVIRONMENT);
    (Tensor::from_array(([1, 2], vec![-1.0, 2.0])).unwrap(), Tensor::from_array(([2], vec![-3, 4])).unwrap())
}

fn check(outputs: &SessionOutputs<'_>) {
    assert_eq!(outputs["y"].try_extract_tensor::<f32>().unwrap().1, [0.0, 2.0]);
    assert_eq!(outputs["twice"].try_extract_tensor::<i64>().unwrap().1, [-6, 8]);
}

#[track_caller]
fn assert_fails<T, R>(result: Result<T, ort::Error<R>>, code: ErrorCode, word: &str) {
    let error = result.err().unwrap();
    assert!(error.code() == code && error.message().contains(word), "{error:?}");
}

#[test]
fn a_session_from_a_file_describes_itself() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("modèle.onnx");
    std::fs::write(&path, file()).unwrap();
    let builder = Session::builder(&ENVIRONMENT).unwrap().with_intra_threads(4).unwrap();
    let builder = builder.with_optimization_level(GraphOptimizationLevel::Level3).unwrap();
    let session =
        builder.with_dimension_override("length", 2).unwrap().clone().commit_from_file(&path).unwrap();

    assert_eq!(Vec::from_iter(session.outputs().iter().map(|port| port.name())), ["y", "twice"]);
    let ValueType::Tensor { ty, shape, dimension_symbols } = session.inputs()[0].dtype() else { panic!() };
    assert_eq!((*ty, &shape[..]), (TensorElementType::Float32, &[-1, 2][..]));
    assert_eq!(dimension_symbols[..], ["batch", ""]);
    assert_eq!(session.inputs()[1].dtype().tensor_shape().unwrap()[..], [2]);
    assert!(session.overridable_initializers().is_empty() && ENVIRONMENT.devices().next().is_none());

    let about = session.metadata().unwrap();
    assert_eq!((about.producer().unwrap(), about.version().unwrap()), ("a test".to_owned(), 3));
    assert_eq!(about.custom_keys().unwrap(), ["classes"]);
    assert_eq!([about.custom("classes"), about.custom("other")], [Some("cat,dog".to_owned()), None]);
    assert!(ort::info().starts_with("tensor8"));
}

#[test]
fn one_session_takes_many_shapes() {
    let mut session = session();
    for batch in [1, 5, 0, 1] {
        let x = Vec::from_iter((0..2 * batch).map(|value| value as f32 - 3.0));
        let view = TensorRef::from_array_view(([batch, 2], &x[..])).unwrap();
        let outputs = session.run(inputs!["ids" => arguments().1, "x" => view]).unwrap();
        let (shape, y) = outputs["y"].try_extract_tensor::<f32>().unwrap();
        assert_eq!(
            (&shape[..], y),
            (&[batch as i64, 2][..], &Vec::from_iter(x.iter().map(|x| x.max(0.0)))[..])
        );
    }
}

#[test]
fn every_way_to_run() {
    let (mut session, (x, ids)) = (session(), arguments());
    check(&session.run(inputs![&x, &ids]).unwrap());
    let options = RunOptions::new().unwrap();
    check(
        &pollster::block_on(session.run_async(inputs![x.clone(), ids.clone()], &options).unwrap()).unwrap(),
    );

    let place = |shape: [usize; 2]| Tensor::<f32>::new(&Allocator::default(), shape).unwrap();
    let only_y = |shape| {
        RunOptions::new()
            .unwrap()
            .with_outputs(OutputSelector::no_default().with("y").preallocate("y", place(shape)))
    };
    let options = only_y([1, 2]);
    let outputs = session.run_with_options(inputs![&x, &ids], &options).unwrap();
    assert_eq!((outputs.len(), outputs["y"].try_extract_tensor::<f32>().unwrap().1), (1, &[0.0, 2.0][..]));
    drop(outputs);
    assert_fails(
        session.run_with_options(inputs![&x, &ids], &only_y([2, 2])),
        ErrorCode::InvalidArgument,
        "[2, 2]",
    );

    let mut binding = session.create_binding().unwrap();
    binding.bind_input("x", &x).unwrap();
    binding.bind_input("ids", &ids).unwrap();
    binding.bind_output("y", place([1, 2])).unwrap();
    binding.bind_output_to_device("twice", &MemoryInfo::default()).unwrap();
    (0..2).for_each(|_| check(&session.run_binding(&binding).unwrap()));

    let options = RunOptions::new().unwrap();
    options.terminate().unwrap();
    assert_fails(
        session.run_with_options(inputs![&x, &ids], &options),
        ErrorCode::GenericFailure,
        "cancelled",
    );
}

#[test]
fn tensors_of_any_number_type_clone_and_index() {
    LazyLock::force(&ENVIRONMENT);
    let original = Tensor::from_array(([2, 2], vec![1.0f64, 2.0, 3.0, 4.0])).unwrap();
    let mut copy = original.clone();
    copy[[1, 0]] = 9.0;
    assert_eq!((original[[1, 0]], copy.extract_tensor().1), (3.0, &[1.0, 2.0, 9.0, 4.0][..]));
}

#[test]
fn mistakes_and_gaps_are_errors_of_ort() {
    let (mut session, (x, ids)) = (session(), arguments());
    let invalid = ErrorCode::InvalidArgument;
    assert_fails(session.run(inputs![&x]), invalid, "missing input ids");
    assert_fails(session.run(inputs!["z" => &x, "ids" => &ids]), invalid, "no input \"z\"");
    assert_fails(session.run(inputs![&ids, &ids]), invalid, "got i64 [2] for input x");
    assert_fails(
        session.run(inputs![&x, Tensor::from_array(([1], vec![1i64 << 40])).unwrap()]),
        invalid,
        "i32",
    );

    let (builder, missing) = (|| Session::builder(&ENVIRONMENT).unwrap(), ErrorCode::NotImplemented);
    let odd = Graph::default().input("x", FLOAT, &[]).output("y", FLOAT).nodes(&["y = Frobnicate x"]);
    assert_fails(builder().commit_from_memory(&odd.file(17)), missing, "Frobnicate");
    assert_fails(builder().commit_from_memory(b"<html>"), ErrorCode::InvalidGraph, "web page");
    assert_fails(builder().commit_from_memory(b"\x14\0\0\0ORTM"), missing, ".ort");
    assert_fails(builder().with_profiling("profile"), missing, "profiling");
    assert_fails(builder().with_initializer("x", x.into_dyn()), missing, "");
    assert_fails(Tensor::from_string_array(([1], &["text"][..])), missing, "String");
    let cuda = MemoryInfo::new(AllocationDevice::CUDA, 0, AllocatorType::Device, MemoryType::Default);
    assert_fails(cuda, missing, "Cuda");
}
