//! The text IR: a graph with one op to a line. [`Graph`]'s `Display` prints it, and this module
//! parses it. `docs/text-ir.md` has the grammar.
//!
//! ```
//! let text = "tilewright 1
//! input %x: f32[2, 3]
//! %y = Transpose(%x) {permutation=[1, 0]} : f32[3, 2] pin(ipu=1)
//! output %y
//! ";
//! assert_eq!(tilewright::formats::text::parse(text)?.to_string(), text);
//! # Ok::<(), tilewright::Error>(())
//! ```

mod clauses;
mod files;
mod lexer;
mod literals;
mod parser;

use std::path::Path;

#[cfg(feature = "onnx")]
pub(super) use files::parse_file;
#[cfg(feature = "files")]
pub use files::{open, print_for};

use crate::Result;
use crate::ir::Graph;
use crate::ops::Registry;

/// Parses and verifies a graph of built-in ops. File references are relative to the current folder.
pub fn parse(text: &str) -> Result<Graph> {
    parse_with(text, &Registry::default(), Path::new(""))
}

/// Parses and verifies a graph of the ops in `registry`. File references are relative to `folder`,
/// and no file is opened until its data is needed.
pub fn parse_with(text: &str, registry: &Registry, folder: &Path) -> Result<Graph> {
    let _span = tracing::info_span!("import").entered();
    parser::Parser::new(text, registry, folder)?.parse()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_manual_gives_every_op_with_attributes_that_parse() {
        let page = include_str!("../../../docs/text-ir.md");
        let table = page.split("\n## ").find(|section| section.starts_with("Ops")).unwrap();
        let (registry, mut listed) = (Registry::default(), BTreeSet::new());
        for row in table.lines().filter(|row| row.starts_with("| `")) {
            let (kinds, attributes) = row.split_once("` |").unwrap();
            let attributes = attributes.split('`').nth(1).unwrap_or("{}");
            for kind in kinds.split('`').skip(1).step_by(2) {
                let attributes = lexer::Cursor::new(attributes).unwrap().attributes(0).unwrap();
                registry.make(kind, attributes).unwrap();
                listed.insert(kind);
            }
        }
        assert_eq!(listed, registry.kinds().collect());
    }
}
