//! Tile sets, off-chip tensors and tensors that are sharded over replicas.

mod common;

use common::{checked, graph, listed, lowered, pipelined, random, refusal, sim2, with_weights};
use tilewright::ir::{CodeMemoryType, Placement, TensorLocation};
use tilewright::ops::Unary;
use tilewright::passes::{LocationSettings, Residence};
use tilewright::report::{Shortfall, Totals};
use tilewright::runtime::{Executor, Interpreter, Simulator};
use tilewright::target::{CommGroup, TileSet, VirtualGraph, VirtualGraphSet};
use tilewright::tensor::{Arrays, DType, HostTensor, TensorType};
use tilewright::{Builder, Graph, Options, Result, lower};

/// Two compute tiles and 32 IO tiles.
fn with_io(replicas: u32) -> Options {
    let mut options = sim2(None, 34);
    options.device = options.device.with_io_tiles(32).unwrap();
    options.batching.replicas = replicas.try_into().ok();
    options
}

#[test]
fn printed_and_serial_forms() {
    let sharded = TensorLocation::from_integers(&[1, 1, 1, 1, 0, 0]).unwrap();
    let hidden = TensorLocation::from_integers(&[0, 0, 0, 0, 2, 4]).unwrap();
    assert!(sharded.is_remote() && !hidden.is_remote() && hidden != TensorLocation::default());
    assert_eq!(hidden.to_integers(), [0, 0, 0, 0, 2, 4]);
    let graphs = VirtualGraphSet(
        [
            None,
            Some(VirtualGraph { ipu: 1, tile_set: TileSet::Io }),
            Some(VirtualGraph::compute(0)),
        ]
        .into(),
    );
    let bad: [&[i64]; 3] = [&[1, 0], &[0, 3, 0, 0, 0, 0], &[0, 0, 0, 0, 1, 1 << 32]];
    let errors = bad
        .map(|integers| TensorLocation::from_integers(integers).unwrap_err().to_string())
        .join("\n");
    snapshot!(format!(
        "{}\n{sharded}\n{hidden}\n{graphs}\n{}\n{errors}",
        TensorLocation::default(),
        CodeMemoryType::ExecutableMemory
    ));
}

#[test]
fn case_15_crossing_to_the_io_tiles() {
    let source = "input %x: f32[10]\n%a = Add(%x, %x)\n%out = AllReduce(%a) {group={kind=\"All\", size=0}} pin(tile_set=IO)\noutput %out";
    let mut simulator = Simulator::new();
    simulator.load(checked(&graph(source), &with_io(2)), &Arrays::new()).unwrap();
    let counting = |scale: f32| {
        HostTensor::new([2, 10], &(0..20).map(|at| scale * (at % 10) as f32).collect::<Vec<_>>())
            .unwrap()
    };
    assert_eq!(
        simulator.run_arrays(&Arrays::from([("x".into(), counting(1.0))])).unwrap()["out"],
        counting(4.0)
    );
    snapshot!(lowered(source, &with_io(2)));
}

#[test]
fn a_copy_between_io_tile_sets() {
    snapshot!(listed(
        "input %x: f32[8]\n%a = Sin(%x) pin(ipu=0, tile_set=IO)\n%out = Cos(%a) pin(ipu=1, tile_set=IO)\noutput %out",
        &with_io(0)
    ));
}

const LAYER: &str =
    "input %x: f32[2, 5]\nweight %w: f32[5, 3]\nLOCATION\n%out = MatMul(%x, %w)\noutput %out";

#[test]
fn each_kind_of_weight_location() {
    let kinds = [
        "storage=OffChip",
        "storage=OffChip, load_tile_set=IO",
        "storage=OnChip, storage_tile_set=IO",
        "storage=OnChip, sharding=On",
        "storage=OffChip, load_tile_set=IO, sharding=On, group=Orthogonal, group_size=2",
    ];
    snapshot!(
        kinds
            .map(|kind| lowered(
                &LAYER.replace("LOCATION", &format!("location %w ({kind})")),
                &with_io(4)
            ))
            .join("\n")
    );
}

