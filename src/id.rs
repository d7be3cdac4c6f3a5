//! Typed 32-bit ids. One table owns each kind; what a pass learns goes in a side table.

/// Declares an id type that prints as `prefix` and its number. It is stored plus one, so that an
/// optional id takes no more room.
macro_rules! id {
    ($(#[$doc:meta])* $vis:vis $name:ident, $prefix:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $vis struct $name(std::num::NonZeroU32);

        impl cranelift_entity::EntityRef for $name {
            #[inline]
            fn new(index: usize) -> Self {
                let stored = u32::try_from(index + 1).ok().and_then(std::num::NonZeroU32::new);
                Self(stored.expect("the graph limits keep ids within 32 bits"))
            }

            #[inline]
            fn index(self) -> usize {
                self.0.get() as usize - 1
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, concat!($prefix, "{}"), self.0.get() - 1)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }
    };
}
pub(crate) use id;

/// Stores each distinct value once, under an id of type `K`.
#[derive(Clone, Debug)]
pub(crate) struct Interner<K, V> {
    values: indexmap::IndexSet<V, rustc_hash::FxBuildHasher>,
    key: std::marker::PhantomData<K>,
}

impl<K, V> Default for Interner<K, V> {
    fn default() -> Self {
        Self { values: Default::default(), key: std::marker::PhantomData }
    }
}

impl<K: cranelift_entity::EntityRef, V: std::hash::Hash + Eq> Interner<K, V> {
    pub(crate) fn intern(&mut self, value: V) -> K {
        K::new(self.values.insert_full(value).0)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        self.values.iter()
    }
}

impl<K: cranelift_entity::EntityRef, V> std::ops::Index<K> for Interner<K, V> {
    type Output = V;

    fn index(&self, key: K) -> &V {
        &self.values[key.index()]
    }
}
