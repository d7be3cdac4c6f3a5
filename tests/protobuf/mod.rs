//! Encodes small ONNX models.

use prost::encoding::encode_varint;

/// Encoded protobuf fields. Joining two lists of fields gives another.
pub type Fields = Vec<u8>;

pub fn int(tag: u64, value: i64) -> Fields {
    let mut field = Vec::new();
    encode_varint(tag << 3, &mut field);
    encode_varint(value as u64, &mut field);
    field
}

pub fn nest(tag: u64, contents: impl AsRef<[u8]>) -> Fields {
    let mut field = int(tag, contents.as_ref().len() as i64);
    field[0] |= 2;
    [&field, contents.as_ref()].concat()
}

/// A node from a line such as `y = Add a b`. Attributes with plural names are lists.
pub fn node(line: &str, attributes: &[(&str, &[i64])]) -> Fields {
    let words: Vec<_> = line.split(' ').collect();
    let (domain, op_type) = words[2].split_once('.').unwrap_or(("", words[2]));
    let mut fields = vec![
        nest(2, words[0]),
        nest(3, format!("make_{}", words[0])),
        nest(4, op_type),
        nest(7, domain),
    ];
    fields.extend(words[3..].iter().map(|input| nest(1, input)));
    for &(name, values) in attributes {
        let (tag, kind) = if name.ends_with('s') && name != "cycles" { (8, 7) } else { (3, 2) };
        let values = values.iter().flat_map(|&value| int(tag, value)).collect();
        fields.push(nest(5, [nest(1, name), values, int(20, kind)].concat()));
    }
    nest(1, fields.concat())
}

/// A float input (tag 11) or output (tag 12).
pub fn port(tag: u64, name: &str, dims: &[&str]) -> Fields {
    let dim = |dim: &&str| nest(1, dim.parse().map_or_else(|_| nest(2, dim), |size| int(1, size)));
    let tensor = [int(1, 1), nest(2, Vec::from_iter(dims.iter().flat_map(dim)))].concat();
    nest(tag, [nest(1, name), nest(2, nest(1, tensor))].concat())
}

pub fn external_bias(location: &str) -> Fields {
    let entry = |key: &str, value: &str| nest(13, [nest(1, key), nest(2, value)].concat());
    nest(
        5,
        [
            int(1, 2),
            int(2, 1),
            nest(8, "bias"),
            entry("location", location),
            entry("offset", "1"),
            int(14, 1),
        ]
        .concat(),
    )
}

/// A model from `x` to `y`, both declared with `dims`.
pub fn encode(opset: i64, dims: &[&str], parts: &[Fields]) -> Vec<u8> {
    let graph = [parts.concat(), port(11, "x", dims), port(12, "y", dims)].concat();
    [nest(7, graph), nest(8, int(2, opset))].concat()
}
