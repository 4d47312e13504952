//! A session: a model on the device that all sessions share.

use std::{collections::HashMap, path::Path, sync::Mutex};

use ort::sys::ONNXTensorElementDataType as Code;

use super::{
    failure::{Failure, Result},
    value::{Type, Value},
};
use crate::{
    Device,
    lock::lock,
    onnx::{Metadata, Model, Port},
};

pub(super) static DEVICE: Mutex<Option<Device>> = Mutex::new(None);

#[derive(Clone, Default)]
pub(super) struct Options {
    /// Sizes for symbolic axes, by name.
    pub fixed_sizes: HashMap<String, i64>,
}

pub(super) struct Session {
    /// `None` for the session that only copies its input.
    model: Option<(Model, Device)>,
    pub inputs: Vec<(String, Type)>,
    pub outputs: Vec<(String, Type)>,
}

fn device() -> Result<Device> {
    let device = &mut *lock(&DEVICE);
    Ok(device.insert(device.clone().map_or_else(Device::new, Ok)?).clone())
}

/// `ort` clones a tensor by running a built-in `.ort` file of one `Identity`, with the element type written into
/// two of its bytes.
fn is_built_in_copy(file: &[u8]) -> bool {
    let mut blank = file[..file.len().min(4096)].to_vec();
    blank.get_disjoint_mut([544, 604]).into_iter().flatten().for_each(|byte| *byte = 0);
    crc32fast::hash(&blank) == 0x5435_7426
}

impl Session {
    pub fn from_file(path: &Path, options: &Options) -> Result<Self> {
        if path.extension().is_some_and(|extension| extension == "ort") {
            return Err(Failure::unsupported("the .ort format; load the ONNX file"));
        }
        Self::new(|device| Model::load(device, path), options)
    }

    pub fn from_bytes(file: &[u8], options: &Options) -> Result<Self> {
        if is_built_in_copy(file) {
            let port = |name: &str| {
                vec![(name.to_owned(), Type::new(Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, vec![]))]
            };
            return Ok(Self { model: None, inputs: port("input"), outputs: port("output") });
        }
        if file.get(4..8) == Some(b"ORTM") {
            return Err(Failure::unsupported("the .ort format; load the ONNX file"));
        }
        Self::new(|device| Model::from_bytes(device, file), options)
    }

    fn new(load: impl FnOnce(&Device) -> crate::Result<Model>, options: &Options) -> Result<Self> {
        let device = device()?;
        let model = load(&device)?;
        let describe =
            |port: &Port| (port.name.clone(), Type::of(port, |name| options.fixed_sizes.get(name).copied()));
        let [inputs, outputs] =
            [model.inputs(), model.outputs()].map(|ports| ports.iter().map(describe).collect());
        Ok(Self { model: Some((model, device)), inputs, outputs })
    }

    pub fn metadata(&self) -> Metadata {
        self.model.as_ref().map(|(model, _)| model.metadata().clone()).unwrap_or_default()
    }

    /// Waits for the `wanted` outputs.
    pub fn run(&self, inputs: &[(&str, &Value)], wanted: &[&str]) -> Result<Vec<Value>> {
        let Some((model, device)) = &self.model else {
            return wanted
                .iter()
                .map(|_| find(inputs, |(name, _)| name, "input", "input")?.1.duplicate())
                .collect();
        };
        let upload = |&(name, value): &(&str, &Value)| {
            value.upload(device, model, find(model.inputs(), |port| &port.name, "input", name)?)
        };
        let tensors = inputs.iter().map(upload).collect::<Result<Vec<_>>>()?;
        let outputs = model.run(inputs.iter().map(|(name, _)| name).zip(&tensors))?;
        let download = |name: &&str| {
            let port = find(model.outputs(), |port| &port.name, "output", name)?;
            Value::download(outputs.get(name)?, port.element_type)
        };
        // All reads start before the first is waited for, so that they share one round trip to the GPU.
        let reads = wanted.iter().map(download).collect::<Result<Vec<_>>>()?;
        reads.into_iter().map(|wait| wait()).collect()
    }
}

fn find<'a, T>(all: &'a [T], name_of: impl Fn(&T) -> &str, kind: &str, name: &str) -> Result<&'a T> {
    all.iter().find(|one| name_of(one) == name).ok_or_else(|| {
        let names = Vec::from_iter(all.iter().map(&name_of));
        Failure::invalid(format_args!("there is no {kind} {name:?}, only {names:?}"))
    })
}
