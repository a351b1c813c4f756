//! Writes `rmpi_c::entries`: for each call, one function that all libraries share. It takes every
//! value as an `i64`, converts each argument to the type that the implementation asks for, and
//! hands a failure to the right error handler.

use crate::calls::{self, Call, Extra};
use crate::implementations::Implementations;
use crate::parameter::{HANDLES, Parameter};

pub fn entries(found: &Implementations) -> String {
    let entry = |call: Call| entry(&call, found.get(&call.implementation));
    calls::all().map(entry).collect()
}

/// Whether the entry's first parameter says which form was called.
pub fn takes_large(call: &Call) -> bool {
    call.has_large_form() || call.extra == Extra::Large
}

fn entry(call: &Call, implementation: Option<&String>) -> String {
    let parameters = call.parameters();
    let mut signature = String::from(if takes_large(call) {
        "large: bool, "
    } else {
        ""
    });
    for parameter in &parameters {
        let rust_type = if parameter.is_pointer() {
            "*mut c_void"
        } else {
            "i64"
        };
        signature += &format!("{}: {rust_type}, ", parameter.name);
    }
    let head = format!("pub unsafe fn {}({signature})", call.entry());

    if let Some(result) = call.result {
        let implementation = implementation.expect("a call without an error code must exist");
        return format!(
            "{head} {}\n",
            infallible(implementation, &parameters, result)
        );
    }
    let body = match implementation {
        Some(path) if call.bare => format!("{path}()"),
        Some(path) => format!("{path}({})", arguments(call).join(", ")),
        None => "Err(Failure::unsupported())".to_owned(),
    };
    let names: Vec<&str> = parameters.iter().map(|parameter| parameter.name).collect();
    let description = format!("&Call {{ name: {:?}, parameters: &{names:?} }}", call.name);
    let owner = owner(call, &parameters);
    let full = format!(
        "#[inline(never)] {head} -> i32 {{ unsafe {{ enter({description}, {owner}, || {body}) }} }}\n"
    );
    if !call.plain {
        return full;
    }
    // The entry holds the full one within, and tries the shortcut first.
    let named = (call.extra == Extra::Blocking).then(|| description.clone());
    let raw = call.arguments.iter().map(|parts| raw_argument(parts));
    let arguments = named.into_iter().chain(raw).collect::<Vec<_>>().join(", ");
    let entry = call.entry();
    let large = if takes_large(call) { "large, " } else { "" };
    let around = |inner: &str, plain: &str, inline: &str| {
        format!(
            "#[inline({inline})] {head} -> i32 {{ use crate::boundary::{{plain, report}}; {inner} unsafe {{ \
             match plain::without_unwinding(#[inline(always)] || plain::{plain}({arguments})) {{ \
             Some(Ok(())) => 0, Some(Err(failure)) => report({description}, {owner}, failure), \
             None => {entry}({large}{}) }} }} }}\n",
            names.join(", ")
        )
    };
    match call.implementation.as_str() {
        // In a function of its own, the wait for a send that has ended saves no registers.
        "wait" => around(&around(&full, "wait", "never"), "wait_sent", "always"),
        plain => around(&full, plain, "always"),
    }
}

/// The result type and body of a call that returns a value. One that makes a handle is told its kind.
fn infallible(implementation: &str, parameters: &[Parameter], result: &str) -> String {
    let argument = |&Parameter { name, base, .. }: &Parameter| match HANDLES.contains(&base) {
        true => format!("Handle::from_c({name})"),
        false => name.to_owned(),
    };
    let arguments = Vec::from_iter(parameters.iter().map(argument)).join(", ");
    match result {
        "double" => format!("-> f64 {{ {implementation}({arguments}) }}"),
        _ if HANDLES.contains(&result) => {
            format!("-> i64 {{ {implementation}(Kind::{result}, {arguments}).to_c() }}")
        }
        _ => format!("-> i64 {{ {implementation}({arguments}) }}"),
    }
}

fn arguments(call: &Call) -> Vec<String> {
    let convert = |parts: &[Parameter]| format!("FromC::from_c({})?", raw_argument(parts));
    let mut arguments: Vec<String> = call.arguments.iter().map(|parts| convert(parts)).collect();
    let parameters = call.parameters();
    let from_end = |back: usize| convert(&parameters[parameters.len() - back..][..1]);
    arguments.extend(match call.extra {
        Extra::Nothing => None,
        Extra::Large => Some("large".to_owned()),
        Extra::Blocking => Some("Form::Blocking".to_owned()),
        Extra::Immediate => Some(format!("Form::Immediate({})", from_end(1))),
        Extra::Persistent => Some(format!(
            "Form::persistent({}, {})",
            from_end(2),
            from_end(1)
        )),
    });
    arguments
}

fn raw_argument(parts: &[Parameter]) -> String {
    format!("({})", parts.iter().map(raw).collect::<Vec<_>>().join(", "))
}

fn raw(parameter: &Parameter) -> String {
    let name = parameter.name;
    if parameter.is_pointer() {
        format!(
            "Pointer::new({name}, {}, {name:?})",
            parameter.points_to_wide()
        )
    } else {
        format!("Value::new({name}, {name:?})")
    }
}

/// An expression for the object whose error handler hears of a failure.
fn owner(call: &Call, parameters: &[Parameter]) -> String {
    if call.name.starts_with("MPI_T_") {
        return "Owner::Caller".to_owned();
    }
    let has_handler = |p: &&Parameter| matches!(p.base, "Comm" | "Win" | "File" | "Session");
    if matches!(call.name.as_str(), "MPI_File_open" | "MPI_File_delete")
        || call.name.starts_with("MPI_Register_datarep")
    {
        return "Owner::null(Kind::File)".to_owned();
    }
    let mut values = parameters
        .iter()
        .filter(|parameter| !parameter.is_pointer());
    // A call that makes its object from nothing is given the handler itself.
    let owner =
        (values.clone().find(has_handler)).or_else(|| values.find(|p| p.base == "Errhandler"));
    match (owner, parameters) {
        (Some(owner), _) => format!("Owner::passed(Kind::{}, {})", owner.base, owner.name),
        (None, [freed]) if has_handler(&freed) && call.name != "MPI_Comm_get_parent" => {
            format!("Owner::stored(Kind::{}, {})", freed.base, raw(freed))
        }
        (None, _) => "Owner::Default".to_owned(),
    }
}
