//! The two rules: layers keep their order, and sibling folders form no cycle.

use std::collections::{BTreeMap, VecDeque};

use crate::parse::{Module, ModuleId, ROOT};
use crate::resolve::modules_named;

/// For each pair of siblings, one place in each file where the first names the second.
type Edges = BTreeMap<(ModuleId, ModuleId), Vec<String>>;

/// Describes each breach of the rules in one crate.
pub fn violations(modules: &[Module]) -> Vec<String> {
    let edges = sibling_edges(modules);
    let is_layer = |id: ModuleId| {
        modules[id].parent.is_some_and(|it| it == ROOT || modules[it].name == "services")
    };
    let mut violations = Vec::new();

    for (&(from, to), places) in &edges {
        if is_layer(from) && to > from {
            let (name, list) = (&modules[from].name, &modules[modules[from].parent.unwrap()].file);
            let describe = |at| format!("{at}, which comes after `{name}` in {}", list.display());
            violations.extend(places.iter().map(describe));
        }
    }

    // Layers that keep their order cannot form a cycle, so they are not checked twice.
    let folders: Vec<_> =
        (1..modules.len()).filter(|&id| modules[id].is_folder && !is_layer(id)).collect();
    for (index, &a) in folders.iter().enumerate() {
        for &b in &folders[index + 1..] {
            if let (Some(there), Some(back)) = (route(&edges, a, b), route(&edges, b, a)) {
                let (a, b) = (&modules[a].name, &modules[b].name);
                let steps = [there, back].concat().join("\n    ");
                violations.push(format!("the folders `{a}` and `{b}` form a cycle:\n    {steps}"));
            }
        }
    }
    violations
}

fn sibling_edges(modules: &[Module]) -> Edges {
    let from_root = |id: ModuleId| {
        let mut chain =
            Vec::from_iter(std::iter::successors(Some(id), |&id: &ModuleId| modules[id].parent));
        chain.reverse();
        chain
    };
    let mut edges = Edges::new();
    for (id, module) in modules.iter().enumerate() {
        // A full path says more than an imported name, so full paths get the first turn.
        let mut paths = Vec::from_iter(&module.paths);
        paths.sort_by_key(|path| !path.first().is_some_and(|it| it == "crate" || it == "super"));
        for path in paths {
            for target in modules_named(modules, id, path) {
                // The two chains part at a pair of siblings, unless one module contains the other.
                let mut pairs = from_root(id).into_iter().zip(from_root(target));
                let Some((from, to)) = pairs.find(|(from, to)| from != to) else { continue };
                let (file, path, name) =
                    (module.file.display(), path.join("::"), &modules[to].name);
                let places = edges.entry((from, to)).or_default();
                if !places.iter().any(|place| place.starts_with(&format!("{file}:"))) {
                    places.push(format!("{file}: `{path}` is in `{name}`"));
                }
            }
        }
    }
    edges
}

/// The shortest chain of imports from one sibling to another, with one place for each step.
fn route(edges: &Edges, start: ModuleId, end: ModuleId) -> Option<Vec<&str>> {
    let (mut queue, mut seen) = (VecDeque::from([(start, Vec::new())]), vec![start]);
    while let Some((at, steps)) = queue.pop_front() {
        if at == end {
            return Some(steps);
        }
        for (&(_, next), places) in edges.range((at, 0)..(at + 1, 0)) {
            if !seen.contains(&next) {
                seen.push(next);
                queue.push_back((next, [&steps[..], &[places[0].as_str()]].concat()));
            }
        }
    }
    None
}
