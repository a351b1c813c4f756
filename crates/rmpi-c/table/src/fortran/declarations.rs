//! One procedure in Fortran: its interface in either module, and its body if it takes sections.

use super::procedure::{Procedure, Role, Use};
use crate::Abi;
use crate::parameter::{Parameter, exported_value_type};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Module {
    Mpi,
    /// `mpi`, where an allocated address is a `TYPE(C_PTR)`.
    MpiWithPointers,
    F08,
}

/// Free form allows 132 columns.
fn list(names: &[String]) -> String {
    Vec::from_iter(names.chunks(4).map(|line| line.join(", "))).join(", &\n      ")
}

/// The type, attributes and shape of a dummy argument, with `@` for its name.
fn declaration(procedure: &Procedure, it: &Parameter, role: Role, module: Module) -> String {
    let is_f08 = module == Module::F08;
    // Unless the dummy is a target, gfortran concludes that no later call touches the argument.
    let is_kept = procedure.buffer_use() != Use::Call;
    let intent = match (role, it.intent()) {
        (Role::Opaque, _) if is_kept => ", intent(in), target".to_owned(),
        (Role::Opaque, _) if !procedure.name.contains("_get") => ", intent(in)".to_owned(),
        (_, "in") => ", intent(in)".to_owned(),
        // An output may be a sentinel, or may be left as it was.
        (Role::Choice | Role::Status | Role::Text | Role::Opaque, _) => String::new(),
        _ if !is_f08 || it.name.ends_with("weights") || it.name.ends_with("errcodes") => {
            String::new()
        }
        (_, intent) => format!(", intent({intent})"),
    };
    let address = "integer(MPI_ADDRESS_KIND)";
    let unchecked = |base: &str| {
        format!(
            "!GCC$ ATTRIBUTES NO_ARG_CHECK :: @\n    !DEC$ ATTRIBUTES NO_ARG_CHECK :: @\n    !DIR$ IGNORE_TKR @\n    {base} :: @(*)"
        )
    };
    // Programs pass scalars for the arrays that `MPI_IN_PLACE` makes MPI ignore, and an array of
    // datatypes to `MPI_Alltoallv`. MPICH's module long allowed both.
    let is_loose = procedure.call.implementation == "alltoallv"
        && (it.is_array() && it.name.starts_with('s') || it.name.ends_with("type"));
    let (base, shape) = match role {
        _ if is_loose && !is_f08 => return unchecked("integer"),
        Role::Choice if is_f08 => {
            let asynchronous = if is_kept {
                ", asynchronous, target"
            } else {
                ""
            };
            return format!("type(*){intent}{asynchronous} :: @(..)");
        }
        Role::Allocated | Role::Detached if is_f08 => ("type(c_ptr)".to_owned(), ""),
        Role::Allocated if module == Module::MpiWithPointers => ("type(c_ptr)".to_owned(), ""),
        Role::Allocated => (address.to_owned(), ""),
        Role::Choice if is_kept => return unchecked("type(*), target"),
        Role::Choice | Role::Detached | Role::Absent => return unchecked("type(*)"),
        Role::Callback if is_f08 => return format!("procedure(MPI_{}) :: @", it.base),
        Role::Callback => return "external :: @".to_owned(),
        Role::Status => {
            let is_type = it.base == "F08_status" || is_f08 && it.base == "Status";
            match (is_type, it.name.starts_with("array")) {
                (true, false) => ("type(MPI_Status)".to_owned(), ""),
                (true, true) => ("type(MPI_Status)".to_owned(), "(*)"),
                (false, false) => ("integer".to_owned(), "(MPI_STATUS_SIZE)"),
                (false, true) => ("integer".to_owned(), "(MPI_STATUS_SIZE, *)"),
            }
        }
        Role::Text => ("character(len=*)".to_owned(), ""),
        Role::Texts if it.name == "array_of_argv" => ("character(len=*)".to_owned(), "(count, *)"),
        Role::Texts => ("character(len=*)".to_owned(), "(*)"),
        Role::Handle | Role::Opaque | Role::Number => {
            let base = match it.base_in(procedure.grown) {
                _ if it.is("logical") => "logical".to_owned(),
                _ if it.is("narrow") => "integer".to_owned(),
                base if role == Role::Handle && is_f08 => format!("type(MPI_{base})"),
                "Aint" | "void" => address.to_owned(),
                "Count" => "integer(MPI_COUNT_KIND)".to_owned(),
                "Offset" => "integer(MPI_OFFSET_KIND)".to_owned(),
                _ => "integer".to_owned(),
            };
            match it.name {
                "ranges" => (base, "(3, *)"),
                name if it.is_array() || name.ends_with("weights") => (base, "(*)"),
                _ => (base, ""),
            }
        }
    };
    format!("{base}{intent} :: @{shape}")
}

