//! Processes, and the directories and environments that they run in.

pub mod bundle;
pub mod disk;
pub mod environment;
#[cfg_attr(not(target_os = "linux"), path = "no_landlock.rs")]
pub mod landlock;
pub mod lease;
pub mod machine;
pub mod memory;
pub mod process;
pub mod sandbox;
pub mod tap;
pub mod workdir;
