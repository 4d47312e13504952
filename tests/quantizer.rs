//! The quantizer. `xtask/onnx/quantizer.py` also holds its files to ONNX's checker and to ONNX Runtime.

use std::path::PathBuf;

use fastrand::Rng;
use tensor8::{
    Result, Tensor,
    onnx::{Model, QuantizeReport, Quantizer, Ranges, Scheme},
};

use crate::support::{
    assert_error, device,
    onnx_file::{FLOAT, Graph, int, ints, real},
    tensor,
};

fn noise(seed: u64, count: usize) -> Vec<f32> {
    let mut rng = Rng::with_seed(seed);
    (0..count).map(|_| rng.f32() - 0.5).collect()
}

/// A residual block and a classifier, in opset 9.
fn network() -> Vec<u8> {
    let constants: [(&str, &[i64]); 6] = [
        ("w1", &[16, 3, 3, 3]),
        ("w2", &[16, 16, 1, 1]),
        ("w3", &[10, 16]),
        ("b1", &[16]),
        ("b3", &[10]),
        ("mean", &[16]),
    ];
    let graph = Graph::default().input("x", FLOAT, &["1", "3", "8", "8"]).output("y", FLOAT);
    let graph = constants.into_iter().zip(0..).fold(graph, |graph, ((name, shape), seed)| {
        graph.constant(name, FLOAT, shape, &noise(seed, shape.iter().product::<i64>() as usize))
    });
    (graph.constant("variance", FLOAT, &[16], &[0.25f32; 16]).nodes(&["c1 = Conv x w1"]))
        .nodes(&["n = BatchNormalization c1 variance b1 mean variance"])
        .node("r = Clip n", &[real("min", 0.0), real("max", 6.0)])
        .nodes(&["c2 = Conv r w2 b1", "sum = Add c2 r", "pooled = GlobalAveragePool sum"])
        .node("row = Squeeze pooled", &[ints("axes", &[2, 3])])
        .node("y = Gemm row w3 b3", &[int("transB", 1)])
        .file(9)
}

fn sample(index: usize) -> Result<Vec<(String, Tensor)>> {
    Ok(vec![("x".to_owned(), tensor(device(), &noise(100 + index as u64, 192), [1, 3, 8, 8]))])
}

struct Files {
    _folder: tempfile::TempDir,
    float: PathBuf,
    quantized: PathBuf,
}

impl Files {
    fn new(model: Vec<u8>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [float, quantized] = ["float.onnx", "quantized.onnx"].map(|name| folder.path().join(name));
        std::fs::write(&float, model).unwrap();
        Self { _folder: folder, float, quantized }
    }

    fn quantizer(&self) -> Quantizer {
        Quantizer::load(device(), &self.float).unwrap()
    }

    fn write(&self, quantizer: Quantizer) -> QuantizeReport {
        quantizer.write(&self.quantized, 4, sample).unwrap()
    }

    /// The relative error of the quantized model's output, over the samples.
    fn error(&self) -> f64 {
        let [exact, rounded] = [&self.float, &self.quantized].map(|path| {
            let model = Model::load(device(), path).unwrap();
            let run =
                |index| model.run([("x", &sample(index).unwrap()[0].1)]).unwrap()[0].to_vec::<f32>().unwrap();
            Vec::from_iter((0..4).flat_map(run).map(f64::from))
        });
        let errors: f64 = exact.iter().zip(rounded).map(|(a, b)| (a - b).powi(2)).sum();
        (errors / exact.iter().map(|a| a * a).sum::<f64>()).sqrt()
    }
}

#[test]
fn every_scheme_stays_close_and_reports_its_error() {
    let files = Files::new(network());
    let cases = [
        (Scheme::StaticInt8, Ranges::MinMax, 3, 0.02),
        (Scheme::StaticInt8, Ranges::Percentile(99.9), 3, 0.02),
        (Scheme::StaticInt8, Ranges::LeastSquares, 3, 0.02),
        (Scheme::DynamicInt8, Ranges::MinMax, 3, 0.02),
        (Scheme::Weights4Bit, Ranges::MinMax, 1, 0.15),
    ];
    for (scheme, ranges, layers, most) in cases {
        let (report, error) = (files.write(files.quantizer().scheme(scheme).ranges(ranges)), files.error());
        assert!(error > 0.0 && error < most, "{scheme:?} {ranges:?}: {error}");
        assert!((report.outputs[0].relative / error - 1.0).abs() < 0.01, "{report} against {error}");
        assert_eq!((report.quantized_layers, report.layers.len()), (layers, layers));
        assert!(report.layers.is_sorted_by(|a, b| a.relative >= b.relative && b.relative > 0.0), "{report}");
        assert_eq!(report.quantized_bytes, files.quantized.metadata().unwrap().len());
    }
}

#[test]
fn the_layers_of_a_static_model_run_on_bytes() {
    let files = Files::new(network());
    let inputs = |quantizer| {
        files.write(quantizer);
        let profile = Model::load(device(), &files.quantized)
            .unwrap()
            .profile([("x", &sample(0).unwrap()[0].1)])
            .unwrap();
        let is_layer = |kernel: &str| kernel.starts_with("conv_") || kernel.starts_with("matmul_");
        let layers = profile.dispatches().iter().filter(|dispatch| is_layer(&dispatch.kernel));
        Vec::from_iter(layers.map(|dispatch| dispatch.shapes.split('[').next().unwrap().to_owned()))
    };
    assert_eq!(inputs(files.quantizer()), ["i8", "i8", "i8"]);
    assert_eq!(inputs(files.quantizer().keep_float("c1")), ["f32", "i8", "i8"]);
}

#[test]
fn bad_input_is_named_and_leaves_the_output_as_it_was() {
    let files = Files::new(network());
    files.write(files.quantizer());
    let before = std::fs::read(&files.quantized).unwrap();
    let with_third = |x: Tensor| {
        files.quantizer().write(&files.quantized, 4, |index| {
            if index == 2 { Ok(vec![("x".into(), x.clone())]) } else { sample(index) }
        })
    };
    assert_error(
        with_third(tensor(device(), &[f32::NAN; 192], [1, 3, 8, 8])),
        "Quantizer::write",
        &["sample 2", "NaN"],
    );
    assert_error(with_third(tensor(device(), &[0f32; 3], [3])), "Quantizer::write", &["sample 2", "[3]"]);
    let write = |quantizer: Quantizer, count| quantizer.write(&files.quantized, count, sample);
    assert_error(write(files.quantizer(), 0), "Quantizer::write", &["at least one sample"]);
    assert_error(write(files.quantizer().keep_float("c9"), 1), "Quantizer::write", &["no node \"c9\""]);
    assert_error(write(files.quantizer().ranges(Ranges::Percentile(0.99)), 1), "Quantizer::write", &["0.99"]);
    assert_error(
        Quantizer::load(device(), &files.quantized),
        "Quantizer::load",
        &["quantized.onnx", "quantized already"],
    );
    assert_eq!(std::fs::read(&files.quantized).unwrap(), before);
}
