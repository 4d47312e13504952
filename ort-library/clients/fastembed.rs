//! A program on fastembed that knows nothing of tensor8. Its argument is a folder with MiniLM.

use fastembed::{Pooling, TextEmbedding, TokenizerFiles, UserDefinedEmbeddingModel};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::path::PathBuf::from(std::env::args().nth(1).expect("a folder"));
    let read = |name: &str| std::fs::read(folder.join(name));
    let files = TokenizerFiles {
        tokenizer_file: read("tokenizer.json")?,
        config_file: read("config.json")?,
        special_tokens_map_file: read("special_tokens_map.json")?,
        tokenizer_config_file: read("tokenizer_config.json")?,
    };
    let model = UserDefinedEmbeddingModel::new(read("model.onnx")?, files).with_pooling(Pooling::Cls);
    let embeddings =
        TextEmbedding::try_new_from_user_defined(model, Default::default())?.embed(["hello"], None)?;
    println!("{:?}", &embeddings[0][..8]);
    Ok(())
}