/// From `subroutine` to the last declaration. `scope` gives it the types and kinds.
fn heading(procedure: &Procedure, name: &str, module: Module, scope: &str) -> String {
    let mut names = Vec::new();
    let mut lines = String::new();
    for (it, role) in procedure.dummies() {
        names.push(it.name.to_owned());
        lines += &format!(
            "    {}\n",
            declaration(procedure, &it, role, module).replace('@', it.name)
        );
    }
    if procedure.has_error_code() {
        names.push("ierror".to_owned());
        lines += match module {
            Module::F08 => "    integer, optional, intent(out) :: ierror\n",
            _ => "    integer :: ierror\n",
        };
    }
    let keyword = match procedure.call.result {
        None => "subroutine",
        Some(result) => {
            let base = if result == "double" {
                "double precision"
            } else {
                "integer(MPI_ADDRESS_KIND)"
            };
            lines += &format!("    {base} :: {name}\n");
            "function"
        }
    };
    format!("  {keyword} {name}({})\n    {scope}\n{lines}", list(&names))
}

pub fn interface(procedure: &Procedure, name: &str, module: Module) -> String {
    let keyword = procedure.call.result.map_or("subroutine", |_| "function");
    format!(
        "{}  end {keyword}\n",
        heading(procedure, name, module, "import")
    )
}

/// The interface of the [`entry`] for the procedure `name`.
pub fn entry_interface(procedure: &Procedure, name: &str) -> String {
    let interface = interface(procedure, &format!("rmpi_{name}"), Module::F08);
    interface.replacen(")\n    import", ") bind(C)\n    import", 1)
}

/// It gets C's descriptors, and passes gfortran's own to `name`, which a profiler may have defined.
/// All arguments are addresses, so their types do not matter here.
pub fn entry(procedure: &Procedure, name: &str) -> String {
    let (mut dummies, mut arguments) = (Vec::new(), Vec::new());
    let (mut locals, mut calls) = (String::new(), String::new());
    for (Parameter { name, .. }, role) in procedure.dummies() {
        dummies.push(name.to_owned());
        if role == Role::Choice {
            locals += &format!("  integer(8) :: {name}_native(50)\n");
            calls += &format!("  call rmpi_gfortran_descriptor({name}, {name}_native)\n");
            arguments.push(format!("{name}_native"));
        } else {
            arguments.push(name.to_owned());
        }
    }
    let [dummies, arguments] = [dummies, arguments].map(|names| list(&names));
    format!(
        "subroutine rmpi_{name}({dummies}, ierror) bind(C)\n  implicit integer(a-z)\n{locals}{calls}  call {name}({arguments}, ierror)\nend subroutine\n"
    )
}

/// A procedure of `mpi_f08` that has buffers. Only the program's compiler knows how they come.
pub fn definition(procedure: &Procedure, name: &str) -> String {
    let mut out = heading(procedure, name, Module::F08, "use rmpi_sections");
    let (mut arguments, mut calls) = (Vec::new(), String::new());
    for (Parameter { name, .. }, role) in procedure.dummies() {
        if role == Role::Choice {
            out += &format!("    type(rmpi_section) :: {name}_section\n");
            calls += &format!("    call rmpi_describe({name}, {name}_section)\n");
            arguments.push(format!("{name}_section"));
        } else {
            arguments.push(name.to_owned());
        }
    }
    arguments.push("code".to_owned());
    format!(
        "{out}    integer :: code\n{calls}    call {}({})\n    \
         if (present(ierror)) ierror = code\n  end subroutine\n",
        procedure.section_name(),
        list(&arguments)
    )
}

/// What tells the specific procedures of a generic name apart.
pub fn widths(procedure: &Procedure) -> Vec<&'static str> {
    let width =
        |(it, _): (Parameter, Role)| exported_value_type(it.base_in(procedure.grown), Abi::Mpich);
    procedure.dummies().into_iter().map(width).collect()
}
