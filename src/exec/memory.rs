//! How much memory the runs can have.

/// Room for the engine and two copies of the AWS provider, each of which can take 1 GiB.
const AMPLE_MIB: u64 = 3 << 10;

/// The MiB for each of so many runs, within a container's limit. None unless that is ample.
pub fn room(runs: usize) -> Option<u64> {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_memory();
    let total = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    Some((total >> 20) / runs as u64).filter(|each| *each >= AMPLE_MIB)
}
