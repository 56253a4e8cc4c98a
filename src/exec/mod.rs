//! Processes, and the directories and environments that they run in.

pub mod bundle;
pub mod disk;
pub mod environment;
#[cfg_attr(not(target_os = "linux"), path = "no_landlock.rs")]
pub mod landlock;
pub mod lease;
pub mod limits;
pub mod machine;
pub mod memory;
pub mod metadata;
pub mod process;
pub mod sandbox;
#[cfg_attr(not(target_os = "linux"), path = "no_supervisor.rs")]
pub mod supervisor;
pub mod tap;
pub mod workdir;
