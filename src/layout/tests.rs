//! Every layout operation against a brute-force table of where each element lies.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use smallvec::smallvec;

use super::*;
use crate::target::{Device, DeviceType, VirtualGraph};
use crate::tensor::{DType, Shape, Span, row_major_strides};

/// Each element's (variable, index in it).
type Table = Vec<(VariableId, usize)>;

const GRAPH: VirtualGraph = VirtualGraph { ipu: 0, tile_set: crate::target::TileSet::Compute };

fn table(layouts: &Layouts, view: &View, elements: usize) -> Table {
    let mut table = vec![None; elements];
    for piece in &view.pieces {
        layouts[piece.pattern].for_each(|element, index| {
            assert_eq!(table[element].replace((piece.variable, index)), None)
        });
    }
    table.into_iter().map(Option::unwrap).collect()
}

/// For each output element, the input that it comes from and its index there.
fn sources(map: &RegionMap, input: &[usize], output: &[usize]) -> Vec<(usize, usize)> {
    let (from, to) = (row_major_strides(input), row_major_strides(output));
    let source = |flat: usize| {
        let at = |axis: usize| flat / to[axis] as usize % output[axis];
        let index = |coordinate: &dyn Fn(usize) -> usize| {
            (0..input.len()).map(|axis| coordinate(axis) * from[axis] as usize).sum()
        };
        match map {
            RegionMap::Reshape => (0, flat),
            RegionMap::Transpose(order) => {
                (0, index(&|axis| at(order.iter().position(|&other| other == axis).unwrap())))
            }
            RegionMap::Slice(spans) => (
                0,
                index(&|axis| {
                    (spans[axis].start as i64 + at(axis) as i64 * spans[axis].step) as usize
                }),
            ),
            RegionMap::Broadcast => {
                (0, index(&|axis| at(axis + output.len() - input.len()) % input[axis]))
            }
            RegionMap::Concat(joined) => {
                (at(*joined) / input[*joined], index(&|axis| at(axis) % input[axis]))
            }
        }
    };
    (0..output.iter().product()).map(source).collect()
}

/// A view op for `shape`, chosen by `dice`, with its output's shape. A concat joins two of `shape`.
fn view_op(shape: &Shape, dice: &[usize]) -> (RegionMap, Shape) {
    let mut output = shape.clone();
    let (axis, other) = (dice[1] % shape.len(), dice[2] % shape.len());
    let map = match dice[0] % 6 {
        0 => {
            let elements: usize = shape.iter().product();
            let divisors: Vec<usize> =
                (1..=elements).filter(|&divisor| elements.is_multiple_of(divisor)).collect();
            let rows = divisors[dice[3] % divisors.len()];
            output = smallvec![rows, elements / rows];
            RegionMap::Reshape
        }
        1 => {
            let mut order: Shape = (0..shape.len()).collect();
            order.swap(axis, other);
            output.swap(axis, other);
            RegionMap::Transpose(order)
        }
        2 => {
            output.insert(0, 1 + dice[3] % 3);
            output[axis + 1] *= if shape[axis] == 1 { 3 } else { 1 };
            RegionMap::Broadcast
        }
        3 => {
            output[axis] *= 2;
            RegionMap::Concat(axis)
        }
        _ => {
            let (start, step) = (dice[3] % shape[axis], [1i64, 1, -1, 2, -2, 3][dice[4] % 6]);
            let room = if step > 0 { shape[axis] - 1 - start } else { start }
                / step.unsigned_abs() as usize;
            output[axis] = 1 + room - dice[5] % (room / 2 + 1);
            let mut spans: smallvec::SmallVec<_> =
                shape.iter().map(|&extent| Span::from(0..extent)).collect();
            spans[axis] = Span { start, len: output[axis], step };
            RegionMap::Slice(spans)
        }
    };
    (map, output)
}

fn grid(layouts: &mut Layouts, shape: &[usize], parts: usize) -> Form {
    let mapping = layouts.mapping(Mapping::grid(shape.iter().map(|&extent| (extent, parts))));
    layouts.plain(Site { mapping, first_tile: 0 })
}

fn shapes() -> impl Strategy<Value = Shape> {
    prop::collection::vec(prop::sample::select(vec![1usize, 2, 3, 4, 5, 6, 7, 9, 11, 12, 13]), 1..4)
        .prop_map(Shape::from_vec)
}

