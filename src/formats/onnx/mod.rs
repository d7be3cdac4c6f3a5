//! Importing ONNX models, and writing them back with a split. `docs/onnx.md` lists the ops,
//! annotations and limits.
//!
//! ```
//! use tilewright::formats::onnx::{Dims, Model};
//!
//! let dims = Dims::from([("batch".to_owned(), 2), ("sequence".to_owned(), 12)]);
//! let graph = Model::open("examples/tiny-bert/model.onnx")?.import(&dims)?;
//! # Ok::<(), tilewright::Error>(())
//! ```

mod attributes;
mod convert;
mod export;
mod import;
mod node;
mod order;
mod proto;
mod tensors;
mod types;

use std::fmt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use indexmap::{IndexMap, IndexSet};

pub use self::export::Annotated;
use self::proto::{
    FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetId, TensorProto, ValueInfo,
    decode, decode_into, text,
};
use self::types::{Declared, Extent};
use super::mapped::map_file;
use crate::ir::Graph;
use crate::ops::Registry;
use crate::tensor::HostTensor;
use crate::{Error, Result};

/// The size of each symbolic dimension. One with no name is called `INPUT.AXIS`, such as `x.0`.
pub type Dims = IndexMap<String, usize>;

const OPSETS: std::ops::RangeInclusive<i64> = 7..=29;
/// Functions and subgraphs are inlined by recursion.
const MAX_NESTING: usize = 32;

/// An ONNX model whose nodes and weights have not been read yet.
pub struct Model {
    bytes: Bytes,
    path: Option<PathBuf>,
    graph: GraphProto,
    /// By domain, name and overload.
    functions: IndexMap<[Bytes; 3], FunctionProto>,
    /// The version of the standard ops, if it uses any.
    opset: Option<i64>,
}

