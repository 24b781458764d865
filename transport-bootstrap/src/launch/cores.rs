//! Dividing the machine among the ranks.

/// The CPUs of `rank`: whole cores while there are enough, then hardware threads, then none, which
/// leaves it unbound.
pub(super) fn share(cores: &[Vec<usize>], rank: usize, ranks: usize) -> Vec<usize> {
    let part = |count: usize| rank * count / ranks..(rank + 1) * count / ranks;
    let threads = cores.concat();
    if ranks <= cores.len() {
        cores[part(cores.len())].concat()
    } else if ranks <= threads.len() {
        threads[part(threads.len())].to_vec()
    } else {
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn ranks_share_a_core_only_when_they_must() {
        let cores = [vec![0, 3], vec![1, 4], vec![2, 5]];
        let all = |ranks| (0..ranks).map(|r| super::share(&cores, r, ranks)).collect::<Vec<_>>();
        assert_eq!(all(2), [vec![0, 3], vec![1, 4, 2, 5]]);
        assert_eq!(all(4), [vec![0], vec![3, 1], vec![4], vec![2, 5]]);
        assert!(all(7).iter().all(Vec::is_empty));
    }
}
