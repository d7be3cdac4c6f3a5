//! Printing and parsing the text IR.

use std::path::Path;

use proptest::prelude::*;
use serde::{Deserialize, Serialize};
use tilewright::formats::text::{parse, parse_with};
use tilewright::ir::{Builder, Provenance};
use tilewright::ops::{Attributes, Concat, OpResult, Operator, Registry, Types, attributes_of};
use tilewright::runtime::interpret;
use tilewright::tensor::{Arrays, DType, HostTensor, TensorType};
use tilewright::{Error, Result};

const LOWERED: &str = r#"tilewright 1
input %x.host: f32[2] as "x" on(ipu=0)
weight %w: f32[2] = [1.0, -0.0] as "dense/w" on(ipu=0, stage=0)
location %w (storage=OffChip, load_tile_set=IO, sharding=On, group=Consecutive, group_size=2)
weight %w.1: f32[2] = same(%w) on(ipu=1)
weight %declared: f32[2]
constant %"é \"\n": f32[2] = [NaN, -inf]
constant %absent: f32[2] = file("absent/weights.bin", 64)
%x = HostLoad(%x.host) : f32[2] pin(ipu=0) on(ipu=0, tile_set=Compute, stage=0) by locate
%a = Concat(%x, %w) {axis=0} : f32[4] pin(ipu=1) on(ipu=0) from "node" @1
%b = Slice(%a) {spans=[[3, 2, -1]]} : f32[2] on(ipu=0) from "node" @1
%a.1, %b.1 = IpuCopy(%a, %b) : f32[4], f32[2] on(ipu=1) by insert-ipu-copies
location %b.1 (storage=OnChip)
%c = Concat(%w.1, %declared, %"é \"\n", %absent) {axis=0} : f32[8] hints(schedule_priority=-1.5, available_memory=0.25) from "node"
output %c
output %c as "again"
"#;

#[test]
fn everything_that_a_pass_leaves_survives() -> Result<()> {
    let graph = parse(LOWERED)?;
    assert_eq!(graph.to_string(), LOWERED);
    let origins: Vec<_> = graph.order().iter().map(|&op| graph[op].origin).collect();
    assert!(origins[1] == origins[2] && origins[1] != origins[4]);
    assert_eq!(graph[origins[4]].provenance, Provenance::Text { line: 14 });
    assert_eq!(graph.inputs()[0].name, "x");
    Ok(())
}

#[test]
fn text_by_hand_may_be_loose() -> Result<()> {
    let text = "\u{feff}# größe\r\n\r\ntilewright 1 # ok\r\n\tinput %x :f16[ 2, ]\r\n\
                weight %unused: bool[2] = [1, false]\r\n\
                %y=Concat(%x,%x){axis=0} from \"n\" pin(stage=1,ipu=0)\r\noutput %y # end";
    let tidy = "tilewright 1\ninput %x: f16[2]\n\
                %y = Concat(%x, %x) {axis=0} : f16[4] pin(ipu=0, stage=1) from \"n\"\noutput %y\n";
    assert_eq!(parse(text)?.to_string(), tidy);
    Ok(())
}

#[test]
fn errors_point_at_their_cause() {
    let deep = format!("%y = Concat(%x) {{axis={}", "[".repeat(100_000));
    let cases = [
        ("%\"é\" = Concat(%z) {axis=0}", 15, "%z is not defined"),
        ("%x = Concat(%x) {axis=0}", 1, "%x is defined already"),
        ("%y = Nope(%x)", 6, "no op named Nope"),
        ("%y = Concat(%x) {axis=1}", 6, "has no axis 1"),
        ("%y = Concat(%x) {axis=0, axis=0}", 26, "twice"),
        ("%y = Concat(%x) {axis=0} : f32[3]", 28, "not [f32[3]]"),
        ("%y, %z = HostLoad(%x)", 10, "names 2"),
        ("%y = HostLoad(%x", 17, "expected `,` or `)`, found the end"),
        ("%y = HostLoad(%x) pin(ipu=-1)", 27, "an IPU's number"),
        ("%y = HostLoad(%x) pin(tile=1)", 23, "`ipu`, `tile_set`, `stage`"),
        ("%y = HostLoad(%x) from \"a", 24, "closing quote"),
        ("%y = HostLoad(%x) from \"\\é\"", 24, "bad escape"),
        ("%y = HostLoad(%x) pin(ipu=0) on(ipu=1)", 1, "pinned to IPU 0"),
        ("%y = HostLoad(%x) hints(available_memory=0)", 1, "(0, 1]"),
        ("%y = IpuCopy(%x)", 1, "needs virtual graphs"),
        ("%y = IpuCopy(%x) on(ipu=0)", 1, "already on IPU 0"),
        ("%y = IpuCopy(%x) on(ipu=1, tile_set=IO)", 1, "tile set"),
        ("input %y: f64[1]", 11, "use one of bool"),
        ("input %y: f32[1] as \"x\"", 1, "two inputs"),
        ("input %y: f32[99999999, 99999999]", 11, "limit"),
        ("weight %w: u8[1] = [256]", 21, "type u8"),
        ("weight %w: f16[1] = [1e9]", 22, "type f16"),
        ("weight %w: u8[2] = [1]", 20, "2 values, not 1"),
        ("weight %w: u8[2] = hex(\"00\")", 24, "4 hexadecimal digits"),
        ("weight %w: f32[2] = same(%x)", 26, "not a weight"),
        ("constant %c: u8[]", 18, "constant's value"),
        ("outputs %x", 1, "expected an op"),
        ("output %x €", 11, "'€'"),
        (&deep, 55, "nest"),
    ];
    for (statement, column, words) in cases {
        let text = format!("tilewright 1\ninput %x: f32[2] on(ipu=0)\n{statement}\n");
        let message = parse(&text).unwrap_err().to_string();
        let place = format!("line 3, column {column}: ");
        assert!(
            message.starts_with(&place) && message.contains(words),
            "{statement:.60}: {message}"
        );
    }
    assert!(parse("").unwrap_err().to_string().contains("`tilewright 1`"));
    assert!(parse("tilewright 2").unwrap_err().to_string().contains("version 1"));
}

