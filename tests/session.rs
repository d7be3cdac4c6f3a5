//! Sessions, buffers and the reference interpreter.

use tilewright::ir::Builder;
use tilewright::ops::{Broadcast, Concat};
use tilewright::runtime::{Buffer, HostSession, Session, interpret};
use tilewright::tensor::{Arrays, DType, HostTensor, TensorType};
use tilewright::{Error, Result};

fn pair() -> TensorType {
    TensorType::new(DType::I32, [2])
}

#[test]
fn buffers_start_as_zeros_and_clones_share_them() -> Result<()> {
    let session: &dyn Session = &HostSession;
    let (first, second) = (session.allocate(&pair())?, session.allocate(&pair())?);
    assert_eq!(session.copy_to_host(&first)?.values::<i32>(), [0, 0]);

    let (value, clone) = (HostTensor::new([2], &[1, 2])?, first.clone());
    std::thread::scope(|scope| {
        scope.spawn(|| HostSession.copy_from_host(&value, &clone).unwrap());
    });
    session.copy_on_device(&first, &clone)?;
    session.copy_on_device(&first, &second)?;
    session.copy_from_host(&HostTensor::zeros(pair()), &first)?;
    assert_eq!(session.copy_to_host(&second)?, value);
    Ok(())
}

#[test]
fn copies_and_allocations_are_checked() -> Result<()> {
    let (session, empty) = (HostSession, Buffer::default());
    let buffer = session.allocate(&pair())?;
    assert!(!empty.has_data() && session.allocate(&TensorType::new(DType::F32, [0]))?.has_data());
    assert!(session.copy_to_host(&empty).is_err());
    assert!(session.copy_on_device(&buffer, &empty).is_err());
    assert!(session.copy_from_host(&HostTensor::new([3], &[1, 2, 3])?, &buffer).is_err());
    let floats = session.allocate(&TensorType::new(DType::F32, [2]))?;
    let refusal = session.copy_on_device(&floats, &buffer).unwrap_err();
    assert_eq!(refusal.to_string(), "cannot copy f32[2] into a buffer of i32[2]");
    for extent in [1 << 17, usize::MAX] {
        let huge = TensorType::new(DType::F32, [extent, extent]);
        assert!(matches!(session.allocate(&huge), Err(Error::Limit(_))));
    }
    Ok(())
}

#[test]
fn the_interpreter_runs_a_graph_and_checks_its_inputs() -> Result<()> {
    let mut builder = Builder::new();
    let x = builder.input("x", pair())?;
    builder.input("unread", pair())?;
    let w = builder.weight("w", &HostTensor::new([1], &[9])?)?;
    let y = builder.op(Concat { axis: 0 }, &[x, w, x, w])?;
    builder.output("y", y);
    builder.output("echo", x);
    let graph = builder.finish()?;

    let value = HostTensor::new([2], &[1, 2])?;
    let inputs = Arrays::from([("x".into(), value.clone()), ("unread".into(), value.clone())]);
    let outputs = interpret(&graph, &inputs)?;
    assert_eq!(outputs["y"].values::<i32>(), [1, 2, 9, 1, 2, 9]);
    assert_eq!(outputs["echo"], value);

    let wrong = Arrays::from([("x".into(), HostTensor::scalar(1f32)), ("z".into(), value)]);
    assert_eq!(
        interpret(&graph, &wrong).unwrap_err().to_string(),
        "3 problems:\n  - input \"x\" must be i32[2], not f32[]\n  \
         - input \"unread\" (i32[2]) is missing\n  - the model has no input \"z\""
    );
    Ok(())
}

#[test]
fn the_interpreter_names_an_op_that_is_too_large() -> Result<()> {
    let mut builder = Builder::new();
    let one = builder.constant(&HostTensor::scalar(1f32))?;
    let huge = builder.op(Broadcast { shape: vec![1 << 37].into() }, &[one])?;
    builder.set_name(huge, "huge");
    let first = builder.slice(huge, 0, 0..1)?;
    builder.output("first", first);
    let error = interpret(&builder.finish()?, &Arrays::new()).unwrap_err();
    assert!(error.to_string().starts_with("Broadcast that makes \"huge\""), "{error}");
    Ok(())
}
