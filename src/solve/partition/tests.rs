use super::orders::scatter;
use super::*;

const ROOMY: u64 = 1 << 40;

/// Node `n` makes value `n`, and reads weight `n` and the values that `reads(n)` lists.
fn workload(count: u32, mut reads: impl FnMut(u32) -> Vec<u32>) -> Workload {
    let mut workload = Workload::default();
    for node in 0..count {
        workload.nodes.push(Node {
            cycles: 10,
            scratch: 0,
            overwrites: false,
            parts: 0..=u32::MAX,
        });
        workload.values.push(Value { producer: node, bytes: 1, link_cycles: 1 });
        workload.weights.push(100);
        workload.reads.push_set(&mut reads(node));
        workload.weight_reads.push_set(&mut vec![node]);
    }
    workload
}

fn chain(count: u32) -> Workload {
    workload(count, |node| node.checked_sub(1).into_iter().collect())
}

fn random(seed: u32) -> Workload {
    let mut draws = 0;
    let mut below = |bound: u32| {
        draws += 1;
        (scatter(draws, seed) >> 32) % u64::from(bound)
    };
    let mut workload =
        workload(8, |node| (0..node).filter(|_| below(node + 2) < 2).collect::<Vec<_>>());
    for at in 0..workload.nodes.len() {
        workload.nodes[at].cycles = below(100);
        workload.values[at].link_cycles = below(30);
        workload.values[at].bytes = below(10);
        workload.weights[at] = below(100);
    }
    workload
}

/// Every assignment to `count` parts that keeps to the edges and the bounds.
fn assignments(workload: &Workload, count: u32) -> Vec<Vec<u32>> {
    (0..).zip(&workload.nodes).fold(vec![Vec::new()], |partial, (id, node)| {
        let extend = |parts: Vec<u32>| {
            let operands = workload.reads[id].iter().map(|&value| parts[value as usize]);
            let choices = operands.max().unwrap_or(0)..count;
            let allowed = choices.filter(|part| node.parts.contains(part));
            allowed.map(move |part| [&parts[..], &[part]].concat())
        };
        partial.into_iter().flat_map(extend).collect()
    })
}

fn loads(workload: &Workload, parts: &[u32], count: u32) -> Vec<u64> {
    let load = |part: u32| {
        let is_inside = |node: u32| parts[node as usize] == part;
        let mut crosses = vec![false; parts.len()];
        for (reader, value) in workload.reads.pairs() {
            crosses[value as usize] |= is_inside(reader) != is_inside(value);
        }
        let cycles = |at: usize| {
            u64::from(parts[at] == part) * workload.nodes[at].cycles
                + u64::from(crosses[at]) * workload.values[at].link_cycles
        };
        (0..parts.len()).map(cycles).sum()
    };
    (0..count).map(load).collect()
}

fn weight_of(workload: &Workload, parts: &[u32], part: u32) -> u64 {
    parts.iter().zip(&workload.weights).filter(|(at, _)| **at == part).map(|(_, bytes)| bytes).sum()
}

#[test]
fn balance_matches_brute_force() {
    for seed in 0..200 {
        let workload = random(seed);
        let all = assignments(&workload, 3);
        let heaviest = |parts: &Vec<u32>| loads(&workload, parts, 3).into_iter().max().unwrap();
        let found = partition(&workload, &[ROOMY; 3], Goal::Balanced, 1);
        assert!(all.contains(&found.parts), "seed {seed}");
        assert_eq!(found.loads, loads(&workload, &found.parts, found.loads.len() as u32));
        let best = all.iter().map(heaviest).min().unwrap();
        assert_eq!(heaviest(&found.parts), best, "seed {seed}");
    }
}

#[test]
fn fewest_parts_match_brute_force() {
    for seed in 0..100 {
        let mut workload = random(seed);
        workload.values.iter_mut().for_each(|value| value.bytes = 0);
        let found = partition(&workload, &[200; 8], Goal::FewestParts, 1);
        let count = found.memory.len() as u32;
        let fits = |parts: &Vec<u32>| (0..count).all(|at| weight_of(&workload, parts, at) <= 200);
        assert!(fits(&found.parts), "seed {seed}");
        assert!(!assignments(&workload, count - 1).iter().any(fits), "seed {seed}");
    }
}

