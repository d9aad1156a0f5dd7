//! Macros that declare C's types and constants, and list each one for the test against `verbs.h`.

/// Declares structures and unions. Each says how much of C's type it covers: the `Whole`, or the
/// `Head` or `Tail` of one that newer headers extend. A type that has no name in C gives the member
/// that has it, after `=`. Fields named `_unused…` stand for members that nothing here touches.
macro_rules! structs {
    ($($part:ident $kind:ident $name:ident $(= $outer:ident $(.$member:ident)+)? {
        $($field:ident: $type:ty,)+
    })+) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub $kind $name {
                $(pub $field: $type,)+
            }

            impl Default for $name {
                #[inline(always)]
                fn default() -> Self {
                    // SAFETY: each field is an integer, a pointer or an optional function.
                    unsafe { std::mem::zeroed() }
                }
            }
        )+

        #[cfg(test)]
        pub(super) const LAYOUTS: &[super::tests::Layout] = &[$(super::tests::Layout {
            part: super::tests::Part::$part,
            name: concat!(stringify!($kind), " ", stringify!($name)),
            member: &[$(stringify!($outer), $(stringify!($member)),+)?],
            size: size_of::<$name>(),
            align: align_of::<$name>(),
            fields: &[$(
                (stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>())
            ),+],
        }),+];
    };
}

macro_rules! constants {
    ($($name:ident = $value:expr,)+) => {
        $(pub const $name: u32 = $value;)+

        #[cfg(test)]
        pub(super) const CONSTANTS: &[(&str, u32)] = &[$((stringify!($name), $value)),+];
    };
}

pub(super) use {constants, structs};
