//! Teams, with their own regions, collectives and messages.

use std::collections::BTreeMap;

use transport::{Ops, Request, Result, Sum, Team};

use super::{collectives, reductions};
use crate::{
    sample::{mix, pattern},
    trial::{Trial, own},
};

cases! {
    "team/split" => split,
    "team/interleaved-nodes" => interleaved_nodes,
    "team/by-node" => by_node,
    "team/nested-down-to-one" => nested_down_to_one,
    "team/uneven-nodes" => uneven_nodes,
    "team/subteam" => subteam,
    "team/pending-subteams" => pending_subteams,
    "team/bad-subteams" => bad_subteams,
    "team/independent" => independent,
    "team/regions-stay-apart" => regions_stay_apart,
    "team/pending-creations" => pending_creations,
    "team/pending-releases" => pending_releases,
}

/// Checks that `team` has these world ranks, and that all kinds of call work on it.
fn exercise(t: &Trial<'_>, team: &Team, members: &[usize]) -> Result<()> {
    let listed = (0..team.size()).map(|rank| team.world_rank(rank));
    t.same("world_rank", &listed.collect::<Result<Vec<_>>>()?, members);
    t.same("the members", &team.allgather(&[t.rank()])?, members);
    t.equal("a sum", team.allreduce_one(t.rank(), Sum)?, members.iter().sum());

    let (right, left) =
        ((team.rank() + 1) % team.size(), (team.rank() + team.size() - 1) % team.size());
    let cells = team.atomics::<usize>(2, Ops::ADD)?;
    cells.put_one(right, 0, t.rank())?;
    (0..team.size()).try_for_each(|rank| cells.add(rank, 1, 1))?;
    team.send(right, 0, &[t.rank()])?;
    team.barrier()?;
    t.same("the team's region", &own(&cells)?, &[team.world_rank(left)?, team.size()]);
    let message = team.receive(None, 0)?;
    t.equal("a message", (message.source, message.values()?), (left, vec![team.world_rank(left)?]));
    drop(cells);
    team.reclaim()
}

fn split(t: &Trial<'_>) -> Result<()> {
    let team = t.split_async(t.rank() as u64 % 2, -(t.rank() as i64)).wait()?;
    let members: Vec<_> = (0..t.size()).rev().filter(|rank| rank % 2 == t.rank() % 2).collect();
    exercise(t, &team, &members)
}

/// Several live regions on teams that are not the world, each too large to share a segment.
fn regions_stay_apart(t: &Trial<'_>) -> Result<()> {
    const LEN: usize = 5000;
    let teams = [t.split(0, -(t.rank() as i64))?, t.split(t.rank() as u64 / 2, 0)?];
    let mut all = Vec::new();
    for team in teams.iter().chain(&teams) {
        all.push(team.atomics::<usize>(LEN, Ops::ADD)?);
        all.push(team.attach(vec![0_usize; LEN])?.atomics(Ops::ADD)?);
    }
    for (number, cells) in (1..).zip(&all) {
        let right = (cells.team().rank() + 1) % cells.team().size();
        cells.put_one(right, 0, number)?;
        cells.add(right, 1, number)?;
    }
    t.barrier()?;
    (1..).zip(&all).try_for_each(|(number, cells)| {
        t.same(format_args!("region {number}"), &own(cells)?[..2], &[number; 2]);
        Ok(())
    })
}

/// Even ranks come first, so that the members of a node are not neighbours.
fn interleaved_nodes(t: &Trial<'_>) -> Result<()> {
    let team = t.split(u64::MAX, t.rank() as i64 % 2)?;
    let members: Vec<_> = (0..t.size()).step_by(2).chain((1..t.size()).step_by(2)).collect();
    exercise(t, &team, &members)?;
    collectives::broadcast(t, &team, &[9, 4100 * t.size()])?;
    collectives::gather(t, &team, &[9])?;
    collectives::allgather(t, &team, &[9])?;
    collectives::alltoall(t, &team, &[9])?;
    reductions::closure(t, &team, &[3])
}

