//! Compile-time checks for whatever another process reads.

/// Fails the build unless a struct has this size and these field offsets.
#[doc(hidden)]
#[macro_export]
macro_rules! __assert_layout {
    ($type:ty, $size:expr, $($field:ident: $offset:expr),+ $(,)?) => {
        static_assertions::const_assert_eq!(size_of::<$type>(), $size);
        $(static_assertions::const_assert_eq!(memoffset::offset_of!($type, $field), $offset);)+
    };
}

pub use __assert_layout as assert_layout;