#[test]
fn an_activation_waits_off_chip_or_on_the_io_tiles() {
    let source = |kind: &str| {
        format!(
            "input %x: f32[8]\n%a = Sin(%x) pin(ipu=0)\nlocation %a ({kind})\n%b = Cos(%a) pin(ipu=0)\n%c = Neg(%b) pin(ipu=1)\n%out = Add(%a, %c) pin(ipu=0)\noutput %out"
        )
    };
    let off_chip = lowered(&source("storage=OffChip"), &pipelined(sim2(None, 2), 5));
    snapshot!(format!(
        "{off_chip}\n{}",
        lowered(&source("storage=OnChip, storage_tile_set=IO"), &with_io(0))
    ));
}

#[test]
fn a_large_tensor_passes_the_io_tiles_in_pieces() {
    let mut options = with_io(0);
    let mut target = options.device.target().clone();
    (target.tiles_per_ipu, target.bytes_per_tile, target.reserved_bytes_per_tile) = (532, 600, 0);
    options.device = options.device.with_target(target).unwrap();
    assert!(checked(&graph("input %x: f32[80, 80]\n%out = Sin(%x)\noutput %out"), &options).fits());
    snapshot!(lowered("input %x: f32[40, 40]\n%out = Sin(%x)\noutput %out", &options));
}

#[test]
fn the_next_load_overlaps_this_compute() {
    let source =
        "input %x: f32[64, 64]\nweight %w: f32[64, 64]\n%out = MatMul(%x, %w)\noutput %out";
    let program = checked(&with_weights(source), &pipelined(with_io(0), 3));
    let (all, load) = (
        program.steps().iter().map(|step| step.cycles).sum::<u64>(),
        (64 * 64 * 4u64).div_ceil(24),
    );
    assert_eq!(Totals::new(&program).ipus[0].cycles, all - load);
    snapshot!(listed(source, &pipelined(with_io(0), 3)));
}

#[test]
fn thresholds_demote_only_their_own_part() {
    let mut options = with_io(2);
    options.weights =
        LocationSettings::new(TensorLocation::from_integers(&[1, 1, 1, 1, 0, 0]).unwrap());
    (options.weights.min_elements_for_off_chip, options.weights.min_elements_for_sharding) =
        (100, 10);
    let text = lowered(&LAYER.replace("LOCATION", ""), &options);
    assert!(
        text.contains("(storage=OnChip, load_tile_set=IO, storage_tile_set=IO, sharding=On)"),
        "{text}"
    );
}

#[test]
fn remote_memory_has_a_capacity() {
    let mut options = sim2(Some(1), 2);
    let mut target = options.device.target().clone();
    target.remote_bytes_per_ipu = 59;
    (options.device, options.weights) =
        (options.device.with_target(target).unwrap(), Residence::OffChip.into());
    let program = lower(graph(&LAYER.replace("LOCATION", "")), &options).unwrap();
    assert!(Shortfall(&program).to_string().starts_with("IPU 0 needs 60 B of off-chip memory"));
}

/// A layer on each of two IPUs. With a `group`, the first weight descends its gradient over that.
fn model(location: TensorLocation, group: Option<CommGroup>) -> Result<Graph> {
    let mut b = Builder::new();
    let x = b.input("x", TensorType::new(DType::F32, [2, 5]))?;
    let w = b.weight("w", &random(&TensorType::new(DType::F32, [5, 3]), 3))?;
    b.set_location(w, location);
    let product = b.on(Placement::ipu(0), |b| b.matmul(x, w))?;
    let y = b.on(Placement::ipu(1), |b| b.unary(Unary::Tanh, product))?;
    b.output("y", y);
    if let Some(group) = group {
        let (columns, rate) =
            (b.transpose(x, &[1, 0])?, b.step_input("rate", TensorType::new(DType::F32, []))?);
        let gradient = b.matmul(columns, y)?;
        let sum = b.accumulate(gradient)?;
        let sum = b.all_reduce(sum, group)?;
        let change = b.mul(sum, rate)?;
        let value = b.sub(w, change)?;
        b.update(w, value)?;
    }
    b.finish()
}

