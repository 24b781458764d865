//! Runs the Rust code in the README and in `docs/` as tests.

macro_rules! pages {
    ($($(#[$only:meta])? $name:ident: $path:literal,)*) => {$(
        $(#[$only])?
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme: "README.md",
    aggregation: "docs/aggregation.md",
    #[cfg(feature = "pgas")]
    calls_and_arrays: "docs/calls-and-arrays.md",
    embedding: "docs/embedding.md",
    guide: "docs/guide.md",
    simulator: "docs/simulator.md",
    writing_a_backend: "docs/writing-a-backend.md",
}
