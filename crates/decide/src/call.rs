//! Pairs an action with the reply that comes later.

use std::any::Any;
use std::marker::PhantomData;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub(crate) u64);

/// Part of an action that must get exactly one reply, of type `T`.
pub struct Call<T> {
    id: CallId,
    reply: PhantomData<fn(T)>,
}

pub struct Reply {
    pub(crate) id: CallId,
    pub(crate) value: Box<dyn Any + Send>,
}

impl<T: Send + 'static> Call<T> {
    pub(crate) fn new(id: CallId) -> Self {
        Self { id, reply: PhantomData }
    }

    pub fn id(&self) -> CallId {
        self.id
    }

    pub fn reply(self, value: T) -> Reply {
        Reply { id: self.id, value: Box::new(value) }
    }
}
