//! The checker refuses good programs, once each is corrupted in one way.

use std::sync::Arc;

use crate::ir::{Builder, Cut, Graph, OpId, Placement, TensorId, WeightData};
use crate::layout::{Pattern, VariableId};
use crate::ops::Unary;
use crate::passes::Residence;
use crate::program::{Action, Program, Storage, Timing};
use crate::target::{CommGroup, CommGroupType, Device, DeviceType, TileSet};
use crate::tensor::{DType, TensorType};
use crate::{Error, Options, Result, lower};

const ALL: CommGroup = CommGroup { kind: CommGroupType::All, size: 0 };

/// A training step on IPUs 0, 1, 2, 0, whose last stage also reads the first one's result.
fn training() -> Result<Graph> {
    let (mut b, ty) = (Builder::new(), TensorType::new(DType::F32, [32, 32]));
    let (x, w) = (b.input("x", ty.clone())?, b.declare_weight("w", ty)?);
    let first = b.on(Placement::ipu(0), |b| b.matmul(x, w))?;
    let second = b.on(Placement::ipu(1), |b| {
        let turned = b.transpose(first, &[1, 0])?;
        let sine = b.unary(Unary::Sin, turned)?;
        b.sub(sine, first)
    })?;
    let third = b.on(Placement::ipu(2), |b| b.unary(Unary::Cos, second))?;
    b.on(Placement::ipu(0), |b| {
        let gradient = b.mul(first, third)?;
        b.output("y", gradient);
        let sum = b.accumulate(gradient)?;
        let sum = b.all_reduce(sum, ALL)?;
        let value = b.add(w, sum)?;
        b.update(w, value)
    })?;
    b.finish()
}

/// Checks that the program passes as it is, and fails with `expected` after `corrupt`.
#[track_caller]
fn caught(expected: &str, corrupt: impl FnOnce(&mut Program)) {
    let device = Device::new(DeviceType::IpuModel2, None, Some(40)).unwrap();
    let mut target = device.target().clone();
    target.reserved_bytes_per_tile = 64;
    let mut options = Options::new(device.with_target(target).unwrap().with_io_tiles(32).unwrap());
    options.batching.micro_batches = 6.try_into().ok();
    options.batching.replicas = 2.try_into().ok();
    options.weights = Residence::Sharded.into();
    options.weights.min_elements_for_sharding = 1;
    let source = training().unwrap();
    let mut program = lower(source.clone(), &options).unwrap();
    program.check(&source).unwrap();
    corrupt(&mut program);
    match program.check(&source) {
        Err(Error::Fault(fault)) => assert!(fault.contains(expected), "{fault}"),
        other => panic!("{other:?}"),
    }
}

impl Program {
    fn position(&self, kind: &str) -> usize {
        self.steps.iter().position(|step| self.graph[step.op].operator.kind() == kind).unwrap()
    }

    fn op(&self, kind: &str) -> OpId {
        self.steps[self.position(kind)].op
    }

    fn result(&self, kind: &str) -> TensorId {
        self.graph[self.op(kind)].outputs[0]
    }

    fn variable(&self, kind: &str) -> VariableId {
        self.views[self.result(kind)].pieces[0].variable
    }

    fn stored(&mut self, kind: &str) -> &mut Storage {
        let variable = self.variable(kind);
        self.storage[variable].as_mut().unwrap()
    }

    fn remove(&mut self, kind: &str) {
        let op = self.op(kind);
        self.steps.retain(|step| step.op != op);
        self.graph.order.retain(|&other| other != op);
    }

    /// Keeps the lifetimes from giving a moved step away.
    fn keep_all_live(&mut self) {
        self.storage.values_mut().flatten().for_each(|it| it.live = [(0, u32::MAX)][..].into());
    }

    fn shift_delay(&mut self, kind: &str, by: i32) {
        let at = self.position(kind);
        let Timing::Cycle { delay } = &mut self.steps[at].timing else { panic!("it runs once") };
        *delay = delay.saturating_add_signed(by);
    }

    /// Puts `variable` at the tiles and address of what `kind` makes.
    fn move_onto(&mut self, variable: VariableId, kind: &str) {
        let (first_tile, offsets) =
            (self.layouts[self.variable(kind)].site.first_tile, self.stored(kind).offsets);
        self.layouts.variables[variable].site.first_tile = first_tile;
        self.storage[variable].as_mut().unwrap().offsets = offsets;
        self.peaks.fill(u64::MAX);
    }
}

#[test]
fn a_dropped_copy() {
    caught("has no step", |p| drop(p.steps.remove(p.position("IpuCopy"))));
    caught("the source has not", |p| p.remove("IpuCopy"));
}