#[test]
fn bounds_hold_for_every_goal_and_budget() {
    for seed in 0..100 {
        let mut workload = random(seed);
        let pins = [(seed % 4, seed % 3), (4 + seed / 4 % 4, 2 + seed % 2)];
        for (node, part) in pins {
            workload.nodes[node as usize].parts = part..=part;
        }
        let edges: Vec<_> = workload.reads.pairs().map(|(a, b)| (b as usize, a as usize)).collect();
        let nodes = &mut workload.nodes;
        for &(from, to) in &edges {
            let first = *nodes[from].parts.start().max(nodes[to].parts.start());
            nodes[to].parts = first..=*nodes[to].parts.end();
        }
        for &(from, to) in edges.iter().rev() {
            let last = *nodes[from].parts.end().min(nodes[to].parts.end());
            nodes[from].parts = *nodes[from].parts.start()..=last;
        }
        workload.is_pipelined = seed % 2 == 0;
        let all = assignments(&workload, 4);
        for goal in [Goal::FewestParts, Goal::FewestPartsBalanced, Goal::Balanced] {
            for budget in [0, 150, ROOMY] {
                let found = partition(&workload, &[budget; 4], goal, 1);
                assert!(all.contains(&found.parts), "seed {seed}, {goal:?}, {budget}");
            }
        }
    }
}

#[test]
fn memory_counts_weights_values_scratch_and_rings() {
    let mut workload = workload(3, |node| (0..node).collect());
    for (part, node) in (0..).zip(&mut workload.nodes) {
        node.parts = part..=part;
    }
    workload.values[0].bytes = 20;
    workload.nodes[1].scratch = 5;
    workload.nodes[2].overwrites = true;
    assert_eq!(partition(&workload, &[ROOMY; 3], Goal::FewestParts, 1).memory, [120, 126, 121]);
    workload.is_pipelined = true;
    assert_eq!(partition(&workload, &[ROOMY; 3], Goal::FewestParts, 1).memory, [120, 126, 141]);
}

#[test]
fn each_part_has_its_own_budget() {
    let found = partition(&chain(4), &[110, 10, 310, 310], Goal::FewestParts, 1);
    assert_eq!(found.parts, [0, 2, 2, 2]);
}

#[test]
fn the_cheapest_value_crosses_and_slack_is_shared() {
    let mut workload = chain(12);
    assert_eq!(partition(&workload, &[1010; 4], Goal::FewestParts, 1).memory, [802, 402]);
    workload.values[4].link_cycles = 0;
    assert_eq!(partition(&workload, &[1010; 4], Goal::FewestParts, 1).memory, [502, 702]);
    assert_eq!(partition(&workload, &[1010; 4], Goal::FewestPartsBalanced, 1).loads, [61, 61]);
}

#[test]
fn the_nearest_miss_spreads_the_overflow() {
    assert_eq!(partition(&chain(9), &[150; 3], Goal::FewestParts, 1).memory, [302; 3]);
}

#[test]
fn a_node_too_large_for_any_part_stands_alone() {
    let mut workload = chain(5);
    workload.weights[2] = 10_000;
    assert_eq!(partition(&workload, &[500; 4096], Goal::FewestParts, 1).parts, [0, 0, 1, 2, 2]);
}

#[test]
fn nothing_to_place() {
    assert!(partition(&Workload::default(), &[1; 2], Goal::Balanced, 1).parts.is_empty());
}

#[test]
fn many_readers_on_many_parts() {
    let mut workload = workload(10_240, |node| if node == 0 { vec![] } else { vec![0] });
    workload.is_pipelined = true;
    let found = partition(&workload, &[ROOMY; 1024], Goal::Balanced, 1);
    assert_eq!(found.loads, [101; 1024]);
    assert_eq!(found.memory[1023], 1000 + 2 + 1022);
}
