//! Debug contexts. Lowering keeps only ids of causes; the details are built here, when asked for.

use std::io;

use cranelift_entity::{EntitySet, SecondaryMap};
use serde::Serialize;

use crate::ir::{
    CallId, DebugValue, Names, OpId, OriginId, Provenance, TensorId, ToDebugValue, debug_values,
};
use crate::layout::VariableId;
use crate::passes::{LocationSettings, Options};
use crate::program::{
    Action, Category, CloneMethod, LayoutReason, MappedTensor, Program, Step, Storage, Timing,
};

const FORMAT: u32 = 1;

debug_values! {
    CloneMethod => |method| method.name().to_debug_value();
    MappedTensor => |tensor| tensor.ty().to_debug_value();
    LocationSettings => |settings| DebugValue::map([
        ("location", &settings.location.to_string() as &dyn ToDebugValue),
        ("min_elements_for_off_chip", &settings.min_elements_for_off_chip),
        ("min_elements_for_sharding", &settings.min_elements_for_sharding),
    ]);
    Options => |options| DebugValue::map([
        ("device", &options.device.kind().name() as &dyn ToDebugValue),
        ("ipus", &options.device.ipus()),
        ("tiles_per_ipu", &options.device.target().tiles_per_ipu),
        ("io_tiles", &options.device.io_tiles()),
        ("micro_batches", &options.batching.micro_batches.map(u32::from)),
        ("replicas", &options.batching.replicas.map(u32::from)),
        ("weights", &options.weights),
        ("optimizer_state", &options.optimizer_state),
        ("activations", &options.activations),
        ("pins", &options.pins.iter().map(|(pattern, ipu)| format!("{pattern}={ipu}")).collect::<Vec<_>>()),
        ("keep_together", &options.keep_together.iter().map(ToString::to_string).collect::<Vec<_>>()),
        ("layout", &options.layout.name()),
        ("effort", &options.effort),
    ]);
    Step => |step| DebugValue::map([
        ("op", &step.op.to_string() as &dyn ToDebugValue),
        ("delay", &if let Timing::Cycle { delay } = step.timing { Some(delay) } else { None }),
        ("cycles", &step.cycles),
    ]);
}

/// What made a frontend's call, an origin, an op, a variable or a step, and what that was given.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct DebugContext {
    /// Such as `op3`, `v7` or `step12`.
    pub id: String,
    /// Its name, after the path of what it is a part of.
    pub name: String,
    /// The contexts that caused it. A merged op has several.
    pub parents: Vec<String>,
    /// A frontend's own, or `builder`, `text`, `onnx`, `pass`, `graph` or `program`.
    pub layer: String,
    /// The Builder's caller, the text's line or the ONNX node that it goes back to.
    pub location: Option<String>,
    /// What made it.
    pub api: String,
    /// What that was given.
    pub arguments: DebugValue,
    /// What that made.
    pub outputs: DebugValue,
}

/// The debug contexts of a program.
pub struct DebugInfo<'a> {
    program: &'a Program,
    names: Names,
    /// The op whose scratch each variable is.
    scratch_of: SecondaryMap<VariableId, Option<OpId>>,
}

impl<'a> DebugInfo<'a> {
    /// Prepares to describe `program`.
    pub fn new(program: &'a Program) -> Self {
        let mut scratch_of = SecondaryMap::new();
        for step in &program.steps {
            if let Action::Compute(compute) = &step.action
                && let Some(scratch) = compute.scratch
            {
                scratch_of[scratch] = Some(step.op);
            }
        }
        Self { program, names: Names::new(&program.graph), scratch_of }
    }

