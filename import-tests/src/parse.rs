//! Reads a crate's modules, and the paths in them. It works on tokens, so macro bodies count.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree};

/// An index into a crate's modules, which are numbered in the order of their `mod` lines.
pub type ModuleId = usize;
pub const ROOT: ModuleId = 0;

pub type Segments = Vec<String>;

#[derive(Default)]
pub struct Module {
    pub name: String,
    pub file: PathBuf,
    pub parent: Option<ModuleId>,
    pub is_folder: bool,
    pub children: HashMap<String, ModuleId>,
    /// The names of the items that the module defines.
    pub items: HashSet<String>,
    /// The names that `use` brings in, each with its path and the module in which the path starts.
    pub imports: HashMap<String, (ModuleId, Segments)>,
    /// The paths in front of `::*`.
    pub globs: Vec<Segments>,
    /// Every path in the module's code.
    pub paths: BTreeSet<Segments>,
}

/// The configuration options that are off in any build that ships.
const TEST_ONLY: &[&str] = &["test", "doctest", "fuzzing"];
/// The keywords that are followed by the name of a new item.
const DEFINERS: &[&str] = &["const", "enum", "fn", "static", "struct", "trait", "type", "union"];

/// Reads the crate whose root file is `root`. `read` returns a file's text, if the file exists.
pub fn read_crate(root: &Path, read: &dyn Fn(&Path) -> Option<String>) -> Vec<Module> {
    let mut parser = Parser { modules: vec![Module::default()], read };
    parser.read_file(ROOT, root, root.parent().unwrap());
    parser.modules
}

struct Parser<'a> {
    modules: Vec<Module>,
    read: &'a dyn Fn(&Path) -> Option<String>,
}

impl Parser<'_> {
    /// `folder` holds the files of the module's children.
    fn read_file(&mut self, id: ModuleId, file: &Path, folder: &Path) {
        let text = (self.read)(file).unwrap_or_else(|| panic!("cannot read {}", file.display()));
        let tokens = text.parse().unwrap_or_else(|why| panic!("{}: {why}", file.display()));
        self.modules[id].file = file.into();
        self.scan(id, tokens, Some(folder));
    }

    /// Scans the top level of a module if `folder` is given, and otherwise a nested group.
    fn scan(&mut self, id: ModuleId, tokens: TokenStream, folder: Option<&Path>) {
        let tokens = Vec::from_iter(tokens);
        let mut rest = &tokens[..];
        // The value of a `#[path]` or the presence of a `#[macro_export]`, until its item comes.
        let (mut path_attribute, mut is_exported) = (None, false);
        while let [first, after @ ..] = rest {
            let word = ident(rest);
            if let Some((attribute, is_inner, after)) = attribute(rest) {
                rest = after;
                match (ident(&attribute).as_deref(), &attribute[..]) {
                    (Some("cfg"), [_, TokenTree::Group(condition)])
                        if evaluate(&Vec::from_iter(condition.stream())) == Some(false) =>
                    {
                        rest = if is_inner { &[] } else { skip_item(rest) };
                        (path_attribute, is_exported) = (None, false);
                    }
                    (Some("path"), [.., text]) => {
                        path_attribute = Some(text.to_string().replace('"', ""));
                    }
                    (Some("macro_export"), _) => is_exported = true,
                    _ => {}
                }
            } else if let (Some("mod"), Some(name), Some(folder), [_, body, after @ ..]) =
                (word.as_deref(), ident(after), folder, after)
            {
                self.add_child(id, name, body, folder, path_attribute.take());
                rest = after;
            } else if word.as_deref() == Some("use") {
                rest = self.scan_path(id, after, Vec::new(), true);
            } else if let (Some("macro_rules"), [_, name, ..]) = (word.as_deref(), after) {
                if std::mem::take(&mut is_exported) {
                    self.modules[ROOT].imports.insert(name.to_string(), (id, vec!["self".into()]));
                }
                rest = &after[2..];
            } else if let Some(word) = word {
                if folder.is_some() && DEFINERS.contains(&&*word) {
                    self.modules[id].items.extend(ident(after));
                }
                rest = self.scan_path(id, rest, Vec::new(), false);
            } else if let Some(after) = after_colons(rest) {
                // This path starts at another crate or at a type, as in `<T>::new`.
                rest = if ident(after).is_some() { &after[1..] } else { after };
            } else {
                if let TokenTree::Group(group) = first {
                    self.scan(id, group.stream(), None);
                }
                rest = after;
            }
        }
    }

    fn add_child(
        &mut self,
        parent: ModuleId,
        name: String,
        body: &TokenTree,
        folder: &Path,
        path_attribute: Option<String>,
    ) {
        let (id, own_folder) = (self.modules.len(), folder.join(&name));
        let file = self.modules[parent].file.clone();
        self.modules[parent].children.insert(name.clone(), id);
        self.modules.push(Module { name, parent: Some(parent), ..Module::default() });
        if let TokenTree::Group(inline) = body {
            self.modules[id].file = file;
            return self.scan(id, inline.stream(), Some(&own_folder));
        }
        self.modules[parent].is_folder = true;
        if let Some(path) = path_attribute {
            let file = file.with_file_name(path);
            self.read_file(id, &file, file.parent().unwrap());
        } else if (self.read)(&own_folder.join("mod.rs")).is_some() {
            self.modules[id].is_folder = true;
            self.read_file(id, &own_folder.join("mod.rs"), &own_folder);
        } else {
            self.read_file(id, &own_folder.with_extension("rs"), &own_folder);
        }
    }

    /// Records the path or `use` tree that continues `path`. Returns the tokens after it.
    fn scan_path<'t>(
        &mut self,
        id: ModuleId,
        mut rest: &'t [TokenTree],
        mut path: Segments,
        is_use: bool,
    ) -> &'t [TokenTree] {
        let module = &mut self.modules[id];
        loop {
            match rest {
                [TokenTree::Punct(dollar), after @ ..] if dollar.as_char() == '$' => rest = after,
                [TokenTree::Punct(star), after @ ..] if is_use && star.as_char() == '*' => {
                    module.paths.insert(path.clone());
                    module.globs.push(path);
                    return after;
                }
                [TokenTree::Group(list), after @ ..] if is_use => {
                    for branch in Vec::from_iter(list.stream()).split(|it| is_punct(it, ',')) {
                        self.scan_path(id, branch, path.clone(), true);
                    }
                    return after;
                }
                [TokenTree::Ident(segment), after @ ..] => {
                    if segment != "self" || path.is_empty() {
                        path.push(segment.to_string());
                    }
                    rest = after_colons(after).unwrap_or(after);
                    if rest.len() == after.len() {
                        break;
                    }
                }
                _ => break,
            }
        }
        let Some(last) = path.last() else { return rest };
        if is_use {
            let alias = (ident(rest).as_deref() == Some("as")).then(|| ident(&rest[1..])).flatten();
            module.imports.insert(alias.unwrap_or(last.clone()), (id, path.clone()));
        }
        // A lone word in lower case is a variable far more often than an item.
        if is_use || path.len() > 1 || last.starts_with(char::is_uppercase) {
            module.paths.insert(path);
        }
        rest
    }
}

