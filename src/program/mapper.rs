//! Tile mappings for a frontend's own use: making, viewing, inspecting and cloning them.

use std::ops::Range;

use indexmap::IndexMap;

use super::Program;
use crate::ir::TensorId;
use crate::keyword::keyword_enum;
use crate::layout::{
    Layouts, MAX_PIECES, Mapping, Pattern, Piece, Site, Variable, VariableId, View,
};
use crate::ops::Operator;
use crate::target::{Device, VirtualGraph};
use crate::tensor::TensorType;
use crate::{Error, Result};

/// The most elements for which a table of places is made.
const MAX_LISTED_ELEMENTS: usize = 1 << 27;

keyword_enum! {
    /// How a clone is stored. Every method keeps each element on its tile.
    pub enum CloneMethod ("clone method") {
        /// The source's memory order, with aliased elements stored once.
        PreserveOrderAndAliases = "PRESERVE_ORDER_AND_ALIASES",
        /// Row-major order, with aliases expanded.
        CreateNewOrder = "CREATE_NEW_ORDER",
        /// The source's order, or a new one if it has aliases.
        PreserveOrderUnlessAliases = "PRESERVE_ORDER_UNLESS_ALIASES",
        /// The source's order and aliases, gathered into one run on each tile.
        GatherAndPreserveTileOrderAndAliases = "GATHER_AND_PRESERVE_TILE_ORDER_AND_ALIASES",
    }
}

/// A tensor that lies on tiles. It belongs to the [`Mapper`] that made it.
#[derive(Clone, Debug)]
pub struct MappedTensor {
    ty: TensorType,
    view: View,
}

impl MappedTensor {
    /// Its element type and shape.
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }
}

/// Where one element lies. Two elements alias if their places are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    /// The virtual graph.
    pub graph: VirtualGraph,
    /// The tile, counted within the virtual graph.
    pub tile: u32,
    /// The variable.
    pub variable: VariableId,
    /// The element's index within that variable's block on that tile.
    pub offset: usize,
}

/// For each (virtual graph, tile), ranges of row-major indices.
pub type Intervals = IndexMap<(VirtualGraph, u32), Vec<Range<usize>>>;

/// Makes and inspects tile mappings on one device. Making and viewing them costs the same for any
/// size of tensor; inspecting them takes a pass over the elements.
#[derive(Clone, Debug)]
pub struct Mapper {
    device: Device,
    layouts: Layouts,
}

impl Program {
    /// A mapper that holds the program's variables; see [`Program::mapped`].
    pub fn mapper(&self) -> Mapper {
        Mapper { device: self.device.clone(), layouts: self.layouts.clone() }
    }

    /// A tensor of the program, for its [`Program::mapper`]. One that is off the tiles has none.
    pub fn mapped(&self, tensor: TensorId) -> Option<MappedTensor> {
        let (ty, view) = (self.graph.type_of(tensor).clone(), self.views[tensor].clone());
        (ty.elements() == 0 || !view.pieces.is_empty()).then_some(MappedTensor { ty, view })
    }
}

impl Mapper {
    /// A mapper with no variables.
    pub fn new(device: Device) -> Self {
        Self { device, layouts: Layouts::default() }
    }

    /// A new tensor, spread from the first tile of `graph` in whole grains, with at least `minimum`
    /// elements on a tile where it can. Lowering uses one vector and 128 bytes.
    pub fn map_linearly(
        &mut self,
        ty: TensorType,
        graph: VirtualGraph,
        grain: usize,
        minimum: usize,
    ) -> Result<MappedTensor> {
        ty.check_limits().map_err(Error::Limit)?;
        let tiles = self.tiles(graph)? as usize;
        if grain == 0 {
            return Err(Error::Model("a grain is at least 1 element".into()));
        }
        let mut view = View::default();
        if ty.elements() > 0 {
            let mapping = self.layouts.mapping(Mapping::linear(
                ty.elements(),
                tiles,
                grain.min(ty.elements()),
                minimum,
            ));
            let form = self.layouts.plain(Site { mapping, first_tile: 0 });
            view = self.layouts.instantiate(&form, ty.dtype, graph);
        }
        Ok(MappedTensor { ty, view })
    }

    /// The output of a view op, such as [`Transpose`](crate::ops::Transpose). It takes no memory.
    pub fn view(
        &mut self,
        operator: &dyn Operator,
        inputs: &[&MappedTensor],
    ) -> Result<MappedTensor> {
        let fail = |cause: String| Error::Model(format!("{}: {cause}", operator.kind()));
        let map = operator.region_map().ok_or_else(|| fail("it is not a view".into()))?;
        let ty = operator
            .infer(&inputs.iter().map(|input| &input.ty).collect::<Vec<_>>())
            .map_err(fail)?
            .remove(0);
        ty.check_limits().map_err(fail)?;
        let view = self.layouts.apply(
            &map,
            inputs.iter().map(|input| (&input.view, input.ty.shape.as_slice())),
            &ty.shape,
        );
        let view = view.ok_or_else(|| {
            Error::Limit(format!("this {} has more than {MAX_PIECES} pieces", operator.kind()))
        })?;
        Ok(MappedTensor { ty, view })
    }

