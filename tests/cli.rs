//! The `tensor8` command.

use std::{fs, io::Write as _, path::Path, process::Command};

use crate::support::onnx_file::{FLOAT, Graph, INT64};

/// The exit status, and all that was printed.
fn tensor8(folder: &Path, arguments: &str) -> (i32, String) {
    // Cargo says where the command is. A copy of this binary on another machine expects it alongside.
    let built = Path::new(env!("CARGO_BIN_EXE_tensor8"));
    let program = if built.exists() {
        built.to_owned()
    } else {
        std::env::current_exe().unwrap().with_file_name("tensor8")
    };
    let output = Command::new(program)
        .args(arguments.split(' '))
        .current_dir(folder)
        .env("TENSOR8_CACHE", "off")
        // The validation layer would print among the results.
        .env_remove("VK_INSTANCE_LAYERS")
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned(),
    )
}

#[track_caller]
fn assert_says(folder: &Path, arguments: &str, status: i32, words: &[&str]) {
    let (code, text) = tensor8(folder, arguments);
    assert!(
        code == status && words.iter().all(|word| text.contains(word)),
        "{arguments} gave {code}: {text}"
    );
}

fn npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!(
        "{:<117}\n",
        format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}")
    );
    [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), data].concat()
}

/// A model that returns its inputs, and files for them.
fn workplace() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let graph = Graph::default()
        .input("x", FLOAT, &["rows", "3"])
        .input("n", INT64, &[])
        .output("y", FLOAT)
        .output("n", INT64);
    let columns: Vec<u8> = [1.0f32, 4.0, 2.0, 5.0, 3.0, 6.0].into_iter().flat_map(f32::to_be_bytes).collect();
    let files = [
        ("model.onnx", graph.clone().nodes(&["y = Identity x"]).file(17)),
        ("odd.onnx", graph.nodes(&["y = Frobnicate x"]).file(17)),
        ("x.npy", npy(">f4", "True", "(2, 3)", &columns)),
        ("empty.npy", npy("<f4", "False", "(0, 3)", &[])),
        ("tall.npy", npy("<f4", "False", "(3, 2)", &columns)),
        ("double.npy", npy("<f8", "False", "(1, 3)", &columns)),
        ("short.npy", npy("<f4", "False", "(99999999999, 3)", &columns)),
        ("vast.npy", npy("<f4", "False", "(99999999999, 99999999999)", &columns)),
        ("nested.npy", npy("<f4", "False", &"(".repeat(60), &columns)),
        ("cut.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec()),
        ("n.npy", npy("<i8", "False", "()", &(-7i64).to_le_bytes())),
    ];
    files.into_iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    folder
}

#[test]
fn run_reads_arrays_as_numpy_saves_them() {
    let folder = workplace();
    let output = |index: usize| {
        npyz::NpyFile::new(fs::File::open(folder.path().join(format!("out/new/output_{index}.npy"))).unwrap())
            .unwrap()
    };
    assert_says(
        folder.path(),
        "run model.onnx --input n=n.npy x=x.npy --output-dir out/new",
        0,
        &["output_0.npy"],
    );
    assert_eq!(
        (output(0).shape(), output(0).into_vec::<f32>().unwrap()),
        (&[2, 3][..], vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0])
    );
    assert_eq!((output(1).shape().len(), output(1).into_vec::<i64>().unwrap()), (0, vec![-7]));
    assert_says(
        folder.path(),
        "run model.onnx --input n=n.npy --input x=empty.npy --output-dir out/new",
        0,
        &[],
    );
    assert_eq!(output(0).shape(), [0, 3]);
}

#[test]
fn failures_name_what_was_expected() {
    let folder = workplace();
    for file in [
        "tall.npy",
        "double.npy",
        "n.npy",
        "short.npy",
        "vast.npy",
        "nested.npy",
        "cut.npy",
        "model.onnx",
        "absent.npy",
    ] {
        assert_says(
            folder.path(),
            &format!("run model.onnx -i n=n.npy x={file} -o out"),
            1,
            &["x: f32 [rows, 3]"],
        );
    }
    assert_says(folder.path(), "run model.onnx -i x=x.npy -o out", 1, &["missing input n: i64 []"]);
    assert_says(folder.path(), "run model.onnx -i x.npy -o out", 2, &["NAME=FILE.npy"]);
    assert_says(folder.path(), "bench model.onnx --dim rows=many", 2, &["many"]);
    assert_says(folder.path(), "bench model.onnx --dim columns=2", 1, &["\"columns\"", "\"rows\""]);
    assert!(!folder.path().join("out").exists());
}

