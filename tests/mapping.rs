//! The mapping API: linear mappings, intervals, imbalance and the four clone methods.

use tilewright::ops::{Broadcast, Concat, Slice, Transpose};
use tilewright::program::{CloneMethod, MappedTensor, Mapper, Place};
use tilewright::target::{Device, DeviceType, TileSet, VirtualGraph};
use tilewright::tensor::{DType, TensorType};

const HERE: VirtualGraph = VirtualGraph { ipu: 0, tile_set: TileSet::Compute };
const THERE: VirtualGraph = VirtualGraph { ipu: 1, tile_set: TileSet::Compute };

fn mapper(tiles: u32) -> Mapper {
    Mapper::new(Device::new(DeviceType::IpuModel2, Some(2), Some(tiles)).unwrap())
}

fn floats(mapper: &mut Mapper, shape: &[usize], grain: usize, minimum: usize) -> MappedTensor {
    mapper.map_linearly(TensorType::new(DType::F32, shape), HERE, grain, minimum).unwrap()
}

#[test]
fn linear_mappings_are_those_of_poplibs() {
    let mut mapper = mapper(4);
    for (elements, expected) in
        [(100, vec![0..32, 32..66, 66..100]), (63, vec![0..32, 32..63]), (0, vec![])]
    {
        let tensor = floats(&mut mapper, &[elements], 2, 32);
        assert_eq!(
            mapper.intervals(&tensor).unwrap().into_values().flatten().collect::<Vec<_>>(),
            expected
        );
    }
    let tensor = floats(&mut mapper, &[100], 2, 32);
    assert_eq!(mapper.tile_imbalance(&tensor, 1, 0), Ok(34 - 25));
    assert_eq!(mapper.tile_imbalance(&tensor, 2, 32), Ok(2));
    let empty = floats(&mut mapper, &[0], 1, 0);
    assert_eq!(mapper.tile_imbalance(&empty, 1, 0), Ok(0));
}

/// How each pair of elements on one tile is ordered in memory; `Equal` is an alias.
fn orders(places: &[Place]) -> Vec<std::cmp::Ordering> {
    let pairs = places
        .iter()
        .enumerate()
        .flat_map(|(at, left)| places[at + 1..].iter().map(move |right| (left, right)));
    pairs
        .filter(|(left, right)| left.tile == right.tile)
        .map(|(left, right)| left.cmp(right))
        .collect()
}

#[test]
fn clones_keep_tiles_and_treat_order_and_aliases_as_named() {
    let mut mapper = mapper(3);
    let (base, other) = (floats(&mut mapper, &[5, 6], 1, 0), floats(&mut mapper, &[6, 5], 1, 0));
    let turned = mapper.view(&Transpose { permutation: vec![1, 0].into() }, &[&base]).unwrap();
    let joined = mapper.view(&Concat { axis: 0 }, &[&turned, &other]).unwrap();
    let part = mapper
        .view(&Slice { spans: vec![(10, 5, -2).into(), (1..4).into()].into() }, &[&joined])
        .unwrap();
    let repeated = mapper.view(&Broadcast { shape: vec![2, 6, 5].into() }, &[&turned]).unwrap();
    let repeated_part = mapper.view(&Concat { axis: 1 }, &[&part, &part]).unwrap();

    for (source, has_aliases) in
        [(turned, false), (joined, false), (part, false), (repeated, true), (repeated_part, true)]
    {
        let before = mapper.places(&source).unwrap();
        for &method in CloneMethod::ALL {
            let clone = mapper.clone_to(&source, THERE, method).unwrap();
            let after = mapper.places(&clone).unwrap();
            assert!(
                before
                    .iter()
                    .zip(&after)
                    .all(|(old, new)| new.tile == old.tile && new.graph == THERE),
                "{method}"
            );
            let is_new_order = method == CloneMethod::CreateNewOrder
                || (method == CloneMethod::PreserveOrderUnlessAliases && has_aliases);
            if is_new_order {
                assert!(orders(&after).iter().all(|order| order.is_lt()), "{method}");
            } else {
                // Variables have no order among themselves, so only pairs within one are compared.
                for variable in before.iter().map(|place| place.variable) {
                    let of = |places: &[Place]| {
                        orders(
                            &places
                                .iter()
                                .zip(&before)
                                .filter(|(_, old)| old.variable == variable)
                                .map(|(place, _)| *place)
                                .collect::<Vec<_>>(),
                        )
                    };
                    assert_eq!(of(&after), of(&before), "{method}");
                }
            }
            if method == CloneMethod::GatherAndPreserveTileOrderAndAliases {
                let mut stored = after.clone();
                stored.sort();
                stored.dedup();
                let is_run = |tile: &[Place]| {
                    tile.iter()
                        .enumerate()
                        .all(|(at, place)| (place.variable, place.offset) == (tile[0].variable, at))
                };
                assert!(stored.chunk_by(|left, right| left.tile == right.tile).all(is_run));
            }
        }
    }
}

#[test]
fn a_clone_needs_its_ipu_and_its_tiles() {
    let device = Device::new(DeviceType::IpuModel2, Some(2), Some(96)).unwrap();
    let mut mapper = Mapper::new(device.with_io_tiles(32).unwrap());
    let (narrow, wide) = (floats(&mut mapper, &[32], 1, 0), floats(&mut mapper, &[64], 1, 0));
    let (io, method) =
        (VirtualGraph { ipu: 1, tile_set: TileSet::Io }, CloneMethod::PreserveOrderAndAliases);
    let clone = mapper.clone_to(&narrow, io, method).unwrap();
    assert_eq!(mapper.intervals(&clone).unwrap().last().unwrap().0, &(io, 31));
    assert!(mapper.clone_to(&wide, io, method).unwrap_err().to_string().contains("only 32 tiles"));
    assert!(
        mapper
            .clone_to(&narrow, VirtualGraph::compute(2), method)
            .unwrap_err()
            .to_string()
            .contains("no IPU 2")
    );
}
