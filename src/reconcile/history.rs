//! Cuts the tracked branch's new commits into merges and direct pushes.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::ids::{PullNumber, Sha};

/// How long a commit waits at least when a pull request looks about to claim it. The base branch
/// moves before the forge marks the pull request merged, and a short timer must not beat it.
const LIKELY_MERGE_WAIT: Duration = Duration::from_secs(20);

/// A commit on the first-parent line after the cursor, and the pull request that brought it.
pub struct Commit {
    pub sha: Sha,
    pub claim: Option<PullNumber>,
}

#[derive(Debug, PartialEq)]
pub struct Cut {
    /// The last commit of each merge or push that can be settled, oldest first.
    pub pieces: Vec<(Sha, Option<PullNumber>)>,
    /// The commit that the rest waits for, and since when.
    pub unclaimed: Option<(Sha, Timestamp)>,
}

/// How long a commit may go unclaimed before it is a direct push.
pub fn patience(round: Duration, likely_claims: usize) -> Duration {
    if likely_claims > 0 { round.max(LIKELY_MERGE_WAIT) } else { round }
}

/// `waiting` is the last look's [`Cut::unclaimed`]: the commits up to it have waited since then.
pub fn cut(
    commits: &[Commit],
    waiting: Option<&(Sha, Timestamp)>,
    now: Timestamp,
    patience: Duration,
) -> Cut {
    let waited = waiting
        .and_then(|(sha, since)| Some((commits.iter().position(|commit| commit.sha == *sha)?, *since)));
    let overdue = waited.filter(|(_, since)| now >= *since + patience).map_or(0, |(index, _)| index + 1);
    let ready =
        (overdue..commits.len()).find(|index| commits[*index].claim.is_none()).unwrap_or(commits.len());
    let pieces = commits[..ready].chunk_by(|a, b| a.claim == b.claim).filter_map(<[Commit]>::last);
    let unclaimed = commits[ready..].last().map(|newest| match waited {
        Some((index, since)) if index >= ready => (commits[index].sha.clone(), since),
        _ => (newest.sha.clone(), now),
    });
    Cut { pieces: pieces.map(|commit| (commit.sha.clone(), commit.claim)).collect(), unclaimed }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUND: Duration = Duration::from_secs(60);
    const START: Timestamp = Timestamp::UNIX_EPOCH;

    fn sha(index: usize) -> Sha {
        Sha(index.to_string())
    }

    fn commits(claims: &[Option<i64>]) -> Vec<Commit> {
        claims
            .iter()
            .enumerate()
            .map(|(index, claim)| Commit { sha: sha(index), claim: claim.map(PullNumber) })
            .collect()
    }

    #[test]
    fn a_rebase_of_several_commits_is_one_merge() {
        let cut = cut(&commits(&[Some(1), Some(1), Some(2)]), None, START, ROUND);
        assert_eq!(
            cut,
            Cut {
                pieces: vec![(sha(1), Some(PullNumber(1))), (sha(2), Some(PullNumber(2)))],
                unclaimed: None
            }
        );
    }

    #[test]
    fn an_unclaimed_commit_holds_what_follows_for_one_round() {
        let commits = commits(&[None, None, Some(1)]);
        let first = cut(&commits, None, START, ROUND);
        assert!(first.pieces.is_empty());
        assert_eq!(cut(&commits, first.unclaimed.as_ref(), START + ROUND / 2, ROUND), first);
        let later = cut(&commits, first.unclaimed.as_ref(), START + ROUND, ROUND);
        assert_eq!(
            later,
            Cut { pieces: vec![(sha(1), None), (sha(2), Some(PullNumber(1)))], unclaimed: None }
        );
    }

    #[test]
    fn a_newer_commit_gets_a_round_of_its_own() {
        let later = cut(&commits(&[None, None]), Some(&(sha(0), START)), START + ROUND, ROUND);
        assert_eq!(later, Cut { pieces: vec![(sha(0), None)], unclaimed: Some((sha(1), START + ROUND)) });
    }
}
