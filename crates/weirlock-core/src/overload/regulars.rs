//! The clients that were served before an overload began.
//!
//! A flood from thousands of new addresses has no heavy client to shed. But those who were there
//! before it are served first, for as long as they keep to about their earlier pace.

const PLACES: usize = 1 << 15;
const HALF_LIFE: f64 = 2.0;
/// A regular may send this many times what it did before, and `SLACK` more requests.
const GROWTH: f32 = 3.0;
const SLACK: f32 = 8.0;
/// A flood's very first requests are served in time too, and must earn their senders no slack.
const MIN_AGE: f64 = 1.0;

/// A client's place depends on its id, and the latest client to need a place gets it.
#[derive(Debug, Default)]
pub(super) struct Regulars {
    places: Vec<Regular>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Regular {
    id: u64,
    first_served_at: f64,
    /// Its recent requests, as they were at the time `at`.
    count: f32,
    at: f64,
    /// What `count` was when it was last served without a queue.
    usual_count: f32,
}

impl Regular {
    fn count_request(&mut self, now: f64) {
        self.count = self.count * ((self.at - now) / HALF_LIFE).exp2() as f32 + 1.0;
        self.at = now;
    }
}

impl Regulars {
    /// Records a request that was served without a queue.
    pub(super) fn served(&mut self, id: u64, now: f64) {
        self.places.resize(PLACES, Regular::default());
        let place = &mut self.places[id as usize % PLACES];
        if place.id != id {
            *place = Regular { id, first_served_at: now, ..Regular::default() };
        }
        place.count_request(now);
        place.usual_count = place.count;
    }

    /// Counts a request during an overload. Returns whether it is from a regular at its usual pace.
    pub(super) fn asks(&mut self, id: u64, now: f64) -> bool {
        match self.places.get_mut(id as usize % PLACES) {
            Some(regular) if regular.id == id => {
                regular.count_request(now);
                now - regular.first_served_at >= MIN_AGE
                    && regular.count <= GROWTH * regular.usual_count + SLACK
            }
            _ => false,
        }
    }
}
