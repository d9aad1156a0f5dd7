//! Holds the manual to the code. A page whose snippets are whole programs is a doctest here; the
//! snippets of any other get their surroundings in `fragments.rs`.

#[cfg(test)]
mod coverage;
#[cfg(test)]
mod fragments;
#[cfg(test)]
mod pages;

#[cfg(doctest)]
mod whole {
    #[doc = include_str!("../../README.md")]
    struct Readme;

    #[doc = include_str!("../../docs/guide.md")]
    struct Guide;

    #[doc = include_str!("../../docs/driver.md")]
    struct Driver;

    #[doc = include_str!("../../docs/embedding.md")]
    struct Embedding;
}
