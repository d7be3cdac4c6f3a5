//! Imports an ONNX model from memory, and lowers it.
#![no_main]

mod lower;

use tilewright::formats::onnx::{Dims, Model};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let model = Model::from_bytes(bytes.to_vec().into());
    if let Ok(graph) = model.and_then(|model| model.import(&Dims::new())) {
        graph.verify().expect("an imported graph is sound");
        lower::lower(graph, bytes.len());
    }
});
