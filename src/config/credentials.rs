//! `credentials` in the server's configuration: what the plans and the applies of one account get.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::or_default;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Account {
    #[serde(deserialize_with = "or_default")]
    pub plan: Access,
    #[serde(deserialize_with = "or_default")]
    pub apply: Access,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Access {
    #[serde(deserialize_with = "or_default")]
    pub env: BTreeMap<String, String>,
    /// For each variable, the one of the service's that holds its value.
    #[serde(deserialize_with = "or_default")]
    pub env_from: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    pub files: Vec<PathBuf>,
    /// Prints more variables, once for each run.
    #[serde(deserialize_with = "or_default")]
    pub command: Vec<String>,
}
