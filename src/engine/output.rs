//! Reads the engines' JSON messages. A diagnostic's detail and snippet can hold secrets, so only
//! its summary and place are kept.

use std::collections::BTreeSet;

use serde::Deserialize;

use crate::config::paths;
use crate::exec::process::Finished;
use crate::model::prose::{Prose, prose};
use crate::model::summary::Counts;
use crate::redact::Redactor;

const MOST_PROBLEMS: usize = 20;

#[derive(Default)]
pub struct Output {
    errors: Vec<Diagnostic>,
    /// Errors that came without a diagnostic, as some of OpenTofu's `init` do.
    complaints: Vec<String>,
    completed: Counts,
    totals: Option<Totals>,
}

#[derive(Deserialize)]
struct Message {
    #[serde(rename = "@level", default)]
    level: String,
    #[serde(rename = "@message", default)]
    text: String,
    #[serde(rename = "type", default)]
    kind: String,
    diagnostic: Option<Diagnostic>,
    hook: Option<Hook>,
    changes: Option<Totals>,
}

#[derive(Deserialize)]
struct Diagnostic {
    severity: String,
    summary: String,
    range: Option<Range>,
}

#[derive(Deserialize)]
struct Range {
    filename: String,
    start: Position,
}

#[derive(Deserialize)]
struct Position {
    line: u64,
}

#[derive(Deserialize)]
struct Hook {
    action: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Totals {
    operation: String,
    add: usize,
    change: usize,
    remove: usize,
    import: usize,
    forget: usize,
}

impl Output {
    pub fn of_stream(stdout: &[u8]) -> Self {
        let mut output = Self::default();
        for message in stdout
            .split(|byte| *byte == b'\n')
            .filter_map(|line| serde_json::from_slice::<Message>(line).ok())
        {
            match (message.diagnostic, message.hook.and_then(|hook| hook.action).as_deref()) {
                (Some(diagnostic), _) if diagnostic.severity != "warning" => output.errors.push(diagnostic),
                (None, _) if message.level == "error" => output.complaints.push(message.text),
                (_, Some("create")) if message.kind == "apply_complete" => output.completed.add += 1,
                (_, Some("update")) if message.kind == "apply_complete" => output.completed.change += 1,
                (_, Some("delete")) if message.kind == "apply_complete" => output.completed.destroy += 1,
                _ => {
                    output.totals =
                        message.changes.filter(|totals| totals.operation != "plan").or(output.totals)
                }
            }
        }
        output
    }

    pub fn of_validation(stdout: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Validation {
            valid: bool,
            #[serde(default)]
            diagnostics: Vec<Diagnostic>,
        }
        let validation: Option<Validation> = serde_json::from_slice(stdout).ok();
        let valid = validation.as_ref().is_some_and(|validation| validation.valid);
        let errors = validation
            .into_iter()
            .flat_map(|validation| validation.diagnostics)
            .filter(|diagnostic| diagnostic.severity != "warning");
        let complaints = if valid {
            Vec::new()
        } else {
            vec!["The engine did not report the configuration as valid".to_owned()]
        };
        Self { errors: errors.collect(), complaints, ..Default::default() }
    }

    pub fn done(&self) -> Counts {
        self.totals.as_ref().map_or(self.completed, |totals| Counts {
            add: totals.add,
            change: totals.change,
            destroy: totals.remove,
            import: totals.import,
            forget: totals.forget,
            ..Default::default()
        })
    }

    /// The errors, each with its file and line where the engine gives them.
    pub fn problems(&self, finished: &Finished, dir: &str, redactor: &Redactor) -> Vec<Prose> {
        let first_line = |text: &str| redactor.mask(text).lines().next().unwrap_or_default().to_owned();
        let describe = |error: &Diagnostic| match &error.range {
            Some(range) => {
                let file = paths::join(dir, &range.filename).unwrap_or(range.filename.clone());
                prose!(
                    "{}: {}",
                    redactor.mask(&format!("{file}:{}", range.start.line)),
                    first_line(&error.summary)
                )
            }
            None => prose!("{}", first_line(&error.summary)),
        };
        let (placed, unplaced): (Vec<_>, Vec<_>) =
            self.errors.iter().partition(|error| error.range.is_some());
        let mut problems: Vec<Prose> = placed.into_iter().chain(unplaced).map(describe).collect();
        if problems.is_empty() {
            problems.extend(self.complaints.iter().map(|complaint| prose!("{}", first_line(complaint))));
        }
        // Some commands have no JSON form. Their words only explain a failure that the exit code decided.
        if problems.is_empty() && !finished.status.success() {
            let stderr = redactor.mask(&String::from_utf8_lossy(&finished.stderr));
            let lines = || stderr.lines().map(str::trim).filter(|line| line.chars().any(char::is_alphabetic));
            let errors: Vec<&str> =
                lines().filter_map(|line| line.split_once("Error: ")).map(|(_, summary)| summary).collect();
            problems.extend(
                if errors.is_empty() { lines().take(1).collect() } else { errors }
                    .iter()
                    .map(|line| prose!("{}", line)),
            );
        }
        let mut seen = BTreeSet::new();
        problems.retain(|problem| seen.insert(problem.clone()));
        if problems.len() > MOST_PROBLEMS {
            let more = problems.split_off(MOST_PROBLEMS).len();
            problems.push(prose!("and {}.", Prose::count(more, "more error")));
        }
        problems
    }
}
