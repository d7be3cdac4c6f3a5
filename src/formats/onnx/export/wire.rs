//! Replacing two attributes of each node in the encoded file. Every other field is passed on as
//! it lies, so those that the schema here lacks survive, and no weight is copied.

use bytes::Bytes;
use prost::DecodeError;
use prost::encoding::{self, DecodeContext, WireType};

use super::places::Place;
use crate::formats::onnx::proto::{Attribute, decode, malformed};
use crate::{Error, Result};

const MODEL_GRAPH: u32 = 7;
const GRAPH_NODE: u32 = 1;
const NODE_ATTRIBUTE: u32 = 5;
const ATTRIBUTES: [&str; 2] = ["__ipu_number", "__pipeline_stage"];

/// An encoding, as runs of bytes that follow each other.
type Pieces = Vec<Bytes>;

/// The encoded `model`, with its nodes at `places`.
pub(super) fn annotate(model: &Bytes, places: &[Place]) -> Result<Pieces> {
    let mut places = places.iter();
    rewrite(model, MODEL_GRAPH, |graph| {
        let graph = rewrite(graph, GRAPH_NODE, |node| {
            let place = places.next().ok_or_else(|| Error::Fault("a node has no place".into()))?;
            annotate_node(node, *place).map(Some)
        });
        graph.map(Some)
    })
}

fn annotate_node(node: &Bytes, place: Place) -> Result<Pieces> {
    let mut pieces = rewrite(node, NODE_ATTRIBUTE, |attribute| {
        let name = decode::<Attribute>(attribute)?.name;
        Ok(ATTRIBUTES.iter().all(|&ours| name != ours).then(|| vec![attribute.clone()]))
    })?;
    for (name, value) in ATTRIBUTES.into_iter().zip([place.ipu, place.stage]) {
        let attribute = int_attribute(name, value);
        pieces.extend([header(NODE_ATTRIBUTE, attribute.len()), attribute]);
    }
    Ok(pieces)
}

/// Encoded by hand because a derived message leaves a 0 out, which ONNX takes as no value.
fn int_attribute(name: &str, value: u32) -> Bytes {
    const INT: u32 = 2;
    let mut encoded = Vec::new();
    encoding::string::encode(1, &name.to_owned(), &mut encoded);
    encoding::uint32::encode(3, &value, &mut encoded);
    encoding::uint32::encode(20, &INT, &mut encoded);
    encoded.into()
}

/// `message`, with the contents of each field numbered `tag` replaced by `edit`, or dropped.
fn rewrite(
    message: &Bytes,
    tag: u32,
    mut edit: impl FnMut(&Bytes) -> Result<Option<Pieces>>,
) -> Result<Pieces> {
    let (mut rest, mut pieces) = (message.clone(), Vec::new());
    while !rest.is_empty() {
        let start = rest.clone();
        let contents = take_field(&mut rest, tag).map_err(malformed)?;
        let field = start.slice(..start.len() - rest.len());
        let Some(contents) = contents else {
            pieces.push(field);
            continue;
        };
        let Some(edited) = edit(&contents)? else { continue };
        let length = edited.iter().map(Bytes::len).sum();
        pieces.push(match length == contents.len() {
            true => field.slice(..field.len() - length),
            false => header(tag, length),
        });
        pieces.extend(edited);
    }
    Ok(pieces)
}

/// Steps over one field, and gives its contents if its number is `wanted`.
fn take_field(rest: &mut Bytes, wanted: u32) -> Result<Option<Bytes>, DecodeError> {
    let (tag, wire_type) = encoding::decode_key(rest)?;
    if tag != wanted {
        return encoding::skip_field(wire_type, tag, rest, DecodeContext::default()).map(|()| None);
    }
    let mut contents = Bytes::new();
    encoding::bytes::merge(wire_type, &mut contents, rest, DecodeContext::default())?;
    Ok(Some(contents))
}

fn header(tag: u32, length: usize) -> Bytes {
    let mut header = Vec::new();
    encoding::encode_key(tag, WireType::LengthDelimited, &mut header);
    encoding::encode_varint(length as u64, &mut header);
    header.into()
}
