//! The procedural macros behind `rmpi` and `rmpi-test`, which document and test them.

mod datatype;
mod ranked_test;

use proc_macro::TokenStream;
use syn::parse_macro_input;

/// Implements `rmpi::Datatype` for a struct whose fields all implement it, or are marked
/// `#[datatype(pod)]` and implement `bytemuck::Pod`.
#[proc_macro_derive(Datatype, attributes(datatype))]
pub fn derive_datatype(input: TokenStream) -> TokenStream {
    datatype::expand(parse_macro_input!(input))
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

/// Runs a test as a job of several processes.
#[proc_macro_attribute]
pub fn test(arguments: TokenStream, function: TokenStream) -> TokenStream {
    let mut options = ranked_test::Options::default();
    let parser = syn::meta::parser(|option| options.parse(option));
    parse_macro_input!(arguments with parser);
    ranked_test::expand(options, parse_macro_input!(function))
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}
