//! Interleaves parallel branches by their hills and valleys.
//!
//! Each task heads a subtree of the post-dominator tree: the work that matters only through it.
//! Subtrees that feed nothing but their parent are independent arms. Each is cut into segments
//! that end in valleys, and sorting the segments merges the arms. That is optimal for in-trees and
//! for parallel chains, and gives a valid order for any graph.

use super::{Lists, Problem};

/// Gives up beyond this many segments handled for each task, to stay near-linear.
const SEGMENTS_PER_TASK: usize = 64;

/// Tasks that run back to back, linked through `Merger::next`.
#[derive(Clone, Copy)]
struct Segment {
    first: u32,
    last: u32,
    /// The most bytes live, and the bytes live at the end, both relative to the start.
    hill: i64,
    net: i64,
}

impl Segment {
    /// Those that shrink go first, lowest hill first. Then those that fall furthest from their hill.
    fn rank(&self) -> (bool, i64) {
        if self.net <= 0 { (false, self.hill) } else { (true, self.net - self.hill) }
    }
}

/// A subtree's order. Its first task is kept apart, since which arm starts last decides which
/// releases a buffer that they share.
struct Arm {
    head: Segment,
    rest: Vec<Segment>,
}

struct Merger<'a> {
    problem: &'a Problem,
    next: Vec<u32>,
    work: usize,
}

pub(super) fn merged(problem: &Problem) -> Option<Vec<u32>> {
    let end = problem.len() as u32;
    let parents = post_dominators(problem);
    let children = Lists::group(end as usize + 1, parents.iter().copied().zip(0..end));
    let nets = problem.nets(&problem.last_readers(&problem.given.order));
    let mut merger = Merger { problem, next: vec![end; end as usize + 1], work: 0 };
    let mut subtrees: Vec<Option<Arm>> = Vec::with_capacity(end as usize + 1);
    let mut arms = Vec::new();
    for task in 0..=end {
        let mut whole = None;
        for &child in &children[task] {
            let arm = subtrees[child as usize].take()?;
            if problem.successors[child].len() > 1 {
                merger.append(&mut whole, arm);
            } else {
                arms.push(arm);
            }
        }
        if let Some(arm) = merger.interleave(&mut arms) {
            merger.append(&mut whole, arm);
        }
        let own = |bytes: &[i64]| bytes.get(task as usize).copied().unwrap_or(0);
        let head = Segment { first: task, last: task, hill: own(&problem.rise), net: own(&nets) };
        merger.append(&mut whole, Arm { head, rest: Vec::new() });
        subtrees.push(whole);
        if merger.work > SEGMENTS_PER_TASK * problem.len() {
            return None;
        }
    }
    let Arm { head, rest } = subtrees.pop()??;
    let mut order = Vec::with_capacity(problem.len());
    for segment in [head].iter().chain(&rest) {
        let next = |&task: &u32| (task != segment.last).then(|| merger.next[task as usize]);
        order.extend(std::iter::successors(Some(segment.first), next).filter(|&task| task != end));
    }
    Some(order)
}

