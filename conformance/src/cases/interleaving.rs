//! A seeded random program in which each rank starts and awaits its calls in an order of its own.
//!
//! All ranks draw the same calls for a step: one on each of several overlapping teams, receives
//! with and without a source, and requests on one exchange that are answered on another.

use std::collections::BTreeMap;

use fastrand::Rng;
use transport::{
    Message, Region, Request, Result, Sum, Team,
    aggregate::{Exchange, Round},
};

use super::{
    soak::seed,
    teams::overlapping_teams,
    waiting::{PAST_THE_BUFFERS, small},
};
use crate::{
    sample::{mix, pattern},
    trial::{Trial, own},
};

cases! {
    "random/interleaved" => |t| interleaved(t, if t.is_crowd() { 2 } else { t.scaled(8, 4) }),
}

/// Others are dropped, between steps.
const MAX_TEAMS: usize = 4;

pub(super) fn interleaved(t: &Trial<'_>, steps: usize) -> Result<()> {
    let mut program = Program::new(t)?;
    (0..steps).try_for_each(|number| program.step(number))
}

struct Program<'a> {
    t: &'a Trial<'a>,
    /// The same on every rank, and different on each.
    common: Rng,
    private: Rng,
    /// For each of some splits, the team that this rank is in.
    teams: Vec<Team>,
    asks: Exchange<u32>,
    replies: Exchange<u64>,
}

#[derive(Clone, Copy)]
enum Call {
    Split { colours: u64, seed: usize },
    Allocate,
    Attach,
    Reclaim,
    Count,
}

enum Start {
    Call(usize, Call),
    Post,
    Send,
    Push,
}

enum Outcome {
    Team(Team),
    Region(Region<usize>),
    Count(usize),
    Nothing,
}

enum Wait<'a> {
    Call(usize, Request<Outcome>),
    Receive(usize, Request<Message>),
    Send(Request<()>),
    Finish(Round<'a, u32>),
}

impl Call {
    fn draw(random: &mut Rng) -> Self {
        match random.u8(..8) {
            0..3 => Self::Split { colours: random.u64(1..=3), seed: random.u32(..) as usize },
            3..5 => Self::Allocate,
            5 => Self::Attach,
            6 => Self::Reclaim,
            _ => Self::Count,
        }
    }

    fn start(self, team: &Team) -> Request<Outcome> {
        match self {
            Self::Split { colours, seed } => {
                let key = mix(&[seed, team.rank()]);
                team.split_async(key % colours, key as i64).map(Outcome::Team)
            }
            Self::Allocate => team.region_async(1).map(Outcome::Region),
            Self::Attach => team.attach_async(vec![0]).map(Outcome::Region),
            Self::Reclaim => team.reclaim_async().map(|()| Outcome::Nothing),
            Self::Count => team.allreduce_one_async(1, Sum).map(Outcome::Count),
        }
    }
}

/// The messages of one step. Each rank sends `each` to its two neighbours, so no receive starves.
#[derive(Clone, Copy)]
struct Messages {
    seed: usize,
    each: usize,
    /// Whether the first exceeds all of a backend's queues.
    floods: bool,
}

impl Messages {
    /// A few exceed a backend's longest message.
    fn bytes(self, source: usize, number: usize) -> Vec<u8> {
        let len = match mix(&[self.seed, number]) % 48 {
            _ if self.floods && number == 0 => 1_200_000,
            0..6 => 70_000,
            short => short as usize - 6,
        };
        pattern(&[self.seed, source, number], len)
    }

    /// `received` is in the order of posting, so each source's messages must be in theirs.
    fn check(self, t: &Trial<'_>, received: impl Iterator<Item = Message>) {
        let mut next = vec![0; t.size()];
        for Message { source, bytes, .. } in received {
            let what = format!("message {} of rank {source}", next[source]);
            t.same(what, &bytes, &self.bytes(source, next[source]));
            next[source] += 1;
        }
    }
}

