//! Hostile bytes against everything that decodes a message, and messages that nobody receives.

use std::{
    fmt::Debug,
    sync::{Arc, Mutex},
};

use proptest::{collection::vec, prelude::*};
use tracing::{field::Field, span};

use super::{links::Sequencer, mailbox::Mailbox, replies::Replies, serve::Server};
use crate::{
    Result, Settings, World,
    backend::{Bootstrap, Capabilities, Scope, Startup, Transport, lock},
    transfer::Op,
    wire::{Header, Kind, ObjectId, Run},
};

/// A job of one rank, which never needs a network.
pub(super) struct Alone;

impl Bootstrap for Alone {
    fn rank(&self) -> usize {
        0
    }

    fn size(&self) -> usize {
        1
    }

    fn allgather(&self, mine: &[u8], _: &mut dyn FnMut() -> Result<()>) -> Result<Vec<Vec<u8>>> {
        Ok(vec![mine.to_vec()])
    }
}

// SAFETY: it delivers nothing.
unsafe impl Transport for Alone {
    fn capabilities(&self, _: Scope) -> Capabilities {
        Capabilities::new("alone")
    }

    fn send(&self, _: usize, _: &[&[u8]]) -> Result<bool> {
        Ok(false)
    }

    fn progress(&self, _: &mut dyn FnMut(&[u8])) -> Result<bool> {
        Ok(false)
    }
}

fn alone() -> World {
    alone_with(Settings::default())
}

fn alone_with(settings: Settings) -> World {
    World::start(Box::new(Alone), Startup::new(Arc::new(Alone), [0].into(), settings)).unwrap()
}

/// Keeps the text of each warning.
struct Warnings(Arc<Mutex<Vec<String>>>);

