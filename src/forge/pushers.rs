//! Who has pushed to a pull request. Anyone can put any name on a commit, so the forge's own record of pushes counts too.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::client::escaped;
use super::{Kind, Repo, Result, wire};
use crate::model::ids::{Login, PullNumber};

/// It is the committer of whatever is made on GitHub's pages.
const GITHUB_ITSELF: &str = "web-flow";
const MOST_TIMELINE_PAGES: usize = 200;

impl Repo {
    /// With the accounts that its commits' authors and committers are linked to.
    pub async fn pushers_of(&self, pull: PullNumber) -> Result<BTreeSet<Login>> {
        let only_names = if self.kind == Kind::Gitea { "?verification=false&files=false" } else { "" };
        let path = format!("{}/pulls/{pull}/commits{only_names}", self.path);
        let commits = self.client.list::<wire::Commit>(&path);
        let commits =
            commits.await.or_else(|error| if error.is_not_found() { Ok(Vec::new()) } else { Err(error) })?;
        let mut pushers = match self.kind {
            Kind::Github => self.github_pushers(pull, &commits).await?,
            Kind::Gitea => self.gitea_pushers(pull).await?,
        };
        pushers.extend(
            commits.into_iter().flat_map(wire::Commit::makers).filter(|login| login.0 != GITHUB_ITSELF),
        );
        Ok(pushers)
    }

    /// The branch may have had other pull requests, so only the pushes of this one's commits count.
    async fn github_pushers(&self, pull: PullNumber, commits: &[wire::Commit]) -> Result<BTreeSet<Login>> {
        #[derive(Deserialize)]
        struct Activity {
            after: String,
            actor: Option<wire::User>,
        }
        let pull: Option<wire::Pull> = self.client.find(&format!("{}/pulls/{pull}", self.path)).await?;
        let Some(branch) = pull.map(|pull| escaped(&format!("refs/heads/{}", pull.head_branch()))) else {
            return Ok(BTreeSet::new());
        };
        // An older Enterprise Server has no such list.
        let latest: Option<Vec<Activity>> =
            self.client.find(&format!("{}/activity?ref={branch}&per_page=100", self.path)).await?;
        let own =
            latest.into_iter().flatten().filter(|push| commits.iter().any(|commit| commit.sha == push.after));
        Ok(own.filter_map(|push| push.actor).map(|actor| actor.login()).collect())
    }

    /// The timeline's total counts only the page at hand, so it is read until a page is empty.
    async fn gitea_pushers(&self, pull: PullNumber) -> Result<BTreeSet<Login>> {
        #[derive(Deserialize)]
        struct Event {
            #[serde(rename = "type")]
            kind: String,
            user: Option<wire::User>,
        }
        let mut pushers = BTreeSet::new();
        for page in 1..=MOST_TIMELINE_PAGES {
            let path = format!("{}/issues/{pull}/timeline?limit=50&page={page}", self.path);
            let events: Vec<Event> =
                self.client.find::<Option<_>>(&path).await?.flatten().unwrap_or_default();
            if events.is_empty() {
                break;
            }
            let pushes = events.into_iter().filter(|event| event.kind == "pull_push");
            pushers.extend(pushes.filter_map(|event| event.user).map(|user| user.login()));
        }
        Ok(pushers)
    }
}
