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

/// Declares each `enum` as a module of integers, and each set of `flags` as a type with `|`.
macro_rules! constants {
    ($($kind:ident $name:ident { $($constant:ident = $value:expr,)+ })+) => {
        $(constants!(@$kind $name $($constant = $value,)+);)+

        #[cfg(test)]
        pub(super) const CONSTANTS: &[(&str, u32)] = &[$($((stringify!($constant), $value),)+)+];
    };
    (@enum $name:ident $($constant:ident = $value:expr,)+) => {
        pub mod $name {
            pub type Type = u32;
            $(pub const $constant: Type = $value;)+
        }
    };
    (@flags $name:ident $($constant:ident = $value:expr,)+) => {
        #[derive(Clone, Copy)]
        pub struct $name(pub u32);

        impl $name {
            $(pub const $constant: Self = Self($value);)+
        }

        impl std::ops::BitOr for $name {
            type Output = Self;

            fn bitor(self, other: Self) -> Self {
                Self(self.0 | other.0)
            }
        }
    };
}

pub(super) use {constants, structs};
