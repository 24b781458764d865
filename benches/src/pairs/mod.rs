//! Latency and bandwidth between nodes, and which of them stand out.
//!
//! One rank of each node takes part, or every rank of a single node. In each of a few rounds all
//! are paired off, so the time does not grow with the job.

mod outliers;

use std::time::Duration;

use transport::{Error, Region, Result, Team, World};

use self::outliers::{Link, Verdict};
use crate::{Options, Report, Row, Unit};

const MOST_ROUNDS: usize = 8;

/// The best of this many counts, since noise only ever slows.
const LATENCY_TRIALS: usize = 32;
const BANDWIDTH_TRIALS: usize = 3;

/// A bandwidth trial doubles from this size until it takes this long, so a slow link is soon done.
const FIRST_BYTES: usize = 16 << 10;
const TRIAL: Duration = Duration::from_millis(10);

pub(crate) fn pairs(world: &World, options: &Options, report: Report<'_>) -> Result<()> {
    let bytes = options.bytes.unwrap_or(1 << 20).max(8);
    let members = members(world)?;
    if members.len() < 2 {
        return Err(Error::Invalid("pairs needs at least 2 ranks".into()));
    }
    let (links, verified) = match members.contains(&world.rank()) {
        true => measure_all(&world.subteam(members.iter().copied())?, bytes)?,
        false => (Vec::new(), true),
    };
    let host = members.contains(&world.rank()).then(rustix::system::uname);
    let host = host.as_ref().map_or(&[][..], |host| host.nodename().to_bytes());
    let (hosts, links) = (world.allgatherv(host)?, world.allgatherv(&links)?.concat());
    let host = |member: usize| String::from_utf8_lossy(&hosts[members[member]]).into_owned();
    let name = |member: usize| format!("{} (rank {})", host(member), members[member]);

    let Verdict { typical, nodes, slow_links } = Verdict::of(members.len(), &links);
    let base = Row::new(world, typical.bandwidth, Unit::Gigabytes, verified)?;
    let row = |value| Row { value, ..base.clone() }.with("bytes", bytes);
    let mut outliers = Vec::new();
    for (member, node) in nodes.iter().enumerate() {
        outliers.extend(node.is_slow.then(|| name(member)));
        let row = row(node.best.bandwidth).with("host", host(member)).with("rank", members[member]);
        report(row.with("t_latency", node.best.latency).with("outlier", node.is_slow))?;
    }
    for Link { from, to, speed } in slow_links {
        let link = format!("{} to {}", name(from as usize), name(to as usize));
        report(row(speed.bandwidth).with("link", link.clone()).with("t_latency", speed.latency))?;
        outliers.push(link);
    }
    let summary = row(typical.bandwidth).with("links", links.len());
    report(summary.with("t_latency", typical.latency).with("outliers", outliers))
}

fn members(world: &World) -> Result<Vec<usize>> {
    let mut firsts = Vec::new();
    for rank in 0..world.size() {
        // Nodes are numbered in the order of their first ranks.
        firsts.extend((world.node(rank)? == firsts.len()).then_some(rank));
    }
    Ok(if firsts.len() > 1 { firsts } else { (0..world.size()).collect() })
}

/// The rounds of a tournament among `size` members, or some that are spread over it.
fn rounds(size: usize) -> impl Iterator<Item = usize> {
    let all = size.next_multiple_of(2) - 1;
    let played = all.min(MOST_ROUNDS);
    (0..played).map(move |round| round * all / played)
}

/// Whom `member` meets in `round`, by the circle method. With an odd size, one has nobody.
fn partner(size: usize, round: usize, member: usize) -> Option<usize> {
    let last = size.next_multiple_of(2) - 1;
    let partner = match member {
        _ if member == last => round,
        _ if member == round => last,
        _ => (2 * round + last - member) % last,
    };
    (partner < size).then_some(partner)
}

/// This member's links to its partners, and whether their data has arrived.
fn measure_all(team: &Team, bytes: usize) -> Result<(Vec<Link>, bool)> {
    let (region, me) = (team.region::<u8>(bytes)?, team.rank());
    let (data, mut links, mut verified) = (vec![me as u8 | 1; bytes], Vec::new(), true);
    for round in rounds(team.size()) {
        let partner = partner(team.size(), round, me);
        // One direction at a time, since either may be the slow one.
        for is_upwards in [true, false] {
            if let Some(to) = partner.filter(|&to| (to > me) == is_upwards) {
                let speed = measure(&region, to, &data)?;
                links.push(Link { from: me as u32, to: to as u32, speed });
            }
            team.barrier()?;
        }
        if let Some(from) = partner {
            let mut arrived = vec![0; bytes.min(FIRST_BYTES)];
            region.get(me, 0, &mut arrived)?;
            verified &= arrived.iter().all(|&byte| byte == from as u8 | 1);
        }
        team.barrier()?;
    }
    Ok((links, verified))
}

fn measure(region: &Region<u8>, to: usize, data: &[u8]) -> Result<outliers::Speed> {
    let time = |mut bytes: usize| {
        let start = region.team().now();
        while bytes > 0 {
            let piece = &data[..bytes.min(data.len())];
            region.put(to, 0, piece)?;
            bytes -= piece.len();
        }
        region.flush(to)?;
        Ok::<_, Error>((region.team().now() - start).max(Duration::from_nanos(1)))
    };
    let best = |trials, bytes| {
        (0..trials).try_fold(Duration::MAX, |best, _| time(bytes).map(|time| time.min(best)))
    };
    let (latency, mut bytes) = (best(LATENCY_TRIALS, 8)?, FIRST_BYTES);
    // The second look keeps one delay from passing for a slow link.
    while bytes < 64 * data.len() && (time(bytes)? < TRIAL || time(bytes)? < TRIAL) {
        bytes *= 2;
    }
    let bandwidth = bytes as f64 / best(BANDWIDTH_TRIALS, bytes)?.as_nanos() as f64;
    Ok(outliers::Speed { latency: latency.as_nanos() as f64, bandwidth })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_round_pairs_members_off_and_no_two_meet_twice() {
        for size in (2..20).chain([1000, 1001]) {
            let mut met = BTreeSet::new();
            for (round, member) in rounds(size).flat_map(|it| (0..size).map(move |me| (it, me))) {
                if let Some(other) = partner(size, round, member) {
                    assert_eq!(partner(size, round, other), Some(member));
                    assert!(other != member && met.insert((member, other)));
                }
            }
            let expected = (size * (size - 1)).min(MOST_ROUNDS * (size / 2 * 2));
            assert_eq!(met.len(), expected, "{size}");
        }
    }
}
