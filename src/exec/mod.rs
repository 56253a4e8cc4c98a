//! Processes, and the directories and environments that they run in.

pub mod bundle;
pub mod environment;
pub mod process;
pub mod workdir;
