//! The manual's pages and their Rust snippets. The build script uses this too.

use std::fs;
use std::path::{Path, PathBuf};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub struct Page {
    pub path: PathBuf,
    pub text: String,
}

impl Page {
    pub fn all() -> Vec<Self> {
        let docs = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
        let paths = docs.filter(|path| path.extension().is_some_and(|it| it == "md"));
        let read = |path| Self { text: fs::read_to_string(&path).unwrap(), path };
        paths.chain([root().join("README.md")]).map(read).collect()
    }

    /// Each with a name such as `faults_2`, for the second on its page.
    pub fn snippets(&self) -> Vec<(String, &str)> {
        let stem = self.path.file_stem().unwrap().display();
        let blocks = self.text.split("```").skip(1).step_by(2);
        let rust = blocks.filter_map(|block| block.strip_prefix("rust")?.split_once('\n'));
        (1..).zip(rust).map(|(number, (_, code))| (format!("{stem}_{number}"), code)).collect()
    }
}
