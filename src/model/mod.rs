//! The values that every other module speaks in. Nothing here does I/O.
//!
//! Types that derive `Deserialize` are stored as JSON, so they are part of the stored format: a
//! new field needs a default, and a field or variant is never renamed.

pub mod address;
pub mod binding;
pub mod diff;
pub mod forge;
pub mod hash;
pub mod hold;
pub mod ids;
pub mod ledger;
pub mod message;
pub mod options;
pub mod prose;
pub mod rules;
pub mod run;
pub mod sources;
pub mod stack;
pub mod summary;
pub mod version;
pub mod wildcard;
