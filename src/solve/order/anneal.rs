//! Improves an order by annealing.
//!
//! The energy is the sum of a high power of the bytes live at each step: unlike the peak, it
//! rewards progress on every hill. A move slides one task earlier or later, carrying along the
//! tasks that it may not pass. One slide prices every place where it could stop, and draws one.

use super::problem::{Problem, Schedule};

const ROUNDS: u64 = 64;
/// The first and last temperatures, in units of the energy of one step at the peak.
const HOT: f64 = 0.1;
const COLD: f64 = 0.005;
const MOST_CARRIED: usize = 16;
/// How far a slide may go. Short ones are cheap, and long ones cross wide graphs.
const REACHES: [usize; 5] = [16, 32, 64, 128, 512];

/// The best order seen within about `steps`. It returns early once the peak is down to `goal`.
pub(super) fn anneal(problem: &Problem, start: Schedule, goal: i64, steps: u64) -> Schedule {
    let mut state = State::new(problem, start.order.clone());
    let (mut peak, mut best) = (start.peak, start);
    // A round ends with a pass over all tasks, which must not outweigh the search.
    let rounds = (steps / (8 * problem.len() as u64)).clamp(1, ROUNDS);
    for round in 1..=rounds {
        state.scale = 1.0 / peak as f64;
        state.temperature = HOT * libm::pow(COLD / HOT, round as f64 / rounds as f64);
        while state.steps < steps / rounds * round {
            let from = state.high_position();
            let reach = REACHES[state.random.below(REACHES.len())];
            if state.random.below(2) == 0 {
                state.slide::<true>(from, reach);
            } else {
                state.slide::<false>(from, reach);
            }
        }
        peak = state.slots.iter().map(Slot::during).max().unwrap_or(0);
        if peak < best.peak {
            best = problem.measure(state.slots.iter().map(|slot| slot.task).collect());
            debug_assert_eq!(best.peak, peak);
        }
        if best.peak <= goal {
            break;
        }
    }
    best
}

/// A task at its place in the order.
#[derive(Clone, Copy)]
struct Slot {
    task: u32,
    /// The bytes live before it.
    level: i64,
    rise: i64,
    net: i64,
}

impl Slot {
    fn during(&self) -> i64 {
        self.level + self.rise
    }
}

/// The last slide in which a task was found to be tied to the carried tasks.
#[derive(Clone, Copy, Default)]
struct Ties {
    by_edge: u64,
    by_buffer: u64,
}

struct State<'a> {
    problem: &'a Problem,
    slots: Vec<Slot>,
    last_readers: Vec<u32>,
    ties: Vec<Ties>,
    /// For each buffer, a slide and the index of the task carried in it that reads it last.
    holders: Vec<(u64, usize)>,
    carried: Vec<Slot>,
    /// Quantiles of the Gumbel distribution: the best of noisy choices is a Boltzmann sample.
    noise: [f64; 64],
    random: Random,
    scale: f64,
    temperature: f64,
    steps: u64,
}

impl<'a> State<'a> {
    fn new(problem: &'a Problem, order: Vec<u32>) -> Self {
        let last_readers = problem.last_readers(&order);
        let nets = problem.nets(&last_readers);
        let slots = order.into_iter().scan(problem.initial, |live, task| {
            let (level, net) = (*live, nets[task as usize]);
            *live += net;
            Some(Slot { task, level, rise: problem.rise[task as usize], net })
        });
        Self {
            problem,
            slots: slots.collect(),
            ties: vec![Ties::default(); problem.len()],
            holders: vec![(0, 0); last_readers.len()],
            last_readers,
            carried: Vec::new(),
            noise: std::array::from_fn(|at| libm::log(-libm::log((at as f64 + 0.5) / 64.0))),
            random: Random(1),
            scale: 1.0,
            temperature: 0.0,
            steps: 0,
        }
    }

    /// A random position, more likely where much is live.
    fn high_position(&mut self) -> usize {
        let draws = (0..2).map(|_| self.random.below(self.slots.len()));
        draws.max_by_key(|&at| self.slots[at].during()).unwrap_or(0)
    }

    /// The eighth power of the share of the peak.
    fn energy(&self, bytes: i64) -> f64 {
        (0..3).fold(bytes as f64 * self.scale, |power, _| power * power)
    }

    fn jitter(&mut self) -> f64 {
        self.temperature * self.noise[self.random.below(self.noise.len())]
    }

