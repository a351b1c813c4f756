//! `#[rmpi_test::test]`: a `#[test]` that hands its body to `rmpi_test::Test`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::meta::ParseNestedMeta;
use syn::{Error, Expr, ItemFn, Result};

/// The attribute's arguments.
#[derive(Default)]
pub struct Options {
    rank_counts: Vec<Expr>,
    /// The other options, as calls of the builder's methods of the same names.
    calls: Vec<TokenStream>,
}

impl Options {
    pub fn parse(&mut self, option: ParseNestedMeta) -> Result<()> {
        let name = option.path.require_ident()?.clone();
        match name.to_string().as_str() {
            "ranks" => match option.value()?.parse()? {
                Expr::Array(counts) => self.rank_counts.extend(counts.elems),
                count => self.rank_counts.push(count),
            },
            "hosts" | "timeout" | "setting" | "fails_with" => {
                let value: Expr = option.value()?.parse()?;
                self.calls.push(quote!(.#name(#value)));
            }
            _ => {
                return Err(
                    option.error("expected `ranks`, `hosts`, `timeout`, `setting` or `fails_with`")
                );
            }
        }
        Ok(())
    }
}

pub fn expand(options: Options, mut function: ItemFn) -> Result<TokenStream> {
    let Options { rank_counts, calls } = options;
    let refuse = |message| Err(Error::new_spanned(&function.sig, message));
    if rank_counts.is_empty() {
        return refuse("say how many processes to run: `#[rmpi_test::test(ranks = 4)]`");
    }
    if function.sig.asyncness.is_some() {
        return refuse("make the test a plain function that calls an executor's `block_on`");
    }
    let name = function.sig.ident.clone();
    let body = match function.sig.inputs.len() {
        0 => quote!(|_| #name()),
        1 => quote!(#name),
        _ => return refuse("a test takes no argument, or the world as an `rmpi::Communicator`"),
    };
    let attributes = std::mem::take(&mut function.attrs);
    Ok(quote! {
        #[::core::prelude::v1::test]
        #(#attributes)*
        fn #name() {
            #function
            ::rmpi_test::Test::new(::core::concat!(
                ::core::module_path!(), "::", ::core::stringify!(#name)
            ))
            #(#calls)*
            .run(&[#(#rank_counts),*], #body);
        }
    })
}
