//! The backward sweep: creators' wishes travel towards tensors that are still free.

use std::cmp::Reverse;

use super::{Unwinder, Wish, is_elementwise};
use crate::ir::{OpId, TensorId};
use crate::layout::{Form, MAX_PIECES, RegionMap, Site};
use crate::ops::{Access, Accumulate, IoTileCopy, IpuCopy, Stash};
use crate::program::LayoutReason;

impl Unwinder<'_> {
    pub(super) fn pass_wishes(&mut self, id: OpId) {
        let op = &self.graph[id];
        match op.access {
            Access::Creator => {
                for (&input, form) in op.inputs.iter().zip(self.wanted(id)) {
                    self.add_wish(
                        input,
                        Wish { form, saves: self.graph.type_of(input).bytes(), creator: id },
                    );
                }
            }
            Access::View if self.same[op.outputs[0]].is_none() => match op.operator.region_map() {
                Some(RegionMap::Concat(axis)) => drop(self.join_in_place(id, axis)),
                Some(map) => self.pass_through_view(&map, op.inputs[0], op.outputs[0]),
                None => {}
            },
            _ if is_elementwise(op) => {
                for &input in op.inputs.iter().filter(|&&input| {
                    self.graph.type_of(input).elements()
                        == self.graph.type_of(op.outputs[0]).elements()
                }) {
                    self.pass_unchanged(input, op.outputs[0]);
                }
            }
            // The same tile positions serve on the source's IPU.
            Access::Transfer if op.operator.is::<IpuCopy>() => {
                op.inputs
                    .iter()
                    .zip(&op.outputs)
                    .for_each(|(&input, &output)| self.pass_unchanged(input, output));
            }
            // Several compute tiles' blocks fold onto each IO tile, unless they would pile on few.
            Access::Transfer if op.operator.is::<IoTileCopy>() && !op.placed.is_on_io_tiles() => {
                let tiles = self.tiles(self.virtual_graph_of(op.inputs[0]));
                for mut wish in self.contenders(op.outputs[0]) {
                    let folded = self.out.layouts[wish.form.site.mapping].folded(tiles as usize);
                    if 2 * folded.tiles() < tiles
                        && self.out.layouts.tiles(wish.form.site.mapping) * 2
                            > self.tiles(self.virtual_graph_of(op.outputs[0]))
                    {
                        continue;
                    }
                    wish.form.site =
                        Site { mapping: self.out.layouts.mapping(folded), first_tile: 0 };
                    self.add_wish(op.inputs[0], wish);
                }
            }
            _ => {}
        }
    }

    /// Equal wishes add up, but one creator's counts once however many paths bring it.
    fn add_wish(&mut self, tensor: TensorId, wish: Wish) {
        let key = self.key(tensor);
        let wishes = &mut self.wishes[key];
        if let Some(equal) = wishes.iter_mut().find(|other| other.form == wish.form) {
            if equal.creator != wish.creator {
                equal.saves = equal.saves.saturating_add(wish.saves);
            }
        } else {
            wishes.reserve_exact(usize::from(wishes.is_empty()));
            wishes.push(wish);
        }
        wishes.sort_by_key(|wish| Reverse(wish.saves));
        wishes.truncate(MAX_PIECES);
    }

    /// The wishes that may be granted: the best few, or all that could lie side by side.
    fn contenders(&self, tensor: TensorId) -> Vec<Wish> {
        let mut room = 2 * self.graph.type_of(tensor).elements();
        let fits = |wish: &&Wish| {
            let elements = self.out.layouts[wish.form.site.mapping].elements();
            room.checked_sub(elements).inspect(|&left| room = left).is_some()
        };
        self.wishes[tensor].iter().filter(fits).cloned().collect()
    }

    fn pass_unchanged(&mut self, input: TensorId, output: TensorId) {
        if !self.is_decided(output) {
            self.contenders(output).into_iter().for_each(|wish| self.add_wish(input, wish));
        }
    }

    fn pass_through_view(&mut self, map: &RegionMap, input: TensorId, output: TensorId) {
        let (from, to) = (&self.graph.type_of(output).shape, &self.graph.type_of(input).shape);
        for wish in self.contenders(output) {
            let form = match map {
                RegionMap::Broadcast => self.out.layouts.project(&wish.form, to, from),
                _ => self.out.layouts.unwind(map, &wish.form, to, from, 0),
            };
            if let Some(form) = form {
                self.add_wish(
                    input,
                    Wish { form, saves: wish.saves.min(self.graph.type_of(input).bytes()), ..wish },
                );
            }
        }
    }

    /// Makes one variable in the wanted form, and has a concat's free operands lie in it. A concat
    /// of too many operands for a view does the same with a linear variable.
    fn join_in_place(&mut self, id: OpId, axis: usize) -> Option<()> {
        let (graph, op) = (self.graph, &self.graph[id]);
        let (output, ty) = (op.outputs[0], graph.type_of(op.outputs[0]));
        let is_whole =
            |wish: &&Wish| self.out.layouts[wish.form.site.mapping].elements() == ty.elements();
        let (form, reason) = match self.wishes[output].iter().find(is_whole) {
            Some(wish) => (wish.form.clone(), LayoutReason::WantedBy(wish.creator)),
            None if op.inputs.len() > MAX_PIECES && ty.elements() > 0 => {
                (self.linear_form(output, ty.elements()), LayoutReason::Linear)
            }
            None => return None,
        };
        let mut parts = indexmap::IndexMap::<TensorId, Form, rustc_hash::FxBuildHasher>::default();
        let mut offset = 0;
        for &input in &op.inputs {
            let shape = &graph.type_of(input).shape;
            if !shape.contains(&0) {
                let part = self.out.layouts.unwind(
                    &RegionMap::Concat(axis),
                    &form,
                    shape,
                    &ty.shape,
                    offset,
                );
                if let Some((root, part)) =
                    part.and_then(|part| self.free_root(input, part, output))
                {
                    parts.entry(root).or_insert(part);
                }
            }
            offset += shape[axis];
        }
        // What the free operands leave, such as padding, is a hole in the variable.
        let covered: usize = parts.keys().map(|&root| graph.type_of(root).elements()).sum();
        if covered < ty.elements() - ty.elements() / 4 {
            return None;
        }
        let whole = self.out.layouts.instantiate(&form, ty.dtype, self.virtual_graph_of(output));
        let variable = whole.variables().next()?;
        parts.into_iter().for_each(|(root, part)| self.set_view(root, part.on(variable), reason));
        if covered == ty.elements() {
            self.set_view(output, whole, reason);
        }
        Some(())
    }

    /// The free tensor of which `tensor` is a reshape or transpose, with `part` as it falls on that.
    /// It must be made when and where `joined` is, or be a weight like the rest of it.
    fn free_root(
        &mut self,
        mut tensor: TensorId,
        mut part: Form,
        joined: TensorId,
    ) -> Option<(TensorId, Form)> {
        let graph = self.graph;
        let root = graph.root_of(tensor);
        while tensor != root {
            let op = &graph[graph.producer(tensor)?];
            let map = op
                .operator
                .region_map()
                .filter(|map| matches!(map, RegionMap::Reshape | RegionMap::Transpose(_)))?;
            part = self.out.layouts.unwind(
                &map,
                &part,
                &graph.type_of(op.inputs[0]).shape,
                &graph.type_of(tensor).shape,
                0,
            )?;
            tensor = op.inputs[0];
        }
        let is_free = match graph.producer(root) {
            None => self.is_static.contains(joined),
            Some(op) => {
                self.has_free_outputs(op)
                    && graph[op].placed == graph.placement_of(joined)
                    && Some(self.once.contains(op))
                        == graph.producer(joined).map(|join| self.once.contains(join))
            }
        };
        (is_free && !self.is_decided(root)).then_some((root, part))
    }

    fn has_free_outputs(&self, id: OpId) -> bool {
        let op = &self.graph[id];
        match op.access {
            Access::View => false,
            Access::Elementwise | Access::Barrier => true,
            Access::Creator => self.planned_output(id).is_none(),
            Access::Transfer => {
                !(op.operator.is::<IpuCopy>()
                    || op.operator.is::<Stash>()
                    || op.operator.is::<Accumulate>())
            }
        }
    }
}
