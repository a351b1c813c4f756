//! One C parameter of a row, and what its type is in C and in Rust.

use crate::Abi;

/// The types that are handles.
pub const HANDLES: [&str; 11] = [
    "Comm",
    "Datatype",
    "Errhandler",
    "File",
    "Group",
    "Info",
    "Message",
    "Op",
    "Request",
    "Session",
    "Win",
];

/// The types that differ in the large-count form: (the table's word, ordinary, large).
const GROWING: [(&str, &str, &str); 3] = [
    ("COUNT", "int", "Count"),
    ("DISP", "int", "Aint"),
    ("BYTES", "Aint", "Count"),
];

/// The words before a type, which the head of `calls.txt` explains.
const MARKS: [&str; 6] = ["in", "inout", "logical", "index", "length", "narrow"];

#[derive(Clone)]
pub struct Parameter {
    pub name: &'static str,
    /// The type without `const`, stars and brackets.
    pub base: &'static str,
    marks: Vec<&'static str>,
    constant: bool,
    stars: usize,
    brackets: &'static str,
}

impl Parameter {
    pub fn parse(text: &'static str) -> Parameter {
        let (mut text, mut marks) = (text, Vec::new());
        while let Some((mark, rest)) = text.split_once(' ').filter(|it| MARKS.contains(&it.0)) {
            marks.push(mark);
            text = rest;
        }
        let unqualified = text.strip_prefix("const ");
        let (base, declarator) = (unqualified.unwrap_or(text).split_once(' '))
            .unwrap_or_else(|| panic!("calls.txt: expected a type and a name in {text:?}"));
        let named = declarator.trim_start_matches('*');
        let (name, brackets) = named.split_at(named.find('[').unwrap_or(named.len()));
        Parameter {
            name,
            base,
            marks,
            constant: unqualified.is_some(),
            stars: declarator.len() - named.len(),
            brackets,
        }
    }

    pub fn is_pointer(&self) -> bool {
        self.stars > 0 || !self.brackets.is_empty() || self.base.ends_with("_function")
    }

    pub fn is(&self, mark: &str) -> bool {
        self.marks.contains(&mark)
    }

    pub fn intent(&self) -> &'static str {
        match () {
            _ if self.is("inout") => "inout",
            _ if self.is("in") || self.constant || !self.is_pointer() => "in",
            _ => "out",
        }
    }

    pub fn is_array(&self) -> bool {
        !self.brackets.is_empty()
    }

    /// What stands between an array's brackets.
    pub fn length(&self) -> Option<&'static str> {
        let (length, _) = self.brackets.strip_prefix('[')?.split_once(']')?;
        (!length.is_empty()).then_some(length)
    }

    /// Its base type in the ordinary or the large-count form.
    pub fn base_in(&self, large: bool) -> &'static str {
        resolve(self.base, large)
    }

    pub fn grows(&self) -> bool {
        resolve(self.base, false) != self.base
    }

    pub fn c_declaration(&self, large: bool) -> String {
        let qualifier = if self.constant { "const " } else { "" };
        let base = c_type(resolve(self.base, large));
        let name = self.name;
        let brackets = (self.brackets.split_once(']'))
            .map_or_else(String::new, |(_length, inner)| format!("[]{inner}"));
        format!(
            "{qualifier}{base} {}{name}{brackets}",
            "*".repeat(self.stars)
        )
    }

    /// Its Rust type in an exported function.
    pub fn exported_type(&self, abi: Abi, large: bool) -> &'static str {
        if self.is_pointer() {
            "*mut c_void"
        } else {
            exported_value_type(resolve(self.base, large), abi)
        }
    }

    /// A Rust expression for whether it points to 64-bit values.
    pub fn points_to_wide(&self) -> &'static str {
        let is_wide = |abi, large| exported_value_type(resolve(self.base, large), abi) == "i64";
        match (is_wide(Abi::Mpich, false), is_wide(Abi::Standard, false)) {
            (true, _) => "true",
            (false, true) => "Abi::ours() != Abi::Mpich",
            (false, false) if is_wide(Abi::Mpich, true) => "large",
            (false, false) => "false",
        }
    }
}

fn resolve(base: &'static str, large: bool) -> &'static str {
    let growing = GROWING.iter().find(|(word, ..)| *word == base);
    growing.map_or(
        base,
        |&(_, ordinary, grown)| if large { grown } else { ordinary },
    )
}

/// A type's name in the header.
pub fn c_type(base: &str) -> String {
    if base.starts_with(char::is_lowercase) || base.starts_with("MPIX_") {
        base.to_owned()
    } else {
        format!("MPI_{base}")
    }
}

/// The Rust type that is passed as this C type is. Handles that are pointers count as integers.
pub fn exported_value_type(base: &str, abi: Abi) -> &'static str {
    match base {
        "double" => "f64",
        "int" | "Fint" | "MPIX_Stream" | "MPIX_Grequest_class" => "i32",
        "T_cb_safety" | "T_source_order" => "i32",
        "File" => "i64",
        _ if abi == Abi::Mpich && HANDLES.contains(&base) => "i32",
        _ => "i64",
    }
}
