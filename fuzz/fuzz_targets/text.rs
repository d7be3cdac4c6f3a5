//! Parses text IR, prints and parses it again, and lowers it.
#![no_main]

mod lower;

use tilewright::formats::text::parse;

libfuzzer_sys::fuzz_target!(|text: &str| {
    // A `file` reference would read whichever path the fuzzer came up with.
    if !text.contains("file")
        && let Ok(graph) = parse(text)
    {
        parse(&graph.to_string()).expect("printed text parses");
        lower::lower(graph, text.len());
    }
});
