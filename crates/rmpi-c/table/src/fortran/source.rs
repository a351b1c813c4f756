//! `mpif.h` and the source of the modules, which are for the MPICH ABI.

use super::declarations::{Module, definition, entry, entry_interface, interface, widths};
use super::procedure::{Procedure, Role, procedures};
use super::symbols::CALLBACKS;
use crate::parameter::HANDLES;
use crate::{Abi, constants};

struct Constant {
    name: String,
    /// Its type in C.
    c_type: &'static str,
    value: i32,
}

impl Constant {
    fn handle(&self) -> Option<&str> {
        (self.c_type.strip_prefix("MPI_")).filter(|kind| HANDLES.contains(kind))
    }

    /// Valid in both fixed and free form.
    fn as_integer(&self) -> String {
        let Constant { name, value, .. } = self;
        let kind = if self.c_type == "MPI_Offset" {
            "(MPI_OFFSET_KIND)"
        } else {
            ""
        };
        format!("      INTEGER{kind} {name}\n      PARAMETER ({name}={value})\n")
    }

    fn as_handle(&self) -> String {
        let Constant {
            name,
            c_type,
            value,
        } = self;
        format!("  type({c_type}), parameter :: {name} = {c_type}({value})\n")
    }
}

fn constants() -> Vec<Constant> {
    let integer = |name: String, value| Constant {
        name,
        c_type: "int",
        value,
    };
    let kinds = [("INTEGER", 4), ("ADDRESS", 8), ("COUNT", 8), ("OFFSET", 8)];
    let mut all = Vec::from(kinds.map(|(name, bytes)| integer(format!("MPI_{name}_KIND"), bytes)));
    for group in constants::groups() {
        for row in group
            .rows
            .iter()
            .filter(|row| !row.name.starts_with("MPI_T_"))
        {
            let Some(value) = row.number(Abi::Mpich).map(|value| value as i32) else {
                continue;
            };
            let (name, c_type) = (row.name.to_owned(), group.c_type);
            let constant = match row.name.strip_prefix("MPI_F_") {
                Some("STATUS_SIZE") => integer("MPI_STATUS_SIZE".to_owned(), value),
                Some(field) => integer(format!("MPI_{field}"), value + 1),
                // Fortran's strings have no final null.
                None if name.starts_with("MPI_MAX_") => integer(name, value - 1),
                None => Constant {
                    name,
                    c_type,
                    value,
                },
            };
            if matches!(c_type, "int" | "MPI_Offset") || constant.handle().is_some() {
                all.push(constant);
            }
        }
    }
    all
}

/// What `mpif.h` and the module `mpi` both declare, beside the constants that are no handles.
fn integer_handles_and_callbacks() -> String {
    let handles = constants().into_iter().filter(|it| it.handle().is_some());
    let callbacks = CALLBACKS.map(|(name, ..)| format!("      EXTERNAL {name}\n"));
    handles.map(|it| it.as_integer()).chain(callbacks).collect()
}

fn integers() -> String {
    let integers = constants().into_iter().filter(|it| it.handle().is_none());
    integers.map(|it| it.as_integer()).collect()
}

pub fn include_file() -> String {
    include_str!("../../mpif.h.in")
        .replace("@integers\n", &integers())
        .replace("@integer-handles\n", &integer_handles_and_callbacks())
}

pub fn modules() -> String {
    let all = procedures(Abi::Mpich);
    let f08 = f08_generics(&all);
    let with_sections = f08
        .iter()
        .flat_map(|(_, specifics)| specifics)
        .filter(|it| it.has(Role::Choice));
    let definitions = with_sections
        .flat_map(|it| ["", "P"].map(|p| definition(it, &format!("{p}{}", it.f08_name()))));
    let handles = constants().into_iter().filter(|it| it.handle().is_some());
    let template = include_str!("../../modules.F90.in").lines();
    let for_each_handle = |line: &str| match line.contains("@Handle") {
        true => HANDLES
            .map(|kind| line.replace("@Handle", kind).replace("; ", "\n  ") + "\n")
            .concat(),
        false => format!("{line}\n"),
    };
    String::from_iter(template.map(for_each_handle))
        .replace("@integers\n", &integers())
        .replace("@integer-handles\n", &integer_handles_and_callbacks())
        .replace(
            "@typed-handles\n",
            &String::from_iter(handles.map(|it| it.as_handle())),
        )
        .replace("@mpi-interfaces\n", &mpi_interfaces(&all))
        .replace("@f08-interfaces\n", &f08_interfaces(&f08))
        .replace("@f08-definitions\n", &String::from_iter(definitions))
}

fn mpi_interfaces(all: &[Procedure]) -> String {
    let mut out = String::new();
    for procedure in all.iter().filter(|it| !it.is_large()) {
        for name in [procedure.name.clone(), format!("P{}", procedure.name)] {
            let plain = interface(procedure, &name, Module::Mpi);
            out += &if procedure.has(Role::Allocated) {
                let other = interface(procedure, &format!("{name}_cptr"), Module::MpiWithPointers);
                format!("  interface {name}\n{plain}{other}  end interface\n")
            } else {
                format!("  interface\n{plain}  end interface\n")
            };
        }
    }
    out
}

/// Each generic name of `mpi_f08`, with its specific procedures.
fn f08_generics(all: &[Procedure]) -> Vec<(&str, Vec<&Procedure>)> {
    let mut generics: Vec<(&str, Vec<&Procedure>)> = Vec::new();
    for procedure in all.iter().filter(|it| it.is_in_f08()) {
        // A compiler cannot choose by the type of a callback.
        let name = match procedure.has(Role::Callback) {
            true => &procedure.name,
            false => procedure.name.trim_end_matches("_c"),
        };
        match generics.iter_mut().find(|(generic, _)| *generic == name) {
            // Addresses and counts are of one kind, so some large forms are the ordinary one.
            Some((_, specifics)) if widths(specifics[0]) == widths(procedure) => {}
            Some((_, specifics)) => specifics.push(procedure),
            None => generics.push((name, vec![procedure])),
        }
    }
    generics
}

fn f08_interfaces(generics: &[(&str, Vec<&Procedure>)]) -> String {
    let mut out = String::new();
    for (generic, specifics) in generics {
        for p in ["", "P"] {
            let (mut own, mut entries) = (String::new(), String::new());
            for procedure in specifics {
                let name = format!("{p}{}", procedure.f08_name());
                own += &interface(procedure, &name, Module::F08);
                entries += &entry_interface(procedure, &name);
            }
            // For gfortran, the specific procedures follow in a block with no generic name.
            if specifics[0].keeps_a_buffer() {
                own = format!(
                    "#ifdef RMPI_GFORTRAN\n{entries}  end interface\n  interface\n#endif\n{own}"
                );
            }
            out += &format!("  interface {p}{generic}\n{own}  end interface\n");
        }
    }
    out
}

/// A file apart, because the compiler must not compare its procedures with their interfaces.
pub fn gfortran_entries() -> String {
    let mut out =
        String::from("! For gfortran, beside modules.F90. Generated from rmpi's table.\n");
    let all = procedures(Abi::Mpich);
    let specifics = f08_generics(&all).into_iter().flat_map(|(_, it)| it);
    for procedure in specifics.filter(|it| it.keeps_a_buffer()) {
        out.extend(["", "P"].map(|p| entry(procedure, &format!("{p}{}", procedure.f08_name()))));
    }
    out
}
