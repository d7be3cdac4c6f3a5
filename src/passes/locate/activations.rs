//! Puts an activation away after it is made, off chip or on the IO tiles, and brings it back for
//! each later reader. The op that comes straight after its maker reads it where it is.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::traffic::{Memory, Traffic};
use crate::Result;
use crate::ir::{Graph, TensorId, TensorLocation, TensorStorage};
use crate::ops::{Access, IpuCopy};
use crate::target::{Device, TileSet};

pub(super) fn run(graph: &mut Graph, device: &Device) -> Result<()> {
    let mut readers: SecondaryMap<TensorId, u32> = SecondaryMap::new();
    for op in graph.order.iter().map(|&op| &graph[op]) {
        op.inputs.iter().for_each(|&input| readers[input] += 1);
    }
    // Each tensor that was put away: its stand-in, how it comes back, and the ops run by then.
    let mut kept: SecondaryMap<TensorId, Option<(TensorId, TileSet, u32)>> = SecondaryMap::new();
    let mut ops_run = 0;
    for id in std::mem::take(&mut graph.order) {
        let mut traffic = Traffic { graph, device, cause: Some(id) };
        let mut brought = FxHashMap::default();
        for at in 0..traffic.graph[id].inputs.len() {
            let (op, input) = (&traffic.graph[id], traffic.graph[id].inputs[at]);
            let Some((stand_in, set, _)) =
                kept[input].filter(|kept| kept.2 < ops_run || readers[input] == 1)
            else {
                continue;
            };
            let to = if op.moves_as::<IpuCopy>() {
                traffic.graph.placement_of(input)
            } else {
                op.placed
            };
            let back = match brought.get(&input) {
                Some(&back) => back,
                None if traffic.graph.is_on_tiles(stand_in) => traffic.bring(stand_in, to)?,
                None => traffic.load(Memory::Remote, stand_in, set, to)?,
            };
            brought.insert(input, back);
            traffic.graph.ops[id].inputs[at] = back;
        }
        traffic.graph.order.push(id);
        ops_run += u32::from(!matches!(traffic.graph[id].access, Access::View | Access::Transfer));
        for output in traffic.graph[id].outputs.clone() {
            let Some(location) = traffic.graph[output].location.filter(|_| readers[output] > 0)
            else {
                continue;
            };
            let TensorLocation { storage, load_tile_set, storage_tile_set, .. } = location;
            let placed = traffic.graph.placement_of(output);
            let stand_in = match (storage, storage_tile_set) {
                (TensorStorage::OffChip, _) => {
                    traffic.store(Memory::Remote, output, load_tile_set)?
                }
                (_, TileSet::Io) => traffic.bring(output, traffic.through(placed, TileSet::Io))?,
                _ => output,
            };
            // The location moves to the stand-in, where it is already true.
            if stand_in != output && traffic.graph.is_on_tiles(output) {
                kept[output] = Some((stand_in, load_tile_set, ops_run));
                traffic.graph.tensors[stand_in].location =
                    traffic.graph.tensors[output].location.take();
            }
        }
    }
    Ok(())
}
