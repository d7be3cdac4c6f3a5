//! What each op must rearrange before it runs, and the scratch that this and its plan take.

use smallvec::SmallVec;

use super::Unwinder;
use crate::ir::{OpId, TensorId};
use crate::layout::{ALIGNMENT, Site, Variable};
use crate::program::Compute;
use crate::tensor::DType;

impl Unwinder<'_> {
    pub(super) fn account_for_creator(&mut self, id: OpId) {
        let op = &self.graph[id];
        let Some((plan, first_tile)) =
            self.out.computes[id].as_ref().and_then(|compute| compute.plan)
        else {
            return;
        };
        let tiles = self.tiles(self.virtual_graph_of(op.outputs[0]));
        let misplaced = op.inputs.iter().zip(self.wanted(id)).map(|(&input, form)| {
            self.bytes_of(
                input,
                self.out.layouts.misplaced_from_form(self.view(input), &form, tiles),
            )
        });
        let compute = Compute {
            plan: Some((plan, first_tile)),
            rearranged: misplaced.collect(),
            ..Compute::default()
        };
        self.add_scratch(
            id,
            compute,
            (first_tile, self.planner[plan].tiles),
            self.planner[plan].scratch,
        );
    }

    pub(super) fn account_for_elementwise(&mut self, id: OpId) {
        let op = &self.graph[id];
        let output = op.outputs[0];
        let Some(variable) = self.view(output).variables().next() else {
            self.out.computes[id] = Some(Compute::default());
            return;
        };
        let rearranged: SmallVec<_> = op
            .inputs
            .iter()
            .map(|&input| {
                let elements = self.misplaced_operand(input, output);
                self.bytes_of(input, elements)
            })
            .collect();
        let site = self.out.layouts[variable].site;
        let tiles = (site.first_tile, self.out.layouts.tiles(site.mapping));
        self.add_scratch(id, Compute { rearranged, ..Compute::default() }, tiles, 0);
    }

    fn misplaced_operand(&mut self, input: TensorId, output: TensorId) -> usize {
        let (ty, full) = (self.graph.type_of(input), self.graph.type_of(output));
        let layouts = &self.out.layouts;
        if ty.elements() == full.elements() {
            return layouts.misplaced_from_view(self.view(input), self.view(output));
        }
        let (stored, tiles) =
            (layouts.stored_elements(self.view(input)), self.tiles(self.virtual_graph_of(output)));
        let (Some(actual), Some(whole)) =
            (layouts.form_of(self.view(input)), layouts.form_of(self.view(output)))
        else {
            return stored;
        };
        let in_place = layouts.is_row_of(actual.site, whole.site, tiles)
            && self.out.layouts.project(&whole, &ty.shape, &full.shape)
                == Some(actual.starting_at(whole.site.first_tile));
        if in_place { 0 } else { stored }
    }

    fn bytes_of(&self, tensor: TensorId, elements: usize) -> u64 {
        (elements * self.graph.type_of(tensor).dtype.size()) as u64
    }

    /// Gives the op `planned` bytes on each of its tiles, and room for what it rearranges.
    fn add_scratch(
        &mut self,
        id: OpId,
        mut compute: Compute,
        (first_tile, tiles): (u32, u32),
        planned: u64,
    ) {
        // A scalar travels in a register.
        let moved: u64 = compute.rearranged.iter().filter(|&&bytes| bytes > ALIGNMENT).sum();
        let bytes = planned + moved.div_ceil(tiles.into());
        if bytes > 0 {
            let site = Site { mapping: self.out.layouts.uniform(tiles, bytes), first_tile };
            let graph = self.virtual_graph_of(self.graph[id].outputs[0]);
            compute.scratch = Some(self.out.layouts.variables.push(Variable {
                graph,
                site,
                dtype: DType::U8,
                slots: 1,
            }));
            compute.serial_factor = 1;
        }
        self.out.computes[id] = Some(compute);
    }
}
