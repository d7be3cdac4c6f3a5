//! Printing a graph as text IR. `docs/text-ir.md` has the grammar.

use std::fmt::{self, Display, Formatter};
use std::path::{Path, PathBuf};

use compact_str::CompactString;
use cranelift_entity::SecondaryMap;

use super::spelling::{hex, list, literals, quoted, tensor_name, word, write_attributes};
use super::{
    Graph, Hints, Names, OpId, OriginId, Placement, Provenance, TensorId, TensorLocation, Weight,
    WeightData, WeightId,
};
use crate::ops::attributes_of;
use crate::tensor::TensorType;

/// The version of the text form, which its first line states.
pub(crate) const TEXT_VERSION: u32 = 1;
/// The most elements that print as values.
const SMALL_WEIGHT: usize = 16;

/// The text IR. File references are printed as the graph holds them; to save the text in another
/// folder, use `formats::text::print_for`.
impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.text_with_paths(&Path::to_owned).fmt(f)
    }
}

impl Graph {
    /// The text IR, with each weight file referred to as `refer` says.
    pub(crate) fn text_with_paths<'a>(
        &'a self,
        refer: &'a dyn Fn(&Path) -> PathBuf,
    ) -> impl Display {
        let (names, labels) = (Names::of_tensors(self), label_shared_origins(self));
        let printer = Printer { graph: self, names, labels, refer };
        fmt::from_fn(move |f| printer.write_graph(f))
    }
}

/// Numbers the origins that several ops share, in order of appearance.
fn label_shared_origins(graph: &Graph) -> SecondaryMap<OriginId, Option<u32>> {
    let origins = graph.order.iter().map(|&op| graph[op].origin);
    let mut uses = SecondaryMap::<OriginId, u32>::new();
    origins.clone().for_each(|origin| uses[origin] += 1);
    let mut labels = SecondaryMap::<OriginId, Option<u32>>::new();
    let mut numbers = 1..;
    for origin in origins.filter(|&origin| uses[origin] > 1) {
        labels[origin] = labels[origin].or_else(|| numbers.next());
    }
    labels
}

struct Printer<'a> {
    graph: &'a Graph,
    names: SecondaryMap<TensorId, CompactString>,
    labels: SecondaryMap<OriginId, Option<u32>>,
    refer: &'a dyn Fn(&Path) -> PathBuf,
}

