//! `Sim2` catches programs that are wrong in the ways a pipeline can be.

use super::*;
use crate::ir::{Builder, Placement};
use crate::ops::Unary;
use crate::program::{Action, Timing};
use crate::target::Device;
use crate::tensor::{DType, TensorType};
use crate::{Options, lower};

/// A chain on IPUs 0, 1, 2, 0, whose last op also reads the first one's result.
fn pipeline() -> Program {
    let mut builder = Builder::new();
    let x = builder.input("x", TensorType::new(DType::F32, [4])).unwrap();
    let mut on =
        |ipu, input| builder.on(Placement::ipu(ipu), |b| b.unary(Unary::Sin, input)).unwrap();
    let first = on(0, x);
    let second = on(1, first);
    let third = on(2, second);
    let sum = builder.on(Placement::ipu(0), |b| b.add(first, third)).unwrap();
    builder.output("y", sum);
    let mut options = Options::new(Device::new(DeviceType::Sim2, None, Some(2)).unwrap());
    options.batching.micro_batches = 6.try_into().ok();
    lower(builder.finish().unwrap(), &options).unwrap()
}

fn run(program: Program) -> Result<Arrays> {
    let mut simulator = Simulator::new();
    simulator.load(Arc::new(program), &Arrays::new())?;
    simulator.run_arrays(&Arrays::from([("x".into(), HostTensor::new([6, 4], &[0.5f32; 24])?)]))
}

#[test]
fn a_ring_one_slot_too_short_is_caught() {
    let mut program = pipeline();
    run(program.clone()).unwrap();
    let ring = program.layouts.variables.values_mut().find(|variable| variable.slots == 3).unwrap();
    ring.slots -= 1;
    let error = run(program).unwrap_err().to_string();
    assert!(error.contains("Restore") && error.contains("stale"), "{error}");
}

#[test]
fn a_copy_before_its_destinations_reader_is_caught() {
    let mut program = pipeline();
    // IPU 0 to IPU 1 is the last copy. Its stage moves with it, so that its source is ready.
    let first_stage =
        program.steps.iter().position(|step| step.timing == Timing::Cycle { delay: 0 }).unwrap();
    let mut early: Vec<_> = program
        .steps
        .extract_if(first_stage.., |step| step.timing == Timing::Cycle { delay: 0 })
        .collect();
    assert!(matches!(early.last().unwrap().action, Action::Copy(_)));
    let restored = program
        .steps
        .iter()
        .rposition(|step| {
            step.timing == Timing::Cycle { delay: 3 } && !matches!(step.action, Action::Copy(_))
        })
        .unwrap();
    program.steps.splice(restored + 1..restored + 1, early.drain(..));
    let error = run(program).unwrap_err().to_string();
    assert!(error.contains("IPU 1") && error.contains("stale"), "{error}");
}
