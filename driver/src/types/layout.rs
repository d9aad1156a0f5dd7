//! A compile-time check for structs that another process reads.

/// Fails the build unless a struct has this size and these field offsets. The calling crate must
/// depend on `memoffset` and `static_assertions`.
///
/// ```
/// #[repr(C)]
/// struct Frame {
///     kind: u32,
///     len: u32,
/// }
/// tautline_driver::assert_layout!(Frame, 8, kind: 0, len: 4);
/// ```
#[macro_export]
macro_rules! assert_layout {
    ($type:ty, $size:expr, $($field:ident: $offset:expr),+ $(,)?) => {
        static_assertions::const_assert_eq!(size_of::<$type>(), $size);
        $(static_assertions::const_assert_eq!(memoffset::offset_of!($type, $field), $offset);)+
    };
}