impl Printer<'_> {
    fn name(&self, tensor: TensorId) -> impl Display {
        tensor_name(&self.names[tensor])
    }

    fn write_graph(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let graph = self.graph;
        writeln!(f, "tilewright {TEXT_VERSION}")?;
        for port in &graph.inputs {
            write!(f, "input {}: {}", self.name(port.tensor), graph.type_of(port.tensor))?;
            self.write_alias(f, port.tensor, &port.name)?;
            f.write_str(if port.is_per_step { " per_step" } else { "" })?;
            self.end_declaration(f, port.tensor)?;
        }
        let mut first_holders = SecondaryMap::<WeightId, Option<TensorId>>::new();
        for (tensor, weight) in graph.declared_weights() {
            let first = *first_holders[weight].get_or_insert(tensor);
            self.write_weight(f, tensor, &graph[weight], first)?;
        }
        for &op in &graph.order {
            self.write_op(f, op)?;
        }
        for port in &graph.outputs {
            write!(f, "output {}", self.name(port.tensor))?;
            self.write_alias(f, port.tensor, &port.name)?;
            writeln!(f)?;
        }
        Ok(())
    }

    fn write_alias(&self, f: &mut Formatter<'_>, tensor: TensorId, name: &str) -> fmt::Result {
        if self.names[tensor] == name { Ok(()) } else { write!(f, " as {}", quoted(name)) }
    }

    fn end_declaration(&self, f: &mut Formatter<'_>, tensor: TensorId) -> fmt::Result {
        write_placement(f, "on", self.graph[tensor].placed)?;
        writeln!(f)?;
        self.write_location(f, tensor)
    }

    fn write_weight(
        &self,
        f: &mut Formatter<'_>,
        tensor: TensorId,
        weight: &Weight,
        first_holder: TensorId,
    ) -> fmt::Result {
        let ty = self.graph.type_of(tensor);
        let keyword = if weight.is_constant { "constant" } else { "weight" };
        write!(f, "{keyword} {}: {ty}", self.name(tensor))?;
        if tensor != first_holder {
            write!(f, " = same({})", self.name(first_holder))?;
        } else {
            self.write_data(f, weight, ty)?;
            if !(weight.is_constant && weight.name.is_empty()) && weight.data.part().is_none() {
                self.write_alias(f, tensor, &weight.name)?;
            }
        }
        self.end_declaration(f, tensor)
    }

    fn write_data(&self, f: &mut Formatter<'_>, weight: &Weight, ty: &TensorType) -> fmt::Result {
        let small = (ty.elements() <= SMALL_WEIGHT).then(|| weight.read(ty).ok()).flatten();
        if let Some(values) = small.as_ref().and_then(literals) {
            return write!(f, " = [{}]", list(values.iter()));
        }
        match &weight.data {
            WeightData::Declared => Ok(()),
            WeightData::Part { whole, cut } => {
                write!(f, " = part({}, ", self.name(*whole))?;
                write_attributes(f, &attributes_of(cut))?;
                f.write_str(")")
            }
            WeightData::Inline(bytes) => write!(f, " = hex(\"{}\")", hex(bytes)),
            WeightData::File { file, offset } => {
                let path = (self.refer)(file.path());
                write!(f, " = file({}, {offset}", quoted(&path.to_string_lossy()))?;
                file.size().map_or(Ok(()), |size| write!(f, ", size={size}"))?;
                f.write_str(")")
            }
        }
    }

    fn write_op(&self, f: &mut Formatter<'_>, id: OpId) -> fmt::Result {
        let (graph, op) = (self.graph, &self.graph[id]);
        let name = |&tensor: &TensorId| self.name(tensor);
        if !op.outputs.is_empty() {
            write!(f, "{} = ", list(op.outputs.iter().map(name)))?;
        }
        write!(f, "{}({})", word(op.operator.kind()), list(op.inputs.iter().map(name)))?;
        let attributes = op.operator.attributes();
        if !attributes.is_empty() {
            f.write_str(" ")?;
            write_attributes(f, &attributes)?;
        }
        if !op.outputs.is_empty() {
            write!(f, " : {}", list(op.outputs.iter().map(|&tensor| graph.type_of(tensor))))?;
        }
        write_placement(f, "pin", op.pinned)?;
        write_placement(f, "on", op.placed)?;
        write_hints(f, op.hints)?;
        self.write_origin(f, op.origin)?;
        writeln!(f)?;
        op.outputs.iter().try_for_each(|&tensor| self.write_location(f, tensor))
    }

    fn write_origin(&self, f: &mut Formatter<'_>, id: OriginId) -> fmt::Result {
        let origin = &self.graph[id];
        if !origin.name.is_empty() {
            write!(f, " from {}", quoted(&origin.name))?;
        }
        if let Provenance::Pass { pass, .. } = origin.provenance {
            write!(f, " by {}", word(pass))?;
        }
        self.labels[id].map_or(Ok(()), |label| write!(f, " @{label}"))
    }

    fn write_location(&self, f: &mut Formatter<'_>, tensor: TensorId) -> fmt::Result {
        let Some(location) = self.graph[tensor].location else { return Ok(()) };
        let usual = TensorLocation::default();
        let (group, usual_group) = (location.sharding_domain, usual.sharding_domain);
        write!(f, "location {} (storage={}", self.name(tensor), location.storage)?;
        write_unusual(f, "load_tile_set", location.load_tile_set, usual.load_tile_set)?;
        write_unusual(f, "storage_tile_set", location.storage_tile_set, usual.storage_tile_set)?;
        write_unusual(f, "sharding", location.sharding, usual.sharding)?;
        write_unusual(f, "group", group.kind, usual_group.kind)?;
        write_unusual(f, "group_size", group.size, usual_group.size)?;
        writeln!(f, ")")
    }
}

fn write_unusual<T>(f: &mut Formatter<'_>, key: &str, value: T, usual: T) -> fmt::Result
where
    T: Display + PartialEq,
{
    if value == usual { Ok(()) } else { write!(f, ", {key}={value}") }
}

fn write_placement(f: &mut Formatter<'_>, clause: &str, placement: Placement) -> fmt::Result {
    let Placement { ipu, tile_set, stage } = placement;
    let fields = [("ipu", shown(&ipu)), ("tile_set", shown(&tile_set)), ("stage", shown(&stage))];
    write_clause(f, clause, &fields)
}

fn write_hints(f: &mut Formatter<'_>, hints: Hints) -> fmt::Result {
    let Hints { schedule_priority, available_memory } = hints;
    let priority = Some(schedule_priority).filter(|&priority| priority != 0.0);
    let fields =
        [("schedule_priority", shown(&priority)), ("available_memory", shown(&available_memory))];
    write_clause(f, "hints", &fields)
}

fn shown(value: &Option<impl Display>) -> Option<&dyn Display> {
    value.as_ref().map(|value| value as _)
}

/// ` clause(key=value, ...)` with the fields that are set, or nothing if none is.
fn write_clause(
    f: &mut Formatter<'_>,
    clause: &str,
    fields: &[(&str, Option<&dyn Display>)],
) -> fmt::Result {
    let set = fields.iter().filter_map(|&(key, value)| {
        value.map(|value| fmt::from_fn(move |f| write!(f, "{key}={value}")))
    });
    if set.clone().next().is_none() { Ok(()) } else { write!(f, " {clause}({})", list(set)) }
}
