//! Reads a command from a comment.

use crate::config::suggestion;
use crate::model::ids::PlanId;
use crate::model::ledger::Fate;
use crate::model::prose::{Prose, prose};

const PREFIX: &str = "/plangate";
const VERBS: [&str; 9] =
    ["abandon", "allow", "apply", "approve", "cancel", "destroy", "help", "plan", "unlock"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    Help,
    Plan(Vec<String>),
    Approve(PlanId),
    Apply(PlanId),
    /// For the removed stacks that these names or globs match.
    Fate(Fate, Vec<String>),
    /// A commit's id, or the start of one.
    Allow(String),
    Cancel(Vec<String>),
    Unlock(String),
}

/// None when the comment is not addressed to plangate.
pub fn parse(comment: &str) -> Option<Result<Command, Prose>> {
    let is_fence = |line: &str| line.starts_with("```") || line.starts_with("~~~");
    let lines: Vec<&str> = comment.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    // A command may be pasted with the backticks or the fence that it was shown in.
    let first = match lines[..] {
        [open, line, close] if is_fence(open) && is_fence(close) => line,
        [line] => line.trim_matches('`'),
        _ => lines.first()?,
    };
    let mut fenced = false;
    let mut later = lines.iter().skip(usize::from(!is_fence(lines[0]))).filter(|line| {
        fenced ^= is_fence(line);
        !fenced && arguments(line).is_some()
    });
    match (arguments(first), later.next()) {
        (Some(rest), None) => Some(command(rest)),
        (_, Some(_)) => Some(Err(prose!("a comment holds one command, on its first line."))),
        (None, None) => None,
    }
}

fn arguments(line: &str) -> Option<&str> {
    let (prefix, rest) = line.split_at_checked(PREFIX.len())?;
    (prefix.eq_ignore_ascii_case(PREFIX) && rest.chars().next().is_none_or(char::is_whitespace))
        .then_some(rest)
}

fn command(rest: &str) -> Result<Command, Prose> {
    let spaced = rest.replace(char::is_whitespace, " ");
    let words = shlex::split(&spaced).ok_or_else(|| prose!("a quote is not closed."))?;
    let Some((verb, arguments)) = words.split_first() else { return Ok(Command::Help) };
    let hex = |lengths: std::ops::RangeInclusive<usize>| match arguments {
        [word] if lengths.contains(&word.len()) && word.bytes().all(|b| b.is_ascii_hexdigit()) => {
            Some(word.to_lowercase())
        }
        _ => None,
    };
    let id = || {
        hex(10..=10).map(PlanId).ok_or_else(|| {
            prose!("{} takes the plan id, ten hex digits. Copy the command from plangate's comment.", verb)
        })
    };
    match verb.to_lowercase().as_str() {
        "help" | "--help" => Ok(Command::Help),
        "approve" => id().map(Command::Approve),
        "apply" => id().map(Command::Apply),
        "allow" => {
            hex(7..=40).map(Command::Allow).ok_or_else(|| prose!("`allow` takes the id of the head commit."))
        }
        "destroy" | "abandon" if arguments.is_empty() => {
            Err(prose!("{} takes the names of removed stacks.", verb))
        }
        "cancel" if arguments.is_empty() => Err(prose!("`cancel` takes the names of stacks.")),
        "cancel" => Ok(Command::Cancel(arguments.to_vec())),
        "unlock" => match arguments {
            [name] => Ok(Command::Unlock(name.clone())),
            _ => Err(prose!("`unlock` takes the name of one stack.")),
        },
        "destroy" => Ok(Command::Fate(Fate::Destroy, arguments.to_vec())),
        "abandon" => Ok(Command::Fate(Fate::Abandon, arguments.to_vec())),
        "plan" => match arguments.iter().find(|word| word.starts_with('-')) {
            Some(option) => Err(prose!("`plan` takes names of stacks, and has no option {}.", option)),
            None => Ok(Command::Plan(arguments.to_vec())),
        },
        _ => Err(prose!(
            "there is no command {}.{} `/plangate help` lists them.",
            verb,
            suggestion(verb, VERBS)
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_read_as_people_paste_it() {
        for text in [
            "/plangate approve 0123456789",
            "\r\n  /Plangate  approve\u{a0}0123456789 \r\nThe database is a copy.",
            "`/plangate approve 0123456789`",
            "```\n/plangate approve 0123456789\n```",
        ] {
            assert_eq!(parse(text), Some(Ok(Command::Approve(PlanId("0123456789".into())))), "{text:?}");
        }
        assert_eq!(
            parse("/plangate plan 'my stack' b"),
            Some(Ok(Command::Plan(vec!["my stack".into(), "b".into()])))
        );
    }

    #[test]
    fn talk_about_a_command_is_not_one() {
        for text in [
            "",
            "> /plangate apply 0123456789",
            "Say `/plangate plan`.",
            "/plangates plan",
            "Try:\n```\n/plangate plan\n```",
        ] {
            assert_eq!(parse(text), None, "{text:?}");
        }
    }

    #[test]
    fn a_near_miss_is_explained_and_not_carried_out() {
        for (text, words) in [
            ("/plangate aprove 0123456789", "Did you mean `approve`?"),
            ("/plangate approve", "takes the plan id"),
            ("/plangate apply 0123456789 now", "takes the plan id"),
            ("Fine by me.\n/plangate approve 0123456789", "first line"),
            ("/plangate approve 0123456789\n/plangate apply 0123456789", "one command"),
            ("/plangate plan -destroy", "no option `-destroy`"),
        ] {
            assert!(parse(text).unwrap().unwrap_err().as_str().contains(words), "{text:?}");
        }
    }
}
