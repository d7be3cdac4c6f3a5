//! numpy's `.npz`: a zip archive with one `.npy` file for each array.

use std::io::{self, Cursor, Read, Write};
use std::path::Path;

use zip::{CompressionMethod, ZipArchive, ZipWriter, write::SimpleFileOptions};

use super::mapped::map_file;
use crate::ops::{Operator, Transpose};
use crate::tensor::{Arrays, DType, HostTensor, Shape, TensorType};
use crate::{Error, Result};

const MAGIC: &[u8] = b"\x93NUMPY";
/// A deflated archive can be a thousand times smaller than its contents.
const MAX_ARCHIVE_BYTES: u64 = 16 << 30;

/// Reads what `np.savez` or `np.savez_compressed` wrote. A two-byte void is read as `bf16`,
/// float64 as `f32` and uint64 as `i64`, unless a value is out of range.
pub fn read_npz(path: impl AsRef<Path>) -> Result<Arrays> {
    let path = path.as_ref();
    let fail = |cause: String| Error::Data(format!("{}: {cause}", path.display()));
    let mut archive = ZipArchive::new(Cursor::new(map_file(path)?)).map_err(|error| {
        fail(format!("it is not an .npz file ({error}); write it with np.savez"))
    })?;
    let mut arrays = Arrays::new();
    let mut bytes_left = MAX_ARCHIVE_BYTES;
    for index in 0..archive.len() {
        let mut file = archive.by_index(index).map_err(|error| fail(error.to_string()))?;
        let name = file.name().strip_suffix(".npy").unwrap_or(file.name()).to_owned();
        let array = read_npy(&mut file, bytes_left)
            .map_err(|cause| fail(format!("array {name:?}: {cause}")))?;
        bytes_left -= array.ty().bytes();
        arrays.insert(name, array);
    }
    Ok(arrays)
}

/// Writes an archive that `np.load` reads. The same arrays always give the same bytes.
pub fn write_npz(writer: impl Write, arrays: &Arrays) -> Result<()> {
    let write = || -> io::Result<()> {
        let mut archive = ZipWriter::new_stream(writer);
        for (name, array) in arrays {
            let header = npy_header(array.ty());
            let options = SimpleFileOptions::default()
                .compression_method(CompressionMethod::Stored)
                .large_file(array.ty().bytes() >= 1 << 31);
            if name.len() > 65_000 || name.contains('\0') {
                return Err(io::Error::other(format!("an archive cannot hold the name {name:?}")));
            }
            archive.start_file(format!("{name}.npy"), options)?;
            archive.write_all(&header)?;
            archive.write_all(array.bytes())?;
        }
        archive.finish()?.flush()
    };
    write().map_err(|error| Error::Io(format!("cannot write the arrays: {error}")))
}

/// numpy's code for a type, without the byte order. It has no bfloat16, and saves one as a void.
fn code(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "b1",
        DType::I8 => "i1",
        DType::U8 => "u1",
        DType::I16 => "i2",
        DType::U16 => "u2",
        DType::I32 => "i4",
        DType::U32 => "u4",
        DType::I64 => "i8",
        DType::F16 => "f2",
        DType::BF16 => "V2",
        DType::F32 => "f4",
    }
}

fn npy_header(ty: &TensorType) -> Vec<u8> {
    let shape: String = ty.shape.iter().map(|extent| format!("{extent}, ")).collect();
    let code = code(ty.dtype);
    let fields = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    // The elements start on a multiple of 64 bytes, after ten of preamble and a newline.
    let width = (fields.len() + 11).next_multiple_of(64) - 11;
    let text = format!("{fields:width$}\n");
    [MAGIC, &[1, 0], &(text.len() as u16).to_le_bytes(), text.as_bytes()].concat()
}

/// How an `.npy` file stores its elements.
struct Header {
    ty: TensorType,
    /// Whether they are float64 or uint64, which `ty` has the nearest type to.
    is_foreign: bool,
    big_endian: bool,
    fortran_order: bool,
}

