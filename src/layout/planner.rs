//! Splits a creator's work over tiles, and derives its operands' layouts from that split.
//!
//! A product is cut into `batch x rows x depth x cols` blocks, one per tile. Several tiles need
//! each block of an operand, so that block is cut again and spread over as many: a wanted layout
//! holds each element once, and each tile sends its share to one group of tiles.

use cranelift_entity::PrimaryMap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::pattern::Dim;
use super::{ALIGNMENT, Mapping, Pattern, Problem, Role, RoleAxes};
use crate::id::id;
use crate::target::Target;
use crate::tensor::DType;

/// The most pieces in which an op runs, one after the other, to save scratch.
pub(crate) const MAX_SERIAL_FACTOR: u64 = 64;
/// How many of the fastest splits have their layouts worked out and weighed.
const FINALISTS: usize = 32;
/// A tile is worth using for this many cycles of work, or this many bytes of one operand.
const TILE_CYCLES: u64 = 64;
const TILE_BYTES: usize = 128;
/// Partial sums are 32 bits wide.
const PARTIAL_BYTES: usize = 4;

id!(pub(crate) PlanId, "plan");

/// A mapping, and how the tensor views it.
pub(crate) type Layout = (Mapping, Pattern);

/// How one signature of a creator runs on a number of tiles.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    /// The wanted layouts of the first operands. The last is the one that is usually a weight.
    pub operands: SmallVec<[Layout; 2]>,
    /// The output's layout, unless any will do.
    pub output: Option<Layout>,
    pub tiles: u32,
    /// The bytes on each tile for received operands and partial sums, when it runs in one piece.
    pub scratch: u64,
    pub cycles: u64,
}

/// Makes plans and remembers them, so a repeated layer costs one look-up.
#[derive(Clone, Debug, Default)]
pub(crate) struct Planner {
    plans: PrimaryMap<PlanId, Plan>,
    known: FxHashMap<(Problem, u32), Option<PlanId>>,
}

impl Planner {
    /// The plan for `problem` on at most `tiles` tiles. An empty problem has none.
    pub(crate) fn plan(&mut self, problem: Problem, tiles: u32, target: &Target) -> Option<PlanId> {
        *self.known.entry((problem, tiles)).or_insert_with_key(|(problem, _)| {
            Some(self.plans.push(Search::new(problem, target)?.best(tiles as usize)))
        })
    }
}

impl std::ops::Index<PlanId> for Planner {
    type Output = Plan;

    fn index(&self, id: PlanId) -> &Plan {
        &self.plans[id]
    }
}

/// One number for each [`Role`].
type PerRole = [usize; 4];

struct Search<'a> {
    target: &'a Target,
    dtype: DType,
    extents: PerRole,
    /// The left operand's depth and rows. A convolution's differ from those of its work.
    left: Option<PerRole>,
    operands: SmallVec<[RoleAxes; 2]>,
    output: Option<RoleAxes>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Split {
    cycles: u64,
    scratch: u64,
    parts: PerRole,
}

impl<'a> Search<'a> {
    fn new(problem: &Problem, target: &'a Target) -> Option<Self> {
        let search = match problem {
            Problem::Product { dtype, left, right, output } => {
                let mut extents = role_extents(output);
                extents[Role::Depth as usize] = role_extents(right)[Role::Depth as usize];
                let operands = [left.clone(), right.clone()].into();
                Self {
                    target,
                    dtype: *dtype,
                    extents,
                    left: Some(role_extents(left)),
                    operands,
                    output: Some(output.clone()),
                }
            }
            // A look-up is a product with one-hot rows, which needs no multiplying.
            &Problem::Lookup { dtype, table: [outer, rows, inner], indices } => {
                let table = [(outer, Role::Batch), (rows, Role::Depth), (inner, Role::Cols)];
                let operands = [table.into_iter().collect()].into_iter().collect();
                Self {
                    target,
                    dtype,
                    extents: [outer, indices, rows, inner],
                    left: None,
                    operands,
                    output: None,
                }
            }
        };
        let is_empty =
            search.extents.contains(&0) || search.left.is_some_and(|left| left.contains(&0));
        (!is_empty).then_some(search)
    }

    fn best(&self, available: usize) -> Plan {
        let tiles = self.tiles_worth_using(available);
        let mut splits = self.splits(tiles);
        if splits.len() > FINALISTS {
            splits.select_nth_unstable(FINALISTS);
            splits.truncate(FINALISTS);
        }
        splits.sort_unstable();
        let mut best = (f64::INFINITY, splits[0].parts);
        for split in &splits {
            if split.cycles as f64 >= best.0 {
                break;
            }
            // Padding costs memory on every tile for the whole run, so it outweighs cycles.
            let padding = self.padding(split.parts, tiles);
            let score = split.cycles as f64 * padding * padding * padding * padding;
            if score < best.0 {
                best = (score, split.parts);
            }
        }
        let Split { cycles, scratch, parts } = self.price(best.1);
        let lay_out = |axes: &RoleAxes| (self.spread(axes, parts), by_role(axes));
        Plan {
            operands: self.operands.iter().map(lay_out).collect(),
            output: self.output.as_ref().map(lay_out),
            tiles: parts.iter().product::<usize>() as u32,
            scratch,
            cycles,
        }
    }

    fn tensors(&self) -> impl Iterator<Item = &RoleAxes> {
        self.operands.iter().chain(&self.output)
    }

    fn bytes(&self, axes: &RoleAxes) -> usize {
        axes.iter().map(|axis| axis.0).product::<usize>() * self.dtype.size()
    }