    /// Moves the task at `from` by at most `reach` places, or leaves it.
    fn slide<const LATER: bool>(&mut self, from: usize, reach: usize) {
        self.steps += 8;
        let stamp = self.steps;
        let start = self.slots[from];
        self.carried.clear();
        self.carry::<LATER>(start, stamp);
        // The bytes live between the passed tasks and the carried ones.
        let mut level = if LATER { start.level } else { start.level + start.net };
        // The energy of the passed tasks, less that of all tasks so far in their old places.
        let mut change = -self.energy(start.during());
        let (mut least, mut to) = (self.jitter(), from);
        let room = if LATER { self.slots.len() - 1 - from } else { from };
        for distance in 1..=reach.min(room) {
            let at = if LATER { from + distance } else { from - distance };
            let mut slot = self.slots[at];
            let ties = self.ties[slot.task as usize];
            change -= self.energy(slot.during());
            if ties.by_edge == stamp {
                if self.carried.len() == MOST_CARRIED {
                    break;
                }
                self.carry::<LATER>(slot, stamp);
                continue;
            }
            if ties.by_buffer == stamp {
                self.hand_over::<LATER>(&mut slot, stamp);
            }
            change += self.energy(step::<LATER>(&mut level, &slot));
            let (mut total, mut inner) = (change + self.jitter(), level);
            for carried in &self.carried {
                total += self.energy(step::<LATER>(&mut inner, carried));
            }
            self.steps += 2 + self.carried.len() as u64;
            if total < least {
                (least, to) = (total, at);
            }
        }
        if to != from {
            self.commit::<LATER>(from.min(to), from.max(to), stamp);
        }
    }

    /// Takes `slot` along, and marks the tasks that cannot simply pass it.
    fn carry<const LATER: bool>(&mut self, slot: Slot, stamp: u64) {
        let Problem { tasks, successors, readers, .. } = self.problem;
        let edges = if LATER { &successors[slot.task] } else { &tasks.predecessors[slot.task] };
        edges.iter().for_each(|&task| self.ties[task as usize].by_edge = stamp);
        self.steps += 4 + edges.len() as u64;
        for &buffer in &tasks.reads[slot.task] {
            let last = self.last_readers[buffer as usize];
            let rivals = match LATER {
                true => std::slice::from_ref(&last),
                false if last == slot.task => &readers[buffer],
                false => &[],
            };
            for &task in rivals {
                self.ties[task as usize].by_buffer = stamp;
                self.holders[buffer as usize] = (stamp, self.carried.len());
            }
            self.steps += 1 + rivals.len() as u64;
        }
        self.carried.push(slot);
        self.ties[slot.task as usize].by_edge = stamp;
    }

    /// As `slot` passes the carried tasks, whichever now reads a shared buffer last releases it.
    fn hand_over<const LATER: bool>(&mut self, slot: &mut Slot, stamp: u64) {
        let reads = &self.problem.tasks.reads[slot.task];
        self.steps += reads.len() as u64;
        for buffer in reads.iter().map(|&buffer| buffer as usize) {
            let (held_in, holder) = self.holders[buffer];
            if held_in == stamp && (!LATER || self.last_readers[buffer] == slot.task) {
                let bytes = self.problem.released[buffer] * if LATER { 1 } else { -1 };
                slot.net += bytes;
                self.carried[holder].net -= bytes;
                self.holders[buffer].0 = 0;
            }
        }
    }

    /// Moves the carried tasks in `low..=high` to one end of it.
    fn commit<const LATER: bool>(&mut self, low: usize, high: usize, stamp: u64) {
        let Problem { tasks, released, kept, .. } = self.problem;
        let window = &mut self.slots[low..=high];
        let mut level = window[0].level;
        let goes_last = |slot: &Slot| (self.ties[slot.task as usize].by_edge == stamp) == LATER;
        self.carried.clear();
        self.carried.extend(window.iter().filter(|slot| !goes_last(slot)));
        self.carried.extend(window.iter().filter(|slot| goes_last(slot)));
        // Only a buffer that was released in the window can have a new last reader.
        const UNCLAIMED: u32 = u32::MAX;
        for slot in window.iter() {
            for &buffer in &tasks.reads[slot.task] {
                let last = &mut self.last_readers[buffer as usize];
                *last = if *last == slot.task { UNCLAIMED } else { *last };
            }
            self.steps += 2 + tasks.reads[slot.task].len() as u64;
        }
        for slot in self.carried.iter_mut().rev() {
            slot.net = kept[slot.task as usize];
            for &buffer in &tasks.reads[slot.task] {
                if self.last_readers[buffer as usize] == UNCLAIMED {
                    self.last_readers[buffer as usize] = slot.task;
                    slot.net -= released[buffer as usize];
                }
            }
        }
        for (place, &slot) in window.iter_mut().zip(&self.carried) {
            *place = Slot { level, ..slot };
            level += slot.net;
        }
    }
}

/// Steps `level` over `slot`, forwards or backwards, and returns the bytes live while it runs.
fn step<const LATER: bool>(level: &mut i64, slot: &Slot) -> i64 {
    let before = if LATER { *level } else { *level - slot.net };
    *level = if LATER { before + slot.net } else { before };
    before + slot.rise
}

/// A linear congruential generator, of which only the high bits are used.
pub(super) struct Random(pub u64);

impl Random {
    pub(super) fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (((self.0 >> 32) * limit as u64) >> 32) as usize
    }
}
