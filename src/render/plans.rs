//! The body of a review: failures, destroys, findings, the table of stacks, and the changes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::budget::{Budget, Fitted};
use super::fill;
use crate::gate::{Finding, Ruling};
use crate::model::prose::{Prose, prose};
use crate::model::rules::Level;
use crate::model::run::Failure;
use crate::model::summary::{Action, Change, Counts, Summary};

pub struct Row<'a> {
    pub name: &'a str,
    pub engine: Option<String>,
    pub standing: Standing<'a>,
}

pub enum Standing<'a> {
    /// For the tracked branch's changes to this stack to be applied.
    Waiting,
    Planning,
    Refused(Prose),
    Failed(&'a Failure),
    Planned(&'a Summary),
}

impl<'a> Row<'a> {
    pub fn summary(&self) -> Option<&'a Summary> {
        match self.standing {
            Standing::Planned(summary) => Some(summary),
            _ => None,
        }
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.standing, Standing::Waiting | Standing::Planning)
    }

    fn problems(&self) -> Vec<Prose> {
        match &self.standing {
            Standing::Refused(why) => vec![prose!("{}: {}", self.name, why)],
            Standing::Failed(failure) => failure
                .problems
                .iter()
                .map(|problem| prose!("{}, in {}: {}", self.name, failure.step, problem))
                .collect(),
            _ => Vec::new(),
        }
    }
}

#[derive(Serialize)]
struct View {
    problems: Fitted<Prose>,
    destroys: Fitted<Prose>,
    findings: Fitted<Prose>,
    table: Fitted<[String; 5]>,
    unchanged: Option<Prose>,
    folds: Vec<Fold>,
    folds_left_out: usize,
}

#[derive(Serialize)]
struct Fold {
    stacks: Prose,
    changes: Fitted<Prose>,
}

/// Stacks with identical changes.
struct Group<'a> {
    names: Vec<&'a str>,
    summary: &'a Summary,
    counts: Counts,
}

pub fn totals(rows: &[Row]) -> Counts {
    Counts::of(rows.iter().filter_map(Row::summary).flat_map(|summary| &summary.changes))
}

/// "1 to destroy, 2 to add": a replace is named once, as that is how a reviewer thinks of it.
pub fn intent(rows: &[Row]) -> Prose {
    let Counts { add, change, destroy, replace, import, moved, forget } = totals(rows);
    let outputs: usize = rows.iter().filter_map(Row::summary).map(|summary| summary.outputs.len()).sum();
    let kinds = [
        (destroy - replace, "destroy"),
        (replace, "replace"),
        (forget, "forget"),
        (add - replace, "add"),
        (change, "change"),
        (import, "import"),
        (moved, "move"),
    ];
    let parts: Vec<String> = kinds
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, verb)| format!("{count} to {verb}"))
        .collect();
    match outputs {
        _ if !parts.is_empty() => Prose::trusted(parts.join(", ")),
        _ if rows.iter().filter_map(Row::summary).all(Summary::is_empty) => prose!("no changes"),
        0 => prose!("only data sources are read"),
        _ => prose!("{} to change", Prose::count(outputs, "output")),
    }
}

pub fn render(rows: &[Row], ruling: Option<&Ruling>, budget: &mut Budget) -> String {
    let groups = groups(rows);
    let mut destroys: Vec<(&Group, &Change)> = groups
        .iter()
        .flat_map(|group| group.summary.changes.iter().map(move |change| (group, change)))
        .collect();
    destroys.retain(|(_, change)| change.action.destroys() || change.action.forgets());
    let mut findings: Vec<&Finding> =
        ruling.iter().flat_map(|ruling| ruling.judgement.findings.iter()).collect();
    findings.sort_by_key(|finding| Reverse(finding.level));
    // Where not all fit, those that the gate objects to must be among the ones that do.
    let mut levels: BTreeMap<&str, Level> = BTreeMap::new();
    findings.iter().rev().for_each(|finding| {
        levels.extend(finding.address.as_deref().map(|address| (address, finding.level)))
    });
    destroys.sort_by_key(|(_, change)| (Reverse(levels.get(change.address.as_str())), change.action));

    let problems = budget.fit(40, rows.iter().flat_map(Row::problems), |problem| problem);
    let destroys = budget.fit(75, destroys, |(group, change)| {
        let cause = change.cause.clone().unwrap_or_default();
        prose!("**{}** {} in {}: {}", verb(change), address(change), Prose::list(&group.names), cause)
    });
    let findings = budget.fit(70, findings, finding);
    let unplanned = rows.iter().filter(|row| row.summary().is_none()).map(unplanned_cells);
    let table = budget.fit(70, unplanned.chain(groups.iter().map(group_cells)), |cells| cells);
    let unchanged: Vec<&str> =
        rows.iter().filter(|row| row.summary().is_some_and(Summary::is_empty)).map(|row| row.name).collect();
    let unchanged = match unchanged[..] {
        [] => None,
        [name] => Some(prose!("{} has no changes.", name)),
        _ => Some(prose!("{} stacks have no changes.", unchanged.len())),
    };

    let mut folds = Vec::new();
    for (index, group) in groups.iter().enumerate() {
        let stacks = Prose::list(&group.names);
        if !budget.spend(stacks.as_str().len() + 80) {
            break;
        }
        let outputs = group
            .summary
            .outputs
            .iter()
            .map(|output| prose!("{} the output {}", action_verb(output.action), output.name));
        let lines = group.summary.changes.iter().map(change_line).chain(outputs);
        folds.push(Fold {
            stacks,
            changes: budget.lend((groups.len() - index).min(4), |share| share.fit(100, lines, |line| line)),
        });
    }
    let folds_left_out = groups.len() - folds.len();
    fill("plans.md", &View { problems, destroys, findings, table, unchanged, folds, folds_left_out })
}

