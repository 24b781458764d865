//! Every operator on every type, against a serial reference.

use transport::{
    Add, And, Bytewise, LogicalAnd, LogicalOr, LogicalXor, Max, Min, Or, Pod, Product, ReduceOp,
    Reduction, Result, Sum, Team, Xor, Zeroable,
};

use super::collectives::roots;
use crate::{
    sample::{Sample, contribution, mix, pattern, reduced},
    trial::Trial,
};

cases! {
    "reduce/bool" => every_operator::<bool>,
    "reduce/u8" => every_operator::<u8>,
    "reduce/u16" => every_operator::<u16>,
    "reduce/u32" => every_operator::<u32>,
    "reduce/u64" => every_operator::<u64>,
    "reduce/u128" => every_operator::<u128>,
    "reduce/usize" => every_operator::<usize>,
    "reduce/i8" => every_operator::<i8>,
    "reduce/i16" => every_operator::<i16>,
    "reduce/i32" => every_operator::<i32>,
    "reduce/i64" => every_operator::<i64>,
    "reduce/i128" => every_operator::<i128>,
    "reduce/isize" => every_operator::<isize>,
    "reduce/f32" => every_operator::<f32>,
    "reduce/f64" => every_operator::<f64>,
    "reduce/named-operators" => named_operators,
    "reduce/lengths" => lengths,
    "reduce/closure-in-rank-order" => |t| closure(t, t, &[1, 5, 300 * t.size().min(8) + 1]),
    "reduce/bytewise" => bytewise,
}

