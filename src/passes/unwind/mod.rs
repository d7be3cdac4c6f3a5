//! Makes every tensor a view of variables, and creates each copy's destination.
//!
//! One backward sweep carries each creator's wishes towards the tensors that are still free. One
//! forward sweep then lays those out and derives the rest. Neither looks at the order of ops.

mod backward;
mod cursors;
mod forward;
mod operands;

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::cursors::Cursors;
use super::{LayoutMode, Options};
use crate::ir::{Graph, Op, OpId, TensorId};
use crate::layout::{CopyPair, Form, Layouts, PlanId, Planner, RegionMap, VariableId, View};
use crate::ops::{Access, Accumulate, Restore, Stash, Update};
use crate::program::{Compute, LayoutReason};
use crate::target::{Device, VirtualGraph};
use crate::{Error, Result};

/// What unwinding decides.
#[derive(Debug)]
pub(super) struct Unwound {
    pub layouts: Layouts,
    pub views: SecondaryMap<TensorId, View>,
    pub reasons: SecondaryMap<TensorId, LayoutReason>,
    /// For every op but views and copies. Scratch is at its full size.
    pub computes: SecondaryMap<OpId, Option<Compute>>,
    /// The variables that hold weights.
    pub is_resident: EntitySet<VariableId>,
    /// What fills each copy's output.
    pub pairs: FxHashMap<TensorId, CopyPair>,
}

pub(super) fn run(graph: &Graph, options: &Options, planner: &mut Planner) -> Result<Unwound> {
    let mut unwinder = Unwinder {
        graph,
        device: &options.device,
        mode: options.layout,
        planner,
        is_static: graph.static_tensors(),
        once: graph.phases().once,
        same: SecondaryMap::with_capacity(graph.tensors.len()),
        decided: EntitySet::with_capacity(graph.tensors.len()),
        wishes: SecondaryMap::with_capacity(graph.tensors.len()),
        forms: SecondaryMap::new(),
        cursors: Cursors::default(),
        heirs: SecondaryMap::with_capacity(graph.tensors.len()),
        out: Unwound {
            layouts: Layouts::default(),
            views: SecondaryMap::with_capacity(graph.tensors.len()),
            reasons: SecondaryMap::with_capacity(graph.tensors.len()),
            computes: SecondaryMap::with_capacity(graph.ops.len()),
            is_resident: EntitySet::new(),
            pairs: FxHashMap::default(),
        },
    };
    // Room that is never used is never touched, while growing would copy all the rest.
    unwinder.out.layouts.variables.reserve(graph.tensors.len() + graph.ops.len());
    unwinder.prepare()?;
    if options.layout == LayoutMode::Unwind {
        graph.order().iter().rev().for_each(|&op| unwinder.pass_wishes(op));
    }
    graph.order().iter().for_each(|&op| unwinder.lay_out(op));
    unwinder.finish();
    Ok(unwinder.out)
}

/// A creator's wish for how some of a tensor's elements should lie.
#[derive(Clone, Debug)]
struct Wish {
    form: Form,
    /// The bytes of rearranging that granting it saves.
    saves: u64,
    creator: OpId,
}

/// A plan's layouts, interned, and starting at tile 0.
#[derive(Clone, Debug, Default)]
struct PlanForms {
    operands: SmallVec<[Form; 2]>,
    output: Option<Form>,
}

struct Unwinder<'a> {
    graph: &'a Graph,
    device: &'a Device,
    mode: LayoutMode,
    planner: &'a mut Planner,
    is_static: EntitySet<TensorId>,
    once: EntitySet<OpId>,
    /// A reshape changes no pattern, so its output shares its input's entries; see [`Self::key`].
    same: SecondaryMap<TensorId, Option<TensorId>>,
    decided: EntitySet<TensorId>,
    wishes: SecondaryMap<TensorId, Vec<Wish>>,
    forms: SecondaryMap<PlanId, PlanForms>,
    cursors: Cursors,
    /// How many elementwise outputs have taken each tensor's layout.
    heirs: SecondaryMap<TensorId, u32>,
    out: Unwound,
}

