//! The table that owns every variable, and interns mappings and patterns.

use std::ops::Index;

use cranelift_entity::PrimaryMap;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::{MAX_PIECES, Mapping, Pattern, RegionMap};
use crate::id::{Interner, id};
use crate::target::{Target, VirtualGraph};
use crate::tensor::DType;

/// Every block starts at a multiple of this many bytes.
pub(crate) const ALIGNMENT: u64 = 8;
/// The least bytes that the linear mapping puts on a tile, as in poplibs.
const LINEAR_MINIMUM_BYTES: usize = 128;

id!(
    /// Names a variable within its [`Layouts`].
    pub VariableId, "v"
);
id!(pub(crate) MappingId, "mapping");
id!(pub(crate) PatternId, "pattern");

/// A mapping and the tile at which it starts, counted within a virtual graph. It wraps around.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Site {
    pub mapping: MappingId,
    pub first_tile: u32,
}

/// Storage on the tiles of one virtual graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variable {
    /// The IPU and tile set that it lies on.
    pub graph: VirtualGraph,
    pub(crate) site: Site,
    /// The type of its elements.
    pub dtype: DType,
    /// How many values it holds at once: more than one for a ring.
    pub slots: u32,
}

/// Some of a tensor's elements, and the variable that holds them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Piece {
    pub variable: VariableId,
    pub pattern: PatternId,
}

/// Where a tensor's elements are: pieces of variables that name each element once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct View {
    pub(crate) pieces: SmallVec<[Piece; 2]>,
}

impl View {
    /// The distinct variables that hold the tensor.
    pub fn variables(&self) -> impl Iterator<Item = VariableId> + Clone + '_ {
        let is_first = |(at, piece): &(usize, &Piece)| {
            self.pieces[..*at].iter().all(|other| other.variable != piece.variable)
        };
        self.pieces.iter().enumerate().filter(is_first).map(|(_, piece)| piece.variable)
    }
}

/// A layout that is wanted, but has no variable yet. Its patterns name each of the site's
/// elements once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Form {
    pub site: Site,
    pub patterns: SmallVec<[PatternId; 4]>,
}

impl Form {
    pub(crate) fn starting_at(&self, first_tile: u32) -> Self {
        Self { site: Site { first_tile, ..self.site }, patterns: self.patterns.clone() }
    }

    pub(crate) fn on(&self, variable: VariableId) -> View {
        View { pieces: self.patterns.iter().map(|&pattern| Piece { variable, pattern }).collect() }
    }
}

/// Every variable of a lowering, with the mappings and patterns that views refer to.
#[derive(Clone, Debug, Default)]
pub struct Layouts {
    pub(crate) variables: PrimaryMap<VariableId, Variable>,
    mappings: Interner<MappingId, Mapping>,
    /// Each mapping's tiles and largest block, which every pass asks for again and again.
    sizes: PrimaryMap<MappingId, (u32, usize)>,
    patterns: Interner<PatternId, Pattern>,
    linear: FxHashMap<(usize, DType, u32), MappingId>,
}

impl Layouts {
    pub(crate) fn mapping(&mut self, mapping: Mapping) -> MappingId {
        let id = self.mappings.intern(mapping);
        if !self.sizes.is_valid(id) {
            self.sizes.push((self.mappings[id].tiles(), self.mappings[id].largest_block()));
        }
        id
    }

    pub(crate) fn pattern(&mut self, pattern: Pattern) -> PatternId {
        self.patterns.intern(pattern)
    }

    /// The default linear mapping of `elements` on `tiles` tiles.
    pub(crate) fn linear(
        &mut self,
        elements: usize,
        dtype: DType,
        tiles: u32,
        target: &Target,
    ) -> MappingId {
        if let Some(&id) = self.linear.get(&(elements, dtype, tiles)) {
            return id;
        }
        let minimum = LINEAR_MINIMUM_BYTES / dtype.size();
        let id =
            self.mapping(Mapping::linear(elements, tiles as usize, target.grain(dtype), minimum));
        self.linear.insert((elements, dtype, tiles), id);
        id
    }

    pub(crate) fn tiles(&self, mapping: MappingId) -> u32 {
        self.sizes[mapping].0
    }

    /// The aligned bytes that one value takes on each of a mapping's tiles.
    pub(crate) fn block_bytes(&self, mapping: MappingId, dtype: DType) -> u64 {
        ((self.sizes[mapping].1 * dtype.size()) as u64).next_multiple_of(ALIGNMENT)
    }

