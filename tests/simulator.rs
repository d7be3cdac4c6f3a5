//! Loading programs, running them from buffers, and reading and writing weights.

mod common;

use std::sync::Arc;

use common::sim2;
use tilewright::ir::Placement;
use tilewright::runtime::{Buffer, Executor, Session, Simulator};
use tilewright::tensor::{Arrays, DType, HostTensor, TensorType};
use tilewright::{Builder, Program, lower};

/// `(x + w) * w`, with the declared weight `w` on two IPUs.
fn program() -> Arc<Program> {
    let mut builder = Builder::new();
    let ty = TensorType::new(DType::F32, [2]);
    let (x, w) =
        (builder.input("x", ty.clone()).unwrap(), builder.declare_weight("w", ty).unwrap());
    let sum = builder.on(Placement::ipu(0), |b| b.add(x, w)).unwrap();
    let product = builder.on(Placement::ipu(1), |b| b.mul(sum, w)).unwrap();
    builder.output("y", product);
    Arc::new(lower(builder.finish().unwrap(), &sim2(None, 2)).unwrap())
}

fn pair(name: &str, values: [f32; 2]) -> Arrays {
    Arrays::from([(name.to_owned(), HostTensor::new([2], &values).unwrap())])
}

#[test]
fn weights_are_bound_at_load_and_written_on_every_ipu() {
    let mut simulator = Simulator::new();
    assert!(simulator.load(program(), &Arrays::new()).unwrap_err().to_string().contains("\"w\""));
    simulator.load(program(), &pair("w", [1.0, 2.0])).unwrap();
    assert_eq!(simulator.run_arrays(&pair("x", [3.0, 4.0])).unwrap(), pair("y", [4.0, 12.0]));
    assert_eq!(simulator.traffic().unwrap().link_bytes, 8);

    simulator.write_weight("w", &pair("w", [2.0, 3.0])["w"]).unwrap();
    assert_eq!(simulator.read_weight("w").unwrap().values::<f32>(), [2.0, 3.0]);
    assert_eq!(simulator.run_arrays(&pair("x", [3.0, 4.0])).unwrap(), pair("y", [10.0, 21.0]));
    assert!(simulator.write_weight("w", &HostTensor::scalar(1f32)).is_err());
    assert!(simulator.read_weight("v").is_err());
}

#[test]
fn buffers_are_checked_before_a_run() {
    let mut simulator = Simulator::new();
    assert!(simulator.run(&[], &[]).unwrap_err().to_string().contains("no program"));
    simulator.load(program(), &pair("w", [1.0, 2.0])).unwrap();
    let right = simulator.allocate(&TensorType::new(DType::F32, [2])).unwrap();
    let wrong = simulator.allocate(&TensorType::new(DType::I32, [2])).unwrap();
    let mut error =
        |x: &Buffer, y: &Buffer| simulator.run(&[("x", x)], &[("y", y)]).unwrap_err().to_string();
    assert!(error(&wrong, &right).contains("input \"x\" must be f32[2]"));
    assert!(error(&right, &wrong).contains("output \"y\" must be f32[2]"));
    assert!(error(&Buffer::default(), &right).contains("empty"));
    simulator.run(&[("x", &right)], &[("y", &right)]).unwrap();
    assert_eq!(simulator.copy_to_host(&right).unwrap().values::<f32>(), [1.0, 4.0]);
}

#[test]
fn a_run_cancelled_at_any_step_changes_no_weight() -> tilewright::Result<()> {
    use std::ops::ControlFlow::{Break, Continue};

    let (mut builder, ty) = (Builder::new(), TensorType::new(DType::F32, [2]));
    let (x, w) = (builder.input("x", ty.clone())?, builder.declare_weight("w", ty)?);
    let sum = builder.add(x, w)?;
    builder.update(w, sum)?;
    builder.output("y", sum);
    let (mut simulator, before) = (Simulator::new(), pair("w", [1.0, 2.0]));
    simulator.load(Arc::new(lower(builder.finish()?, &sim2(None, 2))?), &before)?;
    for stop in 1.. {
        simulator.on_progress(move |done, total| {
            assert!(done <= total && stop <= total + 1);
            if done == stop { Break(()) } else { Continue(()) }
        });
        let Err(error) = simulator.run_arrays(&pair("x", [3.0, 4.0])) else {
            assert!(stop > 1);
            break;
        };
        assert_eq!(error, tilewright::Error::Cancelled);
        assert_eq!(simulator.read_weight("w")?, before["w"]);
    }
    assert_eq!(simulator.read_weight("w")?.values::<f32>(), [4.0, 6.0]);
    Ok(())
}

/// Tensors large enough to be shared among threads, in blocks that divide no axis evenly.
#[cfg(feature = "threads")]
#[test]
fn neither_threads_nor_tiles_change_a_bit() -> tilewright::Result<()> {
    use common::{random, random_inputs};
    use tilewright::Options;
    use tilewright::ops::{Conv, Unary, Window};
    use tilewright::target::{Device, DeviceType};

    let (mut b, ty) = (Builder::new(), |shape: &[usize]| TensorType::new(DType::F32, shape));
    let x = b.input("x", ty(&[6, 3, 19, 19]))?;
    let kernels = b.weight("kernels", &random(&ty(&[67, 3, 3, 3]), 1))?;
    let bias = b.weight("bias", &random(&ty(&[67, 1, 1]), 2))?;
    let w = b.weight("w", &random(&ty(&[289, 35]), 3))?;
    let y = b.op(Conv { groups: 1, window: Window::unit(2) }, &[x, kernels])?;
    let y = b.add(y, bias)?;
    let y = b.unary(Unary::Erf, y)?;
    let y = b.reshape(y, &[6, 67, 289])?;
    let y = b.softmax(y, 1)?;
    let y = b.matmul(y, w)?;
    b.output("y", y);
    let graph = b.finish()?;
    let run = |device, tiles, threads| {
        let program = lower(graph.clone(), &Options::new(Device::new(device, None, tiles)?))?;
        let (mut simulator, inputs) = (Simulator::new(), random_inputs(&program, 1));
        simulator.load(Arc::new(program), &Arrays::new())?;
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| simulator.run_arrays(&inputs))
    };
    let expected = run(DeviceType::Cpu, None, 1)?;
    assert!(expected["y"].values::<f32>().iter().all(|y| y.is_finite()));
    for (tiles, threads) in [(None, 2), (Some(92), 3)] {
        assert_eq!(run(DeviceType::IpuModel2, tiles, threads)?, expected);
    }
    Ok(())
}
