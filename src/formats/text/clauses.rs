//! Parsing the clauses that end a line, such as `pin(ipu=0)` and `from "name"`.

use std::borrow::Cow;

use super::lexer::Cursor;
use crate::Result;
use crate::ir::{Hints, Placement, TensorLocation};

/// The passes that `by` may name.
const PASSES: &[&str] = &[
    "simplify",
    "place",
    "insert-ipu-copies",
    "locate",
    "insert-io-copies",
    "pipeline",
    "unwind",
    "schedule",
    "merge-copies",
];

/// What the clauses of one line say.
#[derive(Default)]
pub(super) struct Clauses<'a> {
    /// `as "name"`
    pub alias: Option<Cow<'a, str>>,
    /// `per_step`
    pub is_per_step: bool,
    /// `pin(...)`
    pub pinned: Placement,
    /// `on(...)`
    pub placed: Placement,
    /// `hints(...)`
    pub hints: Hints,
    /// `from "name"`
    pub origin: Option<Cow<'a, str>>,
    /// `by pass`
    pub pass: Option<&'static str>,
    /// `@1`
    pub label: Option<u32>,
}

impl<'a> Cursor<'a> {
    /// The rest of the line: any of the `allowed` clauses, in any order.
    pub fn clauses(&mut self, allowed: &[&'static str]) -> Result<Clauses<'a>> {
        let mut clauses = Clauses::default();
        let mut seen = 0;
        while !self.at_line_end() {
            match self.key(allowed, &mut seen)? {
                "as" => clauses.alias = Some(self.string()?),
                "per_step" => clauses.is_per_step = true,
                "pin" => clauses.pinned = self.placement()?,
                "on" => clauses.placed = self.placement()?,
                "hints" => clauses.hints = self.hints()?,
                "from" => clauses.origin = Some(self.string()?),
                "by" => clauses.pass = Some(self.key(PASSES, &mut 0)?),
                _ => clauses.label = Some(self.number("an origin's number")?),
            }
        }
        Ok(clauses)
    }

    pub fn location(&mut self) -> Result<TensorLocation> {
        let mut location = TensorLocation::default();
        let keys =
            ["storage", "load_tile_set", "storage_tile_set", "sharding", "group", "group_size"];
        self.fields(&keys, |it, key| {
            match key {
                "storage" => location.storage = it.keyword("OnChip or OffChip")?,
                "load_tile_set" => location.load_tile_set = it.keyword("a tile set")?,
                "storage_tile_set" => location.storage_tile_set = it.keyword("a tile set")?,
                "sharding" => location.sharding = it.keyword("On or Off")?,
                "group" => location.sharding_domain.kind = it.keyword("a comm group type")?,
                _ => location.sharding_domain.size = it.number("a number of replicas")?,
            }
            Ok(())
        })?;
        Ok(location)
    }

    fn placement(&mut self) -> Result<Placement> {
        let mut placement = Placement::default();
        self.fields(&["ipu", "tile_set", "stage"], |it, key| {
            match key {
                "ipu" => placement.ipu = Some(it.number("an IPU's number")?),
                "tile_set" => placement.tile_set = Some(it.keyword("a tile set")?),
                _ => placement.stage = Some(it.number("a stage's number")?),
            }
            Ok(())
        })?;
        Ok(placement)
    }

    fn hints(&mut self) -> Result<Hints> {
        let mut hints = Hints::default();
        self.fields(&["schedule_priority", "available_memory"], |it, key| {
            match key {
                "schedule_priority" => hints.schedule_priority = it.number("a number")?,
                _ => hints.available_memory = Some(it.number("a number")?),
            }
            Ok(())
        })?;
        Ok(hints)
    }

    /// `(key=value, ...)`, where `value` parses what follows each of `keys`.
    fn fields(
        &mut self,
        keys: &[&'static str],
        mut value: impl FnMut(&mut Self, &str) -> Result<()>,
    ) -> Result<()> {
        let mut seen = 0;
        let field = |it: &mut Self| {
            let key = it.key(keys, &mut seen)?;
            it.expect("=")?;
            value(it, key)
        };
        self.list(["(", ")"], field).map(drop)
    }

    /// One of `keys`, unless its bit of `seen` is set already.
    fn key(&mut self, keys: &[&'static str], seen: &mut u32) -> Result<&'static str> {
        let Some(index) = keys.iter().position(|&key| key == self.text()) else {
            let some = if keys.len() > 1 { "one of " } else { "" };
            return Err(self.expected(format_args!("{some}`{}`", keys.join("`, `"))));
        };
        if *seen & 1 << index != 0 {
            return Err(self.error(format_args!("`{}` is given twice", keys[index])));
        }
        *seen |= 1 << index;
        self.advance().map(|_| keys[index])
    }
}
