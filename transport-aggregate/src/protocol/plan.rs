//! Fitting hops, credits and buffers into a memory budget.

use transport_core::{Error, Result};

use super::{Grid, Header, Label, Tag, pending::Place};

/// A further hop costs less than buffers that are smaller than this.
const SMALL_BUFFER: usize = 4096;

/// The bytes that one item takes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ItemSize {
    /// Whether the operand follows an index, or is all of the item.
    has_index: bool,
    pub(super) operand: usize,
    /// Zero if owners never reply.
    pub(super) answer: usize,
}

impl ItemSize {
    pub(crate) fn items(size: usize) -> Self {
        Self { has_index: false, operand: size, answer: 0 }
    }

    /// Indices with an operand of `operand` bytes, which may be answered with `answer` bytes.
    pub(crate) fn records(answer: usize, operand: usize) -> Self {
        Self { has_index: true, operand, answer }
    }

    fn tag(hops: usize) -> usize {
        if hops > 1 { Tag::SIZE } else { 0 }
    }

    /// At best. A read always has an answer.
    fn least(self, hops: usize) -> usize {
        match self {
            Self { has_index: false, .. } => Self::tag(hops) + self.operand,
            Self { operand: 0, answer: 1.., .. } => self.answer.max(Self::tag(hops) + 4),
            _ => Self::tag(hops) + 4,
        }
    }

    /// At worst, in either direction.
    fn most(self, hops: usize) -> usize {
        match self.has_index {
            true => (Self::tag(hops) + 4 + self.operand).max(self.answer),
            false => Self::tag(hops) + self.operand,
        }
    }

