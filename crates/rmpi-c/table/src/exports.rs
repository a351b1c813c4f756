//! Writes one library's exports: functions, which only widen their arguments for an entry, and the
//! objects that Open MPI's handles point to.

use std::collections::BTreeMap;

use crate::Abi;
use crate::calls::{self, Call, Extra};
use crate::constants::{self, Object};
use crate::entries::takes_large;
use crate::parameter::exported_value_type;

pub fn exports(abi: Abi) -> String {
    let mut out = String::from(
        "#[allow(clippy::all, non_snake_case, non_upper_case_globals)]\n\
         mod exports {\nuse std::ffi::c_void;\n",
    );
    out += &face(abi);
    for call in calls::all().filter(|call| call.is_in(abi)) {
        for (symbol, large) in call.symbols() {
            out += &export(&call, &symbol, abi, large);
            // Open MPI 4.1 has the persistent collectives as an extension.
            if abi == Abi::OpenMpi && call.extra == Extra::Persistent && !large {
                out += &export(&call, &symbol.replace("MPI_", "MPIX_"), abi, large);
            }
        }
    }
    out + "}\n"
}

/// What `rmpi-c` must know of the library, what Rust programs look for in it, and what runs as it is loaded.
fn face(abi: Abi) -> String {
    let objects = constants::all().filter_map(|row| row.object().filter(|_| abi == Abi::OpenMpi));
    let objects: BTreeMap<usize, Object> = objects.map(|it| (it.index, it)).collect();
    let mut out = String::new();
    for object @ Object { symbol, bytes, .. } in objects.values() {
        out += &format!(
            "#[unsafe(no_mangle)]\nstatic {symbol}: rmpi_c::Object<{}> = rmpi_c::Object::new({});\n",
            bytes / 8,
            object.handle()
        );
    }
    let place = |index| match objects.get(&index) {
        Some(object) => format!("Some({}.start()), ", object.symbol),
        None => "None, ".to_owned(),
    };
    let places = if objects.is_empty() {
        0
    } else {
        Object::PLACES
    };
    let places: String = (0..places).map(place).collect();
    out + &format!(
        "#[unsafe(no_mangle)]\n\
         static RMPI_FACE: rmpi_c::Face = rmpi_c::Face {{ abi: rmpi_c::Abi::{abi:?}, objects: &[{places}] }};\n\
         #[unsafe(no_mangle)]\n\
         extern \"C\" fn rmpi_bridge() -> *const c_void {{ std::ptr::from_ref(rmpi_c::bridge()).cast() }}\n\
         #[used]\n#[unsafe(link_section = \".init_array\")]\n\
         static ON_LOAD: extern \"C\" fn() = rmpi_c::refuse_mixed_abis;\n"
    )
}

fn export(call: &Call, symbol: &str, abi: Abi, large: bool) -> String {
    let mut signature = String::new();
    let mut arguments = if takes_large(call) {
        format!("{large}, ")
    } else {
        String::new()
    };
    for parameter in call.parameters() {
        signature += &format!(
            "{}: {}, ",
            parameter.name,
            parameter.exported_type(abi, large)
        );
        arguments += &format!("{} as _, ", parameter.name);
    }
    let result = exported_value_type(call.result.unwrap_or("int"), abi);
    // "C-unwind" lets a C++ error handler throw. Our own panics stop at the entry.
    format!(
        "#[unsafe(no_mangle)]\nunsafe extern \"C-unwind\" fn {symbol}({signature}) -> {result} {{\n\
         // SAFETY: the program passes what the MPI standard demands.\n\
         unsafe {{ rmpi_c::entries::{}({arguments}) as _ }}\n}}\n",
        call.entry()
    )
}