/// Riskiest first.
fn groups<'a>(rows: &[Row<'a>]) -> Vec<Group<'a>> {
    let mut groups = BTreeMap::new();
    for (row, summary) in
        rows.iter().filter_map(|row| Some((row, row.summary().filter(|summary| !summary.is_empty())?)))
    {
        let group = groups.entry(&summary.fingerprint).or_insert_with(|| Group {
            names: Vec::new(),
            summary,
            counts: summary.counts(),
        });
        group.names.push(row.name);
    }
    let mut groups: Vec<Group> = groups.into_values().collect();
    groups.sort_by_key(|Group { names, counts, .. }| {
        (Reverse((counts.destroy, counts.forget, counts.change, counts.add)), names[0])
    });
    groups
}

/// A table ends a cell at any `|`, even inside a code span, unless a backslash comes before it.
pub fn cell(text: &Prose) -> String {
    text.as_str().replace("\\|", "\\ |").replace('|', "\\|")
}

fn group_cells(Group { names, counts, .. }: &Group) -> [String; 5] {
    let number = |count: usize| if count == 0 { String::new() } else { count.to_string() };
    let names = if names.len() > 1 { prose!("each of {}", Prose::list(names)) } else { Prose::list(names) };
    [
        cell(&names),
        number(counts.destroy - counts.replace),
        number(counts.replace),
        number(counts.add - counts.replace),
        number(counts.change),
    ]
}

fn unplanned_cells(row: &Row) -> [String; 5] {
    let note = match row.standing {
        Standing::Waiting => prose!("waits for an earlier merge to be applied"),
        Standing::Planning => prose!("planning"),
        _ => prose!("no plan"),
    };
    [cell(&prose!("{} ({})", row.name, note)), String::new(), String::new(), String::new(), String::new()]
}

fn finding(finding: &Finding) -> Prose {
    let level = match finding.level {
        Level::Deny => prose!("Denied"),
        Level::Approve => prose!("Needs approval"),
        Level::Warn | Level::Off => prose!("Warning"),
    };
    let place = finding.stack.as_ref().map(|stack| prose!(" in {}", stack)).unwrap_or_default();
    prose!("**{}** ({}){}: {} {}", level, finding.rule, place, finding.message, Prose::trusted(finding.fix))
}

fn address(change: &Change) -> Prose {
    match &change.deposed {
        Some(key) => prose!("{} (deposed object {})", change.address, key),
        None => prose!("{}", change.address),
    }
}

fn action_verb(action: Action) -> Prose {
    Prose::trusted(match action {
        Action::Unknown => "Unknown action on",
        Action::Delete => "Destroy",
        Action::Replace => "Replace",
        Action::ReplaceCreateFirst => "Replace (create first)",
        Action::Forget => "Forget",
        Action::ForgetAndCreate => "Forget and create anew",
        Action::Update => "Update",
        Action::Create => "Create",
        Action::Read => "Read during the apply",
        Action::NoOp => "Keep",
    })
}

fn verb(change: &Change) -> Prose {
    match change.action {
        Action::NoOp if change.imported => prose!("Import"),
        Action::NoOp => prose!("Move"),
        action => action_verb(action),
    }
}

fn change_line(change: &Change) -> Prose {
    let imported = if change.imported && change.action != Action::NoOp {
        prose!(", imported")
    } else {
        Prose::default()
    };
    let moved = change.moved_from.as_ref().map(|from| prose!(", moved from {}", from)).unwrap_or_default();
    let attributes = if change.attributes.is_empty() {
        Prose::default()
    } else {
        prose!(": {}", Prose::list(&change.attributes))
    };
    prose!("{} {}{}{}{}", verb(change), address(change), imported, moved, attributes)
}
