//! Comparing where a tensor lies with where its reader wants it.
//!
//! These tests compare normal forms. They may wrongly say no, and never wrongly say yes.

use smallvec::{SmallVec, smallvec};

use super::{
    Form, Layouts, MAX_PIECES, Pattern, Patterns, Piece, RegionMap, Site, VariableId, View,
};

impl Layouts {
    /// The distinct elements that a view names. Pieces that overlap only in part count in full.
    pub(crate) fn stored_elements(&self, view: &View) -> usize {
        self.distinct(view).map(|piece| self[piece.pattern].stored_elements()).sum()
    }

    /// Whether the view names every element of its variables exactly once.
    pub(crate) fn is_whole(&self, view: &View) -> bool {
        let named: usize = view.pieces.iter().map(|piece| self[piece.pattern].elements()).sum();
        named == view.variables().map(|variable| self.elements(variable)).sum::<usize>()
            && self.covers(view)
    }

    /// Whether the view names every element of its variables at least once.
    pub(crate) fn covers(&self, view: &View) -> bool {
        view.variables().all(|variable| self.covers_variable(view, variable))
    }

    fn covers_variable(&self, view: &View, variable: VariableId) -> bool {
        let elements = self.elements(variable);
        let patterns = view
            .pieces
            .iter()
            .filter(|piece| piece.variable == variable)
            .map(|piece| &self[piece.pattern]);
        if patterns.clone().any(|pattern| pattern.stored_elements() == elements) {
            return true;
        }
        if patterns.clone().map(|pattern| pattern.stored_elements()).sum::<usize>() < elements {
            return false;
        }
        let everything = smallvec![Pattern::identity(elements)];
        let rest = patterns
            .into_iter()
            .try_fold(everything, |rest, pattern| subtract(&rest, &pattern.variable_side()));
        rest.is_some_and(|rest| rest.is_empty())
    }

    /// What is left of the tensor elements `free` once `form` has claimed its own, or `None` unless
    /// all of those were free.
    pub(crate) fn claim(&self, free: &Patterns, form: &Form) -> Option<Patterns> {
        let count =
            |patterns: &Patterns| patterns.iter().map(|pattern| pattern.elements()).sum::<usize>();
        let expected = count(free).checked_sub(self[form.site.mapping].elements())?;
        let rest = form
            .patterns
            .iter()
            .try_fold(free.clone(), |rest, &pattern| subtract(&rest, &self[pattern]))?;
        (count(&rest) == expected).then_some(rest)
    }

    /// The layout for a tensor of shape `input` that is broadcast to `output`, which lies as
    /// `form`: on the tiles of the first repeat. There is one only if those are whole axes.
    pub(crate) fn project(
        &mut self,
        form: &Form,
        input: &[usize],
        output: &[usize],
    ) -> Option<Form> {
        let part = self.unwind(&RegionMap::Broadcast, form, input, output, 0)?;
        let &[pattern] = part.patterns.as_slice() else { return None };
        let elements = self[pattern].elements();
        if self[pattern].variable_bounds() != (0, elements as i64 - 1) {
            return None;
        }
        let mapping = self.mapping(self[form.site.mapping].trailing(elements)?);
        Some(Form { site: Site { mapping, ..form.site }, ..part })
    }

    /// The view as a form, if it lies in one variable.
    pub(crate) fn form_of(&self, view: &View) -> Option<Form> {
        let variable = view.pieces.first()?.variable;
        let patterns = view.pieces.iter().map(|piece| piece.pattern).collect();
        view.pieces
            .iter()
            .all(|piece| piece.variable == variable)
            .then(|| Form { site: self[variable].site, patterns })
    }

    /// The distinct elements of `view` that do not lie as `form` wants, on `tiles` tiles.
    pub(crate) fn misplaced_from_form(&self, view: &View, form: &Form, tiles: u32) -> usize {
        let is_plain = form.patterns.iter().all(|&pattern| self[pattern].is_identity());
        self.count_unless(view, |piece| {
            let (site, pattern) = (self[piece.variable].site, &self[piece.pattern]);
            if site == form.site {
                return form.patterns.contains(&piece.pattern)
                    || (is_plain && pattern.is_identity());
            }
            // A row of the wanted variable, repeated for every row, serves its first readers.
            let repeats_row =
                pattern.is_identity() && pattern.elements() == self[form.site.mapping].elements();
            is_plain && repeats_row && self.is_row_of(site, form.site, tiles)
        })
    }

    /// The distinct elements of `view` that do not lie with the same elements of `wanted`.
    pub(crate) fn misplaced_from_view(&self, view: &View, wanted: &View) -> usize {
        let place = |piece: &Piece| (self[piece.variable].site, piece.pattern);
        self.count_unless(view, |piece| {
            wanted.pieces.iter().any(|other| place(other) == place(&piece))
        })
    }

    /// Whether `row` is the trailing axes of `whole`, on the tiles of one of its rows of blocks.
    pub(crate) fn is_row_of(&self, row: Site, whole: Site, tiles: u32) -> bool {
        let distance = (row.first_tile + tiles - whole.first_tile) % tiles;
        self[whole.mapping].axes.ends_with(&self[row.mapping].axes)
            && distance < self.tiles(whole.mapping)
            && distance.is_multiple_of(self.tiles(row.mapping))
    }

    fn count_unless(&self, view: &View, in_place: impl Fn(Piece) -> bool) -> usize {
        let moved = View {
            pieces: view.pieces.iter().copied().filter(|&piece| !in_place(piece)).collect(),
        };
        self.stored_elements(&moved)
    }

    /// The pieces, less those that name the same elements as an earlier one, in the same order.
    pub(super) fn distinct<'a>(&'a self, view: &'a View) -> impl Iterator<Item = Piece> + 'a {
        let is_first = |at: &usize| self.first_alike(view, *at) == *at;
        (0..view.pieces.len()).filter(is_first).map(|at| view.pieces[at])
    }

    /// The first piece that names the same elements as piece `at`, in the same order.
    pub(super) fn first_alike(&self, view: &View, at: usize) -> usize {
        let piece = view.pieces[at];
        let listed = |piece: &Piece| self[piece.pattern].listed_at(0);
        let alike = |other: &Piece| {
            other.variable == piece.variable
                && self[other.pattern].variable == self[piece.pattern].variable
                && listed(other) == listed(&piece)
        };
        view.pieces[..at].iter().position(alike).unwrap_or(at)
    }
}

fn subtract(from: &Patterns, taken: &Pattern) -> Option<Patterns> {
    let mut rest = SmallVec::new();
    for pattern in from {
        rest.extend(pattern.without(taken)?);
    }
    (rest.len() <= MAX_PIECES).then_some(rest)
}
