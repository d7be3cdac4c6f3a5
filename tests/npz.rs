//! Reading and writing numpy's archives.
#![cfg(feature = "files")]

use tilewright::Result;
use tilewright::formats::{read_npz, write_npz};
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
    let message = read_npz("tests/data/npz/double.npz").unwrap_err().to_string();
    assert!(message.contains("array \"wide\": its dtype is float64"), "{message}");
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
