//! Writing a model back with its split, as PopART's node attributes.

mod places;
mod popart;
mod wire;

use std::path::PathBuf;
use std::{fmt, io};

use bytes::Bytes;
use indexmap::IndexSet;

use self::places::Nodes;
use super::proto::{GraphProto, NodeProto, SparseTensor, TensorProto, decode, text};
use super::{Model, tensors};
use crate::{Program, Result};

/// A model's file with an IPU and a stage on every node. See [`Model::annotate`].
pub struct Annotated {
    /// The new file. Whatever is unchanged is still a view of the old one.
    pieces: Vec<Bytes>,
    objections: Vec<String>,
}

impl Annotated {
    /// Writes the file. Its [external files](Model::external_files) belong beside it.
    pub fn write(&self, out: &mut impl io::Write) -> io::Result<()> {
        self.pieces.iter().try_for_each(|piece| out.write_all(piece))
    }

    /// Each of PopART's rules on opsets, stages and shared weights that the file breaks.
    pub fn popart_objections(&self) -> &[String] {
        &self.objections
    }
}

impl fmt::Debug for Annotated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Annotated").field("objections", &self.objections).finish_non_exhaustive()
    }
}

impl Model {
    /// This model with `__ipu_number` and `__pipeline_stage` on every node, as `program` placed
    /// it. The program must have been lowered from it. Nothing else in the file changes.
    ///
    /// It fails if the ops of one node lie on several IPUs, which no attribute can say.
    pub fn annotate(&self, program: &Program) -> Result<Annotated> {
        let nodes = Nodes::new(self)?;
        let places = nodes.places(program)?;
        Ok(Annotated {
            pieces: wire::annotate(&self.bytes, &places)?,
            objections: popart::objections(self, &nodes, &places, program)?,
        })
    }

    /// The files that hold its external data, relative to its folder. They need not exist.
    pub fn external_files(&self) -> Result<Vec<PathBuf>> {
        let parts = |sparse: &SparseTensor| [sparse.values.clone(), sparse.indices.clone()];
        let initializers = |graph: &GraphProto| {
            let sparse = graph.sparse_initializer.iter().flat_map(parts);
            Vec::from_iter(graph.initializer.iter().cloned().chain(sparse))
        };
        let (mut stored, mut nodes) = (initializers(&self.graph), self.graph.node.clone());
        nodes.extend(self.functions.values().flat_map(|function| function.node.clone()));
        while let Some(encoded) = nodes.pop() {
            for attribute in decode::<NodeProto>(&encoded)?.attribute {
                let graph: GraphProto = decode(&attribute.graph)?;
                stored.extend(initializers(&graph));
                stored.extend(parts(&decode(&attribute.sparse_tensor)?));
                stored.push(attribute.tensor);
                nodes.extend(graph.node);
            }
        }
        let mut files = IndexSet::new();
        for encoded in stored.iter().filter(|encoded| !encoded.is_empty()) {
            let tensor: TensorProto = decode(encoded)?;
            let location = tensor.external_data.iter().find(|entry| entry.key == "location");
            if let Some(location) = location.filter(|_| tensor.is_external()) {
                tensors::check_location(text(&location.value))?;
                files.insert(PathBuf::from(text(&location.value)));
            }
        }
        Ok(files.into_iter().collect())
    }
}
