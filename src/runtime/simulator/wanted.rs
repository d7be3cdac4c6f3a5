//! Measures, element by element, how much of each operand is not on the tile that wants it.

use rustc_hash::FxHashMap;

use crate::ir::OpId;
use crate::layout::{Mapping, Pattern, RegionMap, VariableId, View};
use crate::ops::{Access, rearrange};
use crate::program::{Compute, Program};
use crate::tensor::{DType, HostTensor, TensorType};

/// The bytes of `op`'s operands that are out of place. It is a fault if the plan expects fewer.
pub(super) fn measure(program: &Program, id: OpId, compute: &Compute) -> Result<u64, String> {
    let (graph, op) = (&program.graph, &program.graph[id]);
    let tiles = program.device.tiles(op.placed.tile_set.unwrap_or_default()).count;
    let mut total = 0;
    for (index, &input) in op.inputs.iter().enumerate() {
        let ty = graph.type_of(input);
        let (shape, wanted) = match (compute.plan, op.access) {
            (Some((plan, first_tile)), _) => {
                let Some((mapping, pattern)) = program.plans[plan].operands.get(index) else {
                    continue;
                };
                let mut wanted = vec![0; ty.elements()];
                for_each_tile(mapping, pattern, first_tile, tiles, |element, _, tile| {
                    wanted[element] = tile
                });
                (&ty.shape, wanted)
            }
            (None, Access::Elementwise) => {
                let output = graph.type_of(op.outputs[0]);
                let mut wanted = vec![0; output.elements()];
                for_each_element(
                    program,
                    &program.views[op.outputs[0]],
                    tiles,
                    |element, _, tile| wanted[element] = tile,
                );
                (&output.shape, wanted)
            }
            _ => continue,
        };
        let mut actual = vec![None; ty.elements()];
        for_each_element(program, &program.views[input], tiles, |element, stored, tile| {
            actual[element] = Some((stored, tile))
        });
        let indices: Vec<i64> = (0..ty.elements() as i64).collect();
        let indices = HostTensor::new(&ty.shape, &indices).map_err(|error| error.to_string())?;
        let sources =
            rearrange(&RegionMap::Broadcast, &[indices], &TensorType::new(DType::I64, shape));
        // An element that is used several times is in place if it lies with any of its uses.
        let mut in_place: FxHashMap<(VariableId, usize), bool> = FxHashMap::default();
        for (&source, wanted) in sources.values::<i64>().iter().zip(wanted) {
            let (stored, tile) = actual[source as usize]
                .ok_or_else(|| format!("operand {index} has an element that lies nowhere"))?;
            *in_place.entry(stored).or_default() |= tile == wanted;
        }
        let found =
            (in_place.values().filter(|&&in_place| !in_place).count() * ty.dtype.size()) as u64;
        let planned = compute.rearranged_bytes(index);
        if found > planned {
            return Err(format!(
                "{found} bytes of operand {index} are out of place, but the plan moves {planned}"
            ));
        }
        total += found;
    }
    Ok(total)
}

fn for_each_element(
    program: &Program,
    view: &View,
    tiles: u32,
    mut visit: impl FnMut(usize, (VariableId, usize), u32),
) {
    for piece in &view.pieces {
        let (layouts, site) = (&program.layouts, program.layouts[piece.variable].site);
        let visit = |element, index, tile| visit(element, (piece.variable, index), tile);
        for_each_tile(
            &layouts[site.mapping],
            &layouts[piece.pattern],
            site.first_tile,
            tiles,
            visit,
        );
    }
}

fn for_each_tile(
    mapping: &Mapping,
    pattern: &Pattern,
    first_tile: u32,
    tiles: u32,
    mut visit: impl FnMut(usize, usize, u32),
) {
    pattern.for_each(|element, index| {
        visit(element, index, (first_tile + mapping.locate(index).0) % tiles)
    });
}