/// The first node has one member, which comes between those of the others.
fn uneven_nodes(t: &Trial<'_>) -> Result<()> {
    let others = (1..t.size()).filter(|&rank| t.node(rank).ok() != t.node(0).ok());
    let mut members: Vec<_> = others.rev().collect();
    members.insert(members.len().min(1), 0);
    if members.len() < 3 {
        return t.skip("needs 2 ranks outside the first node");
    }
    if !members.contains(&t.rank()) {
        return Ok(());
    }
    let team = t.subteam(members.clone())?;
    exercise(t, &team, &members)?;
    collectives::broadcast(t, &team, &[9])?;
    collectives::gather(t, &team, &[9, 4100])?;
    collectives::allgather(t, &team, &[9, if t.is_crowd() { 300 } else { 40_000 }])?;
    reductions::closure(t, &team, &[3])
}

/// Rank 0 takes no part, and is in a collective of the parent meanwhile.
fn subteam(t: &Trial<'_>) -> Result<()> {
    if t.rank() > 0 {
        let stride = (2 - t.rank() % 2..t.size()).step_by(2);
        let (team, members) = (t.subteam(stride.clone())?, Vec::from_iter(stride));
        exercise(t, &team, &members)?;
        let backwards = team.subteam(Vec::from_iter((0..team.size()).rev()))?;
        exercise(t, &backwards, &Vec::from_iter(members.into_iter().rev()))?;
    }
    t.barrier()
}

/// Two overlapping sets, each asked for twice, in orders that differ between ranks.
fn pending_subteams(t: &Trial<'_>) -> Result<()> {
    let three = t.rank() / 3 * 3;
    let sets = [0..t.size(), three..t.size().min(three + 3)];
    let order =
        if sets[0] == sets[1] || t.rank().is_multiple_of(2) { [0, 0, 1, 1] } else { [1, 0, 1, 0] };
    let mut requests = order.map(|set| (set, t.subteam_async(sets[set].clone())));
    requests.sort_by_key(|&(set, _)| set);
    for (number, (set, request)) in requests.into_iter().enumerate() {
        let expected = Vec::from_iter(sets[set].clone().map(|rank| [number, rank]));
        t.same("the members", &request.wait()?.allgather(&[[number, t.rank()]])?, &expected);
    }
    Ok(())
}

fn bad_subteams(t: &Trial<'_>) -> Result<()> {
    let (me, size) = (t.rank(), t.size());
    t.refused("no members", t.subteam([]), &[&"not a member"]);
    t.refused("a team of others", t.subteam((0..size).filter(|&rank| rank != me)), &[&me]);
    t.refused("a repeated member", t.subteam([me, me]), &[&"twice"]);
    t.refused("a member out of range", t.subteam([me, size]), &[&"out of range"]);
    t.refused("an endless list", t.subteam(0..), &[&"out of range"]);
    if size > 1 {
        let mut members = Vec::from_iter(0..size);
        members[size - 2..].rotate_left(usize::from(me == 0));
        t.refused("another order", t.subteam(members), &[&"rank 0 called subteam of [", &"but"]);
    }
    t.equal("a sum afterwards", t.subteam(0..size)?.allreduce_one(1, Sum)?, size);
    Ok(())
}

fn by_node(t: &Trial<'_>) -> Result<()> {
    let nodes = (0..t.size()).map(|rank| t.node(rank)).collect::<Result<Vec<_>>>()?;
    t.same("each rank's own node", &t.allgather(&[nodes[t.rank()]])?, &nodes);
    let members: Vec<_> = (0..t.size()).filter(|&rank| nodes[rank] == nodes[t.rank()]).collect();
    exercise(t, &t.split_by_node()?, &members)
}

