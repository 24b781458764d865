//! Agreeing on devices that reach each other.
//!
//! No library says whether two devices do, so the ranks make a list of *plans*, each of which gives
//! every rank one device, and try them in turn.

use std::{cmp::Reverse, collections::HashMap, rc::Rc, sync::Arc, time::Duration};

use crate::{
    backend::Startup,
    census::Census,
    error::{Error, Result},
};

/// A device that this rank could use.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Candidate {
    /// Only devices of one kind can talk, such as those of one provider.
    pub kind: String,
    /// Devices on one network should reach each other. Those on two do if there is a router.
    pub network: String,
    /// In any unit.
    pub speed: u32,
    /// The NUMA distance from this rank.
    pub distance: u32,
}

impl Candidate {
    fn encode(&self) -> String {
        format!("{}\t{}\t{}\t{}\n", self.kind, self.network, self.speed, self.distance)
    }

    fn decode(line: &str) -> Option<Self> {
        let mut fields = line.split('\t');
        Some(Self {
            kind: fields.next()?.into(),
            network: fields.next()?.into(),
            speed: fields.next()?.parse().ok()?,
            distance: fields.next()?.parse().ok()?,
        })
    }
}

/// Gives this rank's device in each plan, as an index into `mine`. Kinds keep rank 0's order.
/// Collective: every rank gets as many, and at least one, or else an error.
pub fn negotiate(
    startup: &Startup,
    mine: Result<Vec<Candidate>>,
) -> Result<impl Iterator<Item = usize>> {
    let text = mine.map(|mine| mine.iter().map(Candidate::encode).collect::<String>().into_bytes());
    let (census, mut lists) = (Census::take(startup, text)?, Vec::new());
    for (rank, bytes) in census.values() {
        let malformed = || Error::Protocol(format!("rank {rank} sent a malformed list of devices"));
        let list: Option<List> =
            String::from_utf8_lossy(bytes).lines().map(Candidate::decode).collect();
        lists.push((rank, list.ok_or_else(malformed)?));
    }
    let names = |(rank, list): &(usize, List)| (*rank, kinds(list).join(", "));
    let (_, first) = names(&lists[0]);
    let differing = lists.iter().map(names).find(|(_, theirs)| *theirs != first);
    let (other, theirs) = differing.unwrap_or((0, first.clone()));
    let all = census.choices().map(|choice| lists[choice].1.clone()).collect();
    let rank = startup.rank;
    let mut mine = plans(all, startup.nodes.clone()).map(move |plan| plan[rank]).peekable();
    match mine.peek() {
        Some(_) => Ok(mine),
        None => {
            Err(Error::Unavailable(format!("rank 0 has {first} but rank {other} has {theirs}")))
        }
    }
}

/// How long a trial may wait for a peer. The ranks that have passed it wait for `TRANSPORT_TIMEOUT`
/// in the vote, so it must give up before they do.
pub fn probe_timeout(timeout: Option<Duration>) -> Duration {
    timeout.map_or(Duration::from_secs(30), |limit| limit / 2)
}

/// One rank's devices.
type List = Rc<[Candidate]>;

/// Which of a rank's devices of one kind a plan may use.
enum Rule {
    /// Those on a network, which needs no router if all ranks are on it.
    Network(String),
    /// Any, unless an earlier rule has given a plan.
    Routed,
    /// The one at a position. For rails that do not meet, and whose networks differ between nodes
    /// or are all named alike.
    Rail(usize),
}

/// The rules for the devices of one kind that rank 0 has, best first.
fn rules(mut devices: Vec<&Candidate>) -> Vec<Rule> {
    devices.sort_by_key(|device| Reverse(device.speed));
    let network = |device: &&Candidate| Rule::Network(device.network.clone());
    // A slow network that all share is there for management.
    let (fast, slow) = devices.split_at(devices.partition_point(|d| d.speed == devices[0].speed));
    let shared = fast.iter().map(network).chain([Rule::Routed]).chain(slow.iter().map(network));
    shared.chain((0..devices.len()).map(Rule::Rail)).collect()
}

fn kinds(devices: &[Candidate]) -> Vec<&str> {
    let mut kinds = Vec::new();
    for device in devices {
        if !kinds.contains(&&*device.kind) {
            kinds.push(&*device.kind);
        }
    }
    kinds
}

