//! Wrong programs give wrong numbers, and `Sim2` stops at them.

use super::*;
use crate::ir::{Builder, Placement};
use crate::ops::{MatMul, Unary};
use crate::program::{Action, Category, Timing};
use crate::target::Device;
use crate::tensor::{DType, TensorType};
use crate::{Options, lower};

/// A chain on IPUs 0, 1, 2, 0, whose last op also reads the first one's result.
fn pipeline(device: DeviceType) -> Program {
    let mut builder = Builder::new();
    let x = builder.input("x", TensorType::new(DType::F32, [4])).unwrap();
    let mut on =
        |ipu, input| builder.on(Placement::ipu(ipu), |b| b.unary(Unary::Sin, input)).unwrap();
    let first = on(0, x);
    let second = on(1, first);
    let third = on(2, second);
    let sum = builder.on(Placement::ipu(0), |b| b.add(first, third)).unwrap();
    builder.output("y", sum);
    let mut options = Options::new(Device::new(device, None, Some(2)).unwrap());
    options.batching.micro_batches = 6.try_into().ok();
    lower(builder.finish().unwrap(), &options).unwrap()
}

fn run(program: Program) -> Result<Arrays> {
    let mut simulator = Simulator::new();
    simulator.load(Arc::new(program), &Arrays::new())?;
    let x: Vec<_> = (0..24u8).map(f32::from).collect();
    simulator.run_arrays(&Arrays::from([("x".into(), HostTensor::new([6, 4], &x)?)]))
}

#[test]
fn a_ring_one_slot_too_short_is_caught() {
    let mut program = pipeline(DeviceType::Sim2);
    run(program.clone()).unwrap();
    let ring = program.layouts.variables.values_mut().find(|variable| variable.slots == 3).unwrap();
    ring.slots -= 1;
    let error = run(program).unwrap_err().to_string();
    assert!(error.contains("Restore") && error.contains("stale"), "{error}");
}

#[test]
fn a_copy_before_its_destinations_reader_is_caught() {
    let mut program = pipeline(DeviceType::Sim2);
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

#[test]
fn a_short_ring_or_a_missing_copy_gives_wrong_numbers() {
    let program = pipeline(DeviceType::IpuModel2);
    let right = run(program.clone()).unwrap();
    let (mut short, mut missing) = (program.clone(), program);
    short.layouts.variables.values_mut().find(|variable| variable.slots == 3).unwrap().slots -= 1;
    let copy = missing.steps.iter().position(|step| matches!(step.action, Action::Copy(_)));
    missing.steps.remove(copy.unwrap());
    assert_ne!(run(short).unwrap(), right);
    assert_ne!(run(missing).unwrap(), right);
}

#[test]
fn scratch_or_an_output_that_overlaps_a_weight_spoils_it() -> Result<()> {
    for device in [DeviceType::IpuModel2, DeviceType::Sim2] {
        let mut builder = Builder::new();
        let x = builder.input("x", TensorType::new(DType::F32, [6, 4]))?;
        let w = builder.weight("w", &HostTensor::new([4, 64], &[0.5f32; 256])?)?;
        let y = builder.matmul(x, w)?;
        builder.output("y", y);
        let program = lower(builder.finish()?, &Options::new(Device::new(device, None, Some(4))?))?;
        let is_right = |y: Arrays| y["y"].values::<f32>().iter().all(|y| y.is_finite());
        assert!(is_right(run(program.clone())?));
        let first = |category| program.variables().find(|(_, at)| at.category == category);
        let weight = program.blocks(first(Category::Weight).unwrap().0).next().unwrap();
        let product = program.graph.order().iter().map(|&op| &program.graph[op]);
        let product = product.filter(|op| op.operator.is::<MatMul>()).map(|op| op.outputs[0]);
        let outputs = product.flat_map(|y| program.views[y].variables());
        for intruder in outputs.chain([first(Category::Scratch).unwrap().0]) {
            let mut program = program.clone();
            program.storage[intruder].as_mut().unwrap().offsets =
                [weight.offset + weight.bytes - 8; 2];
            match run(program) {
                Ok(y) => assert!(device == DeviceType::IpuModel2 && !is_right(y)),
                Err(error) => assert!(error.to_string().contains("unwritten"), "{error}"),
            }
        }
    }
    Ok(())
}
