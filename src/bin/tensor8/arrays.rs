//! The arrays that the command line names: .npy files, .npz archives and literals.

use std::{
    fs::File,
    io::BufReader,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::Value as Json;
use tensor8::{
    Device, Tensor, f16,
    onnx::{ElementType, Model, Port},
};

use crate::npy::{Array, Values};

#[derive(Clone)]
pub enum Source {
    /// A name, and a .npy file or a literal.
    Named(String, PathBuf),
    /// An .npz file, whose arrays have their own names.
    Archive(PathBuf),
}

impl Source {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text.split_once('=') {
            // A folder's name may hold `=` too.
            _ if text.ends_with(".npz") && (!text.contains('=') || Path::new(text).exists()) => {
                Ok(Self::Archive(text.into()))
            }
            Some((name, value)) if !value.is_empty() => Ok(Self::Named(name.to_owned(), value.into())),
            _ => Err("expected NAME=FILE.npy, NAME=LITERAL or FILE.npz".to_owned()),
        }
    }

    /// Gives `take` each array with its name. A literal gets the type of the port of its name. `side` is what errors
    /// call the ports.
    pub fn read(
        &self,
        ports: &[Port],
        side: &str,
        mut take: impl FnMut(&str, Array) -> Result<()>,
    ) -> Result<()> {
        let port = |name: &str| ports.iter().find(|port| port.name == name);
        let mut give = |name: &str, origin: &Path, array: Result<Array>| {
            let place = format!(
                "{} for {side} {}",
                origin.display(),
                port(name).map_or(name.to_owned(), Port::to_string)
            );
            take(name, array.with_context(|| format!("cannot read {place}"))?)
                .with_context(|| format!("cannot use {place}"))
        };
        match self {
            Self::Named(name, value) => {
                let json = value
                    .to_str()
                    .filter(|_| !value.exists())
                    .and_then(|text| serde_json::from_str(text).ok());
                let array = match json {
                    Some(json) => {
                        literal(&json, port(name).map_or(ElementType::F32, |port| port.element_type))
                    }
                    None => Array::read(value),
                };
                give(name, value, array)
            }
            Self::Archive(path) => {
                let open = || anyhow::Ok(zip::ZipArchive::new(BufReader::new(File::open(path)?))?);
                let unreadable = || format!("cannot read {}", path.display());
                let mut archive = open().with_context(unreadable)?;
                (0..archive.len()).try_for_each(|index| {
                    let entry = archive.by_index(index).with_context(unreadable)?;
                    let (name, bytes) = (entry.name().to_owned(), entry.size());
                    give(
                        name.strip_suffix(".npy").unwrap_or(&name),
                        path,
                        Array::parse(BufReader::new(entry), bytes),
                    )
                })
            }
        }
    }
}

/// Uploads the arrays as inputs of the model. A name that the model lacks is left for its run to refuse.
pub fn upload(sources: &[Source], device: &Device, model: &Model) -> Result<Vec<(String, Tensor)>> {
    let mut inputs = Vec::new();
    for source in sources {
        source.read(model.inputs(), "input", |name, array| {
            let fits = model.inputs().iter().all(|port| port.name != name || port.element_type == array.ty());
            ensure!(fits, "it holds {} {:?}", array.ty(), array.shape);
            inputs.push((name.to_owned(), array.upload(device, model, name)?));
            Ok(())
        })?;
    }
    Ok(inputs)
}

/// A number, a boolean, or nested lists of them.
fn literal(json: &Json, ty: ElementType) -> Result<Array> {
    let (mut shape, mut items) = (Vec::new(), vec![json]);
    while let Some(length) = items.first().and_then(|item| item.as_array()).map(Vec::len) {
        let rows = items.iter().map(|item| item.as_array().filter(|row| row.len() == length));
        items = rows
            .collect::<Option<Vec<_>>>()
            .context("its rows differ in length")?
            .into_iter()
            .flatten()
            .collect();
        shape.push(length);
    }
    fn each<T>(items: &[&Json], convert: impl Fn(&Json) -> Option<T>) -> Result<Vec<T>> {
        items
            .iter()
            .map(|item| convert(item).with_context(|| format!("{item} is no value of that type")))
            .collect()
    }
    fn integer<T: TryFrom<i64>>(item: &Json) -> Option<T> {
        item.as_i64()?.try_into().ok()
    }
    let values = match ty {
        ElementType::F32 => {
            Values::F32(each(&items, |item| Some(item.as_f64()? as f32).filter(|x| x.is_finite()))?)
        }
        ElementType::F16 => {
            Values::F16(each(&items, |item| Some(f16::from_f64(item.as_f64()?)).filter(|x| x.is_finite()))?)
        }
        ElementType::I8 => Values::I8(each(&items, integer)?),
        ElementType::U8 => Values::U8(each(&items, integer)?),
        ElementType::I32 => Values::I32(each(&items, integer)?),
        ElementType::I64 => Values::I64(each(&items, integer)?),
        ElementType::Bool => Values::Bool(each(&items, Json::as_bool)?),
        other => bail!("{other} has no literal"),
    };
    Ok(Array { shape, values })
}
