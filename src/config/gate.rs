//! The `gate` key, at the top of the file or on a stack.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use serde::Deserialize;
use serde_saphyr::Spanned;

use super::{mistake_at, suggestion};
use crate::model::ids::is_plain_name;
use crate::model::prose::{Prose, prose};
use crate::model::rules::{self, Level, Rules};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Gate {
    #[serde(deserialize_with = "super::or_default")]
    protect: Vec<String>,
    #[serde(deserialize_with = "super::or_default")]
    never_destroy: Vec<String>,
    max_destroy: Option<usize>,
    approvals: Option<NonZeroUsize>,
    self_approval: Option<bool>,
    always_approve: Option<bool>,
    approvers: Option<Vec<Spanned<String>>>,
    #[serde(deserialize_with = "super::or_default")]
    rules: BTreeMap<String, Spanned<Level>>,
}

impl Gate {
    pub(super) fn check(&self) -> Result<(), Prose> {
        let adjustable = || rules::ALL.iter().filter(|rule| rule.adjustable).map(|rule| rule.name);
        for (name, level) in &self.rules {
            if !adjustable().any(|known| known == name) {
                let what = prose!(
                    "{} is not a rule whose level can be set.{}",
                    name,
                    suggestion(name, adjustable())
                );
                return Err(mistake_at(level, &what));
            }
        }
        for approver in self.approvers.iter().flatten() {
            if !approver_name(&approver.value).splitn(2, '/').all(is_plain_name) {
                let what = prose!("{} is neither a login nor a team such as `@org/team`.", approver.value);
                return Err(mistake_at(approver, &what));
            }
        }
        Ok(())
    }

    /// The rules of a stack that has no gate of its own.
    pub fn rules(&self) -> Rules {
        let mut rules = Rules::default();
        rules.max_destroy = self.max_destroy.unwrap_or(rules.max_destroy);
        self.lay_over(&mut rules);
        rules
    }

    /// Refines `rules` for one stack: patterns are added, and any other key replaces.
    pub fn refine(&self, rules: &mut Rules) {
        rules.stack_max_destroy = self.max_destroy.or(rules.stack_max_destroy);
        self.lay_over(rules);
    }

    fn lay_over(&self, rules: &mut Rules) {
        rules.protect.extend(self.protect.iter().cloned());
        rules.never_destroy.extend(self.never_destroy.iter().cloned());
        rules.always_approve = self.always_approve.unwrap_or(rules.always_approve);
        rules.levels.extend(self.rules.iter().map(|(name, level)| (name.clone(), level.value)));
        let quorum = &mut rules.quorum;
        quorum.approvals = self.approvals.map_or(quorum.approvals, usize::from);
        quorum.self_approval = self.self_approval.unwrap_or(quorum.self_approval);
        if let Some(approvers) = &self.approvers {
            quorum.approvers = approvers.iter().map(|name| approver_name(&name.value)).collect();
        }
    }
}

fn approver_name(written: &str) -> String {
    written.strip_prefix('@').unwrap_or(written).to_lowercase()
}
