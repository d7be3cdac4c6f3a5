//! Random graphs and options. Every choice comes from a list of dice, which proptest shrinks.

use tilewright::ir::{Hints, Placement, TensorId, TensorLocation};
use tilewright::ops::{Binary, Reduction, Slice, Unary};
use tilewright::passes::{LayoutMode, Residence};
use tilewright::target::{CommGroup, CommGroupType, Device, DeviceType, Target, TileSet};
use tilewright::tensor::{DType, Shape, Span, TensorType};
use tilewright::{Builder, Graph, Options, Result};

use super::random;

const EXTENTS: [usize; 10] = [1, 2, 2, 3, 4, 4, 5, 6, 7, 12];
const MOST_ELEMENTS: usize = 1500;

/// A graph, and options under which it must lower.
pub fn generate(dice: &[u16]) -> (Graph, Options) {
    let mut generator = Generator {
        dice: dice.iter(),
        builder: Builder::new(),
        tensors: Vec::new(),
        weights: Vec::new(),
        names: 0,
        replicas: 1,
    };
    let options = generator.options();
    generator.graph().unwrap();
    (generator.builder.finish().unwrap(), options)
}

struct Generator<'a> {
    dice: std::slice::Iter<'a, u16>,
    builder: Builder,
    tensors: Vec<TensorId>,
    weights: Vec<TensorId>,
    names: u64,
    replicas: u32,
}

