//! The `tensor8` command.

use std::{fs, path::Path, process::Command};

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
