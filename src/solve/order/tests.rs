use super::{anneal::Random, *};

/// Adds a task that reads the buffers of `operands` and makes one of its own.
fn add(tasks: &mut Tasks, operands: &[u32], bytes: usize) -> u32 {
    let task = tasks.scratch.len() as u32;
    tasks.predecessors.push_set(&mut operands.to_vec());
    tasks.reads.push_set(&mut operands.to_vec());
    tasks.scratch.push(0);
    tasks.priority.push(0.0);
    tasks.buffers.push(Buffer { bytes: bytes as u64, producer: Some(task), outlives: false });
    task
}

fn random_graph(random: &mut Random, count: usize) -> Tasks {
    let mut tasks = Tasks::default();
    for task in 0..count {
        let arity = random.below(3).min(task);
        let operands: Vec<u32> = (0..arity).map(|_| random.below(task) as u32).collect();
        add(&mut tasks, &operands, random.below(100));
        tasks.scratch[task] = random.below(60).saturating_sub(30) as u64;
        tasks.buffers[task].outlives = random.below(8) == 0;
    }
    if tasks.reads.pairs().any(|(_, buffer)| buffer == 0) && random.below(2) == 0 {
        tasks.buffers[0].producer = None;
    }
    tasks
}

/// The bytes live while `task` runs after the set `done`, straight from the definition.
fn during(tasks: &Tasks, done: usize, task: u32) -> u64 {
    let is_done = |task: u32| done >> task & 1 == 1;
    let is_live = |id: u32, buffer: &Buffer| {
        let is_awaited = tasks.reads.pairs().any(|(reader, read)| read == id && !is_done(reader));
        buffer.producer == Some(task)
            || buffer.producer.is_none_or(is_done) && (buffer.outlives || is_awaited)
    };
    let live = (0..).zip(&tasks.buffers).filter(|&(id, buffer)| is_live(id, buffer));
    tasks.scratch[task as usize] + live.map(|(_, buffer)| buffer.bytes).sum::<u64>()
}

fn ready(tasks: &Tasks, done: usize) -> impl Iterator<Item = u32> {
    let is_done = move |&task: &u32| done >> task & 1 == 1;
    (0..tasks.scratch.len() as u32)
        .filter(move |task| !is_done(task) && tasks.predecessors[*task].iter().all(is_done))
}

fn optimum(tasks: &Tasks) -> u64 {
    let mut least = vec![u64::MAX; 1 << tasks.scratch.len()];
    least[0] = 0;
    for done in 0..least.len() {
        let so_far = least[done];
        for task in ready(tasks, done).filter(|_| so_far != u64::MAX) {
            let next = &mut least[done | 1 << task];
            *next = so_far.max(during(tasks, done, task)).min(*next);
        }
    }
    least[least.len() - 1]
}

/// The peak of `order`, which must be valid and honour the priorities.
fn checked_peak(tasks: &Tasks, order: &[u32]) -> u64 {
    assert_eq!(order.len(), tasks.scratch.len());
    let (mut done, mut peak) = (0, 0);
    for &task in order {
        let priority = |task: u32| tasks.priority[task as usize];
        assert!(ready(tasks, done).any(|other| other == task));
        assert!(ready(tasks, done).all(|other| priority(other).total_cmp(&priority(task)).is_le()));
        peak = during(tasks, done, task).max(peak);
        done |= 1 << task;
    }
    peak
}

fn alone(problem: &Problem, effort: u32) -> Budget {
    Budget { effort, tasks: problem.len() }
}

#[test]
fn small_graphs_match_brute_force() {
    let mut random = Random(7);
    let mut optimal = 0;
    for case in 0..300 {
        let tasks = random_graph(&mut random, 1 + case % 9);
        let (least, problem) = (optimum(&tasks), Problem::new(tasks));
        let ordered = order(&problem, 0, alone(&problem, 4));
        assert_eq!(ordered.peak, checked_peak(&problem.tasks, &ordered.order));
        assert!(ordered.peak <= problem.given_peak());
        if problem.given_peak() > 0 {
            let bound = Cut::at_summit(&problem, &problem.given).least_bytes(&problem, u64::MAX);
            assert!(bound as u64 <= least);
        }
        assert!(ordered.stop != Stop::BoundMet || ordered.peak == least);
        optimal += usize::from(ordered.peak == least);
    }
    assert!(optimal >= 294, "{optimal} of 300 are optimal");
}

#[test]
fn merging_and_annealing_keep_any_graph_valid() {
    let mut random = Random(3);
    for _ in 0..50 {
        let problem = Problem::new(random_graph(&mut random, 24));
        checked_peak(&problem.tasks, &merge::merged(&problem).unwrap());
        let annealed = anneal::anneal(&problem, problem.given.clone(), 0, 20_000);
        assert_eq!(annealed.peak as u64, checked_peak(&problem.tasks, &annealed.order));
    }
}

#[test]
fn merging_is_exact_on_in_trees() {
    let mut random = Random(5);
    for _ in 0..100 {
        let (mut tasks, mut roots) = (Tasks::default(), Vec::new());
        for _ in 0..9 {
            let operands = roots.split_off(roots.len().saturating_sub(random.below(3)));
            let task = add(&mut tasks, &operands, random.below(100));
            roots.insert(random.below(roots.len() + 1), task);
        }
        let problem = Problem::new(tasks);
        let merged = merge::merged(&problem).unwrap();
        assert_eq!(checked_peak(&problem.tasks, &merged), optimum(&problem.tasks));
    }
}

#[test]
fn priorities_hold_exactly() {
    let mut random = Random(9);
    let levels = [f32::NEG_INFINITY, -1.0, -1e-30, 0.0, 1e-30, 2e-30, 1e30, f32::INFINITY];
    for _ in 0..100 {
        let mut tasks = random_graph(&mut random, 12);
        tasks.priority.fill_with(|| levels[random.below(levels.len())]);
        let problem = Problem::new(tasks);
        checked_peak(&problem.tasks, &order(&problem, 0, alone(&problem, 1)).order);
    }
}

#[test]
fn an_order_that_is_low_enough_is_kept() {
    for count in [0, 20] {
        let problem = Problem::new(random_graph(&mut Random(1), count));
        let ordered = order(&problem, problem.given_peak(), alone(&problem, 1));
        assert!(ordered.order.is_sorted() && ordered.stop == Stop::BoundMet);
    }
}

#[test]
fn one_buffer_may_have_very_many_readers() {
    let mut tasks = Tasks::default();
    let source = add(&mut tasks, &[], 1);
    let readers: Vec<u32> = (0..100_000).map(|_| add(&mut tasks, &[source], 8)).collect();
    readers.iter().fold(source, |sum, &reader| add(&mut tasks, &[sum, reader], 2));
    let problem = Problem::new(tasks);
    assert_eq!(order(&problem, 0, alone(&problem, 1)).peak, 13);
    assert_eq!(merge::merged(&problem).unwrap().len(), problem.len());
}
