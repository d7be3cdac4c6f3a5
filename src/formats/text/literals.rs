//! Parsing types, attributes and weight values.

use std::str::FromStr;

use half::{bf16, f16};
use serde_json::{Number, Value};

use super::lexer::{Cursor, Token};
use crate::Result;
use crate::ops::Attributes;
use crate::tensor::{DType, TensorType};

/// Attributes are parsed, printed and dropped by recursion.
const MAX_NESTING: usize = 32;

impl Cursor<'_> {
    /// `f32[2, 3]`
    pub fn tensor_type(&mut self) -> Result<TensorType> {
        let start = self.offset();
        let dtype = self.keyword("a type such as f32[2, 3]")?;
        let ty = TensorType::new(dtype, self.list(["[", "]"], |it| it.number("an extent"))?);
        ty.check_limits().map_err(|cause| self.error_at(start, cause))?;
        Ok(ty)
    }

    /// `{key=value, ...}`, inside `depth` other lists or maps.
    pub fn attributes(&mut self, depth: usize) -> Result<Attributes> {
        let mut attributes = Attributes::new();
        self.list(["{", "}"], |it| {
            let start = it.offset();
            let key = it.word("an attribute's name")?;
            it.expect("=")?;
            match attributes.insert(key.to_string(), it.attribute(depth + 1)?) {
                Some(_) => Err(it.error_at(start, format_args!("`{key}` is given twice"))),
                None => Ok(()),
            }
        })?;
        Ok(attributes)
    }

    fn attribute(&mut self, depth: usize) -> Result<Value> {
        if depth > MAX_NESTING {
            return Err(self.error(format_args!("attributes may nest only {MAX_NESTING} deep")));
        }
        match self.text() {
            "{" => self.attributes(depth).map(Value::Object),
            "[" => self.list(["[", "]"], |it| it.attribute(depth + 1)).map(Value::Array),
            _ if self.token == Token::String => self.string().map(Value::from),
            _ => self.take("a finite number, a string in quotes, a list or a map", scalar),
        }
    }

    /// `[1, 2, 3]`: every element of `ty` in row-major order, as little-endian bytes.
    pub fn values(&mut self, ty: &TensorType) -> Result<Vec<u8>> {
        let (start, dtype) = (self.offset(), ty.dtype);
        let mut bytes = Vec::new();
        let given = self.list(["[", "]"], |it| {
            it.take(format_args!("a value of type {dtype}"), |text| push(&mut bytes, dtype, text))
        })?;
        let (given, needed) = (given.len(), ty.elements());
        if given != needed {
            return Err(
                self.error_at(start, format_args!("{ty} takes {needed} values, not {given}"))
            );
        }
        Ok(bytes)
    }

    /// `"0000803f"`: every byte of `ty`.
    pub fn hex(&mut self, ty: &TensorType) -> Result<Vec<u8>> {
        let start = self.offset();
        let digits = self.string()?;
        let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
        let (pairs, odd) = digits.as_bytes().as_chunks();
        let bytes: Option<Vec<_>> =
            pairs.iter().map(|&[high, low]| Some(digit(high)? << 4 | digit(low)?)).collect();
        bytes.filter(|bytes| odd.is_empty() && bytes.len() as u64 == ty.bytes()).ok_or_else(|| {
            self.error_at(start, format_args!("{ty} takes {} hexadecimal digits", 2 * ty.bytes()))
        })
    }
}

fn scalar(text: &str) -> Option<Value> {
    match text {
        "null" => Some(Value::Null),
        "true" | "false" => Some(Value::Bool(text == "true")),
        _ if !text.contains(['.', 'e', 'E', 'f']) => {
            Number::from_i128(text.parse().ok()?).map(Value::Number)
        }
        _ => Number::from_f64(match text.strip_suffix('f') {
            Some(narrow) => narrow.parse::<f32>().ok()?.into(),
            None => text.parse().ok()?,
        })
        .map(Value::Number),
    }
}

/// Appends the element that `text` spells, if it is one that `dtype` can hold.
fn push(bytes: &mut Vec<u8>, dtype: DType, text: &str) -> Option<()> {
    fn parsed<T: FromStr>(text: &str) -> Option<T> {
        text.parse().ok()
    }
    // Only a word may give an infinity: a number that overflows is a mistake.
    fn float<T: Copy + Into<f32>>(text: &str, narrow: fn(f32) -> T) -> Option<T> {
        let value = narrow(parsed(text)?);
        (value.into().is_finite() || !text.contains(|c: char| c.is_ascii_digit())).then_some(value)
    }
    match dtype {
        DType::Bool => bytes.push(match text {
            "false" | "0" => 0,
            "true" | "1" => 1,
            _ => return None,
        }),
        DType::I8 => bytes.extend(parsed::<i8>(text)?.to_le_bytes()),
        DType::U8 => bytes.extend(parsed::<u8>(text)?.to_le_bytes()),
        DType::I16 => bytes.extend(parsed::<i16>(text)?.to_le_bytes()),
        DType::U16 => bytes.extend(parsed::<u16>(text)?.to_le_bytes()),
        DType::I32 => bytes.extend(parsed::<i32>(text)?.to_le_bytes()),
        DType::U32 => bytes.extend(parsed::<u32>(text)?.to_le_bytes()),
        DType::I64 => bytes.extend(parsed::<i64>(text)?.to_le_bytes()),
        DType::F16 => bytes.extend(float(text, f16::from_f32)?.to_le_bytes()),
        DType::BF16 => bytes.extend(float(text, bf16::from_f32)?.to_le_bytes()),
        DType::F32 => bytes.extend(float(text, f32::from)?.to_le_bytes()),
    }
    Some(())
}
