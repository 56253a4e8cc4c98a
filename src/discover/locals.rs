//! A file's or a module's locals, each worked out once, and only when it is asked for.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use super::expr::{Expr, Scope, Val};

/// Locals that are made of one another, to this depth.
const LONGEST_CHAIN: usize = 50;

#[derive(Default)]
pub struct Locals {
    known: RefCell<BTreeMap<String, Val>>,
    depth: Cell<usize>,
}

impl Locals {
    pub fn get(&self, name: &str, written: Option<&Expr>, scope: &dyn Scope) -> Option<Val> {
        if let Some(value) = self.known.borrow().get(name) {
            return Some(value.clone());
        }
        let written = written.filter(|_| self.depth.get() < LONGEST_CHAIN)?;
        // It stands in meanwhile, which ends a cycle.
        self.known.borrow_mut().insert(name.to_owned(), Val::computed());
        self.depth.set(self.depth.get() + 1);
        let value = written.value(scope);
        self.depth.set(self.depth.get() - 1);
        self.known.borrow_mut().insert(name.to_owned(), value.clone());
        Some(value)
    }
}
