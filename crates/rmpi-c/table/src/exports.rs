//! Writes one library's exported functions, which only widen their arguments for an entry.

use crate::Abi;
use crate::calls::{self, Call};
use crate::entries::takes_large;
use crate::parameter::exported_value_type;

pub fn exports(abi: Abi) -> String {
    let mut out = String::from(
        "#[allow(clippy::all, non_snake_case)]\nmod exports {\nuse std::ffi::c_void;\n",
    );
    for call in calls::all().filter(|call| call.is_in(abi)) {
        for (symbol, large) in call.symbols() {
            out += &export(&call, &symbol, abi, large);
        }
    }
    out + "}\n"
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
