//! The calls that Fortran has, and what each of their parameters is there.

use crate::Abi;
use crate::calls::{self, Call};
use crate::parameter::{HANDLES, Parameter};

/// A call in its ordinary or its large-count form.
pub struct Procedure {
    pub call: Call,
    chapter: &'static str,
    /// Its parameters take their large types.
    pub grown: bool,
    /// The name in C, with `_c` for the large-count form.
    pub name: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// C's `argc` and `argv`.
    Absent,
    /// A buffer of any type.
    Choice,
    /// Where MPI stores the address of memory that it has allocated.
    Allocated,
    /// Where MPI stores the address of a buffer that it has detached. Only `mpi_f08` gets it.
    Detached,
    /// An attribute or a callback's state, which is an integer in Fortran.
    Opaque,
    Callback,
    Handle,
    Status,
    Text,
    /// An array of strings.
    Texts,
    Number,
}

/// For how long MPI uses a call's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// It takes only the address of the first element.
    Address,
    Call,
    Request,
    /// Until some later call.
    Open,
}

pub fn procedures(abi: Abi) -> Vec<Procedure> {
    let mut all = Vec::new();
    for chapter in calls::chapters() {
        let wanted = |call: &Call| call.is_in(abi) && is_in_fortran(chapter.title, &call.name);
        for call in chapter.calls.into_iter().filter(wanted) {
            let forms = call.symbols().into_iter();
            let forms = forms.filter(|(name, _)| name.starts_with("MPI"));
            all.extend(forms.map(|(name, grown)| Procedure {
                call: call.clone(),
                chapter: chapter.title,
                grown,
                name,
            }));
        }
    }
    all
}

fn is_in_fortran(chapter: &str, name: &str) -> bool {
    match chapter {
        "Tools interface" => name == "MPI_Pcontrol",
        "Handle and status conversion" => {
            name.starts_with("MPI_Abi_") || matches!(name, "MPI_Status_f082f" | "MPI_Status_f2f08")
        }
        _ => !chapter.starts_with("Extensions") && !chapter.starts_with("Hooks"),
    }
}

impl Procedure {
    /// Only `mpi_f08` has these.
    pub fn is_large(&self) -> bool {
        self.name.ends_with("_c")
    }

    pub fn is_in_f08(&self) -> bool {
        !self.chapter.starts_with("Removed")
    }

    pub fn has_error_code(&self) -> bool {
        self.call.result.is_none() && !self.call.variadic
    }

    /// C's parameters.
    pub fn roles(&self) -> Vec<(Parameter, Role)> {
        let parameters = self.call.parameters().into_iter();
        parameters.map(|it| (it.clone(), role(&it))).collect()
    }

    /// Fortran's parameters, but for `ierror`.
    pub fn dummies(&self) -> Vec<(Parameter, Role)> {
        let roles = self.roles().into_iter();
        roles.filter(|(_, role)| *role != Role::Absent).collect()
    }

    pub fn has(&self, role: Role) -> bool {
        self.roles().iter().any(|(_, it)| *it == role)
    }

    /// The standard's specific name in `mpi_f08`.
    pub fn f08_name(&self) -> String {
        let suffix = if self.has(Role::Choice) { "ts" } else { "" };
        format!("{}_f08{suffix}", self.name)
    }

    /// The library's symbol that the modules' code calls, with each buffer as a `Section`.
    pub fn section_name(&self) -> String {
        format!("r{}_section", self.name.to_lowercase())
    }

    pub fn buffer_use(&self) -> Use {
        let name = self.call.name.as_str();
        let has_any = |words: &[&str]| words.iter().any(|word| name.contains(word));
        let has_request = self.roles().iter().any(|(it, _)| it.base == "Request");
        let single = ["Fetch_and_op", "Compare_and_swap", "Abi_"];
        if has_any(&single) || has_any(&["ddress", "_end", "Free_mem", "Win_detach"]) {
            Use::Address
        } else if has_any(&["_begin", "attach", "Psend", "Precv"]) {
            Use::Open
        } else if has_request {
            Use::Request
        } else if self.chapter.starts_with("One-sided") && self.has(Role::Choice) {
            Use::Open
        } else {
            Use::Call
        }
    }

    pub fn keeps_a_buffer(&self) -> bool {
        self.has(Role::Choice) && self.buffer_use() != Use::Call
    }

    /// Whether a buffer's count and datatype, which follow it, describe all that the call touches.
    pub fn describes(&self, buffer: &Parameter) -> bool {
        let is_triple = |it: &Vec<Parameter>| it.len() == 3 && it[0].name == buffer.name;
        (self.chapter != "Collectives" || self.call.implementation == "bcast")
            && self.call.arguments.iter().any(is_triple)
    }
}

fn role(parameter: &Parameter) -> Role {
    match (parameter.base, parameter.name) {
        (_, "argc" | "argv") if !parameter.is("in") => Role::Absent,
        ("void", "baseptr") => Role::Allocated,
        ("void", "buffer_addr") => Role::Detached,
        ("void", "attribute_val" | "extra_state") => Role::Opaque,
        ("void", _) => Role::Choice,
        ("char", _) if parameter.is("in") => Role::Texts,
        ("char", _) => Role::Text,
        ("Status" | "F08_status" | "Fint", _) => Role::Status,
        (base, _) if base.contains("_function") => Role::Callback,
        (base, _) if HANDLES.contains(&base) => Role::Handle,
        _ => Role::Number,
    }
}
