//! Secrets come from a variable or from the file that `NAME_FILE` names, never from arguments.

use secrecy::SecretString;

use super::Usage;
use crate::config;

/// None when it is unset or empty.
pub fn read(name: &str) -> Result<Option<SecretString>, Usage> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
    let text = match (variable(name), variable(&format!("{name}_FILE"))) {
        (Some(_), Some(_)) => return Err(Usage(format!("both {name} and {name}_FILE are set; keep one"))),
        (Some(text), None) => text,
        (None, Some(path)) => {
            let bytes = std::fs::read(&path)
                .map_err(|error| Usage(format!("{name}_FILE names {path}, which cannot be read: {error}")))?;
            config::decode(&bytes)
        }
        (None, None) => return Ok(None),
    };
    Ok(Some(text.trim()).filter(|text| !text.is_empty()).map(SecretString::from))
}
