//! Target files: TOML overrides of a device's figures.

use std::path::Path;

use super::mapped::map_file;
use crate::error::report_all;
use crate::target::{Device, DeviceType, Target};
use crate::{Error, Result};

/// Sets one figure, or gives `None` if the value is outside the figure's type.
type Setter = fn(&mut Target, i64) -> Option<()>;

macro_rules! keys {
    ($($field:ident),+) => {{
        // A new field of `Target` does not compile until it has a key.
        let Target { $($field: _),+ } = Target::IPU2;
        &[$((stringify!($field), |target, value| {
            value.try_into().ok().map(|value| target.$field = value)
        })),+]
    }};
}

const KEYS: &[(&str, Setter)] = keys!(
    tiles_per_ipu,
    bytes_per_tile,
    reserved_bytes_per_tile,
    remote_bytes_per_ipu,
    clock_hz,
    exchange_bytes_per_cycle,
    link_bytes_per_cycle,
    host_bytes_per_cycle,
    half_macs_per_cycle,
    float_macs_per_cycle,
    vector_bytes,
    sync_cycles
);

/// [`Device::new`], with the figures that the TOML file at `path` sets.
pub fn read_device(
    path: impl AsRef<Path>,
    kind: DeviceType,
    ipus: Option<u32>,
    tiles_per_ipu: Option<u32>,
) -> Result<Device> {
    let (path, device) = (path.as_ref(), Device::new(kind, ipus, tiles_per_ipu)?);
    let target = read_target(path, device.target())?;
    if let Some(tiles) = tiles_per_ipu.filter(|&tiles| tiles != target.tiles_per_ipu) {
        let (path, other) = (path.display(), target.tiles_per_ipu);
        return Err(Error::Device(format!(
            "{tiles} tiles per IPU were asked for, but {path} has tiles_per_ipu = {other}; give one"
        )));
    }
    device.with_target(target)
}

fn read_target(path: &Path, base: &Target) -> Result<Target> {
    let fail = |cause: String| Error::Device(format!("target file {}: {cause}", path.display()));
    let bytes = map_file(path)?;
    let text = str::from_utf8(&bytes).map_err(|_| fail("it is not UTF-8 text".into()))?;
    let table = text.trim_start_matches('\u{feff}').parse::<toml::Table>();
    let table = table.map_err(|error| fail(error.to_string().trim_end().into()))?;

    let mut target = base.clone();
    let mut problems = Vec::new();
    for (key, value) in &table {
        let Some((_, set)) = KEYS.iter().find(|(name, _)| name == key) else {
            let valid: Vec<_> = KEYS.iter().map(|(name, _)| *name).collect();
            problems.push(format!("unknown key {key:?}; use one of {}", valid.join(", ")));
            continue;
        };
        match value.as_integer() {
            Some(integer) if set(&mut target, integer).is_some() => {}
            Some(integer) => problems.push(format!("{key} cannot be {integer}")),
            None => {
                problems.push(format!("{key} must be an integer, not a TOML {}", value.type_str()))
            }
        }
    }
    report_all(Error::Device, problems).map_err(|error| fail(error.to_string()))?;
    Ok(target)
}