#[test]
fn every_location_infers_and_trains_on_four_replicas() {
    for number in 0..2 * 3 * 3 * 2 * 4 {
        let location = TensorLocation::from_integers(&[
            number % 2,
            number / 2 % 3,
            number / 6 % 3,
            number / 18 % 2,
            number / 36,
            2,
        ])
        .unwrap();
        for group in [None, Some(location.sharding_domain), Some(CommGroup::default())] {
            let (graph, options) = (
                model(location, group).unwrap(),
                pipelined(with_io(4), 2 * (number as u32 / 2 % 2)),
            );
            let program = checked(&graph, &options);
            assert!(program.fits());
            let (mut simulator, mut reference) =
                (Simulator::new(), Interpreter::new(&graph, options.batching).unwrap());
            simulator.load(program.clone(), &Arrays::new()).unwrap();
            let inputs = common::random_inputs(&program, 5);
            assert_eq!(simulator.run_arrays(&inputs), reference.step(&inputs), "{location}");
            assert_eq!(simulator.read_weight("w"), reference.read_weight("w"), "{location}");
        }
    }
}

#[test]
fn only_the_shard_is_updated() {
    let location = TensorLocation::from_integers(&[1, 0, 0, 1, 0, 0]).unwrap();
    let mut options = sim2(None, 2);
    options.batching.replicas = 4.try_into().ok();
    snapshot!(
        checked(&model(location, Some(CommGroup::default())).unwrap(), &options)
            .graph()
            .to_string()
    );
}

#[test]
fn collectives_follow_their_groups() {
    let run = |op: &str| {
        let graph = graph(&format!("input %x: i32[2]\n%out = {op}\noutput %out"));
        let inputs = Arrays::from([(
            "x".into(),
            HostTensor::new([4, 2], &[1, 2, 10, 20, 100, 200, 1000, 2000]).unwrap(),
        )]);
        let mut simulator = Simulator::new();
        simulator.load(checked(&graph, &with_io(4)), &Arrays::new()).unwrap();
        simulator.run_arrays(&inputs).unwrap()["out"].values::<i32>().to_vec()
    };
    let (near, far) = ("{kind=\"Consecutive\", size=2}", "{kind=\"Orthogonal\", size=2}");
    assert_eq!(
        run(&format!("AllReduce(%x) {{group={near}}}")),
        [11, 22, 11, 22, 1100, 2200, 1100, 2200]
    );
    assert_eq!(
        run(&format!("ReduceScatter(%x) {{group={far}, shards={far}, length=1}}")),
        [101, 1010, 202, 2020]
    );
    assert_eq!(
        run(&format!("AllGather(%x) {{group={far}, shape=[3]}}")),
        [1, 2, 100, 10, 20, 1000, 1, 2, 100, 10, 20, 1000]
    );
}

#[test]
fn locations_that_have_no_meaning() {
    let weight = |kind: &str| {
        refusal(
            &LAYER
                .replace("LOCATION", &format!("location %w (storage=OnChip, sharding=On, {kind})")),
            &with_io(4),
        )
    };
    let activation = refusal(
        &LAYER.replace("LOCATION", "location %x (storage=OnChip, sharding=On)"),
        &with_io(4),
    );
    let pairs = TensorLocation::from_integers(&[0, 0, 0, 0, 1, 2]).unwrap().sharding_domain;
    let diverging = lower(
        model(TensorLocation::from_integers(&[0, 0, 0, 1, 0, 0]).unwrap(), Some(pairs)).unwrap(),
        &with_io(4),
    )
    .unwrap_err();
    snapshot!(format!(
        "{}\n{}\n{activation}\n{diverging}",
        weight("group=Orthogonal, group_size=0"),
        weight("group=Consecutive, group_size=3")
    ));
}
