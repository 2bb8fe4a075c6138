//! The loops that wait for a visit: for the store, and for its turn under `max_wait`. Each returns the
//! first step that it can't do, which is the door's.

use std::time::Duration;

use weirlock_core::Request;

use super::{Input, Next, Visit};

/// Does the step `next` and each later one, and passes their results to `advance`. A sleep needs
/// Tokio's timer.
pub(crate) async fn drive(mut next: Next, mut advance: impl FnMut(Input) -> Next) -> Next {
    loop {
        next = advance(match next {
            Next::AskStore(pending) => Input::Answer(pending.answer().await),
            Next::Sleep(delay) => {
                tokio::time::sleep(delay).await;
                Input::Slept
            }
            next => return next,
        });
    }
}

impl Visit {
    /// Advances for as long as that takes only waiting. It blocks this thread for the store, and
    /// calls `sleep` for the request's turn.
    pub fn advance_blocking(
        &mut self,
        input: Input,
        request: &impl Request,
        sleep: impl Fn(Duration),
    ) -> Next {
        let next = self.advance(input, request);
        self.drive_blocking(next, request, sleep)
    }

    /// The same, from the step `next` on.
    pub(crate) fn drive_blocking(
        &mut self,
        mut next: Next,
        request: &impl Request,
        sleep: impl Fn(Duration),
    ) -> Next {
        loop {
            let input = match next {
                Next::AskStore(pending) => Input::Answer(pending.wait()),
                Next::Sleep(delay) => {
                    sleep(delay);
                    Input::Slept
                }
                next => return next,
            };
            next = self.advance(input, request);
        }
    }
}
