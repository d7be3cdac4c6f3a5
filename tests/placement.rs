//! Automatic placement, pins by name, and weights that are tied or too large.

mod common;

use std::sync::Arc;

use common::{checked, graph, lowered, pipelined, refusal, sim2, small_tiles, with_weights};
use tilewright::report::Shortfall;
use tilewright::runtime::{Executor, Interpreter, Simulator};
use tilewright::tensor::Arrays;
use tilewright::{Options, Program, lower};

/// The IPU of each matmul and gather, in order.
fn ipus(program: &Program) -> Vec<u32> {
    let ops = program.graph().order().iter().map(|&op| &program.graph()[op]);
    ops.filter(|op| ["MatMul", "Gather"].contains(&op.operator.kind()))
        .filter_map(|op| op.placed.ipu)
        .collect()
}

/// PopART's scenario 16. It balances weights alone, and refuses more IPUs than it can use.
#[test]
fn case_16_automatic_placement() {
    let source = "input %x: f16[1, 64]\ninput %y: f16[1, 64]
         weight %A: f16[64, 64]\nweight %B: f16[64, 64]\nweight %C: f16[64, 64]\nweight %D: f16[64, 64]
         %p = MatMul(%x, %A)\n%q = MatMul(%p, %B)\n%r = MatMul(%y, %C)\n%s = Add(%q, %r)\n%out = MatMul(%s, %D)
         output %out";
    let chain = "input %x: f16[1, 64]\nweight %A: f16[64, 64]\nweight %B: f16[64, 64]\n%p = MatMul(%x, %A)\n%q = MatMul(%p, %B)\noutput %q";
    let runs = [(source, 2), (source, 4), (chain, 4)];
    snapshot!(
        runs.map(|(source, ipus)| lowered(source, &pipelined(sim2(Some(ipus), 4), 8))).join("\n")
    );
}

/// Layers of two matmuls, whose weights take 512 bytes on each of 8 tiles.
fn layers(count: usize) -> String {
    let layer = |at: usize| {
        format!(
            "weight %u{at}: f32[32, 32]\nweight %v{at}: f32[32, 32]
             %h{at} = MatMul(%x{at}, %u{at}) from \"/layer.{at}/up\"
             %r{at} = Relu(%h{at})
             %x{} = MatMul(%r{at}, %v{at}) from \"/layer.{at}/down\"\n",
            at + 1
        )
    };
    format!("input %x0: f32[2, 32]\n{}output %x{count}", (0..count).map(layer).collect::<String>())
}

#[test]
fn it_finds_the_fewest_ipus_that_the_allocator_accepts() {
    for bytes in (1100..2300).step_by(37) {
        let program = lower(graph(&layers(6)), &small_tiles(None, bytes)).unwrap();
        assert!(program.fits(), "{bytes}: {}", Shortfall(&program));
        // Three activations' blocks are the most that is ever live beside the weights.
        let surely = (bytes - 3 * 128 - 32) / 512;
        assert!(u64::from(program.ipus()) <= 12u64.div_ceil(surely), "{bytes}");
    }
}

#[test]
fn whole_layers_can_be_kept_together() {
    let mut options = small_tiles(None, 2000);
    assert_eq!(ipus(&checked(&with_weights(&layers(3)), &options)), [0, 0, 0, 1, 1, 1]);
    options.keep_together.push(r"layer\.\d+".parse().unwrap());
    assert_eq!(ipus(&checked(&with_weights(&layers(3)), &options)), [0, 0, 1, 1, 2, 2]);
    options.pins = vec![("0/up".parse().unwrap(), 0), ("0/down".parse().unwrap(), 1)];
    assert!(refusal(&layers(3), &options).contains("\"layer.0\" cannot be kept together"));
}

#[test]
fn pins_by_name_hold_and_the_rest_is_balanced_between_them() {
    let mut options = pipelined(sim2(None, 8), 8);
    options.pins = vec![("layer.0".parse().unwrap(), 0), ("^v3$".parse().unwrap(), 3)];
    assert_eq!(ipus(&checked(&with_weights(&layers(4)), &options)), [0, 0, 1, 1, 2, 2, 3, 3]);
    options.pins.push(("decoder".parse().unwrap(), 1));
    assert!(refusal(&layers(4), &options).contains("`decoder` matches no op"));
}

fn tied(middle: &str) -> String {
    format!(
        "input %ids: i32[2]\nweight %table: f32[64, 32]\n{middle}
         %e = Gather(%table, %ids) {{axis=0}}
         %h = MatMul(%e, %w)
         %t = Transpose(%table) {{permutation=[1, 0]}}
         %out = MatMul(%h, %t)
         output %out"
    )
}

