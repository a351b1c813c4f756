//! `#[derive(Datatype)]`: a struct's layout is its fields' layouts at their offsets.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, Result, parse_quote};

pub fn expand(mut input: DeriveInput) -> Result<TokenStream> {
    let Data::Struct(structure) = &input.data else {
        return Err(Error::new_spanned(
            &input.ident,
            "only a struct can be a `Datatype`, since a message may hold any bits; \
             derive serde's traits for this type and use `send_object`",
        ));
    };
    let members = structure.fields.members();
    let types = structure.fields.iter().map(|field| &field.ty);
    let build = quote! {
        || ::rmpi::derive::struct_layout::<Self>(&[#(
            (::core::mem::offset_of!(Self, #members), <#types as ::rmpi::Datatype>::layout())
        ),*])
    };
    // All the instances of a generic type would share one static.
    let layout = if input.generics.params.is_empty() {
        quote! {
            static LAYOUT: ::std::sync::OnceLock<::rmpi::Layout> = ::std::sync::OnceLock::new();
            ::core::clone::Clone::clone(LAYOUT.get_or_init(#build))
        }
    } else {
        quote!(::rmpi::derive::cached_layout(#build))
    };

    for parameter in input.generics.type_params_mut() {
        parameter.bounds.push(parse_quote!(::rmpi::Datatype));
    }
    let name = &input.ident;
    let (parameters, arguments, bounds) = input.generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        unsafe impl #parameters ::rmpi::Datatype for #name #arguments #bounds {
            type Element = Self;

            fn layout() -> ::rmpi::Layout {
                #layout
            }
        }
    })
}
