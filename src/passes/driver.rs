//! Runs passes, and owns their timing and verifying.

use std::time::{Duration, Instant};

use super::place::Placed;
use super::unwind::Unwound;
use super::{
    Options, allocate, emit, io_copies, ipu_copies, locate, merge_copies, pipeline, place,
    schedule, simplify, unwind,
};
use crate::ir::Graph;
use crate::keyword::keyword_enum;
use crate::layout::Planner;
use crate::program::Program;
use crate::solve::Stop;
use crate::target::MAX_IPUS;
use crate::{Error, Result};

keyword_enum! {
    /// The passes, in the order in which [`lower`](super::lower) runs them.
    #[non_exhaustive]
    pub enum Pass ("pass") {
        /// Leaves no dead op, folds small constant subgraphs and composes chains of views.
        Simplify = "simplify",
        /// Gives every op a virtual graph, and in a pipeline a stage. A pin never moves.
        Place = "place",
        /// Leaves only `IpuCopy` ops reading another IPU's tensors.
        InsertIpuCopies = "insert-ipu-copies",
        /// Makes host and remote loads and stores, and collectives, explicit ops.
        Locate = "locate",
        /// Leaves only `IoTileCopy` ops crossing between one IPU's tile sets.
        InsertIoCopies = "insert-io-copies",
        /// Sends whatever is read cycles after it is written through a stash.
        Pipeline = "pipeline",
        /// Makes every tensor a view of variables with tile mappings.
        Unwind = "unwind",
        /// Chooses one order, with a low peak of live bytes.
        Schedule = "schedule",
        /// Makes neighbouring copies to one IPU one op.
        MergeCopies = "merge-copies",
        /// Makes the steps.
        Emit = "emit",
        /// Gives every variable its addresses.
        Allocate = "allocate",
    }
}

/// Watches a lowering, to time or print it.
pub trait Observer {
    /// Called after each pass, with the graph that it left and the time that it took.
    fn after_pass(&mut self, pass: Pass, graph: &Graph, time: Duration) -> Result<()>;
}

impl<F: FnMut(Pass, &Graph, Duration) -> Result<()>> Observer for F {
    fn after_pass(&mut self, pass: Pass, graph: &Graph, time: Duration) -> Result<()> {
        self(pass, graph, time)
    }
}

impl Observer for () {
    fn after_pass(&mut self, _: Pass, _: &Graph, _: Duration) -> Result<()> {
        Ok(())
    }
}

/// A graph on its way to a program, for running passes one at a time.
#[derive(Debug)]
pub struct Lowering<'a> {
    options: &'a Options,
    /// Once there is a program, it holds the graph and the planner.
    graph: Graph,
    planner: Planner,
    unwound: Option<Unwound>,
    program: Option<Program>,
    pub(super) placed: Placed,
    /// Why the search for an order ended, if nothing has changed the graph since.
    scheduled: Option<Stop>,
}

impl<'a> Lowering<'a> {
    /// Starts from `graph`, which may already be partly lowered.
    pub fn new(graph: Graph, options: &'a Options) -> Self {
        let by_name = options.pins.iter().map(|pin| pin.1.saturating_add(1));
        let placed = Placed {
            pinned_ipus: by_name.fold(place::ipus_named(&graph), u32::max),
            ..Placed::default()
        };
        Self {
            options,
            graph,
            planner: Planner::default(),
            unwound: None,
            program: None,
            placed,
            scheduled: None,
        }
    }

    /// Another lowering from the graph as it stands, whose `place` works within `budgets`.
    pub(super) fn restart(&self, budgets: Option<Vec<u64>>) -> Self {
        let placed = Placed { budgets: budgets.unwrap_or_default(), ..self.placed.clone() };
        Self {
            graph: self.graph.clone_with_room(),
            planner: Planner::default(),
            unwound: None,
            program: None,
            placed,
            ..*self
        }
    }

