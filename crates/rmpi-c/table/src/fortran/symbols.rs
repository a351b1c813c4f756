//! The names under which the Fortran library exports its functions.

use super::procedure::{Procedure, Role};
use crate::Abi;
use crate::calls::Extra;
use crate::parameter::HANDLES;

/// A Rust function with Fortran's calling convention.
pub struct Function {
    pub path: String,
    pub pointers: Vec<String>,
    /// The lengths of strings. Compilers pass 32 or 64 bits, so only the lower 32 are read.
    pub lengths: Vec<String>,
    pub result: Option<&'static str>,
}

impl Function {
    fn signature(&self) -> String {
        let pointers = self.pointers.iter().map(|it| format!("{it}: Pointer, "));
        let lengths = self.lengths.iter().map(|it| format!("{it}: i32, "));
        let list: String = pointers.chain(lengths).collect();
        format!("({list}) -> {}", self.result.unwrap_or("()"))
    }

    pub fn define(&self, body: &str) -> String {
        let (path, signature) = (&self.path, self.signature());
        format!("#[inline(never)] unsafe extern \"C\" fn {path}{signature} {{\n{body}\n}}\n")
    }

    pub fn export(&self, symbols: &[String]) -> String {
        let (path, signature) = (&self.path, self.signature());
        let arguments = [self.pointers.clone(), self.lengths.clone()]
            .concat()
            .join(", ");
        let export = |symbol| {
            format!(
                "#[unsafe(no_mangle)] unsafe extern \"C\" fn {symbol}{signature} {{ {path}({arguments}) }}\n"
            )
        };
        symbols.iter().map(export).collect()
    }
}

/// The four ways in which compilers spell an external name.
fn manglings(name: &str) -> [String; 4] {
    let lower = name.to_lowercase();
    [
        format!("{lower}_"),
        format!("{lower}__"),
        lower,
        name.to_uppercase(),
    ]
}

/// Every symbol of a name in `mpif.h`.
fn spellings(name: &str, abi: Abi) -> Vec<String> {
    let names = [name.to_owned(), format!("P{name}")];
    let mut symbols = Vec::from_iter(names.iter().flat_map(|name| manglings(name)));
    if abi != Abi::Mpich {
        symbols.extend(
            names
                .iter()
                .flat_map(|name| [format!("{name}_f"), format!("{name}_f08")]),
        );
        symbols.push(format!("o{}_f", name.to_lowercase()));
    }
    symbols
}

pub fn external(procedure: &Procedure, abi: Abi) -> Vec<String> {
    let name = &procedure.name;
    let mut names = vec![name.clone()];
    if procedure.has(Role::Allocated) {
        names.push(format!("{name}_cptr"));
    }
    // Open MPI 4 has the persistent collectives as extensions.
    if abi != Abi::Mpich && procedure.call.extra == Extra::Persistent {
        names.push(name.replace("MPI_", "MPIX_"));
    }
    names.iter().flat_map(|name| spellings(name, abi)).collect()
}

/// Compilers that have Fortran 2018 agree on one mangling.
pub fn f08(procedure: &Procedure) -> Vec<String> {
    if procedure.has(Role::Choice) {
        return vec![procedure.section_name() + "_"];
    }
    let name = procedure.f08_name().to_lowercase();
    vec![format!("{name}_"), format!("p{name}_")]
}

/// The predefined callbacks: the name, the function in `predefined`, and its parameters.
pub const CALLBACKS: [(&str, &str, usize); 14] = [
    ("MPI_COMM_DUP_FN", "copy::<i64>", 7),
    ("MPI_TYPE_DUP_FN", "copy::<i64>", 7),
    ("MPI_WIN_DUP_FN", "copy::<i64>", 7),
    ("MPI_DUP_FN", "copy::<i32>", 7),
    ("MPI_COMM_NULL_COPY_FN", "copy_nothing", 7),
    ("MPI_TYPE_NULL_COPY_FN", "copy_nothing", 7),
    ("MPI_WIN_NULL_COPY_FN", "copy_nothing", 7),
    ("MPI_NULL_COPY_FN", "copy_nothing", 7),
    ("MPI_COMM_NULL_DELETE_FN", "delete_nothing", 5),
    ("MPI_TYPE_NULL_DELETE_FN", "delete_nothing", 5),
    ("MPI_WIN_NULL_DELETE_FN", "delete_nothing", 5),
    ("MPI_NULL_DELETE_FN", "delete_nothing", 5),
    ("MPI_CONVERSION_FN_NULL", "convert_nothing", 7),
    ("MPI_CONVERSION_FN_NULL_C", "convert_nothing", 7),
];

/// The types in the names of Open MPI's `MPI_Sizeof`, and of Intel's, with their sizes.
const OPEN_MPI_SIZES: [(&str, u8); 12] = [
    ("character", 1),
    ("logical", 4),
    ("int8", 1),
    ("int16", 2),
    ("int32", 4),
    ("int64", 8),
    ("real32", 4),
    ("real64", 8),
    ("real128", 16),
    ("complex32", 8),
    ("complex64", 16),
    ("complex128", 32),
];
const INTEL_SIZES: [(&str, u8); 9] = [
    ("ch", 1),
    ("l", 4),
    ("i1", 1),
    ("i2", 2),
    ("i", 4),
    ("i8", 8),
    ("r", 4),
    ("d", 8),
    ("cx", 8),
];

/// The exports of what C has no function for.
pub fn without_a_row(abi: Abi) -> String {
    let function = |path: &str, parameters: usize| Function {
        path: format!("predefined::{path}"),
        pointers: (0..parameters).map(|index| format!("p{index}")).collect(),
        lengths: Vec::new(),
        result: None,
    };
    let mut out = function("sync_register", 1).export(&spellings("MPI_F_sync_reg", abi));
    for (name, path, parameters) in CALLBACKS {
        out += &function(path, parameters).export(&spellings(name, abi));
    }
    let size_of = |bytes: u8| function(&format!("size_of::<{bytes}>"), 3);
    if abi != Abi::Mpich {
        for (name, bytes) in OPEN_MPI_SIZES {
            let ranks = (1..=15)
                .map(|rank| format!("r{rank}"))
                .chain(["scalar".to_owned()]);
            let symbols = |rank| ["mpi", "pmpi"].map(|it| format!("{it}_sizeof_{name}_{rank}_"));
            out += &size_of(bytes).export(&Vec::from_iter(ranks.flat_map(symbols)));
        }
        return out;
    }
    // The procedures of Intel's module `mpi`, as gfortran and Intel's compiler name them.
    for (name, bytes) in INTEL_SIZES {
        let symbols = ["", "v"].map(|vector| {
            let name = format!("mpi_sizeof_{name}{vector}");
            [
                format!("__mpi_sizeofs_MOD_{name}"),
                format!("mpi_sizeofs_mp_{name}_"),
            ]
        });
        out += &size_of(bytes).export(symbols.as_flattened());
    }
    for (name, equal) in [("eq", true), ("neq", false)] {
        let compare = Function {
            result: Some("i32"),
            ..function(&format!("compare::<{equal}>"), 2)
        };
        out += &compare
            .export(&HANDLES.map(|it| format!("mpi_constants_mp_{}{name}_", it.to_lowercase())));
    }
    out
}
