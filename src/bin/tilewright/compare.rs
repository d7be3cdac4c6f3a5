//! `run --expect`: comparing outputs with recorded ones.

use tilewright::ops::{Cast, Operator};
use tilewright::tensor::{Arrays, DType, HostTensor, TensorType};
use tilewright::{Error, Result};

/// A line for each expected array, or an error with those lines if any differs.
pub fn compare(outputs: &Arrays, expected: &Arrays, tolerance: f64) -> Result<String> {
    let (mut lines, mut matches) = (String::new(), !expected.is_empty());
    for (name, expected) in expected {
        let (is_close, verdict) = match outputs.get(name) {
            None => (false, "is not an output".to_owned()),
            Some(actual) if actual.ty() != expected.ty() => {
                (false, format!("is {}, not {}", actual.ty(), expected.ty()))
            }
            Some(actual) if !actual.ty().dtype.is_float() => (
                actual == expected,
                if actual == expected { "matches exactly" } else { "differs" }.to_owned(),
            ),
            Some(actual) => {
                let difference = largest_difference(actual, expected)?;
                let verb = if difference <= tolerance { "matches" } else { "differs" };
                (
                    difference <= tolerance,
                    format!("{verb}; the largest difference is {difference:.1e}"),
                )
            }
        };
        matches &= is_close;
        lines += &format!("{name} {verdict}\n");
    }
    if matches {
        Ok(lines)
    } else {
        Err(Error::Data(format!("the outputs are not as expected\n{}", lines.trim_end())))
    }
}

fn largest_difference(actual: &HostTensor, expected: &HostTensor) -> Result<f64> {
    let ty = TensorType::new(DType::F32, &actual.ty().shape);
    let widen = |array: &HostTensor| {
        Cast { to: DType::F32 }.run(std::slice::from_ref(array), &[&ty]).map_err(Error::Data)
    };
    let (actual, expected) = (widen(actual)?, widen(expected)?);
    let difference = |(&actual, &expected): (&f32, &f32)| match (actual - expected).abs()
        / expected.abs().max(1.0)
    {
        _ if actual == expected || (actual.is_nan() && expected.is_nan()) => 0.0,
        difference if difference.is_nan() => f64::INFINITY,
        difference => f64::from(difference),
    };
    Ok(actual[0].values().iter().zip(expected[0].values()).map(difference).fold(0.0, f64::max))
}