    /// The bytes that a variable takes on each of its tiles.
    pub(crate) fn bytes_per_tile(&self, id: VariableId) -> u64 {
        let variable = &self.variables[id];
        self.block_bytes(variable.site.mapping, variable.dtype)
            .saturating_mul(variable.slots.into())
    }

    /// The bytes of one of a variable's values, without padding.
    pub(crate) fn bytes(&self, id: VariableId) -> u64 {
        (self.elements(id) * self.variables[id].dtype.size()) as u64
    }

    pub(crate) fn elements(&self, id: VariableId) -> usize {
        self.mappings[self.variables[id].site.mapping].elements()
    }

    /// Interns a layout that starts at tile 0.
    pub(crate) fn form(&mut self, (mapping, pattern): (Mapping, Pattern)) -> Form {
        Form {
            site: Site { mapping: self.mapping(mapping), first_tile: 0 },
            patterns: smallvec![self.pattern(pattern)],
        }
    }

    /// The form in which a tensor is its site's elements in order.
    pub(crate) fn plain(&mut self, site: Site) -> Form {
        Form {
            site,
            patterns: smallvec![self.pattern(Pattern::identity(self[site.mapping].elements()))],
        }
    }

    /// Makes a variable in `form`, and views it.
    pub(crate) fn instantiate(&mut self, form: &Form, dtype: DType, graph: VirtualGraph) -> View {
        form.on(self.variables.push(Variable { graph, site: form.site, dtype, slots: 1 }))
    }

    /// The mapping of `bytes` on each of `tiles` tiles, for scratch.
    pub(crate) fn uniform(&mut self, tiles: u32, bytes: u64) -> MappingId {
        self.mapping(Mapping::grid([(
            (tiles as usize).saturating_mul(bytes as usize),
            tiles as usize,
        )]))
    }

    /// Makes new variables at the same tile positions in `graph`, and views them in the same way.
    pub(crate) fn duplicate(&mut self, view: &View, dtype: DType, graph: VirtualGraph) -> View {
        let mut copy = view.clone();
        for old in view.variables() {
            let new =
                self.variables.push(Variable { graph, site: self[old].site, dtype, slots: 1 });
            copy.pieces
                .iter_mut()
                .filter(|piece| piece.variable == old)
                .for_each(|piece| piece.variable = new);
        }
        copy
    }

    /// The view of a view op's output, given each input's view and shape, or `None` if it would
    /// have too many pieces.
    pub(crate) fn apply<'a>(
        &mut self,
        map: &RegionMap,
        inputs: impl IntoIterator<Item = (&'a View, &'a [usize])>,
        output: &[usize],
    ) -> Option<View> {
        let mut view = View::default();
        let mut offset = 0;
        for (input, shape) in inputs.into_iter().filter(|_| !output.contains(&0)) {
            for piece in &input.pieces {
                for pattern in map.forward(&self.patterns[piece.pattern], shape, output, offset)? {
                    view.pieces
                        .push(Piece { variable: piece.variable, pattern: self.pattern(pattern) });
                }
            }
            if view.pieces.len() > MAX_PIECES {
                return None;
            }
            if let RegionMap::Concat(axis) = map {
                offset += shape[*axis];
            }
        }
        Some(view)
    }

    /// The part of `form`, a layout of a view op's output, that falls on one input.
    pub(crate) fn unwind(
        &mut self,
        map: &RegionMap,
        form: &Form,
        input: &[usize],
        output: &[usize],
        offset: usize,
    ) -> Option<Form> {
        let mut patterns = SmallVec::new();
        for &pattern in &form.patterns {
            for pattern in map.backward(&self.patterns[pattern], input, output, offset)? {
                patterns.push(self.pattern(pattern));
            }
        }
        (patterns.len() <= MAX_PIECES).then_some(Form { site: form.site, patterns })
    }
}

impl Index<VariableId> for Layouts {
    type Output = Variable;

    fn index(&self, id: VariableId) -> &Variable {
        &self.variables[id]
    }
}

impl Index<MappingId> for Layouts {
    type Output = Mapping;

    fn index(&self, id: MappingId) -> &Mapping {
        &self.mappings[id]
    }
}

impl Index<PatternId> for Layouts {
    type Output = Pattern;

    fn index(&self, id: PatternId) -> &Pattern {
        &self.patterns[id]
    }
}
