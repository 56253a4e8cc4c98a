//! What is particular to Gitea: finding out about rights with a plain writer's token.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::client::{Client, escaped};
use super::{Repo, Result, wire};
use crate::model::ids::Login;

/// The permission call needs an administrator, and overlooks access through a team. The list of
/// possible assignees has neither fault.
pub async fn writers(repo: &Repo) -> Result<BTreeSet<Login>> {
    let users: Vec<wire::User> = repo.client.get(&format!("{}/assignees", repo.path)).await?;
    Ok(users.iter().map(wire::User::login).collect())
}

/// Gitea shows a team's members only to its own members and to the organisation's owners.
pub async fn is_in_team(client: &Client, org: &str, name: &str, login: &Login) -> Result<bool> {
    #[derive(Deserialize)]
    struct Found {
        data: Vec<Team>,
    }
    #[derive(Deserialize)]
    struct Team {
        id: u64,
        name: String,
    }
    let found: Option<Found> = client.find(&format!("/orgs/{org}/teams/search?q={name}&limit=50")).await?;
    let Some(team) =
        found.into_iter().flat_map(|found| found.data).find(|team| team.name.eq_ignore_ascii_case(name))
    else {
        return Ok(false);
    };
    Ok(client
        .find::<wire::User>(&format!("/teams/{}/members/{}", team.id, escaped(&login.0)))
        .await?
        .is_some())
}