impl Merger<'_> {
    /// Runs `arm` after `whole`, and joins segments until their ranks ascend.
    fn append(&mut self, whole: &mut Option<Arm>, arm: Arm) {
        let Some(Arm { rest, .. }) = whole else { return *whole = Some(arm) };
        self.work += arm.rest.len();
        for segment in [arm.head].into_iter().chain(arm.rest) {
            push(rest, segment, |from, to| self.next[from as usize] = to);
        }
    }

    /// Merges `arms` into one, and empties it.
    fn interleave(&mut self, arms: &mut Vec<Arm>) -> Option<Arm> {
        if arms.len() < 2 {
            return arms.pop();
        }
        let leader = if let [left, right] = &mut arms[..] { self.lead(left, right) } else { None };
        let mut segments = Vec::new();
        for (index, arm) in arms.drain(..).enumerate() {
            if leader == Some(index) {
                segments.insert(0, arm.head);
                segments.extend(arm.rest);
            } else {
                segments.extend(ranked(&arm, |from, to| self.next[from as usize] = to));
            }
        }
        self.work += segments.len();
        segments[usize::from(leader.is_some())..].sort_by_key(Segment::rank);
        let mut rest = Vec::new();
        for &segment in &segments[1..] {
            push(&mut rest, segment, |from, to| self.next[from as usize] = to);
        }
        Some(Arm { head: segments[0], rest })
    }

    /// If two arms start by reading buffers that nothing else reads, chooses which starts first,
    /// and lets the other release them.
    fn lead(&self, left: &mut Arm, right: &mut Arm) -> Option<usize> {
        let Problem { tasks, readers, released, .. } = self.problem;
        let heads = [left.head.first, right.head.first];
        if heads != [left.head.last, right.head.last] {
            return None;
        }
        let pair = [heads[0].min(heads[1]), heads[0].max(heads[1])];
        let shared = tasks.reads[pair[0]].iter().filter(|&&buffer| readers[buffer] == pair);
        let shared: i64 = shared.map(|&buffer| released[buffer as usize]).sum();
        if shared == 0 {
            return None;
        }
        let mut arms = [left, right];
        arms[usize::from(heads[1] == pair[1])].head.net += shared;
        let mut peak_led_by = |leader: usize| {
            arms[1 - leader].head.net -= shared;
            let mut segments = ranked(arms[1 - leader], |_, _| ());
            arms[1 - leader].head.net += shared;
            segments.extend(&arms[leader].rest);
            segments.sort_by_key(Segment::rank);
            let Segment { hill, net, .. } = arms[leader].head;
            let climb = |(peak, live): (i64, i64), segment: &Segment| {
                (peak.max(live + segment.hill), live + segment.net)
            };
            segments.iter().fold((hill, net), climb).0
        };
        let leader = usize::from(peak_led_by(1) < peak_led_by(0));
        arms[1 - leader].head.net -= shared;
        Some(leader)
    }
}

/// The whole of `arm`, as segments of ascending rank.
fn ranked(arm: &Arm, mut link: impl FnMut(u32, u32)) -> Vec<Segment> {
    let mut segments = vec![arm.head];
    arm.rest.iter().for_each(|&segment| push(&mut segments, segment, &mut link));
    segments
}

/// A segment that would rather run before the one that it must follow is joined to it.
fn push(segments: &mut Vec<Segment>, mut segment: Segment, mut link: impl FnMut(u32, u32)) {
    while let Some(before) = segments.pop_if(|before| before.rank() >= segment.rank()) {
        link(before.last, segment.first);
        segment.first = before.first;
        segment.hill = before.hill.max(before.net + segment.hill);
        segment.net += before.net;
    }
    segments.push(segment);
}

/// For each task, the first task on every path from it to the end, which is numbered last.
fn post_dominators(problem: &Problem) -> Vec<u32> {
    let end = problem.len();
    // Skew-binary jumps find a common ancestor in logarithmic time.
    let (mut parent, mut jump) = (vec![end as u32; end + 1], vec![end; end + 1]);
    let mut depth = vec![0u32; end + 1];
    for task in (0..end).rev() {
        let meet = |mut low: usize, mut high: usize| {
            while low != high {
                if depth[low] < depth[high] {
                    (low, high) = (high, low);
                }
                let is_safe = if depth[low] == depth[high] {
                    jump[low] != jump[high]
                } else {
                    depth[jump[low]] >= depth[high]
                };
                low = if is_safe { jump[low] } else { parent[low] as usize };
            }
            low
        };
        let successors = problem.successors[task as u32].iter().map(|&next| next as usize);
        let above = successors.reduce(meet).unwrap_or(end);
        let (near, far) = (jump[above], jump[jump[above]]);
        let is_doubled = depth[above] - depth[near] == depth[near] - depth[far];
        jump[task] = if is_doubled { far } else { above };
        parent[task] = above as u32;
        depth[task] = depth[above] + 1;
    }
    parent
}
