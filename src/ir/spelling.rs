//! How the text form spells names, strings, attributes and values.

use std::fmt::{self, Display, Formatter, Write};

use half::{bf16, f16};
use serde_json::Value;

use crate::ops::Attributes;
use crate::tensor::{DType, HostTensor};

/// A string in quotes, with escapes for whatever would break the line.
pub(super) fn quoted(text: &str) -> impl Display {
    fmt::from_fn(move |f| {
        f.write_char('"')?;
        for c in text.chars() {
            if c.is_control() || matches!(c, '"' | '\\' | '\u{2028}' | '\u{2029}' | '\u{feff}') {
                c.escape_default().fmt(f)?;
            } else {
                f.write_char(c)?;
            }
        }
        f.write_char('"')
    })
}

/// A tensor's name, after `%`.
pub(crate) fn tensor_name(name: &str) -> impl Display {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_./-".contains(&byte);
    fmt::from_fn(move |f| {
        f.write_char('%')?;
        if !name.is_empty() && name.bytes().all(plain) {
            f.write_str(name)
        } else {
            quoted(name).fmt(f)
        }
    })
}

/// An op's kind or an attribute's key: bare if it is a word, else quoted.
pub(super) fn word(text: &str) -> impl Display {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
    fmt::from_fn(move |f| if is_word { f.write_str(text) } else { quoted(text).fmt(f) })
}

/// `items`, with commas between them.
pub(super) fn list(items: impl Iterator<Item: Display> + Clone) -> impl Display {
    fmt::from_fn(move |f| {
        for (index, item) in items.clone().enumerate() {
            f.write_str(if index == 0 { "" } else { ", " })?;
            item.fmt(f)?;
        }
        Ok(())
    })
}

/// `{key=value, ...}`
pub(super) fn write_attributes(f: &mut Formatter<'_>, attributes: &Attributes) -> fmt::Result {
    f.write_char('{')?;
    for (index, (key, value)) in attributes.iter().enumerate() {
        write!(f, "{}{}=", if index == 0 { "" } else { ", " }, word(key))?;
        write_attribute(f, value)?;
    }
    f.write_char('}')
}

fn write_attribute(f: &mut Formatter<'_>, value: &Value) -> fmt::Result {
    match value {
        Value::Object(fields) => write_attributes(f, fields),
        Value::Array(items) => {
            let items = items.iter().map(|item| fmt::from_fn(|f| write_attribute(f, item)));
            write!(f, "[{}]", list(items))
        }
        Value::String(text) => quoted(text).fmt(f),
        Value::Number(number) if number.is_f64() => {
            // Most floats began as an `f32`: `1e-5f` says exactly what 9.999999747378752e-6 does.
            let wide = number.as_f64().unwrap_or_default();
            let (long, short) = (format!("{wide:?}"), format!("{:?}f", wide as f32));
            let is_narrow = f64::from(wide as f32) == wide && short.len() < long.len();
            f.write_str(if is_narrow { &short } else { &long })
        }
        _ => write!(f, "{value}"),
    }
}

/// Each element as a literal, unless one is a NaN whose bits `NaN` would not bring back.
pub(super) fn literals(tensor: &HostTensor) -> Option<Vec<String>> {
    fn each<T: bytemuck::Pod>(bytes: &[u8], spell: fn(T) -> Option<String>) -> Option<Vec<String>> {
        bytemuck::cast_slice(bytes).iter().copied().map(spell).collect()
    }
    fn integer(value: impl Display) -> Option<String> {
        Some(value.to_string())
    }
    fn float(value: f32, is_plain_nan: bool) -> Option<String> {
        (is_plain_nan || !value.is_nan()).then(|| format!("{value:?}"))
    }
    let bytes = tensor.bytes();
    match tensor.ty().dtype {
        DType::Bool => each(bytes, |value: u8| integer(value != 0)),
        DType::I8 => each::<i8>(bytes, integer),
        DType::U8 => each::<u8>(bytes, integer),
        DType::I16 => each::<i16>(bytes, integer),
        DType::U16 => each::<u16>(bytes, integer),
        DType::I32 => each::<i32>(bytes, integer),
        DType::U32 => each::<u32>(bytes, integer),
        DType::I64 => each::<i64>(bytes, integer),
        DType::F16 => each(bytes, |v: f16| float(v.to_f32(), v.to_bits() == 0x7e00)),
        DType::BF16 => each(bytes, |v: bf16| float(v.to_f32(), v.to_bits() == 0x7fc0)),
        DType::F32 => each(bytes, |v: f32| float(v, v.to_bits() == 0x7fc0_0000)),
    }
}

/// Two digits for each byte.
pub(super) fn hex(bytes: &[u8]) -> impl Display {
    let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
    fmt::from_fn(move |f| {
        let mut digits = String::new();
        bytes.chunks(4096).try_for_each(|chunk| {
            digits.clear();
            digits.extend(chunk.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
            f.write_str(&digits)
        })
    })
}
