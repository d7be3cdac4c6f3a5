//! The compute ops' kernels and type rules, against direct definitions.

use tilewright::ir::{Builder, TensorId};
use tilewright::ops::{
    Binary, Conv, ConvTranspose, Gather, MatMul, Opaque, Operator, Pool, Pooling, Reduce,
    Reduction, Softmax, Window,
};
use tilewright::runtime::interpret;
use tilewright::tensor::{DType, HostTensor, TensorType};

fn run(operator: impl Operator, inputs: &[&HostTensor]) -> Result<HostTensor, String> {
    let types = operator.infer(&Vec::from_iter(inputs.iter().map(|input| input.ty())))?;
    let inputs = Vec::from_iter(inputs.iter().map(|&input| input.clone()));
    let output = operator.run(&inputs, &Vec::from_iter(&types))?.remove(0);
    assert_eq!(output.ty(), &types[0]);
    Ok(output)
}

fn build(make: impl FnOnce(&mut Builder) -> tilewright::Result<TensorId>) -> HostTensor {
    let mut builder = Builder::new();
    let output = make(&mut builder).unwrap();
    builder.output("y", output);
    interpret(&builder.finish().unwrap(), &Default::default()).unwrap()["y"].clone()
}

fn random(shape: &[usize], mut seed: u32) -> HostTensor {
    let mut tensor = HostTensor::zeros(TensorType::new(DType::F32, shape));
    for value in tensor.values_mut::<f32>() {
        seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        *value = (seed >> 8) as f32 / (1 << 23) as f32 - 1.0;
    }
    tensor
}

#[test]
fn binary_ops_broadcast_in_every_pattern() {
    let shape =
        |mask: usize| [0, 1, 2].map(|axis| if mask >> axis & 1 == 1 { axis + 2 } else { 1 });
    for (left, right) in (0..64).map(|masks| (shape(masks / 8), shape(masks % 8))) {
        let (a, b) = (random(&left, 1), random(&right, 2));
        let difference = run(Binary::Sub, &[&a, &b]).unwrap();
        let [a, b] = [a, b].map(|x| {
            build(|builder| {
                builder.constant(&x).and_then(|x| builder.broadcast(x, &difference.ty().shape))
            })
        });
        let expected = a.values::<f32>().iter().zip(b.values::<f32>()).map(|(a, b)| a - b);
        assert_eq!(difference.values::<f32>(), Vec::from_iter(expected), "{left:?} - {right:?}");
    }
}

#[test]
fn integer_edge_cases_are_defined() {
    let a = HostTensor::new([4], &[i32::MIN, 7, -7, 2]).unwrap();
    let b = HostTensor::new([4], &[-1i32, 0, 2, 40]).unwrap();
    let values = |binary| run(binary, &[&a, &b]).unwrap().values::<i32>().to_vec();
    assert_eq!(values(Binary::Div), [i32::MIN, 0, -3, 0]);
    assert_eq!(values(Binary::Mod), [0, 0, 1, 2]);
    assert_eq!(values(Binary::Pow), [0, 1, 49, 0]);
    assert!(run(Gather { axis: 0 }, &[&a, &b]).unwrap_err().contains("index 40"));
}

#[test]
fn splitting_a_matmul_by_columns_changes_no_bit() {
    let product = |sizes: &[usize]| {
        build(|builder| {
            let x = builder.constant(&random(&[2, 5, 300], 1))?;
            let w = builder.constant(&random(&[300, 37], 2))?;
            let parts = builder.split(w, 1, sizes)?.into_iter().map(|w| builder.matmul(x, w));
            let parts = parts.collect::<Result<Vec<_>, _>>()?;
            builder.concat(&parts, 2)
        })
    };
    assert_eq!(product(&[37]), product(&[1, 16, 3, 17]));
}

#[test]
fn a_transposed_convolution_is_the_adjoint() {
    let window = Window {
        strides: [2, 3][..].into(),
        dilations: [2, 1][..].into(),
        pads_before: [1, 2][..].into(),
        pads_after: [0, 1][..].into(),
    };
    let (x, w) = (random(&[2, 4, 7, 8], 1), random(&[6, 2, 2, 3], 2));
    let y = run(Conv { groups: 2, window: window.clone() }, &[&x, &w]).unwrap();
    let dy = random(&y.ty().shape, 3);
    let transpose = ConvTranspose { groups: 2, window, output_padding: [1, 2][..].into() };
    let dx = run(transpose, &[&dy, &w]).unwrap();
    let dot = |a: &HostTensor, b: &HostTensor| -> f32 {
        a.values::<f32>().iter().zip(b.values::<f32>()).map(|(a, b)| a * b).sum()
    };
    assert_eq!(dx.ty(), x.ty());
    assert!((dot(&y, &dy) - dot(&x, &dx)).abs() < 1e-4);
}

#[test]
fn pools_treat_padding_as_asked() {
    let x = HostTensor::new([1, 1, 4], &[-4f32, -2.0, -6.0, -8.0]).unwrap();
    let window = Window { strides: [2][..].into(), pads_before: [1][..].into(), ..Window::unit(1) };
    let pool = |pooling| {
        run(Pool { pooling, kernel: [2][..].into(), window: window.clone(), ceil: true }, &[&x])
            .unwrap()
    };
    assert_eq!(pool(Pooling::Max).values::<f32>(), [-4.0, -2.0, -8.0]);
    assert_eq!(pool(Pooling::ArgMax).values::<i64>(), [0, 1, 3]);
    assert_eq!(pool(Pooling::Mean).values::<f32>(), [-4.0, -4.0, -8.0]);
    assert_eq!(pool(Pooling::PaddedMean).values::<f32>(), [-2.0, -4.0, -8.0]);
}

#[test]
fn empty_tensors_work() {
    let (wide, tall) = (random(&[2, 0], 1), random(&[0, 3], 1));
    assert_eq!(run(MatMul, &[&wide, &tall]).unwrap().values::<f32>(), [0.0; 6]);
    assert_eq!(run(Softmax { axis: 1, log: false }, &[&wide]).unwrap(), wide);
    assert_eq!(run(Binary::Add, &[&wide, &HostTensor::scalar(1f32)]).unwrap(), wide);
    let max = Reduce { reduction: Reduction::Max, axes: [0][..].into(), keep_axes: false };
    let nothing = HostTensor::new::<i8>([0], &[]).unwrap();
    assert_eq!(run(max, &[&nothing]).unwrap(), HostTensor::scalar(i8::MIN));
}

#[test]
fn pad_surrounds_with_a_value() {
    let padded = build(|builder| {
        let x = builder.constant(&HostTensor::new([1, 2], &[1i32, 2])?)?;
        builder.pad(x, &[(1, 0), (1, 1)], 9.0)
    });
    assert_eq!(padded, HostTensor::new([2, 4], &[9i32, 9, 9, 9, 9, 1, 2, 9]).unwrap());
}

#[test]
fn an_opaque_op_cannot_run() {
    let outputs = [TensorType::new(DType::F32, [2])].into();
    assert!(run(Opaque { outputs, cycles: 5 }, &[]).unwrap_err().contains("no kernel"));
}
