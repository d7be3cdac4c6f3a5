//! Element types.

use half::{bf16, f16};

use crate::keyword::keyword_enum;

keyword_enum! {
    /// The type of a tensor's elements. A `Bool` is one byte that holds 0 or 1.
    pub enum DType ("element type") {
        Bool = "bool",
        I8 = "i8",
        U8 = "u8",
        I16 = "i16",
        U16 = "u16",
        I32 = "i32",
        U32 = "u32",
        I64 = "i64",
        F16 = "f16",
        BF16 = "bf16",
        F32 = "f32",
    }
}

impl DType {
    /// The bytes that one element takes.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 => 8,
        }
    }

    /// Whether this is `F16`, `BF16` or `F32`.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32)
    }

    /// Whether this is a signed or unsigned integer type.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }
}

/// A Rust type that tensors hold. `Bool` tensors are read and written as `u8`.
pub trait Element: bytemuck::Pod + Send + Sync {
    /// The element type that this Rust type stands for.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),+) => {
        $(impl Element for $rust { const DTYPE: DType = DType::$dtype; })+
    };
}
elements!(i8 => I8, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32, i64 => I64);
elements!(f16 => F16, bf16 => BF16, f32 => F32);
