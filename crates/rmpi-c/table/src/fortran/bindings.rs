//! Writes the Fortran library's functions. Each is one call of C, whose arguments are conversions
//! from the library's own modules. Those of outputs write their results back as they are dropped.

use super::procedure::{Procedure, Role, procedures};
use super::symbols::{self, Function};
use crate::Abi;
use crate::parameter::{Parameter, exported_value_type};

pub fn bindings(abi: Abi) -> String {
    let mut out = String::new();
    for procedure in procedures(abi) {
        // Open MPI's `mpi_f08` is a library of its own, and has no large counts.
        let has_f08 = abi == Abi::Mpich && procedure.is_in_f08();
        if procedure.is_large() && !has_f08 {
            continue;
        }
        let mut function = signature(&procedure, abi);
        out += &function.define(&body(&procedure, abi, procedure.is_large()));
        if !procedure.is_large() {
            out += &function.export(&symbols::external(&procedure, abi));
        }
        if !has_f08 {
            continue;
        }
        if procedure.has(Role::Choice) {
            let body = with_sections(&procedure, &function);
            function.path += "_sections";
            out += &function.define(&body);
        } else if procedure.has(Role::Detached) && !procedure.is_large() {
            function.path += "_f08";
            out += &function.define(&body(&procedure, abi, true));
        }
        out += &function.export(&symbols::f08(&procedure));
    }
    out + &symbols::without_a_row(abi)
}

fn signature(procedure: &Procedure, abi: Abi) -> Function {
    let dummies = procedure.dummies();
    let mut pointers = Vec::from_iter(dummies.iter().map(|(it, _)| it.name.to_owned()));
    pointers.extend(procedure.has_error_code().then(|| "ierror".to_owned()));
    let texts = dummies.iter().filter(|(it, _)| it.base == "char");
    Function {
        path: format!("bind_{}", procedure.name.to_lowercase()),
        pointers,
        lengths: texts.map(|(it, _)| format!("{}_chars", it.name)).collect(),
        result: procedure.call.result.map(|it| exported_value_type(it, abi)),
    }
}

fn body(procedure: &Procedure, abi: Abi, is_f08: bool) -> String {
    let entry = procedure.call.entry();
    let target = if procedure.has(Role::Callback) {
        format!("callbacks::{entry}")
    } else if procedure.has(Role::Opaque) {
        format!("attributes::{entry}")
    } else {
        format!("c::P{}", procedure.name)
    };
    let roles = procedure.roles().into_iter();
    let arguments = roles.map(|(it, role)| argument(procedure, &it, role, abi, is_f08));
    let call = format!("{target}({})", Vec::from_iter(arguments).join(", "));
    if procedure.has_error_code() {
        format!("let code = {call}; set_error(ierror, code);")
    } else if procedure.call.result.is_some() {
        call
    } else {
        call + ";"
    }
}

/// What C gets for a parameter.
fn argument(procedure: &Procedure, it: &Parameter, role: Role, abi: Abi, is_f08: bool) -> String {
    let Parameter { name, base, .. } = *it;
    let length = length(procedure, it);
    let intent = it.intent().to_uppercase();
    match role {
        Role::Absent if it.is_pointer() => "null_mut()".to_owned(),
        Role::Absent => "0".to_owned(),
        Role::Choice => format!("sentinels::buffer({name})"),
        Role::Detached if is_f08 => format!("Detached({name}).as_c()"),
        Role::Detached => "(&mut 0usize as *mut usize).cast()".to_owned(),
        Role::Allocated | Role::Opaque | Role::Callback => name.to_owned(),
        Role::Handle if it.is_pointer() => {
            format!("Handles::<c::{base}>::new({name}, || {length}, Intent::{intent}).as_c()")
        }
        Role::Handle => format!("c::{base}::to_c(read({name}))"),
        Role::Status => format!("sentinels::status({name})"),
        Role::Text if it.intent() == "out" => format!("OutText::new({name}, {name}_chars).as_c()"),
        Role::Text => {
            let keeps_indent = procedure.name.ends_with("_set_name");
            format!("InText::new({name}, {name}_chars, {keeps_indent}).as_c()")
        }
        Role::Texts => format!("Texts::{name}({name}, {name}_chars, {length}).as_c()"),
        Role::Number if it.is("narrow") && !it.is_pointer() => {
            format!("read::<i32>({name}).into()")
        }
        Role::Number if !it.is_pointer() => {
            format!("read::<{}>({name})", it.exported_type(abi, procedure.grown))
        }
        Role::Number if it.is("narrow") => {
            format!("Widened::new({name}, {length}, Intent::{intent}).as_c()")
        }
        Role::Number if it.is("index") => match it.length() {
            Some(count) => format!("Indices::some({name}, {count}).as_c()"),
            None => format!("Indices::one({name}).as_c()"),
        },
        Role::Number if it.is("length") => format!("TextLength::new({name}).as_c()"),
        Role::Number if name.ends_with("weights") => format!("sentinels::weights({name})"),
        Role::Number if name.ends_with("errcodes") => format!("sentinels::error_codes({name})"),
        Role::Number => name.to_owned(),
    }
}