fn chains() -> impl Strategy<Value = Vec<Vec<usize>>> {
    prop::collection::vec(prop::collection::vec(0usize..1000, 6), 1..6)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn blocks_tile_the_variable(shape in shapes(), parts in 1usize..5, grain in 1usize..5, minimum in 0usize..20) {
        let elements = shape.iter().product();
        for mapping in [Mapping::grid(shape.iter().map(|&extent| (extent, parts))), Mapping::linear(elements, 3 * parts, grain, minimum)] {
            let mut held = vec![0; mapping.tiles() as usize];
            for (tile, offset) in (0..elements).map(|index| mapping.locate(index)) {
                prop_assert_eq!(offset, held[tile as usize]);
                held[tile as usize] += 1;
            }
            let sizes: Vec<usize> = (0..mapping.tiles()).map(|tile| mapping.block(tile).iter().map(|range| range.len()).product()).collect();
            prop_assert_eq!(&held, &sizes);
            prop_assert!(!held.contains(&0) && held.iter().all(|&size| size <= mapping.largest_block()));
        }
    }

    #[test]
    fn views_copies_and_counts_follow_the_table(mut shape in shapes(), chain in chains()) {
        let mut layouts = Layouts::default();
        let form = grid(&mut layouts, &shape, 2);
        let mut view = layouts.instantiate(&form, DType::F32, GRAPH);
        let mut expected = table(&layouts, &view, shape.iter().product());
        for dice in chain {
            let (map, output) = view_op(&shape, &dice);
            let inputs = vec![(&view, shape.as_slice()); 1 + usize::from(matches!(map, RegionMap::Concat(_)))];
            let Some(next) = layouts.apply(&map, inputs, &output) else { break };
            expected = sources(&map, &shape, &output).into_iter().map(|(_, index)| expected[index]).collect();
            (view, shape) = (next, output);
            prop_assert_eq!(&table(&layouts, &view, expected.len()), &expected);
        }

        let distinct = expected.iter().collect::<std::collections::BTreeSet<_>>().len();
        let all = layouts[form.site.mapping].elements();
        prop_assert!(layouts.stored_elements(&view) >= distinct);
        prop_assert!(!layouts.covers(&view) || distinct == all);
        prop_assert!(!layouts.is_whole(&view) || expected.len() == all);
        if expected.len() == all && layouts.misplaced_from_form(&view, &form, 8) == 0 {
            prop_assert!(expected.iter().enumerate().all(|(element, &(_, index))| element == index) || distinct < all);
        }

        let device = Device::new(DeviceType::Sim2, None, Some(8)).unwrap();
        let copy = layouts.prepare_copy(&view, DType::F32, VirtualGraph::compute(1), &device);
        let [from, to] = [&copy.pair.source, &copy.pair.destination].map(|side| table(&layouts, side, copy.pair.elements));
        let moved: std::collections::BTreeMap<_, _> = to.into_iter().zip(from).collect();
        let arrived: Table = table(&layouts, &copy.destination, expected.len()).iter().map(|place| moved[place]).collect();
        prop_assert_eq!(moved.len(), copy.pair.elements);
        prop_assert_eq!(arrived, expected);
    }

    #[test]
    fn wishes_unwind_and_claim_as_the_table_says(shape in shapes(), chain in chains()) {
        let mut steps = Vec::new();
        let last = chain.iter().fold(shape.clone(), |input, dice| {
            let (map, output) = view_op(&input, dice);
            steps.push((map, input, output.clone()));
            output
        });
        let mut layouts = Layouts::default();
        let mut form = grid(&mut layouts, &last, 3);
        let mut expected: Vec<Option<usize>> = (0..last.iter().product()).map(Some).collect();
        for (map, input, output) in steps.iter().rev() {
            let Some(next) = layouts.unwind(map, &form, input, output, 0) else { return Ok(()) };
            let mut wanted = vec![None; input.iter().product()];
            // Of a broadcast's repeats the first counts, and of a concat's operands the first.
            for (element, (_, index)) in sources(map, input, output).into_iter().enumerate().rev().filter(|(_, source)| source.0 == 0) {
                wanted[index] = expected[element];
            }
            let mut found = vec![None; wanted.len()];
            next.patterns.iter().for_each(|&pattern| layouts[pattern].for_each(|element, index| found[element] = Some(index)));
            prop_assert_eq!(&found, &wanted);
            (form, expected) = (next, wanted);
        }

        let everything: Patterns = smallvec![Pattern::identity(expected.len())];
        if let Some(rest) = layouts.claim(&everything, &form) {
            let mut left = vec![0; expected.len()];
            rest.iter().for_each(|pattern| pattern.for_each(|element, _| left[element] += 1));
            prop_assert_eq!(left, expected.iter().map(|claimed| usize::from(claimed.is_none())).collect::<Vec<_>>());
            prop_assert!(layouts.claim(&rest, &form).is_none());
        }
    }
}