    /// Runs `simplify`, and then each of the frontend's own passes with `simplify` after it.
    pub(super) fn simplified(
        graph: Graph,
        options: &'a Options,
        observer: &mut dyn Observer,
    ) -> Result<Self> {
        let mut this = Self::new(graph, options);
        this.run_observed(Pass::Simplify, observer)?;
        for pass in &options.passes {
            pass.run(&mut this.graph)?;
            this.placed.pinned_ipus = this.placed.pinned_ipus.max(place::ipus_named(&this.graph));
            this.run_observed(Pass::Simplify, observer)?;
        }
        Ok(this)
    }

    pub(super) fn run_observed(&mut self, pass: Pass, observer: &mut dyn Observer) -> Result<()> {
        let time = self.run(pass)?;
        observer.after_pass(pass, self.graph(), time)
    }

    /// The graph as it stands.
    pub fn graph(&self) -> &Graph {
        self.program.as_ref().map_or(&self.graph, Program::graph)
    }

    /// Runs one pass, and gives the time that it took. Layouts, steps and addresses are not part
    /// of the graph, so a pass that needs them computes them first if need be.
    pub fn run(&mut self, pass: Pass) -> Result<Duration> {
        self.options.cancel.check()?;
        let _span = tracing::info_span!("pass", name = pass.name()).entered();
        let start = Instant::now();
        if pass < Pass::Emit
            && let Some(program) = self.program.take()
        {
            (self.graph, self.planner) = (program.graph, program.plans);
        }
        if pass <= Pass::Unwind {
            (self.unwound, self.scheduled) = (None, None);
        }
        let (graph, options) = (&mut self.graph, self.options);
        match pass {
            Pass::Simplify => simplify::run(graph),
            Pass::Place => place::run(graph, options, &mut self.placed, &mut self.planner)?,
            Pass::InsertIpuCopies => ipu_copies::run(graph)?,
            Pass::Locate => locate::run(graph, options)?,
            Pass::InsertIoCopies => io_copies::run(graph, options)?,
            Pass::Pipeline => pipeline::run(graph)?,
            Pass::Unwind => self.unwound = Some(self.take_unwound()?),
            // Searching on from its own result would be more effort than was asked for.
            Pass::Schedule if self.scheduled.is_some() => {}
            Pass::Schedule => {
                let unwound = self.take_unwound()?;
                let unwound = self.unwound.insert(unwound);
                self.scheduled = Some(schedule::run(&mut self.graph, unwound, self.options.effort));
            }
            Pass::MergeCopies => merge_copies::run(graph),
            Pass::Emit => self.program = Some(self.take_program()?),
            Pass::Allocate => {
                let program = self.take_program()?;
                allocate::run(self.program.insert(program));
            }
        }
        let time = start.elapsed();
        if options.check {
            let _span = tracing::info_span!("verify").entered();
            self.graph()
                .verify()
                .map_err(|error| Error::Fault(format!("after {pass}: {error}")))?;
        }
        Ok(time)
    }

    /// The program. This runs `emit` and `allocate` if they have not run.
    pub fn finish(mut self) -> Result<Program> {
        if self.program.as_ref().is_none_or(|program| program.peaks.is_empty()) {
            self.run(Pass::Allocate)?;
        }
        self.take_program()
    }

    /// The IPUs that were asked for, or else those that the graph names.
    fn ipus(&self) -> u32 {
        let named = || place::ipus_named(&self.graph).max(self.placed.pinned_ipus);
        self.options.device.ipus().unwrap_or_else(|| named().clamp(1, MAX_IPUS))
    }

    fn take_unwound(&mut self) -> Result<Unwound> {
        if let Some(unwound) = self.unwound.take() {
            return Ok(unwound);
        }
        self.graph.verify_local(self.ipus())?;
        unwind::run(&self.graph, self.options, &mut self.planner)
    }

    fn take_program(&mut self) -> Result<Program> {
        if let Some(program) = self.program.take() {
            return Ok(program);
        }
        let unwound = self.take_unwound()?;
        let ipus = self.ipus();
        let (graph, planner) = (std::mem::take(&mut self.graph), std::mem::take(&mut self.planner));
        Ok(Program {
            stops: [self.placed.stop, self.scheduled],
            split_reason: self.placed.reason,
            ..emit::run(graph, planner, unwound, self.options, ipus)
        })
    }
}
