//! A file's or a module's locals, each worked out once, and only when it is asked for.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use super::expr::{Expr, Scope, Val};

/// Locals that are made of one another, to this depth.
const LONGEST_CHAIN: usize = 50;
/// Past it, every local counts as computed.
const MOST_BYTES_GIVEN: usize = 64 << 20;

#[derive(Default)]
pub struct Locals {
    known: RefCell<BTreeMap<String, Val>>,
    depth: Cell<usize>,
    given: Cell<usize>,
}

impl Locals {
    pub fn get(&self, name: &str, written: Option<&Expr>, scope: &dyn Scope) -> Option<Val> {
        let value = (self.given.get() < MOST_BYTES_GIVEN).then(|| self.find(name, written, scope))??;
        self.given.set(self.given.get() + value.size());
        Some(value)
    }

    fn find(&self, name: &str, written: Option<&Expr>, scope: &dyn Scope) -> Option<Val> {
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