#[test]
fn a_copy_of_the_wrong_elements() {
    caught("misplaces", |p| {
        let (at, mut backwards) = (p.position("IpuCopy"), Pattern::identity(1024));
        (backwards.variable, backwards.dims[0].variable) = (1023, -1);
        let Action::Copy(pairs) = &mut p.steps[at].action else { unreachable!() };
        pairs[0].source.pieces[0].pattern = p.layouts.pattern(backwards);
    });
}

#[test]
fn a_view_with_the_wrong_pattern() {
    caught("misplaces", |p| {
        let op = p.graph[p.op("Transpose")].clone();
        p.views[op.outputs[0]] = p.views[op.inputs[0]].clone();
    });
}

#[test]
fn a_short_ring() {
    caught("a later micro-batch", |p| {
        let ring = p.variable("Stash");
        p.layouts.variables[ring].slots -= 1;
    });
}

#[test]
fn swapped_steps() {
    caught("not yet written", |p| {
        let (sine, difference) = (p.position("Sin"), p.position("Sub"));
        p.steps.swap(sine, difference);
        p.keep_all_live();
    });
}

#[test]
fn a_wrong_delay() {
    caught("not yet written", |p| p.shift_delay("Cos", -1));
    caught("a later micro-batch", |p| p.shift_delay("Stash", -1));
    caught("misses the last micro-batch", |p| p.shift_delay("HostStore", 1));
}

#[test]
fn a_wrong_shard() {
    caught("the source has not", |p| {
        let shard = p.graph.weight_of(p.graph[p.op("Update")].inputs[0]).unwrap();
        let WeightData::Part { cut, .. } = &mut p.graph.weights[shard].data else { unreachable!() };
        *cut = Cut::Shard { group: CommGroup { kind: CommGroupType::Consecutive, size: 1 } };
    });
}

#[test]
fn a_wrong_operand_or_operator() {
    caught("Sub", |p| {
        let op = p.op("Sub");
        p.graph.ops[op].inputs.swap(0, 1);
    });
    caught("the source has not", |p| {
        let op = p.op("Cos");
        p.graph.ops[op].operator = Arc::new(Unary::Sin);
    });
}

#[test]
fn a_wrong_output() {
    caught("output \"y\"", |p| p.graph.outputs[0].tensor = p.graph.inputs[0].tensor);
}

#[test]
fn a_missing_or_wrong_update() {
    caught("no step updates", |p| p.remove("Update"));
    caught("not as the source does", |p| {
        let op = p.op("Update");
        p.graph.ops[op].inputs[1] = p.result("ReduceScatter");
    });
}

#[test]
fn a_sum_that_is_read_before_the_flush() {
    caught("not yet written", |p| {
        let (at, timing) = (p.position("ReduceScatter"), p.steps[p.position("Accumulate")].timing);
        p.steps[at].timing = timing;
        p.keep_all_live();
    });
}

#[test]
fn an_operand_overwritten_before_its_last_reader() {
    caught("overwritten", |p| {
        let (sine, operand) = (p.result("Sin"), p.graph[p.op("Sin")].inputs[0]);
        p.views[sine] = p.views[operand].clone();
    });
}

#[test]
fn a_variable_on_another_ipu_or_tile_set() {
    caught("another's tiles", |p| {
        let variable = p.variable("MatMul");
        p.layouts.variables[variable].graph.ipu = 1;
    });
    caught("another's tiles", |p| {
        let variable = p.variable("MatMul");
        p.layouts.variables[variable].graph.tile_set = TileSet::Io;
    });
}

#[test]
fn a_lifetime_that_ends_early() {
    caught("not been live", |p| {
        let live = &mut p.stored("MatMul").live[0];
        live.1 = live.0;
    });
}

#[test]
fn a_shifted_address() {
    caught("overlaps", |p| {
        p.move_onto(p.variable("MatMul"), "Accumulate");
        p.stored("MatMul").offsets.iter_mut().for_each(|offset| *offset += 8);
    });
}

#[test]
fn scratch_over_a_live_value() {
    caught("scratch", |p| {
        let Action::Compute(compute) = &p.steps[p.position("MatMul")].action else {
            unreachable!()
        };
        p.move_onto(compute.scratch.unwrap(), "Stash");
    });
}

#[test]
fn an_address_in_the_reserve_or_past_the_end() {
    caught("reserve", |p| p.stored("MatMul").offsets = [56; 2]);
    caught("passes the end", |p| {
        p.stored("MatMul").offsets = [p.device.target().bytes_per_tile - 8; 2];
    });
}
