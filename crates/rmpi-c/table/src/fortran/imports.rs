//! The C library as the bindings see it: its functions, constants and kinds of handle.

use crate::parameter::{HANDLES, exported_value_type};
use crate::{Abi, calls, constants};

pub fn imports(abi: Abi) -> String {
    let mut out = String::from("unsafe extern \"C\" {\n");
    for call in calls::all().filter(|call| call.is_in(abi)) {
        let result = exported_value_type(call.result.unwrap_or("int"), abi);
        for (symbol, large) in call.symbols() {
            let parameters = call.parameters().into_iter();
            let list = parameters.map(|it| format!("_: {}, ", it.exported_type(abi, large)));
            let list: String = list.collect();
            out += &format!("pub fn {symbol}({list}) -> {result};\n");
        }
    }
    out += "}\n";
    for group in constants::groups() {
        for row in &group.rows {
            // In the MPICH ABI, the sentinels that are variables hold the standard ABI's values.
            let variable = || {
                row.number(Abi::Standard)
                    .filter(|_| group.c_type == "int *")
            };
            let Some(value) = row.number(abi).or_else(variable) else {
                continue;
            };
            out += &match group.c_type.ends_with('*') {
                true => format!(
                    "pub const {}: *mut c_void = {value}_isize as _;\n",
                    row.name
                ),
                false => format!("pub const {}: i32 = {};\n", row.name, value as i32),
            };
        }
    }
    for kind in HANDLES {
        let c_type = exported_value_type(kind, abi);
        let stem = if kind == "Datatype" { "Type" } else { kind };
        let null = kind.to_uppercase();
        let (to_c, from_c) = match c_type {
            "i32" => ("handle".to_owned(), "handle".to_owned()),
            _ => ["f2c", "c2f"]
                .map(|way| format!("unsafe {{ PMPI_{stem}_{way}(handle) }}"))
                .into(),
        };
        out += &format!(
            "pub enum {kind} {{}}\nimpl crate::handles::Kind for {kind} {{\n\
             type C = {c_type};\nconst NULL: i32 = MPI_{null}_NULL;\n\
             fn to_c(handle: i32) -> {c_type} {{ {to_c} }}\n\
             fn from_c(handle: {c_type}) -> i32 {{ {from_c} }}\n}}\n"
        );
    }
    out
}