impl Model {
    /// Maps the file at `path`. Its external data is looked for beside it, once a run needs it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_file(map_file(path.as_ref())?, path.as_ref())
    }

    pub(super) fn from_file(bytes: Bytes, path: &Path) -> Result<Self> {
        let model = Self::from_bytes(bytes).map_err(|error| within(path.display(), error))?;
        Ok(Self { path: Some(path.to_owned()), ..model })
    }

    /// A model in memory. It has no folder, so it lowers with external data but cannot read it.
    pub fn from_bytes(bytes: Bytes) -> Result<Self> {
        let ModelProto { graph, opset_import, functions } = decode(&bytes)?;
        let graph = graph.filter(|_| !opset_import.is_empty()).ok_or_else(|| {
            Error::Model(
                "the model is cut off or is not ONNX (it lacks a graph or an opset)".into(),
            )
        })?;
        let mut opset = standard_opset(&opset_import)?;
        for function in &functions {
            opset = opset.or(standard_opset(&function.opset_import)?);
        }
        let keyed = |function: FunctionProto| {
            ([&function.domain, &function.name, &function.overload].map(Bytes::clone), function)
        };
        Ok(Self {
            bytes,
            path: None,
            graph,
            functions: functions.into_iter().map(keyed).collect(),
            opset,
        })
    }

    /// The names of the inputs that a run supplies, in order.
    pub fn input_names(&self) -> Result<Vec<&str>> {
        Ok(self.inputs()?.into_iter().map(|input| text(&input.name)).collect())
    }

    /// Adds to `dims` the sizes that `arrays` give the inputs' symbolic dimensions. Each array's
    /// first `leading_axes` axes, for micro-batches and replicas, are skipped.
    pub fn bind_dims(
        &self,
        arrays: &IndexMap<String, HostTensor>,
        leading_axes: usize,
        dims: &mut Dims,
    ) -> Result<()> {
        for input in self.inputs()? {
            let (name, declared) = (text(&input.name), Declared::of(input)?);
            let Some(ty) = arrays.get(name).map(HostTensor::ty) else {
                let is_unbound = declared.symbols().any(|symbol| !dims.contains_key(symbol));
                if is_unbound && !arrays.is_empty() {
                    return Err(Error::Data(format!("no array was given for input {name:?}")));
                }
                continue;
            };
            let rank = leading_axes.saturating_add(declared.extents.len());
            if ty.rank() != rank {
                return Err(Error::Data(format!(
                    "input {name:?} needs an array of {rank} axes, not {ty}"
                )));
            }
            for (extent, &size) in declared.extents.iter().zip(&ty.shape[leading_axes..]) {
                let Extent::Symbol(symbol) = extent else { continue };
                let bound = *dims.entry(symbol.clone()).or_insert(size);
                if bound != size {
                    return Err(Error::Data(format!(
                        "input {name:?} is {ty}, which makes dimension {symbol:?} {size}, but it is already {bound}"
                    )));
                }
            }
        }
        Ok(())
    }

    /// The graph, with every shape static. No weight's data is read unless it decides a shape.
    pub fn import(&self, dims: &Dims) -> Result<Graph> {
        self.import_by(convert::Rules::new(self.opset.is_some()), dims)
    }

    /// [`Model::import`], with the ops that `registry` has ONNX names for.
    pub fn import_with(&self, dims: &Dims, registry: &Registry) -> Result<Graph> {
        self.import_by(convert::Rules::new(self.opset.is_some()).with_custom(registry), dims)
    }

    fn import_by(&self, rules: convert::Rules, dims: &Dims) -> Result<Graph> {
        let _span = tracing::info_span!("import").entered();
        // Surveying takes a second pass over the nodes, so only a failed import pays for it.
        let graph = import::import(self, &rules, dims)
            .or_else(|error| self.survey(&rules, dims).and(Err(error)));
        graph.map_err(|error| match &self.path {
            Some(path) => within(path.display(), error),
            None => error,
        })
    }

    /// The model's own function that `node` calls, if it calls one.
    fn function(&self, node: &NodeProto) -> Option<&FunctionProto> {
        if self.functions.is_empty() {
            return None;
        }
        self.functions.get(&[&node.domain, &node.op_type, &node.overload].map(Bytes::clone))
    }

    /// The inputs that a run supplies. Old files list their initializers as inputs too.
    fn inputs(&self) -> Result<Vec<&ValueInfo>> {
        let mut inputs: IndexMap<_, _> =
            self.graph.input.iter().map(|input| (&input.name[..], Some(input))).collect();
        let mut tensor = TensorProto::default();
        for encoded in &self.graph.initializer {
            decode_into(&mut tensor, encoded)?;
            if let Some(input) = inputs.get_mut(&tensor.name[..]) {
                *input = None;
            }
        }
        Ok(inputs.into_values().flatten().collect())
    }

    /// Fails with all the unsupported ops and unbound dimensions, if there are any.
    fn survey(&self, rules: &convert::Rules, dims: &Dims) -> Result<()> {
        let mut unsupported: IndexMap<String, (usize, String)> = IndexMap::new();
        let mut node = NodeProto::default();
        let bodies = self.functions.values().flat_map(|function| function.node.iter().enumerate());
        for (index, encoded) in self.graph.node.iter().enumerate().chain(bodies) {
            decode_into(&mut node, encoded)?;
            if rules.find(&node).is_none() && !self.is_inlined(&node) {
                let dot = if node.domain.is_empty() { "" } else { "." };
                let name = format!("{}{dot}{}", text(&node.domain), text(&node.op_type));
                unsupported.entry(name).or_insert_with(|| (0, node.describe(index))).0 += 1;
            }
        }
        let mut unbound = IndexSet::new();
        for declared in self.inputs()?.into_iter().flat_map(Declared::of) {
            unbound.extend(
                declared.symbols().filter(|&symbol| !dims.contains_key(symbol)).map(String::from),
            );
        }
        let mut problems = Vec::new();
        if !unbound.is_empty() {
            let options: Vec<_> =
                unbound.iter().map(|symbol| format!("--dim {symbol}=N")).collect();
            problems.push(format!(
                "the inputs have unbound dimensions; bind them with {}",
                options.join(" ")
            ));
        }
        if !unsupported.is_empty() {
            let mut problem = "these ops are not supported; replace them, or stand tilewright.Opaque nodes in for them:".to_owned();
            for (name, (count, first)) in &unsupported {
                let more =
                    if *count > 1 { format!(" and {} more", count - 1) } else { String::new() };
                problem += &format!("\n    {name}, at {first}{more}");
            }
            problems.push(problem);
        }
        crate::error::report_all(
            if unsupported.is_empty() { Error::Model } else { Error::Unsupported },
            problems,
        )
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("path", &self.path)
            .field("opset", &self.opset)
            .finish_non_exhaustive()
    }
}

fn is_standard(domain: &[u8]) -> bool {
    matches!(domain, b"" | b"ai.onnx")
}

/// The version of the standard ops among `imports`, which must be one that the rules know.
fn standard_opset(imports: &[OperatorSetId]) -> Result<Option<i64>> {
    let opset = imports.iter().find(|set| is_standard(&set.domain)).map(|set| set.version);
    if let Some(opset) = opset.filter(|opset| !OPSETS.contains(opset)) {
        let (first, last) = OPSETS.into_inner();
        return Err(Error::Unsupported(format!(
            "the model has opset {opset}; convert it to one from {first} to {last} with onnx.version_converter"
        )));
    }
    Ok(opset)
}

fn require_depth(depth: usize) -> Result<()> {
    if depth > MAX_NESTING {
        return Err(Error::Limit(format!(
            "functions and subgraphs may nest at most {MAX_NESTING} deep, and cannot be recursive"
        )));
    }
    Ok(())
}

/// The same error, saying where it arose.
fn within(place: impl fmt::Display, error: Error) -> Error {
    let kind = match error {
        Error::Unsupported(_) => Error::Unsupported,
        Error::Limit(_) => Error::Limit,
        Error::Data(_) => Error::Data,
        _ => Error::Model,
    };
    kind(format!("{place}: {error}"))
}

/// Returns an [`Error::Model`] with a formatted message.
macro_rules! bail {
    ($($message:tt)+) => { return Err($crate::Error::Model(format!($($message)+))) };
}
use bail;
