//! Finds the modules that a path names, following re-exports to the definition.

use std::collections::BTreeSet;

use crate::parse::{Module, ModuleId, ROOT};

/// Every module that `path` passes through or ends in, when it is written in the module `from`.
pub fn modules_named(modules: &[Module], from: ModuleId, path: &[String]) -> BTreeSet<ModuleId> {
    let mut resolver = Resolver { modules, named: BTreeSet::new(), in_progress: Vec::new() };
    resolver.follow(from, path);
    resolver.named
}

enum Found {
    Module(ModuleId),
    /// Any other item, or something of another crate.
    Item,
    Nothing,
}

struct Resolver<'a> {
    modules: &'a [Module],
    named: BTreeSet<ModuleId>,
    /// The lookups under way. Imports can lead in a circle, as `use log::log` does.
    in_progress: Vec<(ModuleId, String)>,
}

impl Resolver<'_> {
    fn follow(&mut self, mut at: ModuleId, path: &[String]) -> Found {
        for segment in path {
            at = match segment.as_str() {
                "crate" => ROOT,
                "self" => at,
                "super" => self.modules[at].parent.unwrap_or(ROOT),
                name => match self.look_up(at, name) {
                    Found::Module(module) => module,
                    other => return other,
                },
            };
            self.named.insert(at);
        }
        Found::Module(at)
    }

    fn look_up(&mut self, at: ModuleId, name: &str) -> Found {
        let module = &self.modules[at];
        if let Some(&child) = module.children.get(name) {
            return Found::Module(child);
        } else if module.items.contains(name) {
            return Found::Item;
        } else if self.in_progress.iter().any(|it| it.0 == at && it.1 == name) {
            return Found::Nothing;
        }
        self.in_progress.push((at, name.into()));
        let found = match module.imports.get(name) {
            Some((start, path)) => match self.follow(*start, path) {
                Found::Nothing => Found::Item,
                found => found,
            },
            None => self.look_up_in_globs(at, name),
        };
        self.in_progress.pop();
        found
    }

    fn look_up_in_globs(&mut self, at: ModuleId, name: &str) -> Found {
        for glob in &self.modules[at].globs {
            let before = self.named.clone();
            if let Found::Module(source) = self.follow(at, glob) {
                match self.look_up(source, name) {
                    Found::Nothing => {}
                    found => return found,
                }
            }
            // The path does not pass through a glob that lacks the name.
            self.named = before;
        }
        Found::Nothing
    }
}
