//! How each step runs. Replicas run each step together.

use rustc_hash::FxHashSet;

use super::elementwise::OnTiles;
use super::machine::{Machine, Replica};
use super::wanted;
use crate::ir::{OpId, TensorId};
use crate::ops::{Accumulate, Conv, Update};
use crate::program::{Action, Compute, Program, Step};
use crate::runtime::buffer::check_size;
use crate::runtime::reference::run_replicas;
use crate::tensor::{HostTensor, TensorType};
use crate::{Error, Result};

impl Machine {
    pub(super) fn step(
        &mut self,
        program: &Program,
        step: &Step,
        is_first_batch: bool,
    ) -> Result<()> {
        let op = &program.graph[step.op];
        match &step.action {
            Action::View => {}
            Action::Copy(pairs) => {
                for ((pair, &from), &to) in pairs.iter().zip(&op.inputs).zip(&op.outputs) {
                    let ty = TensorType::new(pair.dtype, [pair.elements]);
                    let (from, to) = (self.stamp(from), self.stamp(to));
                    for Replica { tiles, .. } in &mut self.replicas {
                        let moved =
                            tiles.read(&pair.source, &ty, from).map_err(fault(program, step.op))?;
                        tiles.write(&pair.destination, &moved, to);
                        self.traffic.link_bytes += pair.bytes();
                    }
                }
            }
            Action::Compute(_) if op.moves_as::<Update>() => {
                self.write_all(op.inputs[0], self.read_all(step.op, op.inputs[1])?);
            }
            Action::Compute(compute) => {
                let mut sums = None;
                if op.moves_as::<Accumulate>() && !is_first_batch {
                    self.batch -= 1;
                    let before = self.read_all(step.op, op.outputs[0]);
                    self.batch += 1;
                    sums = Some(before?);
                }
                self.spoil(program, step, compute);
                self.compute(program, step.op, sums)?;
                if program.device.kind().checks_reads() {
                    let bytes = wanted::measure(program, step.op, compute)
                        .map_err(fault(program, step.op))?;
                    self.traffic.rearranged_bytes += bytes * self.replicas.len() as u64;
                }
            }
        }
        Ok(())
    }

    /// Turns a step's scratch, and its outputs that are not in place, to garbage.
    fn spoil(&mut self, program: &Program, step: &Step, compute: &Compute) {
        let op = &program.graph[step.op];
        let read: FxHashSet<_> =
            op.inputs.iter().flat_map(|&input| program.views[input].variables()).collect();
        // An output that is only a part of its variable shares it with values that are live.
        let whole = op
            .outputs
            .iter()
            .map(|&output| &program.views[output])
            .filter(|view| program.layouts.is_whole(view));
        for variable in whole
            .flat_map(|view| view.variables())
            .filter(|variable| !read.contains(variable))
            .chain(compute.scratch)
        {
            self.replicas.iter_mut().for_each(|replica| replica.tiles.spoil(variable, self.batch));
        }
    }

    /// Runs an op's kernel. `sums` are what an `Accumulate` adds to.
    fn compute(
        &mut self,
        program: &Program,
        id: OpId,
        sums: Option<Vec<HostTensor>>,
    ) -> Result<()> {
        let (graph, op) = (&program.graph, &program.graph[id]);
        if let Some(on_tiles) = OnTiles::new(program, id) {
            let stamps: Vec<_> =
                op.inputs.iter().chain(&op.outputs).map(|&at| self.stamp(at)).collect();
            let run = |replica: &mut Replica| on_tiles.run(&mut replica.tiles, &stamps);
            return self.replicas.iter_mut().try_for_each(run).map_err(fault(program, id));
        }
        let results = if let Some((conv, kernels)) = self.turned_kernels(program, id) {
            let convolve = |operands: (_, _)| {
                let result =
                    conv.convolve(&<[_; 2]>::from(operands), true, graph.type_of(op.outputs[0]));
                result.map_err(|cause| Error::Data(format!("{}: {cause}", graph.describe(id))))
            };
            let operands = self.read_all(id, op.inputs[0])?.into_iter().zip(kernels);
            vec![operands.map(convolve).collect::<Result<Vec<_>>>()?.concat()]
        } else {
            let operands = op.inputs.iter().map(|&input| self.read_all(id, input));
            let operands: Vec<_> = operands.chain(sums.map(Ok)).collect::<Result<_>>()?;
            run_replicas(graph, id, &operands, self.replicas.len() as u32)?
        };
        op.outputs.iter().zip(results).for_each(|(&output, values)| self.write_all(output, values));
        Ok(())
    }

    /// For a convolution whose kernels lie depth first, as planned ones do: each replica's, in that
    /// order. The host's product reads them fastest so too, which saves two transpositions.
    /// Whatever is amiss is left for the ordinary way to report.
    fn turned_kernels<'a>(
        &self,
        program: &'a Program,
        id: OpId,
    ) -> Option<(&'a Conv, Vec<HostTensor>)> {
        let (graph, op) = (&program.graph, &program.graph[id]);
        let (conv, kernels) = (op.operator.downcast::<Conv>()?, op.inputs[1]);
        check_size(graph.type_of(op.outputs[0])).ok()?;
        let (view, ty) = (&program.views[kernels], graph.type_of(kernels));
        let read = |replica: &Replica| {
            replica.tiles.read_turned(view, ty, conv.matrices(&ty.shape), self.stamp(kernels))
        };
        Some((conv, self.replicas.iter().map(read).collect::<Option<_>>()?))
    }

    /// Each replica's value of a tensor that `reader` reads.
    fn read_all(&self, reader: OpId, tensor: TensorId) -> Result<Vec<HostTensor>> {
        let values = (0..self.replicas.len() as u32).map(|replica| self.read(replica, tensor));
        values.collect::<Result<_, _>>().map_err(fault(&self.program, reader))
    }

    fn write_all(&mut self, tensor: TensorId, values: Vec<HostTensor>) {
        (0..).zip(values).for_each(|(replica, value)| self.write(replica, tensor, value));
    }
}

fn fault(program: &Program, op: OpId) -> impl Fn(String) -> Error {
    move |cause| Error::Fault(format!("{}: {cause}", program.graph.describe(op)))
}
