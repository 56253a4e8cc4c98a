//! Nothing can stop a direct push or a forced merge from loosening the rules. But its authors gain nothing by it:
//! their next plan that the former rules would have stopped needs the approval that the loosening lacked.

use std::collections::BTreeSet;

use super::Reconciler;
use super::review::describe;
use crate::discover::impact::Impact;
use crate::gate::{self, Judgement, Subject, Verdict};
use crate::ledger::{FormerRules, Landing};
use crate::model::audit::Judged;
use crate::model::ids::{Login, StateKey};
use crate::model::rules::RULES_LOOSENED;

impl Reconciler<'_> {
    /// Someone who works alone could never get a loosening approved.
    pub(super) fn works_alone(&self, author: &Login) -> bool {
        self.seen.writers.as_ref().is_some_and(|writers| writers.iter().eq([author]))
    }

    pub(super) fn track_former_rules(&mut self, landing: &Landing, impact: &Impact, judged: Option<&Judged>) {
        let authors: BTreeSet<Login> = landing.authors().filter(|author| !self.works_alone(author)).collect();
        if let Some(judged) = judged.filter(|judged| judged.verdict == Verdict::Pass) {
            let approved = judged.findings.iter().filter(|finding| finding.rule == RULES_LOOSENED.name);
            let approved: BTreeSet<&String> = approved.map(|finding| &finding.stack).collect();
            for affected in impact.affected.iter().filter(|each| approved.contains(&each.stack.name)) {
                self.ledger
                    .stack_mut(&affected.stack.key)
                    .former_rules
                    .retain(|former| former.authors.is_disjoint(&authors));
            }
            return;
        }
        let loosened =
            impact.rule_changes.iter().filter(|change| !gate::lost(&change.before, &change.after).is_empty());
        for change in loosened.filter(|_| !authors.is_empty()) {
            let all = &mut self.ledger.stack_mut(&change.key).former_rules;
            match all.iter_mut().find(|former| former.authors == authors) {
                Some(former) => former.rules = former.rules.clone().and(change.before.clone()),
                None => all.push(FormerRules {
                    rules: change.before.clone(),
                    authors: authors.clone(),
                    loosened_by: describe(landing),
                }),
            }
        }
    }

    /// `authors` are those of the change that `subject` is for.
    pub(super) fn judge_by_former_rules(
        &self,
        judgement: &mut Judgement,
        subject: &Subject,
        key: &StateKey,
        authors: &BTreeSet<Login>,
    ) {
        let all = self.ledger.stacks.get(key).into_iter().flat_map(|record| &record.former_rules);
        for former in all.filter(|former| !former.authors.is_disjoint(authors)) {
            judgement.add_former_rules(subject, &former.rules, &former.loosened_by);
        }
    }
}