#[test]
fn info_and_bench() {
    let (folder, adapter) = (workplace(), crate::support::device().adapter_name());
    assert_says(folder.path(), "--help", 0, &["info", "run", "bench"]);
    assert_says(
        folder.path(),
        "info model.onnx",
        0,
        &[adapter, " path", "x: f32 [rows, 3]", "unsupported:\n  none"],
    );
    assert_says(folder.path(), "info odd.onnx", 0, &["operator Frobnicate"]);
    assert_says(
        folder.path(),
        "bench model.onnx --dim rows=5 --profile",
        0,
        &["x [5, 3]", "start-up", "latency", "output on the host", "TOP/s"],
    );
}

fn npz(folder: &Path, name: &str, entries: &[(&str, &str)]) {
    let mut archive = zip::ZipWriter::new(fs::File::create(folder.join(name)).unwrap());
    for (entry, file) in entries {
        archive.start_file(*entry, zip::write::FileOptions::default()).unwrap();
        archive.write_all(&fs::read(folder.join(file)).unwrap()).unwrap();
    }
    archive.finish().unwrap();
}

#[test]
fn run_takes_archives_and_literals_and_compares_with_references() {
    let workplace = workplace();
    let folder = workplace.path();
    npz(folder, "in.npz", &[("x.npy", "x.npy"), ("n.npy", "n.npy")]);
    npz(folder, "out.npz", &[("y.npy", "x.npy"), ("n.npy", "n.npy")]);
    npz(folder, "none.npz", &[]);
    let cases: [(&str, i32, &[&str]); 11] = [
        ("-i in.npz --expect y=[[1,2,3],[4,5,6]] n=-7", 0, &["y matches", "n matches"]),
        ("-i x=[[1,2,3],[4,5,6.001]] n=-7 --expect out.npz", 0, &["y matches: largest error 9.999e-4"]),
        (
            "-i x=[[1,2,3],[4,5,6.5]] n=-7 --expect out.npz",
            1,
            &["y DIFFERS", "5.000e-1", "1 of 6", "n matches"],
        ),
        ("-i x=[[1,2,3],[4,5,6.5]] n=-7 --expect out.npz --atol 0.6", 0, &["y matches"]),
        ("-i x=x.npy n=100000 --expect n=100001", 1, &["n DIFFERS"]),
        ("-i in.npz --expect y=[1,2,3,4,5,6]", 1, &["f32 [2, 3]", "f32 [6]"]),
        ("-i in.npz --expect in.npz", 1, &["output x", "[\"y\", \"n\"]"]),
        ("-i in.npz --expect none.npz", 1, &["no array"]),
        ("-i x=[[1,2,3],[4]] n=1 -o out", 1, &["rows differ", "x: f32 [rows, 3]"]),
        ("-i x=x.npy n=1.5 -o out", 1, &["1.5 is no value", "n: i64 []"]),
        ("-i in.npz", 2, &["--output-dir"]),
    ];
    for (arguments, status, words) in cases {
        assert_says(folder, &format!("run model.onnx {arguments}"), status, words);
    }
}

#[test]
fn named_outputs_stay_in_their_folder_and_apart() {
    let workplace = workplace();
    let folder = workplace.path();
    let graph = Graph::default().input("x", FLOAT, &[]).output("../y", FLOAT).nodes(&["../y = Neg x"]);
    fs::write(folder.join("one.onnx"), graph.file(17)).unwrap();
    fs::write(folder.join("two.onnx"), graph.output("..:y", FLOAT).nodes(&["..:y = Abs x"]).file(17))
        .unwrap();
    assert_says(folder, "run one.onnx -i x=2 -o out --named", 0, &[".._y.npy"]);
    assert_says(folder, "run one.onnx -i x=2 --expect ../y=out/.._y.npy", 0, &["matches"]);
    assert_says(folder, "run two.onnx -i x=2 -o out --named", 1, &["both be written"]);
}

