//! Numbers and names as people read them.

/// Three significant digits and a binary unit.
pub(super) fn bytes(count: u64) -> String {
    let unit = (count.max(1).ilog2() as usize / 10).min(5);
    let scaled = count as f64 / (1u64 << (10 * unit)) as f64;
    let decimals = if unit == 0 || scaled >= 100.0 { 0 } else { usize::from(scaled < 10.0) + 1 };
    format!("{scaled:.decimals$} {}", ["B", "KiB", "MiB", "GiB", "TiB", "PiB"][unit])
}

/// Digits in groups of three.
pub(super) fn grouped(count: u64) -> String {
    match count / 1000 {
        0 => count.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), count % 1000),
    }
}

/// A count with its noun, which gets an `s` unless the count is 1.
pub(super) fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// Spells out backslashes and whatever does not print, so that distinct names look distinct.
pub(super) fn visible(name: &str) -> String {
    if name.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'\\') {
        return name.into();
    }
    name.escape_debug().to_string().replace("\\\"", "\"").replace("\\'", "'")
}
