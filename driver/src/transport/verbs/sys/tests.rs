//! Compares the declarations with the system's libibverbs.

use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use super::*;

/// How much of C's type a declaration covers.
#[derive(PartialEq)]
pub(super) enum Part {
    Whole,
    Head,
    Tail,
}

pub(super) struct Layout {
    pub part: Part,
    pub name: &'static str,
    /// For a type with no name in C: a structure, and the path to its member of this type.
    pub member: &'static [&'static str],
    pub size: usize,
    pub align: usize,
    /// The name, offset and size of each field.
    pub fields: &'static [(&'static str, usize, usize)],
}

impl Layout {
    /// C expressions that are true if the header agrees.
    fn claims(&self) -> Vec<String> {
        let Self { size, align, .. } = self;
        let c = match self.member {
            [] => self.name.to_owned(),
            [outer, path @ ..] => format!("__typeof__(((struct {outer} *)0)->{})", path.join(".")),
        };
        let relation = if self.part == Part::Whole { "==" } else { ">=" };
        let mut claims =
            vec![format!("sizeof({c}) {relation} {size}"), format!("_Alignof({c}) == {align}")];
        let start =
            if self.part == Part::Tail { format!("sizeof({c}) - {size}") } else { "0".into() };
        for (field, offset, size) in self.fields.iter().filter(|it| !it.0.starts_with("_unused")) {
            claims.push(format!("offsetof({c}, {field}) == {start} + {offset}"));
            claims.push(format!("sizeof((({c} *)0)->{field}) == {size}"));
        }
        claims
    }
}

/// Has the C compiler check the claims, and returns its complaints if one is false.
fn compile(claims: impl Iterator<Item = String>) -> Result<(), String> {
    let assertions: String =
        claims.map(|it| format!("_Static_assert({it}, \"{it}\");\n")).collect();
    let mut cc = Command::new("cc");
    cc.args([
        "-fsyntax-only",
        "-include",
        "stddef.h",
        "-include",
        "infiniband/verbs.h",
        "-xc",
        "-",
    ]);
    let mut cc = cc.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("cannot run cc");
    // A compiler that has given up says why on its standard error.
    let _ = cc.stdin.take().unwrap().write_all(assertions.as_bytes());
    let output = cc.wait_with_output().unwrap();
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn every_layout_and_constant_agrees_with_the_header() {
    let layouts = structs::LAYOUTS.iter().flat_map(Layout::claims);
    let constants = constants::CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}"));
    compile(layouts.chain(constants)).unwrap_or_else(|complaints| panic!("{complaints}"));
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn a_wrong_offset_would_be_noticed() {
    let fields = &[("lkey", 8, 4)];
    let wrong = Layout {
        part: Part::Whole,
        name: "struct ibv_sge",
        member: &[],
        size: 16,
        align: 8,
        fields,
    };
    assert!(compile(wrong.claims().into_iter()).unwrap_err().contains("lkey) == 0 + 8"));
}

#[test]
#[ignore = "needs libibverbs-dev"]
fn the_library_has_every_function() {
    assert_eq!(library::missing_functions(), Some(vec![]));
}

#[test]
fn an_entry_beyond_an_older_librarys_table_is_not_called() {
    unsafe extern "C" fn succeed(_: *mut ibv_td) -> libc::c_int {
        0
    }
    let call = |abi_compat: usize, sz: usize| {
        // SAFETY: the table outlives the call.
        checked(unsafe {
            let mut table = verbs_context { dealloc_td: Some(succeed), sz, ..Default::default() };
            table.context.abi_compat = std::ptr::without_provenance_mut(abi_compat);
            let context = (&raw mut table).byte_add(offset_of!(verbs_context, context)).cast();
            ibv_dealloc_td(&mut ibv_td { context })
        })
        .map_err(|why| why.raw_os_error())
    };
    let enough = size_of::<verbs_context>() - offset_of!(verbs_context, dealloc_td);
    assert_eq!(call(usize::MAX, enough), Ok(()));
    assert_eq!(call(usize::MAX, enough - 8), Err(Some(libc::EOPNOTSUPP)));
    assert_eq!(call(0, enough), Err(Some(libc::EOPNOTSUPP)));
}
