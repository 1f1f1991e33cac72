//! Makes one call for what many callers ask at about the same time.

use std::collections::HashMap;
use std::time::Duration;

use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Api;
use super::action::Action;
use super::error::{ApiError, ErrorKind};

const WINDOW: Duration = Duration::from_millis(200);

/// `None` for a key of which the reply says nothing.
pub type Answer<T> = Result<Option<T>, ApiError>;

pub struct Batcher<T> {
    action: Action,
    /// The label of the metrics.
    name: &'static str,
    most: usize,
    waiting: Mutex<Vec<(String, oneshot::Sender<Answer<T>>)>>,
    turn: tokio::sync::Mutex<()>,
}

impl<T: Clone> Batcher<T> {
    pub fn new(action: Action, name: &'static str, most: usize) -> Self {
        Self { action, name, most, waiting: Mutex::default(), turn: tokio::sync::Mutex::default() }
    }

    /// Whichever caller has the turn runs `call` for all who wait.
    pub async fn ask<F>(&self, api: &Api, key: &str, call: impl Fn(Vec<String>) -> F) -> Answer<T>
    where
        F: Future<Output = Result<HashMap<String, Result<T, ApiError>>, ApiError>>,
    {
        let (sender, mut receiver) = oneshot::channel();
        self.waiting.lock().push((key.into(), sender));
        let _turn = self.turn.lock().await;
        loop {
            match receiver.try_recv() {
                Ok(answer) => return answer,
                Err(oneshot::error::TryRecvError::Empty) => {}
                Err(_) => return Err(ApiError::new(self.action, ErrorKind::Unknown, "its batch was given up")),
            }
            api.clock.sleep(WINDOW).await;
            tokio::task::yield_now().await;
            let batch = {
                let mut waiting = self.waiting.lock();
                let count = waiting.len().min(self.most);
                waiting.drain(..count).collect_vec()
            };
            api.metrics.note_batch(self.name, batch.len(), WINDOW);
            let answers = call(batch.iter().map(|(key, _)| key.clone()).unique().collect()).await;
            for (key, sender) in batch {
                let answer = answers.as_ref().map_err(Clone::clone).and_then(|all| all.get(&key).cloned().transpose());
                // Its caller may have stopped waiting.
                let _ = sender.send(answer);
            }
        }
    }
}