/// A plan is each rank's index into its own devices. Each takes a pass over all ranks, so it is
/// worked out only when the one before has failed.
fn plans(all: Vec<List>, nodes: Arc<[usize]>) -> impl Iterator<Item = Vec<usize>> {
    let mut steps = Vec::new();
    for kind in kinds(&all[0]) {
        let rules = rules(all[0].iter().filter(|device| device.kind == kind).collect());
        steps.extend(rules.into_iter().map(|rule| (kind.to_owned(), rule)));
    }
    let (mut given, mut last_kind) = (Vec::new(), None);
    steps.into_iter().filter_map(move |(kind, rule)| {
        if matches!(rule, Rule::Routed) && last_kind.as_ref() == Some(&kind) {
            return None;
        }
        let plan = assign(&all, &nodes, &kind, &rule).filter(|plan| !given.contains(plan))?;
        last_kind = Some(kind);
        given.push(plan.clone());
        Some(plan)
    })
}

/// Gives each rank the fastest and nearest device that `rule` allows, and among equals the one that
/// its node has used least.
fn assign(all: &[List], nodes: &[usize], kind: &str, rule: &Rule) -> Option<Vec<usize>> {
    let mut users = HashMap::<(usize, usize), usize>::new();
    let choose = |(devices, &node): (&List, &usize)| {
        let alike = devices.iter().enumerate().filter(|(_, device)| device.kind == kind);
        let usable = alike.enumerate().filter(|&(position, (_, device))| match rule {
            Rule::Network(network) => device.network == *network,
            Rule::Routed => true,
            Rule::Rail(rail) => position == *rail,
        });
        let (position, (index, _)) = usable.min_by_key(|&(position, (_, device))| {
            (Reverse(device.speed), device.distance, users.get(&(node, position)).copied())
        })?;
        *users.entry((node, position)).or_default() += 1;
        Some(index)
    };
    all.iter().zip(nodes).map(choose).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each rank is its node, and its devices as `network[/distance[/speed]]`.
    fn plans_of(ranks: &[(usize, &str)]) -> Vec<Vec<usize>> {
        let device = |text: &str| {
            let mut fields = text.split('/');
            let network = fields.next().unwrap().into();
            let [distance, speed] =
                [(); 2].map(|()| fields.next().map_or(10, |n| n.parse().unwrap()));
            Candidate { kind: "verbs".into(), network, speed, distance }
        };
        let all: Vec<_> =
            ranks.iter().map(|(_, text)| text.split(' ').map(device).collect()).collect();
        plans(all, ranks.iter().map(|&(node, _)| node).collect()).collect()
    }

    #[test]
    fn ranks_stay_on_one_subnet_wherever_their_devices_for_it_are() {
        let plans = plans_of(&[(0, "a b"), (0, "a b"), (1, "b a"), (1, "b a")]);
        assert_eq!(plans[..2], [[0, 0, 1, 1], [1, 1, 0, 0]]);
    }

    #[test]
    fn a_node_s_ranks_share_out_the_nearest_devices_of_a_network() {
        let (left, right) = ("a/10 a/10 a/32 a/32", "a/32 a/32 a/10 a/10");
        let plans = plans_of(&[(0, left), (0, right), (0, left), (0, right), (1, right)]);
        assert_eq!(plans[0], [0, 2, 1, 3, 2]);
    }

    #[test]
    fn rails_that_are_named_alike_are_then_tried_one_at_a_time() {
        assert_eq!(plans_of(&[(0, "a a"), (0, "a a")]), [[0, 1], [0, 0], [1, 1]]);
        assert_eq!(plans_of(&[(0, "a"), (1, "a")]), [[0, 0]]);
    }

    #[test]
    fn routed_rails_come_before_a_slow_network_that_all_share() {
        let (one, two) = ("m/10/1 a b", "m/10/1 c d");
        let plans = plans_of(&[(0, one), (0, one), (1, two), (1, two)]);
        assert_eq!(plans, [[1, 2, 1, 2], [0; 4], [1; 4], [2; 4]]);
    }

    #[test]
    fn a_kind_that_some_rank_lacks_is_no_plan() {
        let of = |kind: &str| Candidate { kind: kind.into(), ..Candidate::default() };
        let all = vec![[of("verbs"), of("tcp")].into(), [of("tcp")].into()];
        assert_eq!(Vec::from_iter(plans(all, [0, 1].into())), [[1, 0]]);
    }
}
