//! Reads the forge's reviews, only where they could change a verdict, so that an idle look costs nothing more.

use std::collections::{BTreeMap, BTreeSet};

use crate::forge;
use crate::ledger::{Ledger, PullRecord};
use crate::model::forge::{Pull, Review};
use crate::model::ids::PullNumber;

pub async fn latest(
    api: &forge::Repo,
    ledger: &Ledger,
    pulls: &BTreeMap<PullNumber, Pull>,
    hinted: &BTreeSet<PullNumber>,
) -> anyhow::Result<BTreeMap<PullNumber, Option<Review>>> {
    let mut latest = BTreeMap::new();
    for pull in pulls.values() {
        let Some(record) = ledger.pulls.get(&pull.number).filter(|record| !record.is_finished()) else {
            continue;
        };
        let shown = record.shown.as_ref().is_some_and(|shown| !shown.plans.is_empty());
        let may_be_news = hinted.contains(&pull.number) || record.outgrew_review || pull.merge().is_some();
        if (shown && may_be_news) || is_about_to_show(ledger, record) {
            latest.insert(pull.number, by_a_writer(api, pull, record).await?);
        }
    }
    Ok(latest)
}

fn is_about_to_show(ledger: &Ledger, record: &PullRecord) -> bool {
    record.plans.iter().any(|(key, run)| {
        let shown = record.shown.as_ref().and_then(|shown| shown.plans.get(key));
        shown != Some(run) && ledger.runs.get(run).is_some_and(|run| run.planned().is_some())
    })
}

/// Readers can approve too, and that must neither raise the rule nor lift it.
async fn by_a_writer(api: &forge::Repo, pull: &Pull, record: &PullRecord) -> forge::Result<Option<Review>> {
    let mut asked = BTreeSet::new();
    for review in api.approving_reviews(pull.number).await?.into_iter().rev() {
        let in_time = pull.merge().is_none_or(|merge| review.at <= merge.at);
        let known = record.reviewed.as_ref().is_some_and(|(id, _)| *id == review.id);
        if in_time && (known || (asked.insert(review.by.clone()) && api.can_write(&review.by).await?)) {
            return Ok(Some(review));
        }
    }
    Ok(None)
}