fn every_operator<T: Sample>(t: &Trial<'_>) -> Result<()>
where
    ReduceOp: Reduction<T>,
{
    for (number, &op) in ReduceOp::ALL.iter().enumerate() {
        let input = |rank| contribution::<T>(number, rank, t.size(), 67);
        if !T::BITWISE && matches!(op, ReduceOp::And | ReduceOp::Or | ReduceOp::Xor) {
            t.refused(op, t.allreduce_one(input(0)[0], op), &[&op]);
            continue;
        }
        let (mine, expected) = (input(t.rank()), reduced(op, t.size(), input));
        let mut got = mine.clone();
        t.allreduce_in_place(&mut got, op)?;
        t.same(format_args!("allreduce with {op}"), &got, &expected);
        t.same(format_args!("one {op}"), &[t.allreduce_one(mine[0], op)?], &expected[..1]);
        if let Some(got) = t.reduce(number % t.size(), &mine, op)? {
            t.same(format_args!("reduce with {op}"), &got, &expected);
        }
        if let Some(got) = t.exclusive_scan(&mine, op)? {
            t.same(format_args!("a scan with {op}"), &got, &reduced(op, t.rank(), input));
        }
    }
    Ok(())
}

fn named_operators(t: &Trial<'_>) -> Result<()> {
    let input = |rank| contribution::<i32>(0, rank, t.size(), 40);
    macro_rules! each {
        ($($name:ident => $op:ident),*) => {$(
            let got = t.allreduce_async(input(t.rank()), $name).wait()?;
            t.same(stringify!($name), &got, &reduced(ReduceOp::$op, t.size(), input));
        )*};
    }
    each!(Add => Sum, Sum => Sum, Product => Product, Min => Min, Max => Max, And => And, Or => Or);
    each!(Xor => Xor, LogicalAnd => LogicalAnd, LogicalOr => LogicalOr, LogicalXor => LogicalXor);
    t.equal("Or on bool", t.allreduce_one_async(t.rank() == t.last(), Or).wait()?, true);
    t.equal("And on bool", t.allreduce_one(t.rank() != t.last(), And)?, false);
    t.equal("one scan", t.exclusive_scan_one(2, Sum)?, (t.rank() > 0).then(|| 2 * t.rank()));
    Ok(())
}

/// Around the number of ranks, and on both sides of each change of algorithm.
fn lengths(t: &Trial<'_>) -> Result<()> {
    let p = t.size();
    for len in [0, 1, 2, p - 1, p + 1, 500, 513 * p + 1, t.scaled(300_000, 20_000)] {
        let sum =
            |ranks: usize| (0..len).map(move |i| (ranks * (ranks - 1) / 2 + ranks * i) as f64);
        let mut mine: Vec<_> = (0..len).map(|i| (t.rank() + i) as f64).collect();
        let (expected, mut output) = (Vec::from_iter(sum(p)), vec![-1.0; len]);
        t.allreduce(&mine, &mut output, Sum)?;
        t.same(format_args!("allreduce of {len}"), &output, &expected);
        if let Some(got) = t.reduce_async(len % p, mine.clone(), Sum).wait()? {
            t.same(format_args!("reduce of {len}"), &got, &expected);
        }
        if let Some(got) = t.exclusive_scan_async(mine.clone(), Sum).wait()? {
            t.same(format_args!("a scan of {len}"), &got, &Vec::from_iter(sum(t.rank())));
        }
        t.allreduce_in_place(&mut mine, Sum)?;
        t.same(format_args!("allreduce of {len} in place"), &mine, &expected);
    }
    Ok(())
}

/// The map `x -> a x + b`, and a count. Composing such maps is associative but does not commute.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[bytemuck(crate = "transport::bytemuck")]
#[repr(C)]
struct Affine {
    a: u64,
    b: u64,
    count: u64,
}

fn compose(first: Affine, next: Affine) -> Affine {
    Affine {
        a: first.a.wrapping_mul(next.a),
        b: first.b.wrapping_mul(next.a).wrapping_add(next.b),
        count: first.count + next.count,
    }
}

pub(super) fn closure(t: &Trial<'_>, team: &Team, lengths: &[usize]) -> Result<()> {
    for &len in lengths {
        let map = |rank, i| Affine { a: mix(&[rank, i]) | 1, b: mix(&[i, rank, 0]), count: 1 };
        let identity = Affine { a: 1, b: 0, count: 0 };
        let composed = |ranks| -> Vec<_> {
            (0..len).map(|i| (0..ranks).map(|rank| map(rank, i)).fold(identity, compose)).collect()
        };
        let mine: Vec<_> = (0..len).map(|i| map(team.rank(), i)).collect();
        let (expected, mut got) = (composed(team.size()), mine.clone());
        team.allreduce(&mine, &mut got, compose)?;
        t.same("allreduce with a closure", &got, &expected);
        for root in roots(team) {
            let got = team.reduce(root, &mine, compose)?;
            t.equal("whether reduce has a result", got.is_some(), team.rank() == root);
            got.inspect(|got| t.same("reduce with a closure", got, &expected));
        }
        let got = team.exclusive_scan(&mine, compose)?;
        t.equal("whether a scan has a result", got.is_some(), team.rank() > 0);
        got.inspect(|got| t.same("a scan with a closure", got, &composed(team.rank())));
    }
    Ok(())
}

/// Records of odd sizes, one of them larger than any buffer that a backend is likely to have.
fn bytewise(t: &Trial<'_>) -> Result<()> {
    for (record, count) in [(3, 7), (7, 700 * t.size().min(8)), (140_001, 1)] {
        let largest = |into: &mut [u8], next: &[u8]| {
            for (into, next) in into.chunks_mut(record).zip(next.chunks(record)) {
                if next > &*into {
                    into.copy_from_slice(next);
                }
            }
        };
        let input = |rank| pattern(&[rank, record], record * count);
        let (mut got, mut expected) = (input(t.rank()), input(0));
        (1..t.size()).for_each(|rank| largest(&mut expected, &input(rank)));
        t.allreduce_in_place(&mut got, Bytewise::new(record, largest))?;
        t.same(format_args!("the largest records of {record} bytes"), &got, &expected);
    }
    Ok(())
}