fn read_npy(file: &mut impl Read, limit: u64) -> Result<HostTensor, String> {
    let Header { mut ty, is_foreign, big_endian, fortran_order } = read_header(file)?;
    ty.check_limits()?;
    if ty.bytes() > limit {
        return Err(format!("the arrays take more than {} GiB", MAX_ARCHIVE_BYTES >> 30));
    }
    // Memory follows the bytes that are there, not the header's claim. Asking for one more byte
    // reaches the end of the entry, where its checksum is tested.
    let size = if is_foreign { 8 } else { ty.dtype.size() };
    let mut bytes = read_up_to(file, (ty.elements() * size) as u64 + 1)?;
    if big_endian {
        bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse);
    }
    if is_foreign {
        bytes = narrow(&bytes, ty.dtype)?;
    }
    let array = HostTensor::from_bytes(ty.clone(), &bytes).map_err(|error| error.to_string())?;
    if !fortran_order {
        return Ok(array);
    }
    ty.shape.reverse();
    let wanted = array.ty().clone();
    let reversal = Transpose { permutation: (0..ty.rank()).rev().collect() };
    Ok(reversal.run(&[array.reshaped(&ty.shape)], &[&wanted])?.remove(0))
}

/// Eight-byte elements as `F32`, if they are floats, or else as `I64`.
fn narrow(bytes: &[u8], to: DType) -> Result<Vec<u8>, String> {
    let (words, []) = bytes.as_chunks() else { return Err("its length is wrong".into()) };
    let mut narrowed = Vec::with_capacity(words.len() * to.size());
    for &word in words {
        let (float, integer) = (f64::from_le_bytes(word), u64::from_le_bytes(word));
        match to {
            DType::F32 if float.is_finite() && (float as f32).is_infinite() => {
                return Err(format!("{float:e} is out of range for {to}"));
            }
            DType::F32 => narrowed.extend((float as f32).to_le_bytes()),
            _ if i64::try_from(integer).is_ok() => narrowed.extend(word),
            _ => return Err(format!("{integer} is out of range for {to}")),
        }
    }
    Ok(narrowed)
}

fn read_header(file: &mut impl Read) -> Result<Header, String> {
    let length_bytes = match read_up_to(file, 8)?.strip_prefix(MAGIC) {
        Some([1, _]) => 2,
        Some([2 | 3, _]) => 4,
        _ => return Err("it is not in the .npy format".into()),
    };
    let length = read_up_to(file, length_bytes)?;
    let length = length.iter().rev().fold(0, |length, &byte| length << 8 | u64::from(byte));
    let text = read_up_to(file, length.min(1 << 16))?;
    let text = String::from_utf8_lossy(&text).replace('"', "'").replace(' ', "");
    let between = |before: &str, after: char| Some(text.split_once(before)?.1.split_once(after)?.0);

    let descr = between("'descr':'", '\'').unwrap_or("a structure");
    let found = DType::ALL.iter().find(|&&dtype| descr.get(1..) == Some(code(dtype)));
    let dtype = match (found, descr.get(1..)) {
        (Some(&dtype), _) => dtype,
        (_, Some("f8")) => DType::F32,
        (_, Some("u8")) => DType::I64,
        _ => {
            return Err(format!(
                "its dtype is {descr}, which is not supported; convert it with astype"
            ));
        }
    };
    let shape = between("'shape':(", ')').and_then(|extents| {
        extents.split_terminator(',').map(|extent| extent.parse().ok()).collect::<Option<Shape>>()
    });
    Ok(Header {
        ty: TensorType { dtype, shape: shape.ok_or("its header has no valid shape")? },
        is_foreign: found.is_none(),
        big_endian: descr.starts_with('>'),
        fortran_order: text.contains("'fortran_order':True"),
    })
}

fn read_up_to(file: &mut impl Read, count: u64) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    file.take(count).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    Ok(bytes)
}
