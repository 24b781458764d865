//! Re-bucketing tagged records for their next hop.
//!
//! Records of one kind join the same run, whichever segment they came in. Before the last hop a
//! record with an index loses its tag, so its owner gets what it would with one hop.

use transport_core::Result;

use super::{
    Format, Label, Outgoing, Segment, Tag, malformed,
    outgoing::{Run, TxQueue, TxStage},
    pending::Place,
    sort::{Sorting, sort},
};

/// What the records of a stage's open runs have in common.
#[derive(Default)]
pub(super) struct RunKind {
    /// Also whether they fetch.
    format: Option<(Format, bool)>,
    /// Empty unless they are uniform.
    operand: Vec<u8>,
}

impl Outgoing {
    /// Passes on the records of `segment` at `stage`, and returns their number.
    pub(super) fn relay(&mut self, stage: usize, segment: Segment<'_>) -> Result<usize> {
        if segment.label.format == Format::Slices {
            return self.relay_slices(stage, segment);
        }
        let (Label { source, format, has_token, .. }, size) = (segment.label, self.plan.item_size);
        let (token, payload) = segment.split_token()?;
        let refuse = || malformed("records to relay");
        let (prefix, body) = match format {
            _ if has_token && size.answer == 0 => return Err(refuse()),
            Format::Items => (0, size.operand),
            Format::Uniform => (size.operand, 4),
            Format::Pairs => (0, 4 + size.operand),
            Format::Wide => (0, 8 + size.operand),
            _ => return Err(refuse()),
        };
        let (operand, records) = payload.split_at_checked(prefix).ok_or_else(refuse)?;
        let count = records.len() / (Tag::SIZE + body);
        if count == 0 || count * (Tag::SIZE + body) != records.len() {
            return Err(refuse());
        }

        let grid = &self.plan.grid;
        let keeps_tags = stage + 1 < grid.hops() || format.keeps_tags();
        let step = keeps_tags.then(|| grid.tag_step(stage - 1, source, self.me));
        let mut sorting = Sorting { axis: grid.axis(stage), body, step, place: None };
        if let Some(token) = token {
            sorting.place = Some(self.await_answers(stage, (source, token), count)?);
        }

        let outgoing = &self.stages[stage];
        let is_few = count < 2 * outgoing.queues.len();
        if !operand.is_empty() && is_few && !outgoing.kind.is(format, has_token, operand) {
            // New runs would take more in labels than these records save in operands.
            let mut pairs = std::mem::take(&mut self.pairs);
            pairs.clear();
            for record in records.chunks_exact(Tag::SIZE + body) {
                pairs.extend_from_slice(record);
                pairs.extend_from_slice(operand);
            }
            sorting.body += operand.len();
            self.bucket(stage, (Format::Pairs, &[]), &pairs, sorting);
            self.pairs = pairs;
        } else {
            self.bucket(stage, (format, operand), records, sorting);
        }
        Ok(count)
    }

    /// The same for records that each have a length of their own.
    fn relay_slices(&mut self, stage: usize, segment: Segment<'_>) -> Result<usize> {
        const HEAD: usize = Tag::SIZE + Format::LENGTH;
        let (grid, mut records, mut count) = (&self.plan.grid, segment.payload, 0);
        let (axis, step) =
            (grid.axis(stage), grid.tag_step(stage - 1, segment.label.source, self.me));
        self.stages[stage].switch_runs(Format::Slices, false, &[]);
        while let Some(&[.., low, high]) = records.first_chunk::<HEAD>() {
            let len = HEAD + usize::from(u16::from_le_bytes([low, high]));
            let Some((record, rest)) = records.split_at_checked(len) else { break };
            let (tag, body) = (Tag::read(record), &record[Tag::SIZE..]);
            let digit = axis.digit(tag.route());
            let queue = &self.stages[stage].queues[digit];
            if queue.run.is_none() || queue.open.spare() < len {
                let sorting = Sorting { axis, body: body.len(), step: Some(step), place: None };
                self.open_run(stage, digit, (Format::Slices, &[]), sorting);
            }
            let open = &mut self.stages[stage].queues[digit].open;
            open.extend(&tag.after(step).to_bytes());
            open.extend(body);
            (records, count) = (rest, count + 1);
        }
        if records.is_empty() { Ok(count) } else { Err(malformed("part of a slice")) }
    }

    fn bucket(
        &mut self,
        stage: usize,
        (format, operand): (Format, &[u8]),
        mut records: &[u8],
        mut sorting: Sorting,
    ) {
        self.stages[stage].switch_runs(format, sorting.place.is_some(), operand);
        while let Some(digit) = sort(&mut self.stages[stage].queues, &mut records, &mut sorting) {
            self.open_run(stage, digit, (format, operand), sorting);
        }
    }

    /// Makes room for at least one record.
    fn open_run(
        &mut self,
        stage: usize,
        digit: usize,
        (format, operand): (Format, &[u8]),
        sorting: Sorting,
    ) {
        let (has_token, is_tagged) = (sorting.place.is_some(), sorting.step.is_some());
        let stride = sorting.body + usize::from(is_tagged) * Tag::SIZE;
        let most = if has_token { self.plan.max_requests() } else { self.plan.items };
        let awaited = |queue: &TxQueue| usize::from(has_token) * queue.places.len() / Place::SIZE;

        let queue = &self.stages[stage].queues[digit];
        let is_full = queue.run.is_some() || awaited(queue) == most;
        let needed = Label::SIZE + Label::TOKEN + operand.len() + stride;
        self.reserve(stage, digit, if is_full { usize::MAX } else { needed });
        let token = has_token.then(|| self.next_token(stage, digit));

        let outgoing = &mut self.stages[stage];
        let queue = &mut outgoing.queues[digit];
        let label = Label { source: self.me, target: queue.peer, format, has_token, is_tagged };
        queue.run = Some(Run { label, start: queue.open.len() });
        queue.open.grow(Label::SIZE);
        token.iter().for_each(|token| queue.open.extend(&token.to_ne_bytes()));
        queue.open.extend(operand);
        let room = (queue.open.spare() / stride).min(most - awaited(queue));
        queue.run_end = queue.open.len() + room * stride;
        if !std::mem::replace(&mut queue.is_listed, true) {
            outgoing.runs.push(digit);
        }
    }
}

impl TxStage {
    /// Closes the open runs, unless they are of this kind.
    fn switch_runs(&mut self, format: Format, has_token: bool, operand: &[u8]) {
        if !self.kind.is(format, has_token, operand) {
            self.close_runs();
            self.kind.format = Some((format, has_token));
            operand.clone_into(&mut self.kind.operand);
        }
    }
}

impl RunKind {
    fn is(&self, format: Format, has_token: bool, operand: &[u8]) -> bool {
        self.format == Some((format, has_token)) && self.operand == operand
    }
}