/// An expression for how many elements a parameter has.
fn length(procedure: &Procedure, parameter: &Parameter) -> String {
    let length = match parameter.length() {
        None => "1".to_owned(),
        Some("peers") if parameter.name == "sendtypes" => "lengths::sent(sendbuf, comm)".to_owned(),
        Some(word @ ("peers" | "indegree" | "outdegree")) => format!("lengths::{word}(comm)"),
        Some(count) => {
            let roles = procedure.roles();
            let is_wide = |(it, _): &(Parameter, Role)| {
                it.name == count && it.exported_type(Abi::Mpich, procedure.grown) == "i64"
            };
            let bits = if roles.iter().any(is_wide) { 64 } else { 32 };
            format!("read::<i{bits}>({count}).max(0) as usize")
        }
    };
    // On other ranks, the arguments of a spawn may hold anything.
    match procedure.has(Role::Texts) && parameter.intent() == "in" {
        true => format!("lengths::at_root({length}, root, comm)"),
        false => length,
    }
}

/// The body of a function that gets each buffer as a `Section`, and then calls `plain`.
fn with_sections(procedure: &Procedure, plain: &Function) -> String {
    let dummies = procedure.dummies();
    let mut arguments = [plain.pointers.clone(), plain.lengths.clone()].concat();
    let (mut out, mut buffers) = (String::new(), Vec::new());
    for (index, (it, role)) in dummies.iter().enumerate() {
        if *role != Role::Choice {
            continue;
        }
        let name = it.name;
        let mut items = "None".to_owned();
        if procedure.describes(it) {
            let [count, datatype] = [1, 2].map(|after| dummies[index + after].0.name);
            let bits = if procedure.grown { 64 } else { 32 };
            items = format!("Some((read::<i{bits}>({count}).into(), read({datatype})))");
            arguments[index + 1] = format!("{name}.count(&mut 1i{bits}, {count})");
            arguments[index + 2] = format!("{name}.datatype({datatype})");
        }
        let usage = procedure.buffer_use();
        out += &format!("let {name} = Choice::new({name}, {items}, Use::{usage:?});\n");
        arguments[index] = format!("{name}.address()");
        buffers.push(name);
    }
    let owner = dummies.iter().find_map(|(it, _)| {
        let is_owner = matches!(it.base, "Comm" | "Win" | "File" | "Session") && !it.is_pointer();
        is_owner.then(|| (it.base, format!("read({})", it.name)))
    });
    let (kind, owner) = owner.unwrap_or(("Comm", "c::MPI_COMM_SELF".to_owned()));
    let has_request = dummies.iter().any(|(it, _)| it.name == "request");
    let request = if has_request { "request" } else { "null_mut()" };
    let refusals = Vec::from_iter(buffers.iter().map(|name| format!("{name}.refusal()")));
    out + &format!(
        "if let Some(code) = [{}].into_iter().flatten().next() {{\n\
         c::PMPI_{kind}_call_errhandler(c::{kind}::to_c({owner}), code);\n\
         return set_error(ierror, code);\n}}\n{}({});\n\
         sections::finish([{}], {request}, ierror);",
        refusals.join(", "),
        plain.path,
        arguments.join(", "),
        buffers.join(", "),
    )
}
