//! Parsing statements into a graph.

use std::borrow::Cow;

use std::{path::Path, sync::Arc};

use foldhash::{HashMap, HashSet};

use super::clauses::Clauses;
use super::files::data_file;
use super::lexer::{Cursor, Token};
use crate::error::report_all;
use crate::ir::{
    Cut, DataFile, Graph, MAX_OPS, OpId, Origin, OriginId, Port, Provenance, Source, TEXT_VERSION,
    TensorId, Weight, WeightData, tensor_name,
};
use crate::ops::{Attributes, Registry, Types};
use crate::tensor::TensorType;
use crate::{Error, Result};

/// A file's path and recorded size.
type FileKey<'a> = (Cow<'a, str>, Option<u64>);
type Tensors<'a> = HashMap<Cow<'a, str>, TensorId>;

/// A tensor's name where it is defined.
struct Definition<'a> {
    offset: usize,
    name: Cow<'a, str>,
}

pub(super) struct Parser<'a> {
    cursor: Cursor<'a>,
    registry: &'a Registry,
    folder: &'a Path,
    graph: Graph,
    /// Where the present statement starts.
    start: usize,
    /// Where each op's statement starts, for the verifier's errors.
    op_starts: cranelift_entity::SecondaryMap<OpId, usize>,
    tensors: Tensors<'a>,
    /// The names of the inputs, outputs and weights so far, each with which of those it is.
    public_names: HashSet<(&'static str, Cow<'a, str>)>,
    labels: HashMap<u32, OriginId>,
    files: HashMap<FileKey<'a>, Arc<DataFile>>,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, registry: &'a Registry, folder: &'a Path) -> Result<Self> {
        Ok(Self {
            cursor: Cursor::new(text)?,
            registry,
            folder,
            graph: Graph::default(),
            start: 0,
            op_starts: Default::default(),
            tensors: HashMap::default(),
            public_names: HashSet::default(),
            labels: HashMap::default(),
            files: HashMap::default(),
        })
    }

    pub fn parse(mut self) -> Result<Graph> {
        self.next_statement()?;
        self.header()?;
        loop {
            if !self.cursor.at_line_end() {
                return Err(self.cursor.expected("the end of the line"));
            }
            if !self.next_statement()? {
                return self.verified();
            }
            self.statement()?;
        }
    }

    fn next_statement(&mut self) -> Result<bool> {
        while self.cursor.token == Token::Newline {
            self.cursor.advance()?;
        }
        self.start = self.cursor.offset();
        Ok(self.cursor.token != Token::End)
    }

    fn header(&mut self) -> Result<()> {
        let cursor = &mut self.cursor;
        if !cursor.eat("tilewright")? {
            return Err(cursor.expected(format_args!("the first line `tilewright {TEXT_VERSION}`")));
        }
        let known = format_args!("version {TEXT_VERSION}, the only one that this release reads");
        cursor.take(known, |version| (version.parse() == Ok(TEXT_VERSION)).then_some(()))
    }

    fn statement(&mut self) -> Result<()> {
        if self.cursor.token == Token::Tensor {
            let results = self.cursor.series(definition)?;
            self.cursor.expect("=")?;
            return self.op(results);
        }
        // Words are not reserved: whatever is followed by operands is an op.
        let mut after = self.cursor.clone();
        let word = after.advance()?;
        if after.text() == "(" {
            return self.op(Vec::new());
        }
        let rest: fn(&mut Self) -> Result<()> = match word {
            "input" => Self::input,
            "weight" => |parser| parser.weight(false),
            "constant" => |parser| parser.weight(true),
            "location" => Self::location,
            "output" => Self::output,
            _ => {
                let statements = "an op, `input`, `weight`, `constant`, `location` or `output`";
                return Err(self.cursor.expected(statements));
            }
        };
        self.cursor = after;
        rest(self)
    }

    fn input(&mut self) -> Result<()> {
        let (definition, ty) = self.declaration()?;
        let clauses = self.cursor.clauses(&["as", "per_step", "on"])?;
        let name = self.claim("inputs", clauses.alias.unwrap_or(definition.name.clone()))?;
        let tensor = self.graph.add_tensor("".into(), ty, Source::Input);
        self.graph.tensors[tensor].placed = clauses.placed;
        self.graph.inputs.push(Port {
            name: name.into(),
            tensor,
            is_per_step: clauses.is_per_step,
        });
        self.define(definition, tensor)
    }

    fn weight(&mut self, is_constant: bool) -> Result<()> {
        let (definition, ty) = self.declaration()?;
        let has_value = self.cursor.eat("=")?;
        let (source, clauses) = if has_value && self.cursor.eat("same")? {
            (self.same_weight(&ty, is_constant)?, self.cursor.clauses(&["on"])?)
        } else if has_value && self.cursor.eat("part")? {
            (self.weight_part(&ty, is_constant)?, self.cursor.clauses(&["on"])?)
        } else {
            let data = match (has_value, is_constant) {
                (true, _) => self.data(&ty)?,
                (false, false) => WeightData::Declared,
                (false, true) => return Err(self.cursor.expected("`=` and the constant's value")),
            };
            let mut clauses = self.cursor.clauses(&["as", "on"])?;
            let name = clauses.alias.take().unwrap_or(definition.name.clone());
            let name = if is_constant { name } else { self.claim("weights", name)? };
            let weight = self.graph.weights.push(Weight { name: name.into(), data, is_constant });
            (Source::Weight(weight), clauses)
        };
        let tensor = self.graph.add_tensor("".into(), ty, source);
        self.graph.tensors[tensor].placed = clauses.placed;
        self.define(definition, tensor)
    }

    /// `(%w)`, after `same`.
    fn same_weight(&mut self, ty: &TensorType, is_constant: bool) -> Result<Source> {
        self.cursor.expect("(")?;
        let offset = self.cursor.offset();
        let other = operand(&mut self.cursor, &self.tensors)?;
        self.cursor.expect(")")?;
        let (graph, source) = (&self.graph, self.graph[other].source);
        let alike = matches!(source, Source::Weight(it) if graph[it].is_constant == is_constant);
        if !alike || graph.type_of(other) != ty {
            let what = if is_constant { "constant" } else { "weight" };
            return Err(self.cursor.error_at(offset, format_args!("this is not a {what} of {ty}")));
        }
        Ok(source)
    }

    /// `(%w, {...})`, after `part`.
    fn weight_part(&mut self, ty: &TensorType, is_constant: bool) -> Result<Source> {
        self.cursor.expect("(")?;
        let offset = self.cursor.offset();
        let whole = operand(&mut self.cursor, &self.tensors)?;
        self.cursor.expect(",")?;
        let cut: Option<Cut> = serde_json::from_value(self.cursor.attributes(0)?.into()).ok();
        self.cursor.expect(")")?;
        let graph = &self.graph;
        let is_whole = graph.cut_of(whole).is_none()
            && graph.weight_of(whole).is_some_and(|it| graph[it].is_constant == is_constant);
        let cut = cut.filter(|cut| is_whole && cut.suits(graph.type_of(whole), ty));
        let cut = cut.ok_or_else(|| {
            self.cursor
                .error_at(offset, format_args!("this is not a part of {ty} of a whole weight"))
        })?;
        Ok(Source::Weight(self.graph.weights.push(Weight {
            name: "".into(),
            data: WeightData::Part { whole, cut },
            is_constant,
        })))
    }

    fn data(&mut self, ty: &TensorType) -> Result<WeightData> {
        let cursor = &mut self.cursor;
        if cursor.text() == "[" {
            return Ok(WeightData::Inline(cursor.values(ty)?.into()));
        }
        let data = if cursor.eat("hex")? {
            cursor.expect("(")?;
            WeightData::Inline(cursor.hex(ty)?.into())
        } else if cursor.eat("file")? {
            cursor.expect("(")?;
            let path = cursor.string()?;
            let offset = if cursor.eat(",")? { cursor.number("an offset in bytes")? } else { 0 };
            let mut size = None;
            if cursor.eat(",")? {
                cursor.expect("size")?;
                cursor.expect("=")?;
                size = Some(cursor.number("the file's size in bytes")?);
            }
            let file = self.files.entry((path, size)).or_insert_with_key(|(path, size)| {
                let mut file = data_file(self.folder.join(&**path));
                file.recorded_size = *size;
                file.into()
            });
            WeightData::File { file: file.clone(), offset }
        } else {
            return Err(cursor.expected("values in `[]`, `file`, `hex`, `same` or `part`"));
        };
        cursor.expect(")").map(|()| data)
    }

    fn location(&mut self) -> Result<()> {
        let tensor = operand(&mut self.cursor, &self.tensors)?;
        match self.graph.tensors[tensor].location.replace(self.cursor.location()?) {
            Some(_) => Err(self.cursor.error_at(self.start, "this tensor has a location already")),
            None => Ok(()),
        }
    }

    fn output(&mut self) -> Result<()> {
        let tensor = operand(&mut self.cursor, &self.tensors)?;
        let alias = self.cursor.clauses(&["as"])?.alias;
        let name = alias.unwrap_or_else(|| self.graph[tensor].name.to_string().into());
        let name = self.claim("outputs", name)?;
        self.graph.outputs.push(Port { name: name.into(), tensor, is_per_step: false });
        Ok(())
    }

    fn op(&mut self, results: Vec<Definition<'a>>) -> Result<()> {
        let cursor = &mut self.cursor;
        if self.graph.ops.len() >= MAX_OPS {
            return Err(cursor.error(format_args!("a graph may have at most {MAX_OPS} ops")));
        }
        let kind_offset = cursor.offset();
        let kind = cursor.word("an op's kind")?;
        let inputs = cursor.list(["(", ")"], |cursor| operand(cursor, &self.tensors))?;
        let attributes =
            if cursor.text() == "{" { cursor.attributes(0)? } else { Attributes::new() };

        let fail = |cause: String| cursor.error_at(kind_offset, cause);
        let operator = self.registry.make(&kind, attributes).map_err(fail)?;
        let operands: Vec<_> = inputs.iter().map(|&tensor| self.graph.type_of(tensor)).collect();
        let within_limits =
            |types: Types| types.iter().try_for_each(TensorType::check_limits).map(|()| types);
        let types = operator.infer(&operands).and_then(within_limits);
        let types = types.map_err(|cause| fail(format!("{kind}: {cause}")))?;
        if types.len() != results.len() {
            let (made, named) = (types.len(), results.len());
            return Err(fail(format!(
                "{kind} makes {made} results here, but the line names {named}"
            )));
        }
        if cursor.eat(":")? {
            let offset = cursor.offset();
            let stated = cursor.series(Cursor::tensor_type)?;
            if stated != types.as_slice() {
                let cause = format!("{kind} makes {types:?}, not {stated:?}");
                return Err(cursor.error_at(offset, cause));
            }
        }

        let clauses = cursor.clauses(&["pin", "on", "hints", "from", "by", "@"])?;
        let origin = self.origin(&clauses)?;
        let id = self.graph.add_op(operator, &inputs, types, origin);
        self.graph.order.push(id);
        self.op_starts[id] = self.start;
        let op = &mut self.graph.ops[id];
        (op.pinned, op.placed, op.hints) = (clauses.pinned, clauses.placed, clauses.hints);
        let mut outputs = results.into_iter().zip(op.outputs.clone());
        outputs.try_for_each(|(definition, tensor)| self.define(definition, tensor))
    }

    fn origin(&mut self, clauses: &Clauses<'_>) -> Result<OriginId> {
        let name = clauses.origin.as_deref().unwrap_or_default();
        let provenance = match clauses.pass {
            Some(pass) => Provenance::Pass { pass, causes: Default::default() },
            None => Provenance::Text { line: self.cursor.line },
        };
        let origins = &mut self.graph.origins;
        let mut add = || origins.push(Origin { name: name.into(), provenance: provenance.clone() });
        let Some(label) = clauses.label else { return Ok(add()) };
        let id = *self.labels.entry(label).or_insert_with(add);
        let first = &origins[id];
        let same_maker = first.provenance == provenance
            || (clauses.pass.is_none() && matches!(first.provenance, Provenance::Text { .. }));
        if first.name != name || !same_maker {
            let cause = format!("an earlier op of origin @{label} has another `from` or `by`");
            return Err(self.cursor.error_at(self.start, cause));
        }
        Ok(id)
    }

    /// `%name: type`
    fn declaration(&mut self) -> Result<(Definition<'a>, TensorType)> {
        let definition = definition(&mut self.cursor)?;
        self.cursor.expect(":")?;
        Ok((definition, self.cursor.tensor_type()?))
    }

    fn define(&mut self, Definition { offset, name }: Definition<'a>, id: TensorId) -> Result<()> {
        if self.tensors.insert(name.clone(), id).is_some() {
            let cause = format!("{} is defined already", tensor_name(&name));
            return Err(self.cursor.error_at(offset, cause));
        }
        self.graph.tensors[id].name = name.into();
        Ok(())
    }

    /// Takes `name` for one of the inputs, outputs or weights.
    fn claim(&mut self, group: &'static str, name: Cow<'a, str>) -> Result<Cow<'a, str>> {
        if !self.public_names.insert((group, name.clone())) {
            let cause = format!("two {group} are named {name:?}; rename one with `as`");
            return Err(self.cursor.error_at(self.start, cause));
        }
        Ok(name)
    }

    /// Reports all of the verifier's breaches, at the first one's line.
    fn verified(self) -> Result<Graph> {
        let breaches = self.graph.breaches();
        let first = breaches.iter().find_map(|breach| breach.op);
        let offset = first.map_or(0, |op| self.op_starts[op]);
        report_all(Error::Model, breaches.into_iter().map(|breach| breach.message).collect())
            .map_err(|error| self.cursor.error_at(offset, error))?;
        Ok(self.graph)
    }
}

fn definition<'a>(cursor: &mut Cursor<'a>) -> Result<Definition<'a>> {
    let (offset, name) = (cursor.offset(), cursor.tensor_name()?);
    if name.is_empty() {
        return Err(cursor.error_at(offset, "a tensor's name cannot be empty"));
    }
    Ok(Definition { offset, name })
}

fn operand(cursor: &mut Cursor<'_>, tensors: &Tensors<'_>) -> Result<TensorId> {
    let (offset, name) = (cursor.offset(), cursor.tensor_name()?);
    tensors.get(&*name).copied().ok_or_else(|| {
        cursor.error_at(offset, format_args!("{} is not defined above", tensor_name(&name)))
    })
}
