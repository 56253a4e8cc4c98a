//! The filesystem mirror from which a test's engines take their providers.

use std::cell::RefCell;
use std::fs;
use std::path::{Path, PathBuf};

use super::process::{isolated, output_of};
use super::tools;

pub struct Providers {
    private: PathBuf,
    current: RefCell<PathBuf>,
}

impl Providers {
    pub(super) fn new(private: PathBuf) -> Self {
        let current = RefCell::new(tools::path("providers"));
        Self { private, current }
    }

    pub(super) fn mirror(&self) -> String {
        self.current.borrow().to_str().unwrap().to_owned()
    }

    /// Changes to a mirror of the test's own, which holds only an older `random`.
    pub(super) fn use_older_random(&self) {
        copy_into(&tools::path("providers-old"), &self.private);
        self.current.replace(self.private.clone());
    }

    pub(super) fn add_newer_random(&self) {
        for registry in fs::read_dir(tools::path("providers")).unwrap() {
            let random = Path::new(&registry.unwrap().file_name()).join("hashicorp/random");
            let source = tools::path("providers").join(&random);
            copy_into(&source, &self.private.join(random));
        }
    }
}

fn copy_into(source: &Path, target: &Path) {
    fs::create_dir_all(target).unwrap();
    output_of(isolated("cp").arg("-RL").arg(source.join(".")).arg(target));
}
