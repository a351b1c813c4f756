//! `#[derive(Datatype)]`: a struct's layout is its fields' layouts at their offsets.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, Field, Result, parse_quote};

pub fn expand(mut input: DeriveInput) -> Result<TokenStream> {
    let Data::Struct(structure) = &input.data else {
        return Err(Error::new_spanned(
            &input.ident,
            "only a struct can be a `Datatype`, since a message may hold any bits; \
             derive serde's traits for this type and use `send_object`",
        ));
    };
    // The fields' types are inferred, since their tokens could mean something else here. The pattern
    // stops the build if another macro has added a field that this one has not seen.
    let members: Vec<_> = structure.fields.members().collect();
    let layouts: Vec<_> = (structure.fields.iter().map(layout_function)).collect::<Result<_>>()?;
    let build = quote! {
        || {
            let _ = |Self { #(#members: _),* }: Self| ();
            ::rmpi::derive::struct_layout::<Self>(&[#((
                ::core::mem::offset_of!(Self, #members),
                ::rmpi::derive::#layouts(|__value: &Self| &raw const __value.#members),
            )),*])
        }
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

/// Either function refuses a field that is not valid for every bit pattern.
fn layout_function(field: &Field) -> Result<TokenStream> {
    let mut function = quote!(field_layout);
    for attribute in (field.attrs.iter()).filter(|it| it.path().is_ident("datatype")) {
        attribute.parse_nested_meta(|option| {
            if !option.path.is_ident("pod") {
                return Err(option.error("expected `pod`"));
            }
            function = quote!(pod_field_layout);
            Ok(())
        })?;
    }
    Ok(function)
}
