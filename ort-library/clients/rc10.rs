//! A program on `ort` 2.0.0-rc.10 that knows nothing of tensor8. Its argument is a folder with MiniLM.

use ort::{session::Session, value::Tensor};

fn main() -> ort::Result<()> {
    let path = std::path::PathBuf::from(std::env::args().nth(1).expect("a folder")).join("model.onnx");
    let mut session = Session::builder()?.with_intra_threads(2)?.commit_from_file(&path)?;
    let row = |values: [i64; 3]| Tensor::from_array(([1, 3], values.to_vec()));
    let inputs = ort::inputs![
        "input_ids" => row([101, 7592, 102])?,
        "attention_mask" => row([1; 3])?,
        "token_type_ids" => row([0; 3])?,
    ];
    let outputs = session.run(inputs)?;
    let (shape, values) = outputs[0].try_extract_tensor::<f32>()?;
    assert_eq!(**shape, [1, 3, 384]);
    println!("{:?}", &values[..8]);

    let profiled =
        Session::builder()?.with_profiling("profile").and_then(|builder| builder.commit_from_file(&path));
    assert!(profiled.is_err(), "tensor8 has no profiler behind this API");
    Ok(())
}
