//! Target files: TOML overrides of a device's figures.

use std::path::Path;

use super::mapped::map_file;
use crate::error::report_all;
use crate::target::Target;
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

/// `base`, with the figures that the TOML file at `path` sets.
/// [`Device::with_target`](crate::target::Device::with_target) checks their ranges.
pub fn read_target(path: impl AsRef<Path>, base: &Target) -> Result<Target> {
    let path = path.as_ref();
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