    /// Each element's place, in row-major order.
    pub fn places(&self, tensor: &MappedTensor) -> Result<Vec<Place>> {
        if tensor.ty.elements() > MAX_LISTED_ELEMENTS {
            return Err(Error::Limit(format!(
                "{} has more than the {MAX_LISTED_ELEMENTS} elements that can be listed",
                tensor.ty
            )));
        }
        let mut places = vec![None; tensor.ty.elements()];
        for &Piece { variable, pattern } in &tensor.view.pieces {
            let Variable { graph, site, .. } = self.layouts[variable];
            let tiles = self.device.tiles(graph.tile_set).count;
            self.layouts[pattern].for_each(|element, index| {
                let (tile, offset) = self.layouts[site.mapping].locate(index);
                places[element] =
                    Some(Place { graph, tile: (site.first_tile + tile) % tiles, variable, offset });
            });
        }
        places
            .into_iter()
            .collect::<Option<_>>()
            .ok_or_else(|| Error::Fault("an element lies nowhere".into()))
    }

    /// For each tile in use, in order, the ranges of row-major indices that lie on it.
    pub fn intervals(&self, tensor: &MappedTensor) -> Result<Intervals> {
        let mut tiles: Intervals = IndexMap::new();
        for (index, place) in self.places(tensor)?.into_iter().enumerate() {
            let ranges = tiles.entry((place.graph, place.tile)).or_default();
            match ranges.last_mut() {
                Some(last) if last.end == index => last.end += 1,
                _ => ranges.push(index..index + 1),
            }
        }
        tiles.sort_keys();
        Ok(tiles)
    }

    /// By how many elements the fullest tile exceeds an even spread, `minimum` and `grain`.
    pub fn tile_imbalance(
        &self,
        tensor: &MappedTensor,
        grain: usize,
        minimum: usize,
    ) -> Result<usize> {
        let intervals = self.intervals(tensor)?;
        let mut graphs: Vec<_> = intervals.keys().map(|key| key.0).collect();
        graphs.dedup();
        let tiles: usize =
            graphs.iter().map(|graph| self.device.tiles(graph.tile_set).count as usize).sum();
        let fullest = intervals
            .values()
            .map(|ranges| ranges.iter().map(Range::len).sum::<usize>())
            .max()
            .unwrap_or(0);
        Ok(fullest
            .saturating_sub(tensor.ty.elements().div_ceil(tiles.max(1)).max(minimum).max(grain)))
    }

    /// New storage on `graph`, with each element on the tile of the same number. It moves no data.
    pub fn clone_to(
        &mut self,
        tensor: &MappedTensor,
        graph: VirtualGraph,
        method: CloneMethod,
    ) -> Result<MappedTensor> {
        use CloneMethod::{CreateNewOrder, PreserveOrderAndAliases, PreserveOrderUnlessAliases};
        let (tiles, view, ty) = (self.tiles(graph)?, &tensor.view, tensor.ty.clone());
        let has_same_tiles = view.pieces.iter().all(|piece| {
            self.device.tiles(self.layouts[piece.variable].graph.tile_set).count == tiles
        });
        let is_formula = match method {
            PreserveOrderAndAliases => view.pieces.len() <= MAX_PIECES && self.layouts.covers(view),
            PreserveOrderUnlessAliases => {
                view.pieces.len() <= MAX_PIECES && self.layouts.is_whole(view)
            }
            _ => false,
        };
        if has_same_tiles && is_formula {
            return Ok(MappedTensor { view: self.layouts.duplicate(view, ty.dtype, graph), ty });
        }

        let places = self.places(tensor)?;
        if let Some(place) = places.iter().find(|place| place.tile >= tiles) {
            return Err(Error::Device(format!(
                "the tensor uses tile {}, but {graph} has only {tiles} tiles",
                place.tile
            )));
        }
        let mut stored = places.clone();
        stored.sort_unstable();
        stored.dedup();
        let has_new_order = method == CreateNewOrder
            || (method == PreserveOrderUnlessAliases && stored.len() < places.len());
        // Each new variable lies on one tile, and is named by that tile and the variable it copies.
        let is_gathered =
            has_new_order || method == CloneMethod::GatherAndPreserveTileOrderAndAliases;
        let mut sizes: IndexMap<(u32, Option<VariableId>), usize> = IndexMap::new();
        let mut store = |place: &Place| {
            let entry = sizes.entry((place.tile, (!is_gathered).then_some(place.variable)));
            let (block, size) = (entry.index(), entry.or_default());
            *size += 1;
            (block, *size - 1)
        };
        let slots: Vec<(usize, usize)> = if has_new_order {
            places.iter().map(store).collect()
        } else {
            let slots: Vec<_> = stored.iter().map(&mut store).collect();
            places
                .iter()
                .map(|place| slots[stored.partition_point(|other| other < place)])
                .collect()
        };
        let mut block = |(&(first_tile, _), &size): (&(u32, _), &usize)| {
            let site =
                Site { mapping: self.layouts.mapping(Mapping::grid([(size, 1)])), first_tile };
            self.layouts.variables.push(Variable { graph, site, dtype: ty.dtype, slots: 1 })
        };
        let variables: Vec<_> = sizes.iter().map(&mut block).collect();
        let (mut view, mut start) = (View::default(), 0);
        for run in slots.chunk_by(|left, right| (left.0, left.1 + 1) == *right) {
            let pattern = Pattern {
                tensor: start as i64,
                variable: run[0].1 as i64,
                ..Pattern::identity(run.len())
            };
            view.pieces.push(Piece {
                variable: variables[run[0].0],
                pattern: self.layouts.pattern(pattern),
            });
            start += run.len();
        }
        Ok(MappedTensor { ty, view })
    }

    fn tiles(&self, graph: VirtualGraph) -> Result<u32> {
        match self.device.ipus().filter(|&ipus| graph.ipu >= ipus) {
            Some(ipus) => {
                Err(Error::Device(format!("there is no IPU {} on a device of {ipus}", graph.ipu)))
            }
            None => Ok(self.device.tiles(graph.tile_set).count),
        }
    }
}
