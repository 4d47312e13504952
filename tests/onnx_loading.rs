//! Files as exporters and model hubs leave them: odd attributes, large constants, functions and external data.

use tensor8::onnx::Model;

use crate::support::{
    Host, assert_close, assert_error, device,
    onnx_file::{BOOL, DOUBLE, FLOAT, Graph, INT64, external_value, int, ints, text},
    onnx_unary::{floats, from_to, output, values},
    tensor,
};

#[test]
fn what_exporters_write_is_taken() {
    let window = [text("auto_pad", "SAME_UPPER"), ints("pads", &[0, 1]), ints("kernel_shape", &[2])];
    let cases: [(Graph, &[f64]); 9] = [
        (
            floats()
                .constant("w", FLOAT, &[1, 1, 2], &[1f32; 2])
                .node("y = Conv x w", &[text("auto_pad", "")]),
            &[3.0, 5.0],
        ),
        (floats().node("y = MaxPool x", &window), &[2.0, 3.0, 3.0]),
        (
            floats()
                .constant::<f32>("none", FLOAT, &[0, 0], &[])
                .node("y = Concat none x", &[int("axis", 1)]),
            &[1.0, 2.0, 3.0],
        ),
        (floats().nodes(&["y = Dropout x"]), &[1.0, 2.0, 3.0]),
        (floats().scalar("c", 3.0).nodes(&["y = Mean x c"]), &[2.0, 2.5, 3.0]),
        (
            floats()
                .constant("complex", 14, &[1], &[0u64])
                .nodes(&["unused = StringNormalizer x", "y = Neg x"]),
            &[-1.0, -2.0, -3.0],
        ),
        (from_to(FLOAT, 0).nodes(&["y = Neg x"]), &[-1.0, -2.0, -3.0]),
        (floats().sparse("c", &[3], &[(1, 5.0)]).nodes(&["y = Add x c"]), &[1.0, 7.0, 3.0]),
        (
            (floats().constant("c", DOUBLE, &[], &[0.5f64]).nodes(&["m = Mul d c"]))
                .node("d = Cast x", &[int("to", DOUBLE)])
                .node("y = Cast m", &[int("to", FLOAT)]),
            &[0.5, 1.0, 1.5],
        ),
    ];
    for (index, (graph, expected)) in cases.into_iter().enumerate() {
        assert_eq!(values(graph, 21, &[1f32, 2.0, 3.0], &[1, 1, 3]), expected, "case {index}");
    }
    let squeezed = output(floats().node("y = Squeeze x", &[ints("axes", &[])]), 11, &[1f32, 2.0], &[1, 2, 1]);
    assert_eq!(squeezed.unwrap().shape(), [2]);
}

#[test]
fn large_constants_and_windows_run() {
    let count = (1 << 22) + 1;
    let graph = floats().constant(
        "mask",
        BOOL,
        &[count as i64],
        &Vec::from_iter((0..count).map(|index| index as u8 % 2)),
    );
    let graph = graph.scalar("zero", 0.0).nodes(&["w = Where mask x zero", "y = ReduceSum w"]);
    assert_eq!(values(graph, 21, &[1f32], &[]), [f64::from(1 << 21)]);
    let range =
        from_to(INT64, INT64).constant("start", INT64, &[], &[0i64]).constant("step", INT64, &[], &[1i64]);
    assert_eq!(
        values(range.nodes(&["r = Range start x step", "y = ReduceMax r"]), 21, &[5_000_000], &[]),
        [4_999_999.0]
    );
    for operator in ["AveragePool", "MaxPool"] {
        let graph = floats().node(&format!("y = {operator} x"), &[ints("kernel_shape", &[200, 200])]);
        assert_close(&values(graph, 21, &vec![2f32; 40_000], &[1, 1, 200, 200]), &[2.0], |_| 1e-4, operator);
    }
}

#[test]
fn a_local_function_is_inlined_and_may_not_recurse() {
    let file = |line: &str| {
        floats().nodes(&["y = local.Twice x"]).file_with_function("Twice", &Graph::default().nodes(&[line]))
    };
    let model = Model::from_bytes(device(), file("b = Add a a")).unwrap();
    assert_eq!(Host::read(&model.run([("x", &tensor(device(), &[1f32, 2.0], [2]))]).unwrap()[0]), [2.0, 4.0]);
    assert_error(
        Model::from_bytes(device(), file("b = local.Twice a")),
        "Model::from_bytes",
        &["nest over 32"],
    );
}

#[test]
fn an_attribute_may_be_external() {
    let folder = tempfile::tempdir().unwrap();
    let graph = from_to(INT64, FLOAT).node("y = ConstantOfShape x", &[external_value("value", "data")]);
    std::fs::write(folder.path().join("data"), 7f32.to_le_bytes()).unwrap();
    std::fs::write(folder.path().join("model.onnx"), graph.file(21)).unwrap();
    let model = Model::load(device(), folder.path().join("model.onnx")).unwrap();
    assert_eq!(Host::read(&model.run([("x", &tensor(device(), &[2], [1]))]).unwrap()[0]), [7.0, 7.0]);
}

#[cfg(unix)]
#[test]
fn a_model_and_its_data_may_be_links_into_one_folder() {
    let root = tempfile::tempdir().unwrap();
    let graph = floats().external("c", &[1], &[("location", "data")]).nodes(&["y = Add x c"]);
    for (name, bytes) in [("model.onnx", graph.file(21)), ("data", 5f32.to_le_bytes().to_vec())] {
        let [blob, link] = ["blobs", "snapshot"].map(|folder| root.path().join(folder).join(name));
        [&blob, &link].into_iter().for_each(|file| std::fs::create_dir_all(file.parent().unwrap()).unwrap());
        std::fs::write(&blob, bytes).unwrap();
        std::os::unix::fs::symlink(blob, link).unwrap();
    }
    let model = Model::load(device(), root.path().join("snapshot/model.onnx")).unwrap();
    assert_eq!(Host::read(&model.run([("x", &tensor(device(), &[1f32], [1]))]).unwrap()[0]), [6.0]);
}