fn ident(tokens: &[TokenTree]) -> Option<String> {
    let [TokenTree::Ident(ident), ..] = tokens else { return None };
    Some(ident.to_string())
}

fn is_punct(token: &TokenTree, symbol: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == symbol)
}

fn after_colons(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    let [TokenTree::Punct(first), second, after @ ..] = tokens else { return None };
    let is_joint_colon = first.as_char() == ':' && first.spacing() == Spacing::Joint;
    (is_joint_colon && is_punct(second, ':')).then_some(after)
}

/// Splits off a leading attribute. Returns its contents, whether it is `#![...]`, and the rest.
fn attribute(tokens: &[TokenTree]) -> Option<(Vec<TokenTree>, bool, &[TokenTree])> {
    let (_, rest) = tokens.split_first().filter(|(first, _)| is_punct(first, '#'))?;
    let is_inner = is_punct(rest.first()?, '!');
    let [TokenTree::Group(contents), after @ ..] = &rest[usize::from(is_inner)..] else {
        return None;
    };
    Some((Vec::from_iter(contents.stream()), is_inner, after))
}

/// The value of a `cfg` condition in a build that ships, or `None` if that depends on the build.
fn evaluate(condition: &[TokenTree]) -> Option<bool> {
    let operator = ident(condition)?;
    let [_, TokenTree::Group(operands)] = condition else {
        return TEST_ONLY.contains(&&*operator).then_some(false);
    };
    let operands = Vec::from_iter(operands.stream());
    let operands = operands.split(|it| is_punct(it, ',')).filter(|it| !it.is_empty());
    let values: Vec<_> = operands.map(evaluate).collect();
    // One true operand decides `any`, and one false operand decides `all`.
    let decisive = match &*operator {
        "not" => return values[0].map(|value| !value),
        operator => operator == "any",
    };
    if values.contains(&Some(decisive)) {
        return Some(decisive);
    }
    (!values.contains(&None)).then_some(!decisive)
}

/// Skips the item, statement, field or match arm at the start of `tokens`.
fn skip_item(tokens: &[TokenTree]) -> &[TokenTree] {
    // A comma ends a field or an arm, but not the header of an item, such as `fn f<A, B>`.
    let mut is_item = false;
    let is_last = |token: &TokenTree| match token {
        TokenTree::Ident(word) => {
            is_item |= ["impl", "let"].iter().chain(DEFINERS).any(|keyword| word == keyword);
            false
        }
        TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
        _ => is_punct(token, ';') || is_punct(token, ',') && !is_item,
    };
    tokens.iter().position(is_last).map_or(&[], |last| &tokens[last + 1..])
}