#[test]
fn a_tied_weight_is_returned_to_when_a_duplicate_costs_an_ipu() {
    let program = checked(
        &with_weights(&tied("weight %w: f32[32, 32]")),
        &pipelined(small_tiles(None, 1600), 4),
    );
    assert!(program.fits());
    assert_eq!(ipus(&program), [0, 1, 0]);
}

#[test]
fn a_weight_that_no_ipu_holds_is_split_and_still_one_weight() {
    let (source, options) = (tied("weight %w: f32[32, 32]"), small_tiles(None, 1000));
    snapshot!(lowered(&source, &options));
    let graph = with_weights(&source);
    let mut simulator = Simulator::new();
    simulator.load(Arc::new(lower(graph.clone(), &options).unwrap()), &Arrays::new()).unwrap();
    let mut reference = Interpreter::new(&graph, options.batching).unwrap();
    assert_eq!(simulator.read_weight("table"), reference.read_weight("table"));
}

#[test]
fn a_gigabyte_embedding_and_head_fit() {
    let source =
        "input %ids: i64[1, 256]\nweight %table: f16[128256, 4096]\nweight %head: f16[4096, 128256]
         %e = Gather(%table, %ids) {axis=0}\n%logits = MatMul(%e, %head)\noutput %logits";
    let program = lower(graph(source), &Options::default()).unwrap();
    assert!(program.fits() && program.ipus() <= 4, "{}", Shortfall(&program));
}

#[test]
fn any_other_op_that_is_too_large_is_named() {
    let source = "input %x: f32[64, 64]\n%out = Softmax(%x) {axis=1, log=false} from \"probabilities\"\noutput %out";
    let message = Shortfall(&lower(graph(source), &small_tiles(None, 3000)).unwrap()).to_string();
    assert!(message.contains("Softmax \"probabilities\" alone needs 32768 bytes"), "{message}");
}

#[test]
fn requests_on_a_lowered_graph_are_honoured_or_refused() {
    let once = lower(with_weights(&layers(2)), &small_tiles(None, 9000)).unwrap();
    let again = |options: &Options| lower(once.graph().clone(), options);
    let mut options = small_tiles(None, 9000);
    options.weights = tilewright::passes::Residence::OffChip.into();
    assert!(checked(once.graph(), &options).graph().to_string().contains("RemoteLoad"));
    options.pins.push(("1/up".parse().unwrap(), 1));
    assert!(again(&options).unwrap_err().to_string().contains("already placed"));
    let advice = Shortfall(&again(&small_tiles(None, 1500)).unwrap()).to_string();
    assert!(advice.contains("Remedy: with no pins or earlier placement"), "{advice}");
}

#[test]
fn a_pin_that_keeps_a_weight_from_being_split_is_named_as_the_remedy() {
    let source = "input %x: f32[2, 32]\nweight %w: f32[32, 128]\n%out = MatMul(%x, %w) pin(ipu=0)\noutput %out";
    let advice = Shortfall(&lower(graph(source), &small_tiles(None, 1500)).unwrap()).to_string();
    assert!(advice.contains("Remedy: with no pins"), "{advice}");
}

#[cfg(feature = "onnx")]
#[test]
fn a_model_file_lowers_as_its_graph_does_even_if_it_must_start_again() {
    use tilewright::formats::ModelFile;
    use tilewright::passes::Pass;
    use tilewright::report::{Listing, Summary};

    // The estimate leaves out that each of these weights is padded from 12 bytes to 16.
    let add = |at| format!("weight %w{at}: f32[3]\n%x{} = Add(%x{at}, %w{at})\n", at + 1);
    let adds: String = (0..200).map(add).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("tilewright 1\ninput %x0: f32[3]\n{adds}output %x200")).unwrap();
    let (file, dims, arrays) = (ModelFile::open(&file).unwrap(), [].into(), Arrays::new());
    for (ipus, bytes, starts_again, fits) in
        [(1, 8192, false, true), (8, 3000, true, true), (1, 3000, false, false)]
    {
        let (mut options, mut attempts) = (small_tiles(Some(ipus), bytes), 0);
        options.check = false;
        let mut count = |pass, _: &tilewright::Graph, _| {
            attempts += usize::from(pass == Pass::Place);
            Ok(())
        };
        let direct = file.lower(&dims, &arrays, &options, &mut count).unwrap();
        let apart = lower(file.import(&dims, &arrays, options.batching).unwrap(), &options);
        let text = |program| format!("{}{}", Summary(program), Listing(program));
        assert_eq!(text(&direct), text(&apart.unwrap()));
        assert_eq!((attempts > 1, direct.fits()), (starts_again, fits), "{}", Summary(&direct));
    }
}