impl Generator<'_> {
    fn roll(&mut self, sides: usize) -> usize {
        self.dice.next().map_or(0, |&die| usize::from(die) % sides)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.roll(choices.len())]
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("n{}", self.names)
    }

    fn options(&mut self) -> Options {
        let mut target = Target::IPU2;
        target.tiles_per_ipu = self.pick(&[1, 2, 3, 7, 16, 40, 40]);
        target.reserved_bytes_per_tile = self.pick(&[0, 64]);
        target.bytes_per_tile = 200
            + self.pick(&[4_000_000, 4_000_000, 16_000, 6_000]) / u64::from(target.tiles_per_ipu);
        let device =
            Device::new(DeviceType::Sim2, Some(4), None).unwrap().with_target(target).unwrap();
        let io_tiles =
            if device.target().tiles_per_ipu == 40 { self.pick(&[0, 32, 32]) } else { 0 };
        let mut options = Options::new(device.with_io_tiles(io_tiles).unwrap());
        options.batching.replicas = self.pick(&[0, 0, 1, 2, 4]).try_into().ok();
        self.replicas = options.batching.replicas.map_or(1, |count| count.get());
        options.activations = self
            .pick(&[Residence::OnChip, Residence::OnChip, Residence::OnChip, Residence::OffChip])
            .into();
        options.batching.micro_batches = self.pick(&[0, 0, 1, 2, 5]).try_into().ok();
        options.layout = self.pick(&[LayoutMode::Unwind, LayoutMode::Unwind, LayoutMode::Linear]);
        options.check = true;
        options
    }

    fn graph(&mut self) -> Result<()> {
        let shape = [self.pick(&EXTENTS), self.pick(&EXTENTS)];
        let first = self.fresh(&shape, 0)?;
        self.tensors.push(first);
        let (style, mut stage) = (self.roll(4), Placement::ipu(0).with_stage(0));
        while self.dice.len() > 60 {
            if self.roll(4) == 0 {
                stage = Placement::ipu(self.roll(4) as u32)
                    .with_stage(stage.stage.unwrap() + 1 + self.roll(2) as u32);
            }
            let anywhere = Placement::ipu(self.roll(4) as u32);
            self.builder_scope(match (style, anywhere.ipu) {
                (0, _) => Placement::default(),
                (1, _) => anywhere,
                (2, Some(0 | 1)) => Placement { stage: None, ..stage },
                (2, _) => Placement::default(),
                _ => stage,
            })?;
        }
        let last = *self.tensors.last().unwrap();
        for tensor in [last, self.recent(), self.recent()].into_iter().take(1 + self.roll(3)) {
            let name = self.name();
            self.builder.output(&name, tensor);
        }
        if self.roll(3) == 0 { self.train() } else { Ok(()) }
    }

    fn builder_scope(&mut self, placement: Placement) -> Result<()> {
        let placement =
            Placement { tile_set: TileSet::ALL.get(self.roll(8)).copied(), ..placement };
        let hints = Hints {
            schedule_priority: self.pick(&[0., 0., 0., 0., 0., 0., 0., 1.]),
            available_memory: self.pick(&[None, None, None, Some(0.01)]),
        };
        let mut builder = std::mem::take(&mut self.builder);
        let made = builder.on(placement, |builder| {
            builder.hinted(hints, |builder| {
                std::mem::swap(builder, &mut self.builder);
                let made = self.op();
                std::mem::swap(builder, &mut self.builder);
                made
            })
        })?;
        self.builder = builder;
        self.locate(made, 12, false);
        if self.builder.type_of(made).elements() <= MOST_ELEMENTS
            && self.builder.type_of(made).rank() <= 5
        {
            self.tensors.push(made);
        }
        Ok(())
    }

    fn group(&mut self) -> CommGroup {
        CommGroup { kind: self.pick(CommGroupType::ALL), size: self.replicas.min(2) }
    }

    /// Now and then, gives `tensor` any location that has a meaning for it.
    fn locate(&mut self, tensor: TensorId, odds: usize, may_shard: bool) {
        let (group, sharding) = (self.group(), self.roll(1 + usize::from(may_shard)));
        let integers = [
            self.roll(2),
            self.roll(3),
            self.roll(3),
            sharding,
            group.kind as usize,
            group.size as usize,
        ];
        if self.roll(odds) == 1 {
            self.builder.set_location(
                tensor,
                TensorLocation::from_integers(&integers.map(|value| value as i64)).unwrap(),
            );
        }
    }

    fn recent(&mut self) -> TensorId {
        let reach = self.pick(&[1, 2, 4, 100]).min(self.tensors.len());
        let back = self.roll(reach);
        self.tensors[self.tensors.len() - 1 - back]
    }

    fn shape(&self, tensor: TensorId) -> Shape {
        self.builder.type_of(tensor).shape.clone()
    }

    /// A new input, weight or constant.
    fn fresh(&mut self, shape: &[usize], kind: usize) -> Result<TensorId> {
        let (name, ty) = (self.name(), TensorType::new(DType::F32, shape));
        match kind {
            0 => self.builder.input(&name, ty),
            1 => self.builder.step_input(&name, ty),
            2 => self.builder.constant(&random(&ty, self.names)),
            _ => self.builder.weight(&name, &random(&ty, self.names)).inspect(|&weight| {
                self.locate(weight, 3, true);
                self.weights.push(weight);
            }),
        }
    }

    /// An earlier tensor of `shape`, or a new one, which may be seen through a view.
    fn operand(&mut self, shape: &[usize]) -> Result<TensorId> {
        let alike: Vec<_> = self
            .tensors
            .iter()
            .chain(&self.weights)
            .copied()
            .filter(|&other| self.shape(other).as_slice() == shape)
            .collect();
        let kind = self.roll(6);
        match self.roll(5) {
            0..3 if !alike.is_empty() => Ok(self.pick(&alike)),
            3 => {
                let order: Vec<usize> = (0..shape.len()).rev().collect();
                let turned =
                    self.fresh(&order.iter().map(|&axis| shape[axis]).collect::<Vec<_>>(), kind)?;
                self.builder.transpose(turned, &order)
            }
            _ => self.fresh(shape, kind),
        }
    }

    fn op(&mut self) -> Result<TensorId> {
        let x = self.recent();
        let mut shape = self.shape(x);
        let (rank, elements) = (shape.len(), shape.iter().product::<usize>());
        let (axis, other, extent) = (self.roll(rank), self.roll(rank), self.pick(&EXTENTS));
        match self.roll(14) {
            0 | 1 => {
                let function = self.pick(&[Unary::Sin, Unary::Neg, Unary::Tanh]);
                self.builder.unary(function, x)
            }
            2 | 3 => {
                shape[axis] = self.pick(&[shape[axis], shape[axis], 1]);
                let skipped = self.pick(&[0, 0, axis]);
                let (y, function) = (
                    self.operand(&shape[skipped..])?,
                    self.pick(&[Binary::Add, Binary::Sub, Binary::Mul]),
                );
                self.builder.binary(function, y, x)
            }
            4 | 5 if rank >= 2 => {
                let w = self.operand(&[shape[rank - 1], extent])?;
                self.builder.matmul(x, w)
            }
            6 => {
                let mut order: Vec<usize> = (0..rank).collect();
                order.swap(axis, other);
                self.builder.transpose(x, &order)
            }
            7 => {
                let mut spans: Vec<Span> = shape.iter().map(|&extent| (0..extent).into()).collect();
                let (start, step) = (self.roll(shape[axis].max(1)), self.pick(&[1i64, 1, 2, -1]));
                let most = if step > 0 { shape[axis] - start } else { shape[axis].min(start + 1) }
                    .div_ceil(step.unsigned_abs() as usize);
                spans[axis] =
                    Span { start, len: most.saturating_sub(self.pick(&[0, 0, 0, 0, 1])), step };
                self.builder.op(Slice { spans: spans.into() }, &[x])
            }
            8 => {
                shape[axis] = self.pick(&[shape[axis], extent]);
                let y = self.operand(&shape)?;
                let count = self.pick(&[2, 2, 2, 3, 3, 70]);
                self.builder
                    .concat(&[x, y].into_iter().cycle().take(count).collect::<Vec<_>>(), axis)
            }
            9 => {
                shape.insert(0, 1 + extent % 3);
                self.builder.broadcast(x, &shape)
            }
            10 => match self.roll(2) {
                0 => self.builder.softmax(x, axis),
                _ => self.builder.reduce(Reduction::Sum, x, &[axis], true),
            },
            11 if self.roll(2) == 0 => {
                let group = self.group();
                self.builder.all_reduce(x, group)
            }
            11 => {
                let narrow = self.builder.cast(x, DType::F16)?;
                self.builder.cast(narrow, DType::F32)
            }
            12 if shape[axis] >= 4 => {
                let name = self.name();
                let indices = self.builder.input(&name, TensorType::new(DType::I32, [extent]))?;
                self.builder.gather(x, indices, axis)
            }
            _ => {
                let rows = (1..=extent).rfind(|&rows| elements.is_multiple_of(rows)).unwrap_or(1);
                self.builder.reshape(x, &[rows, elements / rows])
            }
        }
    }

    /// Sums something for some of the weights, and updates each with that.
    fn train(&mut self) -> Result<()> {
        for weight in self.weights.clone().into_iter().take(3) {
            let source = self.recent();
            let axes: Vec<usize> = (0..self.shape(source).len()).collect();
            let total = self.builder.reduce(Reduction::Sum, source, &axes, false)?;
            let gradient = self.builder.mul(weight, total)?;
            let sum = self.builder.accumulate(gradient)?;
            let sum = self.builder.all_reduce(sum, CommGroup::default())?;
            let kind = self.pick(&[1, 2]);
            let rate = self.fresh(&[], kind)?;
            let change = self.builder.mul(sum, rate)?;
            let bounded = self.builder.unary(Unary::Tanh, change)?;
            let value = self.builder.sub(weight, bounded)?;
            self.builder.update(weight, value)?;
            if self.roll(2) == 0 {
                let name = self.name();
                self.builder.output(&name, sum);
            }
        }
        Ok(())
    }
}
