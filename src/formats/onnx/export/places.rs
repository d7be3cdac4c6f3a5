//! One IPU and one stage for each node of the file, including those that left no op behind.

use std::collections::{BTreeSet, HashMap};

use crate::formats::onnx::proto::{NodeProto, text};
use crate::formats::onnx::{Model, bail, order};
use crate::ir::Provenance;
use crate::ops::Access;
use crate::{Error, Program, Result};

/// Where a node runs. Earlier stages compare as less.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub stage: u32,
    pub ipu: u32,
}

/// The file's nodes, and the edges between them.
pub(super) struct Nodes {
    pub protos: Vec<NodeProto>,
    /// Every node, each after those that it reads.
    order: Vec<usize>,
    /// For each node, those whose outputs it names.
    producers: Vec<Vec<usize>>,
}

impl Nodes {
    pub(super) fn new(model: &Model) -> Result<Self> {
        let protos: Vec<NodeProto> =
            model.graph.node.iter().map(order::decode_with_captures).collect::<Result<_>>()?;
        let mut makers: HashMap<&[u8], usize> = HashMap::new();
        for (node, proto) in protos.iter().enumerate() {
            let names = proto.output.iter().filter(|name| !name.is_empty());
            makers.extend(names.map(|name| (&name[..], node)));
        }
        let order = order::sort(&model.graph.node, 0, |name| !makers.contains_key(name))?;
        let producers_of = |proto: &NodeProto| {
            proto.input.iter().filter_map(|name| makers.get(&name[..]).copied()).collect()
        };
        Ok(Self { producers: protos.iter().map(producers_of).collect(), protos, order })
    }

    pub(super) fn describe(&self, node: usize) -> String {
        self.protos[node].describe(node)
    }

    /// The nodes whose values `node` needs. Shapes are static, so reading one waits for nothing.
    pub(super) fn awaited(&self, node: usize) -> &[usize] {
        if self.protos[node].reads_only_shape() { &[] } else { &self.producers[node] }
    }

    /// Each node's place in `program`.
    pub(super) fn places(&self, program: &Program) -> Result<Vec<Place>> {
        let mut decided = self.computing_places(program)?;
        if program.batching.micro_batches.is_none() {
            self.infer_stages(&mut decided);
        }
        Ok(self.complete(&decided))
    }

    /// The places of the nodes that compute something. A view may be repeated on several IPUs, so
    /// it decides nothing.
    fn computing_places(&self, program: &Program) -> Result<Vec<Option<Place>>> {
        let graph = program.graph();
        let mut places: Vec<Option<Place>> = vec![None; self.protos.len()];
        for op in graph.order().iter().map(|&op| &graph[op]) {
            if matches!(op.access, Access::View | Access::Transfer) {
                continue;
            }
            let node = match &graph[op.origin].provenance {
                Provenance::Pass { .. } => continue,
                Provenance::Onnx { node, op_type } => Some(*node as usize).filter(|&node| {
                    self.protos.get(node).is_some_and(|proto| text(&proto.op_type) == op_type)
                }),
                _ => None,
            };
            let Some(node) = node else { bail!("the program was not lowered from this model") };
            let place =
                Place { stage: op.placed.stage.unwrap_or(0), ipu: op.placed.ipu.unwrap_or(0) };
            if let Some(other) = places[node].filter(|other| other.ipu != place.ipu) {
                let (node, one, other) = (self.describe(node), other.ipu, place.ipu);
                return Err(Error::Unsupported(format!(
                    "{node} was split over several IPUs ({one} and {other} among them), but ONNX can give a node only one; split it in the model, or use --emit ir or json"
                )));
            }
            places[node] = places[node].max(Some(place));
        }
        Ok(places)
    }

    /// Stages for a split that has none: the IPUs in ascending order, and round again for as long
    /// as data returns to a lower one.
    fn infer_stages(&self, places: &mut [Option<Place>]) {
        let mut visits = vec![(0, 0); places.len()];
        for &node in &self.order {
            let before = self.awaited(node).iter().map(|&producer| visits[producer]).max();
            let (round, last_ipu) = before.unwrap_or_default();
            let ipu = places[node].map_or(last_ipu, |place| place.ipu);
            visits[node] = (round + u32::from(ipu < last_ipu), ipu);
        }
        let used = places.iter().zip(&visits).filter_map(|(place, &visit)| place.map(|_| visit));
        let stages = Vec::from_iter(used.collect::<BTreeSet<_>>());
        for (place, visit) in places.iter_mut().zip(&visits) {
            if let Some(place) = place {
                place.stage = stages.partition_point(|earlier| earlier < visit) as u32;
            }
        }
    }

    /// An undecided node stands with the latest result that it reads. If it depends on none, it
    /// stands with its first reader. Either way it joins a stage that exists.
    fn complete(&self, decided: &[Option<Place>]) -> Vec<Place> {
        let mut first_reader: Vec<Option<Place>> = vec![None; decided.len()];
        for &node in self.order.iter().rev() {
            let Some(place) = decided[node].or(first_reader[node]) else { continue };
            for &producer in self.awaited(node) {
                first_reader[producer] = Some(first_reader[producer].unwrap_or(place).min(place));
            }
        }
        let first = decided.iter().flatten().min().copied().unwrap_or_default();
        let mut places = vec![first; decided.len()];
        let mut is_computed = vec![false; decided.len()];
        for &node in &self.order {
            let producers = self.producers[node].iter();
            is_computed[node] =
                decided[node].is_some() || producers.clone().any(|&at| is_computed[at]);
            let earliest = producers.map(|&at| places[at]).max().unwrap_or(first);
            places[node] = match (decided[node], first_reader[node]) {
                (Some(place), _) => place,
                (None, Some(reader)) if is_computed[node] => earliest.min(reader),
                (None, reader) => reader.unwrap_or(earliest),
            };
        }
        places
    }
}