    /// A buffer for `items` of them, of which the first two may start a segment.
    fn buffer(self, items: usize, hops: usize) -> usize {
        2 * (Label::SIZE + Label::TOKEN) + 4 + items * self.most(hops)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Requirements {
    pub(crate) ranks: usize,
    /// Set if the ranks fill several nodes in order, this many to each.
    pub(crate) per_node: Option<usize>,
    pub(crate) item_size: ItemSize,
    pub(crate) items: usize,
    pub(crate) hops: Option<usize>,
    pub(crate) budget: usize,
    pub(crate) max_message: usize,
}

#[derive(Debug, Clone)]
pub(crate) struct Plan {
    pub(crate) grid: Grid,
    /// The credits of each queue.
    pub(crate) window: usize,
    /// What a buffer holds at most.
    pub(crate) bytes: usize,
    pub(crate) items: usize,
    pub(super) item_size: ItemSize,
    pub(crate) budget: usize,
}

impl Plan {
    /// Takes the fewest hops whose buffers need not be small, and else the largest buffers.
    pub(crate) fn fit(required: Requirements) -> Result<Self> {
        let Requirements { ranks, item_size, budget, .. } = required;
        let limit = (required.max_message - Header::SIZE).min(Label::MAX_PAYLOAD);
        let least = item_size.buffer(1, 1);
        if least > limit {
            let (size, limit) = (item_size.most(1), limit - item_size.buffer(0, 1));
            let reason = format!("an item of {size} bytes exceeds this backend's limit of {limit}");
            return Err(Error::Invalid(reason));
        }
        let mut best: Option<Self> = None;
        for grid in grids(required) {
            let wanted = item_size.buffer(required.items, grid.hops()).min(limit);
            let items = required.items;
            let mut plan = Self { grid, window: 16, bytes: wanted, items, item_size, budget };
            while plan.window > 2 && plan.memory() > budget {
                plan.window /= 2;
            }
            plan.bytes = wanted.min(budget / plan.buffers());
            let is_large = plan.bytes >= wanted.min(SMALL_BUFFER).max(least);
            if is_large || best.as_ref().is_none_or(|best| plan.buffers() < best.buffers()) {
                best = Some(plan);
            }
            if is_large {
                break;
            }
        }
        match best {
            Some(mut plan) if plan.bytes >= least => {
                let room =
                    (plan.bytes - item_size.buffer(0, 1)) / item_size.least(plan.grid.hops());
                plan.items = plan.items.min(room).max(1);
                Ok(plan)
            }
            best => Err(Error::Invalid(format!(
                "aggregation among {ranks} ranks needs {} bytes a rank, but its budget is {budget}",
                best.map_or(0, |plan| plan.buffers() * least)
            ))),
        }
    }

    pub(crate) fn stages(&self) -> usize {
        self.grid.hops() * (1 + usize::from(self.has_replies()))
    }

    pub(super) fn has_replies(&self) -> bool {
        self.item_size.answer > 0
    }

    #[inline]
    pub(crate) fn hop(&self, stage: usize) -> usize {
        stage % self.grid.hops()
    }

    /// A stage of this many queues takes nothing new while it has this many buffers queued.
    pub(crate) fn queue_limit(queues: usize) -> usize {
        queues.max(4)
    }

    /// How many buffers of requests may await their answers.
    pub(crate) fn max_pending(&self) -> usize {
        2 * self.window * self.grid.side(0)
    }

    /// The most requests in a buffer, so that their answers fit in one too, as do their places.
    pub(crate) fn max_requests(&self) -> usize {
        let room = self.bytes - Label::SIZE - Label::TOKEN;
        (room / self.item_size.answer.max(Place::SIZE)).min(self.items)
    }

    /// How many buffers a relay may keep for the answers to what it has passed on at `hop`. It takes
    /// two for each neighbour to fill that hop's buffers, and the rest covers the round trip.
    pub(super) fn max_relayed(&self, hop: usize) -> usize {
        (self.window + 3) * self.grid.side(hop)
    }

    /// The most buffers in use with one pusher.
    fn buffers(&self) -> usize {
        let stage = |stage| {
            let (hop, queues) = (self.hop(stage), self.grid.side(self.hop(stage)));
            // Each queue has a buffer that is filling, and all of those may join a full stage.
            2 * queues + Self::queue_limit(queues) + self.window * self.grid.senders(hop)
        };
        // The last message that a relay takes may begin a reply, and a batch for each neighbour.
        let relayed = (1..self.grid.hops()).map(|hop| self.max_relayed(hop) + self.grid.side(hop));
        let awaiting = self.max_pending() + 2 * self.grid.side(0) + relayed.sum::<usize>();
        let awaiting = if self.has_replies() { awaiting } else { 0 };
        // The constant covers the sink's own.
        (0..self.stages()).map(stage).sum::<usize>() + awaiting + 8
    }

    /// The bound on the bytes of buffers, with one pusher.
    pub(crate) fn memory(&self) -> usize {
        self.buffers().saturating_mul(self.bytes)
    }
}

/// The candidates by their number of hops. A first hop that stays within the node is preferred.
fn grids(Requirements { ranks, per_node, hops, .. }: Requirements) -> impl Iterator<Item = Grid> {
    let root = |of: usize, power| (1..).find(|side: &usize| side.pow(power) >= of).unwrap_or(1);
    let (square, cube) = (root(ranks, 2), root(ranks, 3));
    // Each one's hops, and its sides before the last.
    let shapes = [
        Some((1, [1, 1])),
        per_node.map(|node| (2, [node, 1])),
        Some((2, [square, 1])),
        per_node.map(|node| (3, [node, root(ranks.div_ceil(node), 2)])),
        Some((3, [cube, root(ranks.div_ceil(cube), 2)])),
    ];
    let proper =
        shapes.into_iter().flatten().filter(move |&(hops, [a, b])| hops == 1 || a * b < ranks);
    let forced = hops
        .and_then(|most| proper.clone().map(|(hops, _)| hops).filter(|&hops| hops <= most).max());
    proper
        .filter(move |&(hops, _)| forced.is_none_or(|forced| hops == forced))
        .map(move |(hops, lower)| Grid::new(ranks, &lower[..hops - 1]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn updates(ranks: usize, per_node: Option<usize>) -> Plan {
        let (item_size, budget) = (ItemSize::records(8, 8), 32 << 20);
        let required = Requirements {
            ranks,
            per_node,
            item_size,
            items: 16384,
            hops: None,
            budget,
            max_message: 65480,
        };
        Plan::fit(required).unwrap()
    }

    /// `--nocapture` prints the table of the manual.
    #[test]
    fn hops_grow_with_the_ranks_and_memory_does_not() {
        for (ranks, hops) in
            [(2, 1), (64, 1), (256, 1), (1 << 10, 2), (1 << 14, 2), (1 << 17, 3), (1_000_000, 3)]
        {
            let plan = updates(ranks, None);
            let sides: Vec<_> = (0..plan.grid.hops()).map(|hop| plan.grid.side(hop)).collect();
            let (window, bytes, mib) = (plan.window, plan.bytes, plan.memory() as f64 / 1048576.0);
            println!("| {ranks} | {sides:?} | {window} | {bytes} | {mib:.1} |");
            assert_eq!(plan.grid.hops(), hops, "{ranks} ranks");
            assert!(plan.memory() <= 32 << 20 && plan.bytes >= SMALL_BUFFER);
        }
    }

    #[test]
    fn the_first_of_several_hops_stays_within_the_node() {
        for ranks in [1 << 12, 1 << 19] {
            let grid = updates(ranks, Some(128)).grid;
            assert!(grid.hops() > 1 && grid.side(0) == 128, "{grid:?}");
        }
    }
}