impl Unwinder<'_> {
    /// Finds the reshapes, and plans the creators.
    fn prepare(&mut self) -> Result<()> {
        let graph = self.graph;
        let mut first_tiles = FxHashMap::default();
        for &id in graph.order() {
            let op = &graph[id];
            if op.inputs.iter().any(|&input| !graph.is_on_tiles(input))
                && !op.reads_off_tiles()
                && !op.moves_as::<Update>()
            {
                return Err(Error::Placement(format!(
                    "{} reads a tensor that is not on the tiles; run `locate` first",
                    graph.describe(id)
                )));
            }
            match op.access {
                Access::View if op.operator.region_map() == Some(RegionMap::Reshape) => {
                    self.same[op.outputs[0]] = Some(self.key(op.inputs[0]));
                }
                Access::Creator => {
                    let plan = self.plan(id, &mut first_tiles);
                    self.out.computes[id] = Some(Compute { plan, ..Compute::default() });
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// A creator's plan and first tile. Readers of one weight with one plan share a first tile.
    fn plan(
        &mut self,
        id: OpId,
        first_tiles: &mut FxHashMap<(TensorId, PlanId), u32>,
    ) -> Option<(PlanId, u32)> {
        let op = &self.graph[id];
        let (graph, problem) =
            (self.virtual_graph_of(op.outputs[0]), op.operator.problem(&self.graph.signature(id))?);
        let tiles = self.tiles(graph);
        let plan = self.planner.plan(problem, tiles, self.device.target())?;
        let layouts = &mut self.out.layouts;
        if self.forms[plan].operands.is_empty() {
            let mut intern = |layout: &_| layouts.form(Clone::clone(layout));
            let operands = self.planner[plan].operands.iter().map(&mut intern).collect();
            self.forms[plan] =
                PlanForms { operands, output: self.planner[plan].output.as_ref().map(intern) };
        }
        let operands = op.inputs.iter().zip(&self.forms[plan].operands);
        let weight = |(input, _): &(&TensorId, _)| {
            (self.is_static.contains(**input), self.graph.type_of(**input).bytes())
        };
        let (&anchor, form) = operands.max_by_key(weight)?;
        let (mapping, dtype, is_static) =
            (form.site.mapping, self.graph.type_of(anchor).dtype, self.is_static.contains(anchor));
        let mut next =
            || self.cursors.next(&self.out.layouts, mapping, dtype, (graph, tiles), is_static);
        Some((
            plan,
            if is_static {
                *first_tiles.entry((self.graph.root_of(anchor), plan)).or_insert_with(next)
            } else {
                next()
            },
        ))
    }

    /// The layouts that a creator wants for its first operands.
    fn wanted(&self, op: OpId) -> SmallVec<[Form; 2]> {
        let plan = self.out.computes[op].as_ref().and_then(|compute| compute.plan);
        plan.map_or_else(SmallVec::new, |(plan, tile)| {
            self.forms[plan].operands.iter().map(|form| form.starting_at(tile)).collect()
        })
    }

    /// The tensor under which `tensor`'s view and wishes are kept.
    fn key(&self, tensor: TensorId) -> TensorId {
        self.same[tensor].unwrap_or(tensor)
    }

    fn view(&self, tensor: TensorId) -> &View {
        &self.out.views[self.key(tensor)]
    }

    fn is_decided(&self, tensor: TensorId) -> bool {
        self.decided.contains(self.key(tensor))
    }

    fn set_view(&mut self, tensor: TensorId, view: View, reason: LayoutReason) {
        let key = self.key(tensor);
        self.decided.insert(key);
        if self.graph.producer(key).is_none() {
            self.out.is_resident.extend(view.variables());
        }
        (self.out.views[key], self.out.reasons[key]) = (view, reason);
    }

    fn virtual_graph_of(&self, tensor: TensorId) -> VirtualGraph {
        self.graph.placement_of(tensor).virtual_graph().unwrap_or_default()
    }

    fn tiles(&self, graph: VirtualGraph) -> u32 {
        self.device.tiles(graph.tile_set).count
    }

    /// Lays out what nothing read, and gives each reshape its input's view.
    fn finish(&mut self) {
        for &tensor in self.graph.order().iter().flat_map(|&op| &self.graph[op].outputs) {
            self.decide(tensor);
            if let Some(key) = self.same[tensor] {
                (self.out.views[tensor], self.out.reasons[tensor]) =
                    (self.out.views[key].clone(), LayoutReason::Viewed);
            }
        }
    }
}

/// Whether an op's output takes its layout from its operands, and passes wishes on to them.
fn is_elementwise(op: &Op) -> bool {
    op.access == Access::Elementwise
        || op.moves_as::<Stash>()
        || op.moves_as::<Restore>()
        || op.moves_as::<Accumulate>()
}
