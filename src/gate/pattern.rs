//! Address patterns: `*` matches any text, and all else is literal, `[0]` included.

use crate::model::wildcard::matches;

/// Whether `pattern` matches `address`, or a resource or module that `address` is an instance or part of.
pub fn covers(pattern: &str, address: &str) -> bool {
    let owners = address.match_indices(['.', '[']).map(|(at, _)| &address[..at]);
    let whole = |address: &str| matches(pattern, address);
    // `module.db.*` is meant for `module.db[0].x` too.
    owners.chain([address]).any(whole) || (address.contains('[') && covers(pattern, &without_keys(address)))
}

/// `module.a["x"].b.c[0]` as `module.a.b.c`.
pub fn without_keys(address: &str) -> String {
    let (mut in_key, mut in_quotes, mut escaped) = (false, false, false);
    let keep = |c: &char| {
        let kept = !in_key && *c != '[';
        match c {
            _ if escaped => escaped = false,
            '\\' if in_quotes => escaped = true,
            '"' if in_key => in_quotes = !in_quotes,
            '[' | ']' if !in_quotes => in_key = *c == '[',
            _ => {}
        }
        kept
    };
    address.chars().filter(keep).collect()
}
