use std::{
    io::Write,
    net::Shutdown,
    os::{fd::AsFd, unix::net::UnixStream},
};

use proptest::{prelude::*, test_runner::RngSeed};
use transport_core::Result;

use super::{
    Client,
    line::{Channel, Line},
    server::{Effect, Server},
};
use crate::{store::KeyValueStore, sys};

/// Clients of a server that runs on a thread until all of them have hung up.
pub(crate) fn clients(size: usize) -> Vec<Client> {
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..size).map(|_| UnixStream::pair().unwrap()).unzip();
    std::thread::spawn(move || {
        let mut channels: Vec<_> = ours.into_iter().map(Channel::new).collect();
        let (mut server, mut open) = (Server::new(size), Vec::from_iter(0..size));
        while !open.is_empty() {
            let sockets: Vec<_> = open.iter().map(|&rank| channels[rank].socket.as_fd()).collect();
            let ready = sys::readable(&sockets, None).unwrap();
            let Some(index) = ready.iter().position(|&ready| ready) else { continue };
            let rank = open[index];
            if channels[rank].fill().is_err() {
                open.remove(index);
            }
            while let Some(line) = channels[rank].line() {
                match server.handle(rank, &line).unwrap() {
                    Effect::Reply(reply) => channels[rank].send(reply).unwrap(),
                    Effect::ReplyToAll(all) => channels.iter().for_each(|c| c.send(all).unwrap()),
                    _ => {}
                }
            }
        }
    });
    let connect = |(rank, socket)| Client::connect(socket, (rank, size)).unwrap();
    theirs.into_iter().enumerate().map(connect).collect()
}

fn round_trip(client: &mut Client, part: &[u8]) -> Result<Vec<u8>> {
    client.begin(0, Some(part))?;
    while !client.ended()? {}
    client.fetch(0, 0)
}

/// One round against a launcher that sends `replies` and hangs up.
fn scripted(replies: &[u8]) -> Result<Vec<u8>> {
    let (mut launcher, socket) = UnixStream::pair().unwrap();
    launcher.write_all(replies).unwrap();
    launcher.shutdown(Shutdown::Write).unwrap();
    round_trip(&mut Client::connect(socket, (0, 1))?, b"abc")
}

const GOOD: &str = "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0\n\
    cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=64\n\
    cmd=my_kvsname kvsname=kvs_1\n\
    cmd=put_result rc=0 msg=success\n\
    cmd=barrier_out\n\
    cmd=get_result rc=0 msg=success value=4.YWJj\n";

#[test]
fn bad_replies_are_named() {
    assert_eq!(scripted(GOOD.as_bytes()).unwrap(), b"abc");
    let endless = "x".repeat(10_000);
    for (good, bad, complaint) in [
        ("subversion=1 rc=0", "subversion=1 rc=-1", "rc=-1"),
        ("vallen_max=64", "vallen_max=0", "too small"),
        ("vallen_max=64", "vallen_max=-4", "no valid `vallen_max`"),
        ("keylen_max=64", "keylen_max=3", "keys of only 2 bytes"),
        ("barrier_out", "maxes", "`barrier_out`"),
        ("4.YWJj", "99999999999.YWJj", "garbled"),
        ("4.YWJj", "3.YWJj", "garbled"),
        ("4.YWJj", "4.Y!Jj", "garbled"),
        ("4.YWJj", "8.YWJj\ncmd=get_result value=", "garbled"),
        ("4.YWJj", "8.YWJj", "end of file"),
        ("4.YWJj", &endless, "longer than"),
    ] {
        let error = scripted(GOOD.replace(good, bad).as_bytes()).unwrap_err().to_string();
        assert!(error.contains(complaint), "{complaint}: {error}");
    }
}

#[test]
fn the_server_knows_who_is_awaited_and_who_has_finalized() {
    let mut server = Server::new(2);
    let say = |server: &mut Server, text: &str| server.handle(0, &Line(text.into()));
    say(&mut server, "cmd=init pmi_version=1").unwrap();
    assert!(server.is_active(0) && !server.is_active(1) && !server.awaits(1));
    assert_eq!(say(&mut server, "cmd=barrier_in").unwrap(), Effect::Wait);
    assert!(server.awaits(1) && !server.awaits(0));
    assert!(say(&mut server, "cmd=barrier_in").is_err());
    say(&mut server, "cmd=finalize").unwrap();
    assert!(!server.is_active(0));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_bytes_survive_the_trip(part in prop::collection::vec(any::<u8>(), 0..3000)) {
        prop_assert_eq!(round_trip(&mut clients(1)[0], &part).unwrap(), part);
    }

    #[test]
    fn damaged_replies_end_in_a_fatal_error_or_the_announced_length(
        damage in prop::collection::vec((0..GOOD.len(), any::<u8>()), 1..4),
    ) {
        let mut replies = GOOD.as_bytes().to_vec();
        damage.into_iter().for_each(|(at, byte)| replies[at] = byte);
        match scripted(&replies) {
            Ok(part) => prop_assert_eq!(part.len(), 3),
            Err(error) => prop_assert!(error.is_fatal()),
        }
    }

    #[test]
    fn any_request_gets_one_line_or_an_error(requests in prop::collection::vec((
        0..2_usize,
        "cmd=(init|put|get|barrier_in|abort|process|report|\\PC{0,3})( (kvsname|key|value|pid)=\\PC{0,2}){0,5}",
    ), 0..30)) {
        let mut server = Server::new(2);
        for (rank, request) in requests {
            if let Ok(Effect::Reply(reply)) = server.handle(rank, &Line(request)) {
                prop_assert!(reply.starts_with("cmd=") && !reply.contains('\n'));
            }
            prop_assert!(!(server.awaits(0) && server.awaits(1)));
        }
    }
}

#[test]
fn a_large_job_s_keys_spread_over_slurm_s_buckets() {
    for ranks in [4096, 65_536, 100_000] {
        let mut buckets = vec![0; ranks / 8];
        for rank in 0..ranks {
            let key = super::client::key(3, rank, 0);
            let hash = key.bytes().fold(0_u32, |hash, byte| hash.rotate_left(8) ^ u32::from(byte));
            buckets[hash as usize % (ranks / 8)] += 1;
        }
        let longest = buckets.into_iter().max().unwrap();
        assert!(longest < 80, "{longest} of {ranks} keys share a bucket");
    }
}
