//! No snippet escapes the compiler, and no page names a test that is gone.

use std::fs;

use crate::pages::{Page, root};

#[test]
fn every_rust_snippet_is_compiled() {
    let (whole, fragments) = (include_str!("lib.rs"), include_str!("fragments.rs"));
    let mut snippets = 0;
    for page in Page::all() {
        let path = page.path.strip_prefix(root()).unwrap().display();
        for (name, _) in page.snippets() {
            let is_doctest = whole.contains(&format!("include_str!(\"../../{path}\")"));
            let is_included = fragments.contains(&format!("snippet!(\"{name}\")"));
            assert!(is_doctest || is_included, "add {name} of {path} to doc-tests/src");
            snippets += 1;
        }
    }
    assert!(snippets > 0);
}

/// The links that stand for a test: its name as code, and the file that has it.
fn tests_named(text: &str) -> Vec<(&str, &str)> {
    let links = text.split("[`").skip(1).filter_map(|link| {
        let (name, rest) = link.split_once('`')?;
        Some((name, rest.strip_prefix("](")?.split_once(')')?.0))
    });
    let is_name = |name: &str| name.chars().all(|it| matches!(it, 'a'..='z' | '0'..='9' | '_'));
    links.filter(|&(name, file)| is_name(name) && file.ends_with(".rs")).collect()
}

#[test]
fn every_test_that_a_page_names_exists() {
    for page in Page::all() {
        for (name, file) in tests_named(&page.text) {
            let source = fs::read_to_string(page.path.with_file_name(file)).unwrap_or_default();
            let page = page.path.display();
            assert!(source.contains(&format!("fn {name}(")), "{page}: {file} has no {name}");
        }
    }
}

#[test]
fn each_of_the_nine_promises_names_tests() {
    let page = fs::read_to_string(root().join("docs/testing.md")).unwrap();
    for number in 1..=9 {
        let section = page.split("\n### ").find(|it| it.starts_with(&format!("{number}. ")));
        assert!(section.is_some_and(|it| !tests_named(it).is_empty()), "promise {number}");
    }
}
