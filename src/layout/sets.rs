//! Patterns as sets of tensor elements: what a claim leaves, and storing the rest densely.

use smallvec::smallvec;

use super::pattern::{Dim, MAX_PIECES, Pattern, Patterns, clip, separate};

impl Pattern {
    /// The tensor elements of `self` that `other` does not name, as identity patterns.
    pub(crate) fn without(&self, other: &Self) -> Option<Patterns> {
        // While cutting, the variable side remembers each element's index, and the tensor side
        // holds what is left of it after each of `other`'s dims has taken its share.
        let mut inside: Patterns = smallvec![self.tensor_side()];
        let mut outside = Patterns::new();
        let mut start = other.tensor;
        for level in 0..=other.dims.len() {
            let span = 1 + other.dims[level..]
                .iter()
                .map(|dim| (dim.extent - 1) * dim.tensor)
                .sum::<i64>();
            if level > 0 {
                let row = other.dims[level - 1].tensor;
                if span > row {
                    return None;
                }
                inside = separate(inside, row)?;
                for piece in &mut inside {
                    piece.tensor %= row;
                    piece
                        .dims
                        .iter_mut()
                        .filter(|dim| dim.tensor % row == 0)
                        .for_each(|dim| dim.tensor = 0);
                }
            }
            let far = 1 << 60;
            outside.extend(clip(inside.clone(), 1..far, &(0..start))?);
            outside.extend(clip(inside.clone(), 1..far, &(start + span..far))?);
            inside = clip(inside, 1..far, &(start..start + span))?;
            inside.iter_mut().for_each(|piece| piece.tensor -= start);
            start = 0;
        }
        (outside.len() <= MAX_PIECES).then(|| outside.iter().map(Self::variable_side).collect())
    }

    /// The same tensor elements, with the distinct ones stored densely from `start`.
    pub(crate) fn stored_at(&self, start: usize) -> Self {
        let mut stored = Self { variable: start as i64, ..self.clone() };
        let mut stride = 1;
        for dim in stored.dims.iter_mut().rev().filter(|dim| dim.variable != 0) {
            dim.variable = stride;
            stride *= dim.extent;
        }
        stored.normalised()
    }

    /// The same variable elements, each once, as consecutive tensor elements from `start`.
    pub(crate) fn listed_at(&self, start: usize) -> Self {
        let mut listed = Self { tensor: start as i64, ..self.clone() };
        listed.dims.retain(|dim| dim.variable != 0);
        let mut stride = 1;
        for dim in listed.dims.iter_mut().rev() {
            dim.tensor = stride;
            stride *= dim.extent;
        }
        listed.normalised()
    }

    fn tensor_side(&self) -> Self {
        let dims = self.dims.iter().map(|dim| Dim { variable: dim.tensor, ..*dim }).collect();
        Self { tensor: self.tensor, variable: self.tensor, dims }
    }

    /// The variable elements that it names, as an identity pattern.
    pub(crate) fn variable_side(&self) -> Self {
        let stored = self.dims.iter().filter(|dim| dim.variable != 0);
        let dims = stored.map(|dim| Dim { tensor: dim.variable, ..*dim }).collect();
        Self { tensor: self.variable, variable: self.variable, dims }.normalised()
    }
}
