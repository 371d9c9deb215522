//! Typed indexes, so that a call's row cannot be taken for a kernel's, and "none" is an `Option`.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Index, IndexMut};

use rayon::prelude::*;

pub(crate) trait Id: Copy + Ord + std::hash::Hash + Send + Sync + 'static {
    /// From a public column of the trace, in which [`unstall_ingest::NONE`] is none.
    fn from_column(index: u32) -> Option<Self>;

    fn index(self) -> usize;

    fn new(index: usize) -> Self {
        Self::known(index as u32)
    }

    /// From a public column that always holds an index.
    fn known(index: u32) -> Self {
        Self::from_column(index).expect("this column always holds an index")
    }
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)+) => {$(
        $(#[$doc])*
        // It holds the index plus one, so that an `Option` of it takes no more room.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $name(std::num::NonZeroU32);

        impl $crate::base::Id for $name {
            #[inline]
            fn from_column(index: u32) -> Option<Self> {
                std::num::NonZeroU32::new(index.wrapping_add(1)).map(Self)
            }

            #[inline]
            fn index(self) -> usize {
                self.0.get() as usize - 1
            }
        }
    )+};
}

pub(crate) use ids as declare_ids;

ids! {
    /// Calls are numbered by their start.
    CallId,
    /// A piece of GPU work. These too are numbered by their start.
    OpId,
    WaitId,
    SiteId,
    StreamId,
    ThreadId,
    ProcessId,
    ContextId,
    DeviceId,
    ShapeId,
    StackId,
    CallNameId,
    RangeNameId,
    TargetId,
    BookkeepingId,
    ExchangeId,
    PauseId,
    ActivityId,
    StageId,
}

/// Consecutive ids.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ids<I> {
    start: usize,
    end: usize,
    of: PhantomData<I>,
}

impl<I: Id> Ids<I> {
    pub(crate) fn new(indexes: std::ops::Range<usize>) -> Self {
        Self { start: indexes.start, end: indexes.end.max(indexes.start), of: PhantomData }
    }

    pub(crate) fn indexes(self) -> std::ops::Range<usize> {
        self.start..self.end
    }

    pub(crate) fn iter(self) -> impl DoubleEndedIterator<Item = I> + ExactSizeIterator + Clone {
        self.indexes().map(I::new)
    }

    /// On all cores, if there are enough to be worth it.
    pub(crate) fn par_iter(self) -> impl IndexedParallelIterator<Item = I> {
        self.indexes().into_par_iter().with_min_len(1 << 12).map(I::new)
    }

    pub(crate) fn len(self) -> usize {
        self.end - self.start
    }

    pub(crate) fn contains(self, id: I) -> bool {
        self.indexes().contains(&id.index())
    }

    /// How many of them come before `id`, if it is one of them.
    pub(crate) fn offset(self, id: I) -> Option<usize> {
        self.contains(id).then(|| id.index() - self.start)
    }

    /// With the same end, and `first` as the start.
    pub(crate) fn starting_at(self, first: I) -> Self {
        Self::new(first.index()..self.end)
    }

    /// With the same end, and a start that is no later than `first`.
    pub(crate) fn reaching_back_to(self, first: Option<I>) -> Self {
        Self::new(first.map_or(self.start, |first| first.index().min(self.start))..self.end)
    }

    /// The part of a sorted list that lies among them.
    pub(crate) fn within(self, sorted: &[I]) -> &[I] {
        let first_from = |bound: usize| sorted.partition_point(|id| id.index() < bound);
        &sorted[first_from(self.start)..first_from(self.end)]
    }
}

/// A list that only one type of id can index.
#[derive(Clone, Debug)]
pub(crate) struct ById<I, T>(Vec<T>, PhantomData<I>);

impl<I: Id, T> ById<I, T> {
    pub(crate) fn push(&mut self, value: T) -> I {
        self.0.push(value);
        I::new(self.0.len() - 1)
    }

    pub(crate) fn ids(&self) -> Ids<I> {
        Ids::new(0..self.0.len())
    }

    pub(crate) fn entries(&self) -> impl DoubleEndedIterator<Item = (I, &T)> + Clone {
        self.0.iter().enumerate().map(|(index, value)| (I::new(index), value))
    }

    /// A list with the same ids, and `value` for each.
    pub(crate) fn each_with<U: Clone>(&self, value: U) -> ById<I, U> {
        vec![value; self.0.len()].into()
    }

    pub(crate) fn map<U>(&self, convert: impl FnMut(&T) -> U) -> ById<I, U> {
        self.0.iter().map(convert).collect()
    }
}

impl<I, T> Default for ById<I, T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<I, T> From<Vec<T>> for ById<I, T> {
    fn from(values: Vec<T>) -> Self {
        Self(values, PhantomData)
    }
}

impl<I, T> FromIterator<T> for ById<I, T> {
    fn from_iter<V: IntoIterator<Item = T>>(values: V) -> Self {
        Vec::from_iter(values).into()
    }
}

impl<I, T> Deref for ById<I, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<I, T> DerefMut for ById<I, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<I: Id, T> Index<I> for ById<I, T> {
    type Output = T;

    #[inline]
    fn index(&self, id: I) -> &T {
        &self.0[id.index()]
    }
}

impl<I: Id, T> IndexMut<I> for ById<I, T> {
    #[inline]
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.0[id.index()]
    }
}