impl tracing::Subscriber for Warnings {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        *metadata.level() == tracing::Level::WARN
    }

    fn event(&self, event: &tracing::Event<'_>) {
        event.record(&mut |_: &Field, text: &dyn Debug| lock(&self.0).push(format!("{text:?}")));
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

#[test]
fn messages_that_pile_up_are_reported_once_and_kept() {
    let (warnings, mut settings) = (Arc::<Mutex<Vec<_>>>::default(), Settings::default());
    let _default = tracing::subscriber::set_default(Warnings(warnings.clone()));
    settings.set("TRANSPORT_WARN_UNRECEIVED", "1MiB");
    let world = alone_with(settings);
    let send = |tag| world.send(0, tag, &[0_u8; 100_000]).unwrap();
    for _ in 0..30 {
        send(3);
        world.receive(None, 3).unwrap();
    }
    assert!(lock(&warnings).is_empty());
    (0..30).for_each(|_| send(42));
    let warnings = lock(&warnings).clone();
    let is_named = |text: &str| text.contains("11 from rank 0 with tag 42");
    assert!(matches!(&warnings[..], [text] if is_named(text)), "{warnings:?}");
    assert_eq!(std::iter::from_fn(|| world.try_receive(None, 42).unwrap()).count(), 30);
}

fn numbered(sequence: u32) -> Vec<u8> {
    bytemuck::bytes_of(&Header { sequence, ..Header::new(Kind::Mail, ObjectId::default(), 0) })
        .to_vec()
}

fn near_the_limits() -> impl Strategy<Value = u64> {
    prop_oneof![6 => 0..40_u64, 1 => u64::MAX - 40.., 1 => any::<u64>()]
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_header_that_parses_is_what_was_sent(bytes in vec(prop_oneof![9 => Just(0), 1 => any::<u8>()], 0..70)) {
        if let Ok((header, payload)) = Header::parse(&bytes, 3) {
            prop_assert!(header.source() < 3);
            prop_assert_eq!([bytemuck::bytes_of(&header), payload].concat(), bytes);
        }
    }

    #[test]
    fn messages_are_handled_once_and_in_order(order in Just((0..20).collect::<Vec<u32>>()).prop_shuffle(), again in 0..20_u32) {
        let (mut sequencer, mut handled) = (Sequencer::new(1), Vec::new());
        for &sequence in &order {
            let record = |header: &Header, _: &[u8]| {
                handled.push(header.sequence);
                Ok(())
            };
            sequencer.accept(&numbered(sequence), record).unwrap();
        }
        prop_assert_eq!(handled, (0..20).collect::<Vec<_>>());
        prop_assert!(sequencer.accept(&numbered(again), |_, _| Ok(())).is_err());
    }

    #[test]
    fn a_letter_arrives_only_at_its_stated_length(len in near_the_limits(), piece in vec(any::<u8>(), 0..40)) {
        let mut mailbox = Mailbox::default();
        let received = mailbox.receive(&Header { len, ..Header::new(Kind::Mail, ObjectId::default(), 0) }, &piece);
        prop_assert_eq!(received.is_ok(), piece.len() as u64 <= len);
        prop_assert_eq!(mailbox.find(ObjectId::default(), 0).is_some(), piece.len() as u64 == len);
    }

    #[test]
    fn a_reply_that_nobody_awaits_is_refused(token in near_the_limits()) {
        let reply = Header::new(Kind::Reply, ObjectId::default(), token);
        prop_assert!(lock(&alone().engine().replies).receive(&reply, &[]).is_err());
    }

    #[test]
    fn a_reply_lands_only_from_its_peer_and_at_its_length(source in 0..2_u32, len in 6..11_usize) {
        let (mut replies, mut buffer) = (Replies::default(), [0_u8; 16]);
        // SAFETY: the buffer outlives the table.
        let (_, token) = unsafe { replies.expect(1, &Op::get(&mut buffer), 0, (8, 1)) };
        let reply = Header { source, ..Header::new(Kind::Reply, ObjectId::default(), token) };
        let landed = replies.receive(&reply, &vec![1; len]).is_ok();
        prop_assert_eq!(landed, (source, len) == (1, 8));
        prop_assert!(!landed || replies.receive(&reply, &[2; 8]).is_err());
        prop_assert_eq!(buffer.iter().sum::<u8>(), if landed { 8 } else { 0 });
    }

    #[test]
    fn a_forged_key_reaches_only_what_was_shared(
        (field, value) in (0..4_usize, near_the_limits()),
        index in near_the_limits(),
    ) {
        let world = alone();
        let mut shared = world.share(vec![0_u64; 4]).unwrap();
        let mut key: [u64; 4] = bytemuck::cast(shared.key().unwrap());
        key[field] = value;
        let put = world.open::<u64>(bytemuck::cast(key)).and_then(|forged| {
            forged.put_one(0, index as usize, 1).and_then(|()| forged.flush(0))
        });
        let expected: Vec<_> = (0..4).map(|i| u64::from(put.is_ok() && i == index)).collect();
        prop_assert!(put.is_err() || index < 4);
        prop_assert_eq!(shared.detach().unwrap(), expected);
    }

    #[test]
    fn no_request_writes_outside_its_region(
        (action, scalar, inputs, fetches) in (0..14_u16, 0..11_u16, 0..3_u16, 0..2_u16),
        (offsets, block) in (vec(near_the_limits(), 0..3), near_the_limits()),
        (token, missing) in (0..2_u64, prop_oneof![9 => Just(0), 1 => 0..9_usize]),
    ) {
        let world = alone();
        let mut words = [0_u64; 12];
        // SAFETY: the middle words outlive the region, and are not used meanwhile.
        let region = unsafe { world.share_raw(words.as_mut_ptr().add(4), 4) }.unwrap();
        let (block, records) = (block as u32, offsets.len() as u32);
        let run = Run { region: region.handle().memory.id, action, scalar, inputs, fetches, block, records };
        let mut payload = bytemuck::bytes_of(&run).to_vec();
        for offset in offsets {
            payload.extend(offset.to_ne_bytes());
            payload.resize(payload.len() + block.min(40) as usize * usize::from(inputs), 0xff);
        }
        payload.truncate(payload.len() - missing);
        let header = Header::new(Kind::Request, ObjectId::default(), token);
        let served = Server::default().serve(world.engine(), &header, &payload);
        drop(region);
        prop_assert_eq!([&words[..4], &words[8..]], [[0; 4]; 2]);
        prop_assert!(served.is_ok() || words == [0; 12]);
    }
}
