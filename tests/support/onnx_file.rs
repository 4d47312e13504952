//! Writes small ONNX files, field by field.

use prost::encoding::{bytes, float, int64};

pub const FLOAT: i64 = 1;
pub const UINT8: i64 = 2;
pub const INT8: i64 = 3;
pub const INT32: i64 = 6;
pub const INT64: i64 = 7;
pub const BOOL: i64 = 9;
pub const FLOAT16: i64 = 10;
pub const DOUBLE: i64 = 11;

#[derive(Clone, Default)]
pub struct Message(Vec<u8>);

impl Message {
    fn int(mut self, tag: u32, value: i64) -> Self {
        int64::encode(tag, &value, &mut self.0);
        self
    }

    fn bytes(mut self, tag: u32, value: impl AsRef<[u8]>) -> Self {
        bytes::encode(tag, &value.as_ref().to_vec(), &mut self.0);
        self
    }

    fn ints(self, tag: u32, values: &[i64]) -> Self {
        values.iter().fold(self, |message, &value| message.int(tag, value))
    }
}

pub fn int(name: &str, value: i64) -> Message {
    Message::default().bytes(1, name).int(3, value).int(20, 2)
}

pub fn ints(name: &str, values: &[i64]) -> Message {
    Message::default().bytes(1, name).ints(8, values).int(20, 7)
}

pub fn real(name: &str, value: f32) -> Message {
    let mut message = Message::default().bytes(1, name).int(20, 1);
    float::encode(2, &value, &mut message.0);
    message
}

pub fn text(name: &str, value: &str) -> Message {
    Message::default().bytes(1, name).bytes(4, value).int(20, 3)
}

fn external_tensor(name: &str, shape: &[i64], entries: &[(&str, &str)]) -> Message {
    let tensor = Message::default().ints(1, shape).int(2, FLOAT).bytes(8, name).int(14, 1);
    entries.iter().fold(tensor, |tensor, (key, value)| {
        tensor.bytes(13, Message::default().bytes(1, key).bytes(2, value).0)
    })
}

/// An attribute of one float, which is in the file at `location`.
pub fn external_value(name: &str, location: &str) -> Message {
    Message::default()
        .bytes(1, name)
        .bytes(5, external_tensor("", &[1], &[("location", location)]).0)
        .int(20, 4)
}

pub fn subgraph(name: &str, graph: &Graph) -> Message {
    Message::default().bytes(1, name).bytes(6, &graph.0.0).int(20, 5)
}

#[derive(Clone, Default)]
pub struct Graph(Message);

impl Graph {
    /// A size that is no number is symbolic.
    fn port(self, tag: u32, name: &str, ty: i64, shape: &[&str]) -> Self {
        let dim = |size: &str| {
            size.parse()
                .map_or_else(|_| Message::default().bytes(2, size), |size| Message::default().int(1, size))
        };
        let shape = shape.iter().fold(Message::default(), |shape, size| shape.bytes(1, dim(size).0));
        let kind = Message::default().bytes(1, Message::default().int(1, ty).bytes(2, shape.0).0);
        Self(self.0.bytes(tag, Message::default().bytes(1, name).bytes(2, kind.0).0))
    }

    pub fn input(self, name: &str, ty: i64, shape: &[&str]) -> Self {
        self.port(11, name, ty, shape)
    }

    /// An input of any shape.
    pub fn open_input(self, name: &str, ty: i64) -> Self {
        let kind = Message::default().bytes(1, Message::default().int(1, ty).0);
        Self(self.0.bytes(11, Message::default().bytes(1, name).bytes(2, kind.0).0))
    }

    pub fn output(self, name: &str, ty: i64) -> Self {
        self.port(12, name, ty, &[])
    }

    pub fn constant<T: bytemuck::Pod>(self, name: &str, ty: i64, shape: &[i64], values: &[T]) -> Self {
        Self(
            self.0.bytes(
                5,
                Message::default()
                    .ints(1, shape)
                    .int(2, ty)
                    .bytes(8, name)
                    .bytes(9, bytemuck::cast_slice(values))
                    .0,
            ),
        )
    }

    pub fn scalar(self, name: &str, value: f32) -> Self {
        self.constant(name, FLOAT, &[], &[value])
    }

    /// A constant of floats, from the row-major positions and the values of those that are not zero.
    pub fn sparse(self, name: &str, shape: &[i64], entries: &[(i64, f32)]) -> Self {
        let (positions, values): (Vec<i64>, Vec<f32>) = entries.iter().copied().unzip();
        let list = |ty: i64, bytes: &[u8]| {
            Message::default().int(1, entries.len() as i64).int(2, ty).bytes(8, name).bytes(9, bytes).0
        };
        let sparse = Message::default()
            .bytes(1, list(FLOAT, bytemuck::cast_slice(&values)))
            .bytes(2, list(INT64, bytemuck::cast_slice(&positions)));
        Self(self.0.bytes(15, sparse.ints(3, shape).0))
    }

    pub fn external(self, name: &str, shape: &[i64], entries: &[(&str, &str)]) -> Self {
        Self(self.0.bytes(5, external_tensor(name, shape, entries).0))
    }

    /// `line` is `output,.. = domain.Operator input input ..`.
    pub fn node(self, line: &str, attributes: &[Message]) -> Self {
        let [output, "=", operator, inputs @ ..] = &line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
        let node = inputs.iter().fold(Message::default(), |node, input| node.bytes(1, input));
        let node = output.split(',').fold(node, |node, output| node.bytes(2, output));
        let node = attributes
            .iter()
            .fold(node.bytes(4, operator).bytes(7, domain), |node, attribute| node.bytes(5, &attribute.0));
        Self(self.0.bytes(1, node.0))
    }

    pub fn nodes(self, lines: &[&str]) -> Self {
        lines.iter().fold(self, |graph, line| graph.node(line, &[]))
    }

    #[cfg(feature = "ort")]
    /// A file that names its producer, and has one custom property.
    pub fn described_file(&self, producer: &str, (key, value): (&str, &str)) -> Vec<u8> {
        Message(self.file(17))
            .bytes(2, producer)
            .int(5, 3)
            .bytes(14, Message::default().bytes(1, key).bytes(2, value).0)
            .0
    }

    /// A file with a function of the domain `local` from `a` to `b`. `body` holds its one node.
    pub fn file_with_function(&self, name: &str, body: &Self) -> Vec<u8> {
        // The node is field 1 of a graph, and field 7 of a function.
        let node = Message([&[7 << 3 | 2], &body.0.0[1..]].concat());
        Message(self.file(21))
            .bytes(25, node.bytes(1, name).bytes(4, "a").bytes(5, "b").bytes(10, "local").0)
            .0
    }

    pub fn file(&self, opset: i64) -> Vec<u8> {
        Message::default().bytes(7, &self.0.0).bytes(8, Message::default().int(2, opset).0).0
    }
}