    /// Every context, each after its parents.
    pub fn contexts(&self) -> impl Iterator<Item = DebugContext> + '_ {
        let (program, graph) = (self.program, &self.program.graph);
        let mut origins = EntitySet::new();
        origins.extend(graph.order().iter().map(|&op| graph[op].origin));
        let mut stack: Vec<OriginId> = origins.iter().collect();
        while let Some(origin) = stack.pop() {
            stack.extend(self.causes(origin).iter().filter(|&&cause| origins.insert(cause)));
        }
        // A merged copy's causes may be younger than it, but they are never copies themselves.
        let mut origins: Vec<OriginId> = origins.iter().collect();
        origins.sort_by_key(|&origin| self.causes(origin).len() > 1);
        let calls = graph.calls.keys().map(|call| self.of_call(call));
        let ops = graph.order().iter().map(|&op| self.of_op(op));
        let variables = program.variables().map(|(id, storage)| self.of_variable(id, storage));
        let steps = program.steps.iter().enumerate().map(|(at, step)| self.of_step(at, step));
        calls
            .chain(origins.into_iter().map(|origin| self.of_origin(origin)))
            .chain(ops)
            .chain(variables)
            .chain(steps)
    }

    /// Writes `{"format": 1, "contexts": [...]}`, one context to a line.
    pub fn write_json(&self, mut writer: impl io::Write) -> io::Result<()> {
        write!(writer, "{{\"format\":{FORMAT},\"contexts\":[")?;
        for (at, context) in self.contexts().enumerate() {
            writer.write_all(if at == 0 { b"\n" } else { b",\n" })?;
            serde_json::to_writer(&mut writer, &context)?;
        }
        writeln!(writer, "\n]}}")
    }

    fn causes(&self, origin: OriginId) -> &'a [OriginId] {
        match &self.program.graph[origin].provenance {
            Provenance::Pass { causes, .. } => causes,
            _ => &[],
        }
    }

    /// The user's origin that `origin` goes back to.
    fn source(&self, origin: OriginId) -> OriginId {
        std::iter::successors(Some(origin), |&origin| self.causes(origin).first().copied())
            .take(64)
            .last()
            .unwrap_or(origin)
    }

    fn location(&self, origin: OriginId) -> Option<String> {
        self.program.graph[self.source(origin)].provenance.location()
    }

    fn path(&self, origin: OriginId, last: &str) -> String {
        match self.program.graph[self.source(origin)].name.as_str() {
            name if name.is_empty() || name == last => last.into(),
            name => format!("{name}/{last}"),
        }
    }

    fn tensors(&self, tensors: &[TensorId]) -> DebugValue {
        let graph = &self.program.graph;
        let tensor = |&id: &TensorId| {
            DebugValue::map([
                ("name", &self.names.tensors[id].as_str() as &dyn ToDebugValue),
                ("tensor", graph.type_of(id)),
            ])
        };
        DebugValue::List(tensors.iter().map(tensor).collect())
    }

    fn of_call(&self, id: CallId) -> DebugContext {
        let calls = &self.program.graph.calls;
        let call = &calls[id];
        let mut path: Vec<&str> =
            std::iter::successors(Some(call), |call| Some(&calls[call.parent?]))
                .map(|call| call.api.as_str())
                .collect();
        path.reverse();
        DebugContext {
            id: id.to_string(),
            name: path.join("/"),
            parents: call.parent.iter().map(ToString::to_string).collect(),
            layer: call.layer.clone(),
            location: Some(call.caller.to_string()),
            api: call.api.clone(),
            arguments: DebugValue::map(
                call.arguments.iter().map(|(name, value)| (name.as_str(), &**value as _)),
            ),
            outputs: DebugValue::List(Vec::new()),
        }
    }

    fn of_origin(&self, id: OriginId) -> DebugContext {
        let graph = &self.program.graph;
        let (layer, api) = match &graph[id].provenance {
            Provenance::Builder(_) => ("builder", "Builder"),
            Provenance::Text { .. } => ("text", "parse"),
            Provenance::Onnx { op_type, .. } => ("onnx", op_type.as_str()),
            Provenance::Pass { pass, .. } => ("pass", *pass),
        };
        DebugContext {
            id: id.to_string(),
            name: self.path(id, if graph[id].name.is_empty() { api } else { &graph[id].name }),
            parents: self
                .causes(id)
                .iter()
                .map(ToString::to_string)
                .chain(graph.call_of[id].map(|call| call.to_string()))
                .collect(),
            layer: layer.into(),
            location: self.location(id),
            api: api.into(),
            arguments: DebugValue::map([]),
            outputs: DebugValue::List(Vec::new()),
        }
    }

    fn of_op(&self, id: OpId) -> DebugContext {
        let op = &self.program.graph[id];
        let attributes = serde_json::Value::Object(op.operator.attributes());
        DebugContext {
            id: id.to_string(),
            name: self.path(op.origin, &self.names.ops[id]),
            parents: vec![op.origin.to_string()],
            layer: "graph".into(),
            location: self.location(op.origin),
            api: op.operator.kind().into(),
            arguments: DebugValue::map([
                ("inputs", &self.tensors(&op.inputs) as &dyn ToDebugValue),
                ("attributes", &attributes),
            ]),
            outputs: self.tensors(&op.outputs),
        }
    }

    fn of_variable(&self, id: VariableId, storage: &Storage) -> DebugContext {
        let (program, graph) = (self.program, &self.program.graph);
        let (api, cause) =
            match (storage.category, storage.owner.map(|owner| program.reasons[owner])) {
                (Category::Scratch, _) => ("scratch", self.scratch_of[id]),
                (Category::CopyDestination, _) => ("prepared-destination", None),
                (_, Some(LayoutReason::WantedBy(creator))) => ("unwound", Some(creator)),
                (_, Some(LayoutReason::Planned)) => ("planned", None),
                (_, Some(LayoutReason::Like(_))) => ("cloned", None),
                _ => ("linear", None),
            };
        let parents: Vec<OpId> = storage
            .owner
            .and_then(|owner| graph.producer(owner))
            .into_iter()
            .chain(cause)
            .collect();
        let name = storage
            .owner
            .map(|owner| &self.names.tensors[owner])
            .or(parents.first().map(|&op| &self.names.ops[op]));
        let variable = &program.layouts[id];
        DebugContext {
            id: id.to_string(),
            name: format!("{}/{api}", name.map_or("", |name| name)),
            parents: parents.iter().map(ToString::to_string).collect(),
            layer: "program".into(),
            location: parents.first().and_then(|&op| self.location(graph[op].origin)),
            api: api.into(),
            arguments: DebugValue::map([
                ("virtual_graph", &variable.graph.to_string() as &dyn ToDebugValue),
                ("mapping", &program.layouts[variable.site.mapping].to_string()),
                ("bytes_per_tile", &program.layouts.bytes_per_tile(id)),
            ]),
            outputs: self.tensors(storage.owner.as_slice()),
        }
    }

    fn of_step(&self, position: usize, step: &Step) -> DebugContext {
        let api = match step.action {
            Action::View => "view",
            Action::Compute(_) => "compute",
            Action::Copy(_) => "copy",
        };
        let op = self.of_op(step.op);
        let (id, name, arguments) =
            (format!("step{position}"), format!("{}/{api}", op.name), step.to_debug_value());
        DebugContext {
            id,
            name,
            parents: vec![op.id.clone()],
            layer: "program".into(),
            api: api.into(),
            arguments,
            ..op
        }
    }
}
