//! Owns the tasks that carry out actions.

use std::task::Poll;

use futures::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::task::JoinSet;

#[derive(Default)]
pub struct Tasks {
    running: Mutex<JoinSet<()>>,
    /// An empty set wakes nobody when it gains a task.
    waker: AtomicWaker,
}

impl Tasks {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.running.lock().spawn(task);
        self.waker.wake();
    }

    /// Waits for one to panic. It may have left the state half changed, so the process must end rather than repeat it.
    pub async fn failure(&self) -> tokio::task::JoinError {
        std::future::poll_fn(|context| {
            self.waker.register(context.waker());
            loop {
                match self.running.lock().poll_join_next(context) {
                    Poll::Ready(Some(Ok(()))) => {}
                    Poll::Ready(Some(Err(error))) => return Poll::Ready(error),
                    Poll::Ready(None) | Poll::Pending => return Poll::Pending,
                }
            }
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_panic_is_reported_and_an_ordinary_end_is_not() {
        let (tasks, hour) = (Tasks::default(), Duration::from_secs(3600));
        tasks.spawn(async {});
        assert!(tokio::time::timeout(hour, tasks.failure()).await.is_err());
        assert!(tasks.running.lock().is_empty());

        let later = async {
            tokio::time::sleep(hour / 2).await;
            tasks.spawn(async { panic!("out of bounds") });
        };
        let (failure, ()) = tokio::join!(tokio::time::timeout(hour, tasks.failure()), later);
        assert!(failure.is_ok_and(|error| error.to_string().contains("out of bounds")));
    }
}
