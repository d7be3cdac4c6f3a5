//! Reading and writing numpy's archives.
#![cfg(feature = "files")]

use tilewright::Result;
use tilewright::formats::{read_npz, write_npz};
use tilewright::runtime::convert_arrays;
use tilewright::tensor::{Arrays, DType, HostTensor, TensorType};

#[test]
fn reads_what_numpy_writes() -> Result<()> {
    let expected = Arrays::from([
        ("mask".into(), HostTensor::from_bytes(TensorType::new(DType::Bool, [2]), &[1, 0])?),
        ("half".into(), HostTensor::new([2], &[1.5, -2.0].map(half::f16::from_f32))?),
        ("scalar".into(), HostTensor::scalar(-7i64)),
        ("empty".into(), HostTensor::new::<f32>([0, 3], &[])?),
        ("fortran".into(), HostTensor::new([2, 3, 2], &Vec::from_iter(0..12i16))?),
        ("/layer/größe:0".into(), HostTensor::new([2], &[1u32, 258])?),
    ]);
    assert_eq!(read_npz("tests/data/npz/plain.npz")?, expected);
    assert_eq!(read_npz("tests/data/npz/compressed.npz")?, expected);
    let wide = read_npz("tests/data/npz/double.npz")?;
    assert_eq!(wide["wide"], HostTensor::new([2, 2], &[0.1, 2.0, f32::INFINITY, 0.0])?);
    assert_eq!(wide["unsigned"], HostTensor::scalar(i64::MAX));
    let message = read_npz("tests/data/npz/huge.npz").unwrap_err().to_string();
    assert!(message.contains("array \"wide\": 1e39 is out of range for f32"), "{message}");
    Ok(())
}

#[test]
fn neighbouring_types_convert_within_range() -> Result<()> {
    let convert = |array: HostTensor, to| {
        let mut arrays = Arrays::from([("ids".into(), array)]);
        convert_arrays(&mut arrays, &[("ids", TensorType::new(to, []))].into())
            .map(|()| arrays["ids"].clone())
            .map_err(|error| error.to_string())
    };
    assert_eq!(convert(HostTensor::scalar(-3i32), DType::I64), Ok(HostTensor::scalar(-3i64)));
    assert_eq!(convert(HostTensor::scalar(-3i64), DType::I32), Ok(HostTensor::scalar(-3i32)));
    assert_eq!(convert(HostTensor::scalar(1.5f32), DType::I32), Ok(HostTensor::scalar(1.5f32)));
    for (array, to) in [
        (HostTensor::scalar(1i64 << 31), DType::I32),
        (HostTensor::scalar(-1i32), DType::U32),
        (HostTensor::scalar(1e5f32), DType::F16),
    ] {
        assert!(convert(array, to).unwrap_err().contains("array \"ids\""));
    }
    Ok(())
}

#[test]
fn every_type_survives_writing() -> Result<()> {
    let mut arrays = read_npz("tests/data/npz/plain.npz")?;
    for &dtype in DType::ALL {
        let ty = TensorType::new(dtype, [1, 2]);
        arrays.insert(dtype.to_string(), HostTensor::from_bytes(ty, &vec![1; 2 * dtype.size()])?);
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    write_npz(&file, &arrays)?;
    assert_eq!(read_npz(&file)?, arrays);
    Ok(())
}

#[test]
fn a_damaged_archive_never_panics() {
    let whole = std::fs::read("tests/data/npz/plain.npz").unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    for at in (0..whole.len()).step_by(3) {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x09;
        std::fs::write(&file, damaged).unwrap();
        let _ = read_npz(&file);
        std::fs::write(&file, &whole[..at]).unwrap();
        assert!(read_npz(&file).is_err());
    }
}