#[test]
fn a_python_2_header_is_read() {
    let workplace = workplace();
    let data = bytemuck::cast_slice(&[1f32, 2.0, 3.0]);
    fs::write(workplace.path().join("old.npy"), npy("<f4", "False", "(1L, 3L)", data)).unwrap();
    assert_says(workplace.path(), "run model.onnx -i x=old.npy n=0 --expect y=[[1,2,3]]", 0, &["y matches"]);
}

#[test]
fn info_gives_a_verdict_and_json() {
    let workplace = workplace();
    let folder = workplace.path();
    assert_says(folder, "info model.onnx", 0, &["supports every operator"]);
    assert_says(folder, "info odd.onnx", 0, &["will not run"]);
    let (_, text) = tensor8(folder, "info odd.onnx --json");
    // A driver may print to stderr, which follows the object.
    let json: serde_json::Value =
        serde_json::Deserializer::from_str(&text).into_iter().next().unwrap().unwrap();
    assert_eq!(json["model"]["supported"], false);
    assert_eq!(json["model"]["unsupported"][0], "operator Frobnicate");
    assert_eq!(
        json["model"]["inputs"][0],
        serde_json::json!({ "name": "x", "type": "f32", "shape": ["rows", 3] })
    );
}

#[test]
fn bench_takes_shapes_files_and_a_number_of_runs() {
    let workplace = workplace();
    let folder = workplace.path();
    assert_says(folder, "bench model.onnx --shape x=7x3 --runs 2", 0, &["x [7, 3]", "latency"]);
    assert_says(folder, "bench model.onnx --input x=x.npy --runs 1", 0, &["x [2, 3]", "latency"]);
    assert_says(folder, "bench model.onnx --shape z=7x3", 1, &["no input \"z\""]);
    assert_says(folder, "bench model.onnx --runs 0", 2, &["--runs"]);
}

#[test]
fn quantize_writes_a_model_or_names_the_bad_sample() {
    let folder = workplace();
    let at = |name: &str| folder.path().join(name);
    let graph = Graph::default().input("x", FLOAT, &["1", "3"]).output("y", FLOAT);
    fs::write(
        at("float.onnx"),
        graph.constant("w", FLOAT, &[3, 1], &[0.5f32, -1.0, 2.0]).nodes(&["y = MatMul x w"]).file(17),
    )
    .unwrap();
    fs::create_dir(at("samples")).unwrap();
    let says = |status, words: &[&str]| {
        assert_says(
            folder.path(),
            "quantize float.onnx --calibration samples --output int8.onnx",
            status,
            words,
        )
    };
    let sample = |name: &str, descr: &str, shape: &str, values: &[f32]| {
        fs::write(at("samples").join(name), npy(descr, "False", shape, bytemuck::cast_slice(values)))
            .unwrap();
    };
    says(1, &["samples", "empty"]);
    sample("a.npy", "<f4", "(1, 3)", &[1.0, 2.0, 3.0]);
    let bad =
        [("<f4", "(1, 3)", f32::NAN, "NaN"), ("<f4", "(3, 1)", 0.0, "[3, 1]"), ("<i4", "(1, 3)", 0.0, "i32")];
    for (descr, shape, value, cause) in bad {
        sample("b.npy", descr, shape, &[value; 3]);
        says(1, &["b.npy", cause]);
        assert!(!at("int8.onnx").exists());
    }
    sample("b.npy", "<f4", "(1, 3)", &[-1.0, 0.0, 1.0]);
    says(0, &["Wrote int8.onnx", "Outputs moved by", "Layers that lose most"]);
    assert_says(
        folder.path(),
        "quantize int8.onnx --dynamic --output again.onnx",
        1,
        &["int8.onnx", "quantized already"],
    );
    assert_says(folder.path(), "quantize float.onnx --four-bit --output float.onnx", 1, &["would replace"]);
}