    fn tiles_worth_using(&self, available: usize) -> usize {
        let for_work =
            self.price([1; 4]).cycles.saturating_sub(self.target.sync_cycles) / TILE_CYCLES;
        let for_bytes = self.tensors().map(|axes| self.bytes(axes) / TILE_BYTES).max().unwrap_or(0);
        for_bytes.max(for_work as usize).clamp(1, available)
    }

    fn splits(&self, tiles: usize) -> Vec<Split> {
        let [batch, rows, depth, cols] = self.extents;
        let (depth_parts, col_parts) = (useful_parts(depth, tiles), useful_parts(cols, tiles));
        let mut splits = Vec::new();
        for b in useful_parts(batch, tiles) {
            for &d in depth_parts.iter().take_while(|&&d| b * d <= tiles) {
                let room = tiles / (b * d);
                let fitting = &col_parts[..col_parts.partition_point(|&c| c <= room)];
                // Looking up splits no indices, since every tile would then need the whole table.
                let first = if self.left.is_some() { 0 } else { fitting.len() - 1 };
                for &c in &fitting[first..] {
                    let r = if self.left.is_some() { rows.min(room / c) } else { 1 };
                    splits.push(self.price([b, r, d, c]));
                }
            }
        }
        splits
    }

    fn price(&self, parts: PerRole) -> Split {
        let block = |extents: PerRole, role: usize| extents[role].div_ceil(parts[role]) as u64;
        let [batch, rows, depth, cols] = [0, 1, 2, 3].map(|role| block(self.extents, role));
        let [_, row_parts, depth_parts, col_parts] = parts;
        let (size, target) = (self.dtype.size() as u64, self.target);
        let results = batch.saturating_mul(rows).saturating_mul(cols);
        let (computing, received, partials) = match self.left {
            Some(left) => {
                let left = if col_parts > 1 { batch * block(left, 1) * block(left, 2) } else { 0 };
                let right = if row_parts > 1 { batch * depth * cols } else { 0 };
                let computing = results.saturating_mul(depth) / target.macs_per_cycle(self.dtype);
                (computing, (left + right) * size, results * PARTIAL_BYTES as u64)
            }
            None => {
                (results * size / target.vector_bytes, rows * PARTIAL_BYTES as u64, results * size)
            }
        };
        let partials = if depth_parts > 1 { partials } else { 0 };
        let moving = target.exchange_cycles(received) + target.exchange_cycles(partials);
        let cycles =
            computing.min(1 << 48) + moving + partials / target.vector_bytes + target.sync_cycles;
        Split { cycles, scratch: received + partials, parts }
    }

    /// The memory that the fullest tile gives the tensors, over an even spread's.
    fn padding(&self, parts: PerRole, tiles: usize) -> f64 {
        let (mut held, mut even) = (0, 0);
        for axes in self.tensors() {
            let bytes = self.spread(axes, parts).largest_block() * self.dtype.size();
            held += bytes.next_multiple_of(ALIGNMENT as usize).max(TILE_BYTES);
            even += self.bytes(axes).div_ceil(tiles).max(TILE_BYTES);
        }
        held as f64 / even as f64
    }

    /// The evenest grid, over the tiles of the split, whose blocks each lie within one of its.
    fn spread(&self, axes: &RoleAxes, parts: PerRole) -> Mapping {
        let extents = role_extents(axes);
        let base: PerRole = std::array::from_fn(|role| parts[role].min(extents[role]));
        let tiles = parts.iter().product::<usize>().min(self.bytes(axes) / TILE_BYTES);
        let room = (tiles / base.iter().product::<usize>()).max(1);
        let mut roles = [0, 1, 2, 3];
        roles.sort_unstable_by_key(|&role| (extents[role] / base[role], role));
        let (first, second) = (roles[2].min(roles[3]), roles[2].max(roles[3]));
        let refined = |(outer, inner): (usize, usize)| {
            let mut parts = base;
            parts[first] *= outer.min(extents[first] / base[first]);
            parts[second] *= inner.min(extents[second] / base[second]);
            parts
        };
        let factors = (1..=room.isqrt()).flat_map(|few| [(room / few, few), (few, room / few)]);
        let block = |parts: &PerRole| {
            extents[first].div_ceil(parts[first]) * extents[second].div_ceil(parts[second])
        };
        let best =
            factors.map(refined).min_by_key(|parts| (block(parts), parts[second])).unwrap_or(base);
        Mapping::grid(extents.into_iter().zip(best))
    }
}

fn role_extents(axes: &RoleAxes) -> PerRole {
    let mut extents = [1; 4];
    axes.iter().for_each(|&(extent, role)| extents[role as usize] *= extent);
    extents
}

/// How a tensor views the variable whose axes are the tensor's, sorted by role.
fn by_role(axes: &RoleAxes) -> Pattern {
    let after = |keep: &dyn Fn(usize) -> bool| {
        (0..axes.len()).filter(|&at| keep(at)).map(|at| axes[at].0 as i64).product()
    };
    let dim = |(at, &(extent, role)): (usize, &(usize, Role))| Dim {
        extent: extent as i64,
        tensor: after(&|other| other > at),
        variable: after(&|other| (axes[other].1, other) > (role, at)),
    };
    Pattern { tensor: 0, variable: 0, dims: axes.iter().enumerate().map(dim).collect() }
        .normalised()
}

/// The numbers of parts, up to `most`, that each give a smaller block than one fewer would.
fn useful_parts(extent: usize, most: usize) -> Vec<usize> {
    let next =
        |&parts: &usize| (parts < extent).then(|| extent.div_ceil(extent.div_ceil(parts) - 1));
    std::iter::successors(Some(1), next).take_while(|&parts| parts <= most).collect()
}
