//! The fallback for systems without binding or parent-death signals. There the janitor alone ends
//! the ranks of a launcher that was killed.

pub(crate) fn cores() -> Vec<Vec<usize>> {
    Vec::new()
}

pub(super) fn confine(_cpus: &[usize]) -> std::io::Result<()> {
    Ok(())
}