fn nested_down_to_one(t: &Trial<'_>) -> Result<()> {
    let (mut team, mut members) = (Team::clone(t), Vec::from_iter(0..t.size()));
    loop {
        let cut = members.len() / 3 + 1;
        let upper = team.rank() >= cut;
        members = if upper { members[cut..].to_vec() } else { members[..cut].to_vec() };
        team = team.split(upper.into(), 0)?;
        exercise(t, &team, &members)?;
        if members.len() == 1 {
            return Ok(());
        }
    }
}

/// Ranks start two teams' collectives in different orders, and use one tag on both.
fn independent(t: &Trial<'_>) -> Result<()> {
    let teams = [t.split(0, 0)?, t.split(0, 0)?];
    for round in 0..t.scaled(50, 4) {
        let order = if (t.rank() + round).is_multiple_of(2) { [0, 1] } else { [1, 0] };
        let sums = order.map(|i| (i, teams[i].allreduce_one_async(i + 1, Sum)));
        order.into_iter().try_for_each(|i| teams[i].send(t.right(), 0, &[i]))?;
        for (i, sum) in sums {
            t.equal("a team's sum", sum.wait()?, (i + 1) * t.size());
            t.same("a team's message", &teams[i].receive(None, 0)?.values()?, &[i]);
        }
    }
    Ok(())
}

/// One of all ranks, and two that overlap each other in pairs.
pub(super) fn overlapping_teams(t: &Trial<'_>) -> Result<Vec<Team>> {
    [0, t.rank() / 2, t.rank().div_ceil(2)].iter().map(|&by| t.split(by as u64, 0)).collect()
}

/// Starts a call on each team, in an order of this rank's own, and waits in yet another.
fn in_any_order<T>(
    t: &Trial<'_>,
    (round, teams): (usize, usize),
    mut start: impl FnMut(usize) -> Request<T>,
) -> Result<Vec<T>> {
    let mut random = fastrand::Rng::with_seed(mix(&[round, t.rank()]));
    let mut order = Vec::from_iter(0..teams);
    random.shuffle(&mut order);
    let mut requests: Vec<_> = order.into_iter().map(|team| (team, start(team))).collect();
    random.shuffle(&mut requests);
    let ended = requests.into_iter().map(|(team, request)| Ok((team, request.wait()?)));
    Ok(ended.collect::<Result<BTreeMap<_, _>>>()?.into_values().collect())
}

/// A library may block while it makes a window or a communicator, with messages on their way.
fn pending_creations(t: &Trial<'_>) -> Result<()> {
    let teams = overlapping_teams(t)?;
    for round in 0..3 {
        let flood = pattern(&[round], if round == 1 { 1 << 20 } else { 0 });
        let sent = t.send_async(t.right(), 0, &flood);
        let sizes = in_any_order(t, (round, teams.len()), |i| match (i + round) % 3 {
            0 => teams[i].split_async(0, 0).map(|team| team.size()),
            1 => teams[i].region_async::<u64>(8).map(|region| region.team().size()),
            _ => teams[i].attach_async(vec![0_u8; 64]).map(|region| region.team().size()),
        })?;
        t.same("the sizes", &sizes, &Vec::from_iter(teams.iter().map(Team::size)));
        t.same("the message", &t.receive(Some(t.left()), 0)?.bytes, &flood);
        sent.wait()?;
    }
    Ok(())
}

/// It may block while it closes a window, too.
fn pending_releases(t: &Trial<'_>) -> Result<()> {
    let teams = overlapping_teams(t)?;
    for round in 0..if t.is_crowd() { 1 } else { 2 } {
        let attached = teams.iter().map(|team| team.attach(vec![round; 8]));
        let mut attached = attached.collect::<Result<Vec<_>>>()?;
        teams.iter().try_for_each(|team| team.region::<u8>(1).map(drop))?;
        in_any_order(t, (round, teams.len()), |i| teams[i].reclaim_async())?;
        for data in in_any_order(t, (round, teams.len()), |i| attached[i].detach_async())? {
            t.same("a detached vector", &data, &[round; 8]);
        }
    }
    Ok(())
}