impl<'a> Program<'a> {
    fn new(t: &'a Trial<'a>) -> Result<Self> {
        let seed = seed(t)?;
        Ok(Self {
            t,
            common: Rng::with_seed(seed),
            private: Rng::with_seed(mix(&[seed as usize, t.rank()])),
            teams: [vec![Team::clone(t)], overlapping_teams(t)?].concat(),
            asks: Exchange::with_options(t, small())?,
            replies: Exchange::with_options(t, small().hops(1 + seed as usize % 3))?,
        })
    }

    fn step(&mut self, number: usize) -> Result<()> {
        let Self { t, common, private, teams, asks, replies } = self;
        let mut neighbours = vec![t.left(), t.right()];
        neighbours.dedup();
        let messages = Messages {
            seed: common.u32(..) as usize,
            each: common.usize(1..6),
            floods: number % 8 == 1,
        };
        let items = [0, 5, PAST_THE_BUFFERS as u32][private.usize(..3)];

        let mut starts = vec![Start::Post, Start::Send, Start::Push];
        starts.extend((0..teams.len()).map(|team| Start::Call(team, Call::draw(common))));
        private.shuffle(&mut starts);

        let mut sum = 0;
        let back = replies.round(|_, values, _| {
            sum += values.iter().sum::<u64>();
            Ok(())
        });
        let mut reply = back.pusher();
        let forth = asks.round(|source, keys, _| {
            keys.iter().try_for_each(|&key| reply.push(source, 2 * u64::from(key) + 1))
        });
        let mut waits = Vec::new();
        for start in starts {
            match start {
                Start::Call(team, call) => waits.push(Wait::Call(team, call.start(&teams[team]))),
                Start::Post => waits.extend((0..messages.each).map(|place| {
                    let from = neighbours.get(private.usize(..=neighbours.len())).copied();
                    Wait::Receive(place, t.receive_async(from, 0))
                })),
                Start::Send => {
                    for bytes in (0..messages.each).map(|number| messages.bytes(t.rank(), number)) {
                        let sends = neighbours.iter().map(|&to| t.send_async(to, 0, &bytes));
                        waits.extend(sends.map(Wait::Send));
                    }
                }
                Start::Push => {
                    let (mut ask, to) = (forth.pusher(), private.usize(..t.size()));
                    (0..items).try_for_each(|key| ask.push(to, key))?;
                }
            }
        }
        waits.push(Wait::Finish(forth));
        private.shuffle(&mut waits);

        let (mut received, mut outcomes) = (BTreeMap::new(), BTreeMap::new());
        for wait in waits {
            match wait {
                Wait::Call(team, request) => drop(outcomes.insert(team, request.wait()?)),
                Wait::Receive(place, request) => drop(received.insert(place, request.wait()?)),
                Wait::Send(request) => request.wait()?,
                Wait::Finish(round) => round.finish()?,
            }
        }
        for place in messages.each..messages.each * neighbours.len() {
            received.insert(place, t.receive(None, 0)?);
        }
        messages.check(t, received.into_values());
        drop(reply);
        back.finish()?;
        t.equal("the sum of the replies", sum, u64::from(items).pow(2));
        self.use_up(outcomes)
    }

    /// Checks what the calls have made, and drops some teams with their regions.
    fn use_up(&mut self, outcomes: BTreeMap<usize, Outcome>) -> Result<()> {
        let t = self.t;
        for (number, outcome) in outcomes {
            let team = &self.teams[number];
            match outcome {
                Outcome::Team(made) => self.teams.push(made),
                Outcome::Region(region) => {
                    let right = (team.rank() + 1) % team.size();
                    region.put_one(right, 0, team.world_rank(right)? + 1)?;
                    team.barrier()?;
                    t.same("a new region", &own(&region)?, &[t.rank() + 1]);
                }
                Outcome::Count(count) => t.equal("a team's count", count, team.size()),
                Outcome::Nothing => {}
            }
        }
        while self.teams.len() > MAX_TEAMS {
            self.teams.swap_remove(self.common.usize(1..self.teams.len()));
        }
        t.watchdog.feed();
        Ok(())
    }
}