#[derive(Debug, Serialize, Deserialize)]
struct Probe {
    narrow: f32,
    wide: f64,
    notes: serde_json::Value,
}

impl Operator for Probe {
    fn kind(&self) -> &str {
        "output"
    }

    fn attributes(&self) -> Attributes {
        attributes_of(self)
    }

    fn infer(&self, _: &[&TensorType]) -> OpResult<Types> {
        Ok(Types::new())
    }

    fn run(&self, _: &[HostTensor], _: &[&TensorType]) -> OpResult<Vec<HostTensor>> {
        Ok(Vec::new())
    }
}

#[test]
fn a_frontends_op_may_have_any_kind_and_no_results() -> Result<()> {
    let mut registry = Registry::default();
    registry.register::<Probe>("output")?;
    let text = "tilewright 1\noutput() {narrow=1e-5f, wide=0.1, \
                notes={\"a b\"=[null, true, \"c\", 18446744073709551615, -2.0]}}\n";
    assert_eq!(parse_with(text, &registry, Path::new(""))?.to_string(), text);
    Ok(())
}

#[cfg(feature = "files")]
#[test]
fn file_references_follow_the_text() -> Result<()> {
    use tilewright::formats::text::{open, print_for};

    let root = tempfile::tempdir().unwrap();
    let (home, away) = (root.path().join("home"), root.path().join("away"));
    [&home, &away].iter().for_each(|folder| std::fs::create_dir(folder).unwrap());
    std::fs::write(home.join("w.bin"), Vec::from_iter(0..32)).unwrap();
    let text = "tilewright 1\nweight %big: u8[20] = file(\"w.bin\", 4)\n\
                weight %small: u8[2] = file(\"w.bin\")\noutput %big\noutput %small\n";
    let graph = parse_with(text, &Registry::default(), &home)?;

    let moved = print_for(&graph, &away);
    assert!(
        moved.contains("file(\"../home/w.bin\", 4, size=") && moved.contains("[0, 1]"),
        "{moved}"
    );
    std::fs::write(away.join("graph.tw"), &moved).unwrap();
    let reopened = open(away.join("graph.tw"))?;
    assert_eq!(print_for(&reopened, &away), moved);
    assert_eq!(interpret(&reopened, &Arrays::new())?, interpret(&graph, &Arrays::new())?);

    let folder = parse_with(&text.replace("w.bin", "home"), &Registry::default(), root.path())?;
    let message = interpret(&folder, &Arrays::new()).unwrap_err().to_string();
    assert!(message.contains("not a regular file"), "{message}");
    Ok(())
}

proptest! {
    #[test]
    fn any_name_and_any_bits_survive(
        name in "(?s).{0,6}",
        dtype in prop::sample::select(DType::ALL),
        elements in 0..20usize,
        bytes in prop::collection::vec(prop_oneof![any::<u8>(), Just(0), Just(0x7f), Just(0xff)], 160),
    ) {
        let ty = TensorType::new(dtype, [elements]);
        let value = HostTensor::from_bytes(ty, &bytes[..elements * dtype.size()])?;
        let mut builder = Builder::new();
        let operands = [builder.weight(&name, &value)?, builder.constant(&value)?];
        let joined = builder.named(&name, |b| b.op(Concat { axis: 0 }, &operands))?;
        builder.output(&name, joined);
        let graph = builder.finish()?;

        let parsed = parse(&graph.to_string())?;
        prop_assert_eq!(parsed.to_string(), graph.to_string());
        prop_assert_eq!(interpret(&parsed, &Arrays::new())?, interpret(&graph, &Arrays::new())?);
    }

    #[test]
    fn damaged_text_is_a_syntax_error_or_a_graph(at in 0..LOWERED.len(), cut in 0..4usize, noise in "(?s).{0,2}") {
        let (head, tail) = (LOWERED.floor_char_boundary(at), LOWERED.ceil_char_boundary(at + cut));
        match parse(&[&LOWERED[..head], &noise, &LOWERED[tail..]].concat()) {
            Ok(graph) => prop_assert_eq!(parse(&graph.to_string())?.to_string(), graph.to_string()),
            Err(error) => prop_assert!(matches!(error, Error::Syntax { .. }), "{}", error),
        }
    }
}
