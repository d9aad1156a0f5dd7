//! Compile-time checks for whatever another process reads.

/// Fails the build unless a struct has this size and these field offsets.
macro_rules! assert_layout {
    ($type:ty, $size:expr, $($field:ident: $offset:expr),+ $(,)?) => {
        static_assertions::const_assert_eq!(size_of::<$type>(), $size);
        $(static_assertions::const_assert_eq!(memoffset::offset_of!($type, $field), $offset);)+
    };
}

pub(crate) use assert_layout;
