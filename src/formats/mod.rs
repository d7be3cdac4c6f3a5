//! Files and text in and out. Each format resolves its own oddities; the core sees complete types.

#[cfg(feature = "files")]
mod mapped;
