//! Changes one field of a model and keeps it well-formed. Changed bytes seldom get past the decoder.

use std::sync::LazyLock;

use fastrand::Rng;
use prost::encoding::{decode_varint, encode_varint};

const NUMBERS: [i64; 20] =
    [0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 17, 33, -1, -2, -5, 1 << 16, (1 << 31) - 1, 1 << 32, i64::MAX, i64::MIN];

static OPERATORS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let table = tensor8::internals::onnx_operators();
    let words = table.split(|c: char| !c.is_ascii_alphanumeric());
    words.filter(|word| word.starts_with(char::is_uppercase)).map(str::to_owned).collect()
});

#[derive(Clone)]
enum Value {
    Number(u64),
    Float([u8; 4]),
    Bytes(Vec<u8>),
    Message(Message),
}

/// Field numbers and their values.
type Message = Vec<(u64, Value)>;

/// Whatever parses as a message is taken for one, unless it is text.
fn parse(mut bytes: &[u8], depth: usize) -> Option<Message> {
    let mut message = Message::new();
    while !bytes.is_empty() {
        let key = decode_varint(&mut bytes).ok().filter(|key| (8..256).contains(key))?;
        let value = match key % 8 {
            0 => Value::Number(decode_varint(&mut bytes).ok()?),
            5 => Value::Float(bytes.split_off(..4)?.try_into().ok()?),
            2 => {
                let length = decode_varint(&mut bytes).ok()?.try_into().ok()?;
                let inner = bytes.split_off(..length)?;
                let nested =
                    (depth < 8 && !inner.iter().all(u8::is_ascii_graphic)).then(|| parse(inner, depth + 1));
                nested.flatten().map_or_else(|| Value::Bytes(inner.to_vec()), Value::Message)
            }
            _ => return None,
        };
        message.push((key / 8, value));
    }
    Some(message)
}

fn write(message: &Message) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (field, value) in message {
        let mut delimited = |inner: &[u8]| {
            [field * 8 + 2, inner.len() as u64]
                .into_iter()
                .for_each(|number| encode_varint(number, &mut bytes));
            bytes.extend(inner);
        };
        match value {
            Value::Bytes(inner) => delimited(inner),
            Value::Message(inner) => delimited(&write(inner)),
            Value::Number(number) => {
                [field * 8, *number].into_iter().for_each(|number| encode_varint(number, &mut bytes))
            }
            Value::Float(float) => {
                encode_varint(field * 8 + 5, &mut bytes);
                bytes.extend(float);
            }
        }
    }
    bytes
}

/// Every field, as the positions that lead to it.
fn places(message: &Message) -> Vec<Vec<usize>> {
    let within = |(index, (_, value)): (usize, &(u64, Value))| {
        let inner = if let Value::Message(inner) = value { places(inner) } else { Vec::new() };
        [Vec::new()].into_iter().chain(inner).map(move |place| [vec![index], place].concat())
    };
    message.iter().enumerate().flat_map(within).collect()
}

fn find<'a>(message: &'a mut Message, place: &[usize]) -> Option<(&'a mut Message, usize)> {
    match *place {
        [index] => Some((message, index)),
        [index, ref rest @ ..] => match &mut message[index].1 {
            Value::Message(inner) => find(inner, rest),
            _ => None,
        },
        [] => None,
    }
}

pub fn mutate(bytes: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let mut model = parse(bytes, 0)?;
    let places = places(&model);
    let (donors, index) = find(&mut model, rng.choice(&places)?)?;
    let donor = donors[index].1.clone();
    let place = rng.choice(&places)?;
    let (siblings, index) = find(&mut model, place)?;
    let is_operator = place.len() == 3 && siblings[index].0 == 4;
    match (rng.usize(..8), &mut siblings[index].1, donor) {
        (0, ..) => drop(siblings.remove(index)),
        (1, ..) => siblings.insert(index, siblings[index].clone()),
        (_, Value::Bytes(name), _) if is_operator => *name = rng.choice(&*OPERATORS)?.clone().into(),
        (_, Value::Bytes(name), Value::Bytes(other)) => *name = other,
        (_, Value::Number(number), _) => *number = rng.choice(NUMBERS)? as u64,
        (_, Value::Float(float), _) => *float = rng.choice([0.0, -1.0, 1e-30, 1e30, f32::NAN])?.to_le_bytes(),
        (_, Value::Message(inner), Value::Message(other)) => inner.extend(rng.choice(other)),
        _ => return None,
    }
    Some(write(&model))
}

/// One model that feeds the first result of `first` to the first input of `second`.
pub fn chain(first: &[u8], second: &[u8]) -> Option<Vec<u8>> {
    const GRAPH: u64 = 7;
    const INPUT: u64 = 11;
    const OUTPUT: u64 = 12;
    fn graph(model: &mut Message) -> Option<&mut Message> {
        model
            .iter_mut()
            .find_map(|field| if let (GRAPH, Value::Message(graph)) = field { Some(graph) } else { None })
    }
    fn name(graph: &Message, side: u64) -> Option<Vec<u8>> {
        let (_, Value::Message(port)) = graph.iter().find(|(field, _)| *field == side)? else { return None };
        if let (_, Value::Bytes(name)) = port.first()? { Some(name.clone()) } else { None }
    }
    /// The names of values are field 1 or 2 of a node, and field 1 of a port.
    fn rename(graph: &mut Message, new: impl Fn(&[u8]) -> Vec<u8>) {
        for (_, entry) in graph.iter_mut().filter(|(field, _)| [1, INPUT, OUTPUT].contains(field)) {
            let Value::Message(fields) = entry else { continue };
            for field in fields {
                if let (1 | 2, Value::Bytes(name)) = field {
                    *name = new(name);
                }
            }
        }
    }

    let (mut first, mut second) = (parse(first, 0)?, parse(second, 0)?);
    let (head, tail) = (graph(&mut first)?, graph(&mut second)?);
    let (result, operand) = (name(head, OUTPUT)?, name(tail, INPUT)?);
    tail.remove(tail.iter().position(|(field, _)| *field == INPUT)?);
    rename(tail, |name| match name {
        [] => Vec::new(),
        _ if name == operand => result.clone(),
        _ => [name, b"+"].concat(),
    });
    head.retain(|(field, _)| *field != OUTPUT);
    head.append(tail);
    Some(write(&first))
}
