//! The calls that have no reply yet, and the replies that their task has yet to read.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use tonnage_model::Name;
use tonnage_state::Key;

use super::schedule::Task;
use crate::api::{ApiError, Guard, Kind};
use crate::call::{Call, CallId, Reply};

/// A task's side of a call. Dropping it discards the reply.
pub struct Pending<T> {
    pub(super) id: CallId,
    _interest: Arc<()>,
    reply: PhantomData<fn() -> T>,
}

pub struct OpenCall {
    pub task: Task,
    pub guard: Guard,
    pub is_sent: bool,
    /// Set for calls to the API server.
    pub api: Option<ApiCall>,
    interest: Weak<()>,
}

pub struct ApiCall {
    pub kind: Kind,
    pub key: Key,
    pub is_deletion: bool,

    /// For a read that follows a conflict: the write, which gets its error once this has shown the newer version.
    pub after_conflict: Option<(CallId, Box<OpenCall>, ApiError)>,
    /// Of the object as it was known when the call was sent.
    pub uid: Option<Name>,
}

#[derive(Default)]
pub struct OpenCalls {
    last_id: u64,
    pub open: FxHashMap<CallId, OpenCall>,
    replies: FxHashMap<CallId, (Weak<()>, Box<dyn Any + Send>)>,
}

impl OpenCalls {
    pub fn add<T: Send + 'static>(&mut self, task: Task, guard: Guard, api: Option<ApiCall>) -> (Call<T>, Pending<T>) {
        self.last_id += 1;
        let (id, interest) = (CallId(self.last_id), Arc::new(()));
        self.open.insert(id, OpenCall { task, guard, is_sent: false, api, interest: Arc::downgrade(&interest) });
        (Call::new(id), Pending { id, _interest: interest, reply: PhantomData })
    }

    /// Returns false if nothing waits for it.
    pub fn deliver(&mut self, call: &OpenCall, reply: Reply) -> bool {
        if self.replies.len() == self.replies.capacity() {
            self.replies.retain(|_, (interest, _)| interest.strong_count() > 0);
        }
        let is_awaited = call.interest.strong_count() > 0;
        if is_awaited {
            self.replies.insert(reply.id, (call.interest.clone(), reply.value));
        }
        is_awaited
    }

    pub fn take<T: 'static>(&mut self, pending: &Pending<T>) -> Option<T> {
        let (_, value) = self.replies.remove(&pending.id)?;
        Some(*value.downcast().expect("a call and its reply have one type"))
    }
}
