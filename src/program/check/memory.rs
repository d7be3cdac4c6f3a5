//! Each variable has room on its own tiles, and no two that are live together share a byte.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::layout::VariableId;
use crate::program::{Block, Program};
use crate::{Error, Result};

/// A block, for one of the ranges of positions at which its variable is live.
struct Claim {
    variable: VariableId,
    block: Block,
    from: u32,
    to: u32,
}

pub(super) fn check(program: &Program) -> Result<()> {
    let mut claims: Vec<Vec<Claim>> = program.peaks.iter().map(|_| Vec::new()).collect();
    for (variable, storage) in program.variables() {
        if let Some(cause) = flaw(program, variable) {
            return Err(Error::Fault(format!("{} {cause}", describe(program, variable))));
        }
        for block in program.blocks(variable).filter(|block| block.bytes > 0) {
            let ranges = storage.live.iter().map(|&(from, to)| Claim { variable, block, from, to });
            claims[program.layouts[variable].graph.ipu as usize].extend(ranges);
        }
    }
    for (ipu, claims) in claims.iter_mut().enumerate() {
        claims.sort_unstable_by_key(|claim| claim.from);
        if let Some([earlier, later]) = clash(claims) {
            return Err(Error::Fault(format!(
                "{} overlaps {} on IPU {ipu}, at {}",
                describe(program, later.variable),
                describe(program, earlier.variable),
                program.graph.describe(program.steps[later.from as usize].op),
            )));
        }
    }
    Ok(())
}

fn flaw(program: &Program, id: VariableId) -> Option<&'static str> {
    let variable = &program.layouts[id];
    let (axes, own) = (
        &program.layouts[variable.site.mapping].axes,
        program.device.tiles(variable.graph.tile_set),
    );
    let tiles: usize = axes.iter().map(|axis| axis.parts).product();
    let fullest: usize = axes
        .iter()
        .map(|axis| axis.extent.min(axis.extent.div_ceil(axis.grain * axis.parts) * axis.grain))
        .product();
    let bytes = ((fullest * variable.dtype.size()) as u64).saturating_mul(variable.slots.into());
    let peak = program.peaks.get(variable.graph.ipu as usize);
    if peak.is_none() || tiles > own.count as usize || variable.site.first_tile >= own.count {
        return Some("lies outside its tile set");
    }
    program.blocks(id).find_map(|block| {
        if block.bytes < bytes {
            Some("has too few bytes for its elements")
        } else if block.offset < program.device.target().reserved_bytes_per_tile {
            Some("lies in the reserve")
        } else {
            // Whether a program fits is judged by its peaks, so these stand for the tile's end.
            (Some(&end(block)) > peak).then_some("passes the end of its tiles' memory")
        }
    })
}

/// Two of one IPU's claims, which are in order of their starts, that share a byte.
fn clash(claims: &[Claim]) -> Option<[&Claim; 2]> {
    // The live blocks by address and first tile, in classes of like size, which bound how far
    // below a block to look.
    let mut classes: Vec<BTreeSet<(u64, u32, usize)>> = Vec::new();
    let class_of = |block: Block| block.bytes.max(1).ilog2() as usize;
    let key = |at: usize| (claims[at].block.offset, claims[at].block.first_tile, at);
    let mut ending = Vec::from_iter(0..claims.len());
    ending.sort_unstable_by_key(|&at| Reverse(claims[at].to));
    for (at, claim) in claims.iter().enumerate() {
        while let Some(ended) =
            ending.pop_if(|&mut other| other < at && claims[other].to < claim.from)
        {
            classes[class_of(claims[ended].block)].remove(&key(ended));
        }
        let block = claim.block;
        for (class, live) in classes.iter().enumerate() {
            let mut lowest = block.offset.saturating_sub(u64::MAX >> (63 - class));
            while let Some(&(offset, ..)) = live.range((lowest, 0, 0)..(end(block), 0, 0)).next() {
                // Blocks at one address have been shown to share no tile, so they end in order too.
                let level = live.range((offset, 0, 0)..(offset, block.first_tile + block.tiles, 0));
                let on_its_tiles = level.rev().map(|entry| &claims[entry.2]).take_while(|other| {
                    other.block.first_tile + other.block.tiles > block.first_tile
                });
                let mut others = on_its_tiles.filter(|other| other.variable != claim.variable);
                if let Some(other) = others.find(|other| end(other.block) > block.offset) {
                    return Some([other, claim]);
                }
                lowest = offset + 1;
            }
        }
        classes.resize_with(classes.len().max(class_of(block) + 1), BTreeSet::new);
        classes[class_of(block)].insert(key(at));
    }
    None
}

fn end(block: Block) -> u64 {
    block.offset.saturating_add(block.bytes)
}

fn describe(program: &Program, variable: VariableId) -> String {
    let owner = program.storage[variable].as_ref().and_then(|storage| storage.owner);
    owner.map_or(format!("scratch {variable}"), |tensor| program.graph.mention(tensor))
}
