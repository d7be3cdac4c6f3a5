//! The forward sweep: free tensors are laid out, and every other view follows from them.
//!
//! A free tensor waits for its first reader, so that one which no creator wants can still lie with
//! the elementwise op that reads it.

use smallvec::smallvec;

use super::{Unwinder, is_elementwise};
use crate::ir::{OpId, TensorId};
use crate::layout::{Form, MAX_PIECES, Pattern, Patterns, Site, View};
use crate::ops::{Access, IpuCopy, Stash};
use crate::passes::LayoutMode;
use crate::program::{Compute, LayoutReason};

/// More outputs than this would pile up on the few tiles of a small operand that they all read.
const MOST_HEIRS: u32 = 64;

impl Unwinder<'_> {
    pub(super) fn lay_out(&mut self, id: OpId) {
        let op = &self.graph[id];
        match op.access {
            Access::View if self.same[op.outputs[0]].is_some() => return,
            _ if is_elementwise(op) => return self.lay_out_elementwise(id),
            _ => op.inputs.iter().for_each(|&input| self.decide(input)),
        }
        match op.access {
            Access::View => self.lay_out_view(id),
            Access::Creator => {
                if let Some(form) = self.planned_output(id) {
                    self.instantiate(op.outputs[0], &form, LayoutReason::Planned);
                }
                self.account_for_creator(id);
            }
            Access::Transfer if op.operator.is::<IpuCopy>() => {
                let _span = tracing::debug_span!("prepare-destinations").entered();
                for (&input, &output) in op.inputs.iter().zip(&op.outputs) {
                    self.prepare_destination(input, output);
                }
            }
            _ => self.out.computes[id] = Some(Compute::default()),
        }
    }

    fn prepare_destination(&mut self, input: TensorId, output: TensorId) {
        let (source, dtype) = (self.view(input).clone(), self.graph.type_of(input).dtype);
        let graph = self.virtual_graph_of(output);
        let (tiles, layouts) = (self.tiles(graph), &mut self.out.layouts);
        let copy = layouts.prepare_copy(&source, dtype, graph, self.device);
        // Parts of one variable arrive packed, and would all start where that variable does.
        if let Some(packed) =
            copy.destination.variables().next().filter(|_| !layouts.covers(&source))
        {
            let mapping = layouts[packed].site.mapping;
            layouts.variables[packed].site.first_tile =
                self.cursors.next(layouts, mapping, dtype, (graph, tiles), false);
        }
        self.set_view(output, copy.destination, LayoutReason::Like(input));
        self.out.pairs.insert(output, copy.pair);
    }

    pub(super) fn planned_output(&self, op: OpId) -> Option<Form> {
        let (plan, first_tile) = self.out.computes[op].as_ref()?.plan?;
        Some(self.forms[plan].output.as_ref()?.starting_at(first_tile))
    }

    fn lay_out_view(&mut self, id: OpId) {
        let (graph, op) = (self.graph, &self.graph[id]);
        let output = op.outputs[0];
        if self.is_decided(output) {
            return;
        }
        let inputs = op.inputs.iter().map(|&input| {
            (
                &self.out.views[self.same[input].unwrap_or(input)],
                graph.type_of(input).shape.as_slice(),
            )
        });
        match op
            .operator
            .region_map()
            .and_then(|map| self.out.layouts.apply(&map, inputs, &graph.type_of(output).shape))
        {
            Some(view) => self.set_view(output, view, LayoutReason::Viewed),
            // With no such view, a step copies the elements into a tensor that is free.
            None => {
                let rearranged = op
                    .inputs
                    .iter()
                    .map(|&input| graph.type_of(input).bytes().min(graph.type_of(output).bytes()))
                    .collect();
                self.out.computes[id] = Some(Compute { rearranged, ..Compute::default() });
            }
        }
    }

    fn lay_out_elementwise(&mut self, id: OpId) {
        let (graph, op) = (self.graph, &self.graph[id]);
        let (output, ty) = (op.outputs[0], graph.type_of(op.outputs[0]));
        for &input in &op.inputs {
            if self.mode == LayoutMode::Linear || !self.wishes[self.key(input)].is_empty() {
                self.decide(input);
            }
        }
        if let Some(leader) = self.leader(id).filter(|_| !self.is_decided(output)) {
            let view = self.out.layouts.duplicate(
                &self.view(leader).clone(),
                ty.dtype,
                self.virtual_graph_of(output),
            );
            self.set_view(output, view, LayoutReason::Like(leader));
            let key = self.key(leader);
            self.heirs[key] += 1;
        }
        self.decide(output);
        for &input in &op.inputs {
            if !self.is_decided(input) && self.follow(input, output).is_none() {
                self.decide(input);
            }
        }
        if let Some(stash) = op.operator.downcast::<Stash>() {
            self.out.views[output]
                .variables()
                .for_each(|ring| self.out.layouts.variables[ring].slots = stash.depth.max(1));
        }
        self.account_for_elementwise(id);
    }

    /// The operand whose layout an elementwise output takes: full-size, with no aliases, and about
    /// as evenly spread as linear. One that lies as a later creator wants comes first.
    fn leader(&mut self, id: OpId) -> Option<TensorId> {
        let op = &self.graph[id];
        let (output, ty) = (op.outputs[0], self.graph.type_of(op.outputs[0]));
        if ty.elements() == 0 {
            return None;
        }
        let linear = self.out.layouts.linear(
            ty.elements(),
            ty.dtype,
            self.tiles(self.virtual_graph_of(output)),
            self.device.target(),
        );
        let layouts = &self.out.layouts;
        let even = layouts.block_bytes(linear, ty.dtype);
        let is_wide = 2 * layouts.tiles(linear) > self.tiles(self.virtual_graph_of(output));
        let can_lead = |&input: &TensorId| {
            let view = self.view(input);
            let height: u64 = view
                .variables()
                .map(|variable| layouts.block_bytes(layouts[variable].site.mapping, ty.dtype))
                .sum();
            self.is_decided(input)
                && self.graph.type_of(input).elements() == ty.elements()
                && layouts.is_whole(view)
                && height <= even + even / 4 + 256
                && (is_wide || self.heirs[self.key(input)] < MOST_HEIRS)
        };
        let is_wanted = |input: TensorId| {
            self.wishes[output]
                .first()
                .is_some_and(|wish| layouts.form_of(self.view(input)).as_ref() == Some(&wish.form))
        };
        op.inputs
            .iter()
            .copied()
            .filter(can_lead)
            .min_by_key(|&input| (!is_wanted(input), self.is_static.contains(input)))
    }

    /// Lays a free operand out with the output that it is combined into. A broadcast one, such as
    /// a bias, lies on one of the groups of tiles that use it.
    fn follow(&mut self, input: TensorId, output: TensorId) -> Option<()> {
        let (ty, full) = (self.graph.type_of(input), self.graph.type_of(output));
        let (view, graph) = (self.view(output).clone(), self.virtual_graph_of(input));
        if full.elements() == 0 || !self.out.layouts.is_whole(&view) {
            return None;
        }
        if ty.elements() == full.elements() {
            let view = self.out.layouts.duplicate(&view, ty.dtype, graph);
            self.set_view(input, view, LayoutReason::Like(output));
            return Some(());
        }
        let whole = self.out.layouts.form_of(&view)?;
        let row = self.out.layouts.project(&whole, &ty.shape, &full.shape)?;
        let (layouts, tiles) = (&self.out.layouts, self.tiles(graph));
        let (width, is_resident) =
            (layouts.tiles(row.site.mapping), self.is_static.contains(input));
        let cursor =
            self.cursors.next(layouts, row.site.mapping, ty.dtype, (graph, tiles), is_resident);
        let group = ((cursor + tiles - whole.site.first_tile) % tiles).div_ceil(width)
            % (layouts.tiles(whole.site.mapping) / width);
        self.instantiate(
            input,
            &row.starting_at((whole.site.first_tile + group * width) % tiles),
            LayoutReason::Like(output),
        );
        Some(())
    }

    /// Lays out a free tensor. Wishes claim its elements, the most valuable first, and what they
    /// leave is linear.
    pub(super) fn decide(&mut self, tensor: TensorId) {
        let tensor = self.key(tensor);
        if self.is_decided(tensor) {
            return;
        }
        let (ty, graph) = (self.graph.type_of(tensor), self.virtual_graph_of(tensor));
        let (mut view, mut reason) = (View::default(), LayoutReason::Linear);
        if ty.elements() == 0 || !self.graph.is_on_tiles(tensor) {
            return self.set_view(tensor, view, reason);
        }
        let wishes = std::mem::take(&mut self.wishes[tensor]);
        if let Some(wish) = wishes
            .first()
            .filter(|wish| self.out.layouts[wish.form.site.mapping].elements() == ty.elements())
        {
            return self.instantiate(tensor, &wish.form, LayoutReason::WantedBy(wish.creator));
        }
        let mut free: Patterns = smallvec![Pattern::identity(ty.elements())];
        for wish in wishes {
            let layouts = &mut self.out.layouts;
            let has_room = |rest: &Patterns| {
                view.pieces.len() + wish.form.patterns.len() + rest.len() <= MAX_PIECES
            };
            let Some(rest) = layouts.claim(&free, &wish.form).filter(has_room) else { continue };
            reason =
                if view.pieces.is_empty() { LayoutReason::WantedBy(wish.creator) } else { reason };
            view.pieces.extend(layouts.instantiate(&wish.form, ty.dtype, graph).pieces);
            free = rest;
        }
        if !free.is_empty() {
            let mut form = self.linear_form(tensor, free.iter().map(Pattern::elements).sum());
            let mut start = 0;
            let store = |pattern: &Pattern| {
                start += pattern.elements();
                self.out.layouts.pattern(pattern.stored_at(start - pattern.elements()))
            };
            form.patterns = free.iter().map(store).collect();
            view.pieces.extend(self.out.layouts.instantiate(&form, ty.dtype, graph).pieces);
        }
        self.set_view(tensor, view, reason);
    }

    /// The next linear layout for `elements` of `tensor`.
    pub(super) fn linear_form(&mut self, tensor: TensorId, elements: usize) -> Form {
        let (dtype, graph) = (self.graph.type_of(tensor).dtype, self.virtual_graph_of(tensor));
        let (tiles, layouts) = (self.tiles(graph), &mut self.out.layouts);
        let mapping = layouts.linear(elements, dtype, tiles, self.device.target());
        let first_tile = self.cursors.next(
            layouts,
            mapping,
            dtype,
            (graph, tiles),
            self.is_static.contains(tensor),
        );
        layouts.plain(Site { mapping, first_tile })
    }

    fn instantiate(&mut self, tensor: TensorId, form: &Form, reason: LayoutReason) {
        let view = self.out.layouts.instantiate(
            form,
            self.graph.type_of(tensor).dtype,
            self.virtual_graph_of(tensor),
        );
        self.set_view(tensor, view, reason);
    }
}
