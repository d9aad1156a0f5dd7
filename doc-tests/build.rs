//! Makes a block of each Rust snippet in the manual, for `src/fragments.rs` to include.

use std::path::Path;
use std::{env, fs};

#[path = "src/pages.rs"]
mod pages;

fn main() {
    println!("cargo::rerun-if-changed={}", pages::root().join("docs").display());
    println!("cargo::rerun-if-changed={}", pages::root().join("README.md").display());
    let folder = Path::new(&env::var_os("OUT_DIR").unwrap()).join("snippets");
    // A snippet that has left its page must not live on here.
    if folder.exists() {
        fs::remove_dir_all(&folder).unwrap();
    }
    fs::create_dir(&folder).unwrap();
    for page in pages::Page::all() {
        for (name, code) in page.snippets() {
            fs::write(folder.join(name), format!("{{\n{code}}}\n")).unwrap();
        }
    }
}
