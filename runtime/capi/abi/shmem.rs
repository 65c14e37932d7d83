//! Reads `shmem.txt`, for the build script and for the task that writes `shmem.h`.
#![allow(dead_code, reason = "each of the two uses a part")]

use std::collections::HashMap;

#[derive(Clone, Copy, Default)]
pub(crate) struct Type {
    pub(crate) name: &'static str,
    pub(crate) c: &'static str,
    pub(crate) rust: &'static str,
    /// The name of the type that it is to the compiler.
    pub(crate) base: &'static str,
}

pub(crate) struct Constant {
    pub(crate) name: &'static str,
    pub(crate) c: &'static str,
    pub(crate) value: &'static str,
}

/// One row: a function for each of its types.
pub(crate) struct Family {
    pub(crate) types: Vec<Type>,
    pub(crate) has_context: bool,
    pub(crate) is_generic: bool,
    module: &'static str,
    prototype: &'static str,
    body: &'static str,
}

pub(crate) struct Function {
    pub(crate) name: String,
    pub(crate) result: String,
    /// The C type and the name of each. The type of `...` is empty.
    pub(crate) parameters: Vec<(String, String)>,
    /// A Rust expression.
    pub(crate) body: String,
}

#[derive(Default)]
pub(crate) struct Table {
    pub(crate) constants: Vec<Constant>,
    pub(crate) families: Vec<Family>,
}

/// Replaces `word` wherever it is a whole identifier.
fn replace(text: &str, word: &str, by: &str) -> String {
    let is_part = |c: char| c.is_alphanumeric() || c == '_';
    let pieces = text.split_inclusive(|c| !is_part(c));
    String::from_iter(pieces.map(|piece| match piece.trim_end_matches(|c| !is_part(c)) == word {
        true => piece.replacen(word, by, 1),
        false => piece.into(),
    }))
}

/// The type and the name in a declaration such as `const int *status`.
fn declared(text: &str) -> (String, String) {
    let (c, name) = text.split_at(text.rfind([' ', '*']).map_or(0, |at| at + 1));
    (c.trim().into(), name.into())
}

impl Family {
    pub(crate) fn function(&self, of: Type, has_context: bool) -> Function {
        let prototype = replace(&self.prototype.replace("{T}", of.name), "T", of.c);
        let prototype = replace(&prototype, "SET", "int PE_start, int logPE_stride, int PE_size");
        let (head, list) = prototype.trim_end_matches(')').split_once('(').expect("a prototype");
        let ((result, name), context) = (declared(head), has_context.then_some("shmem_ctx_t ctx"));
        let parameters =
            context.into_iter().chain(list.split_terminator(", ")).map(declared).collect();
        let prefix = if has_context { "shmem_ctx_" } else { "shmem_" };
        let mut body = replace(&replace(self.body, "SIZE", "size_of::<T>()"), "T", of.rust);
        body = replace(&body, "ON", "Set([PE_start, logPE_stride, PE_size], pSync)");
        if self.has_context && !has_context {
            body = replace(&body, "ctx", "CTX_DEFAULT");
        }
        let name = name.strip_prefix(':').map_or(format!("{prefix}{name}"), String::from);
        Function { name, result, parameters, body: format!("{}::{body}", self.module) }
    }

    pub(crate) fn functions(&self) -> impl Iterator<Item = Function> {
        let forms = [false, true].into_iter().filter(|&context| self.has_context || !context);
        forms.flat_map(move |context| self.types.iter().map(move |&of| self.function(of, context)))
    }
}

impl Function {
    /// Rust cannot pass a `long double`, so these are written in the header.
    pub(crate) fn is_inline(&self) -> bool {
        self.parameters.iter().map(|(c, _)| c).chain([&self.result]).any(|c| c == "long double")
    }
}

pub(crate) fn read() -> Table {
    let (mut table, mut module) = (Table::default(), "");
    let mut sets = HashMap::from([("-", vec![Type::default()])]);
    for line in
        include_str!("shmem.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        let (word, rest) = line.split_once(' ').expect("a row has several words");
        let join = |names: &str| {
            Vec::from_iter(names.split([' ', ',']).flat_map(|name| sets[name].clone()))
        };
        match (word, &*Vec::from_iter(rest.split('|').map(str::trim))) {
            ("type", &[name, c, rust, ref base @ ..]) => {
                sets.insert(
                    name,
                    vec![Type { name, c, rust, base: base.first().unwrap_or(&name) }],
                );
            }
            ("set", _) => {
                let (name, members) = rest.split_once(" = ").expect("a set has members");
                sets.insert(name, join(members));
            }
            ("const", &[name, value]) => table.constants.push(Constant { name, c: "int", value }),
            ("const", &[name, c, value]) => table.constants.push(Constant { name, c, value }),
            ("from", &[name]) => module = name,
            (_, &[flags, definition]) => {
                let (prototype, body) = definition.split_once(" = ").expect("a row has a body");
                let (has_context, is_generic) = (flags.contains("ctx"), flags.contains("generic"));
                table.families.push(Family {
                    types: join(word),
                    has_context,
                    is_generic,
                    module,
                    prototype,
                    body,
                });
            }
            _ => panic!("shmem.txt: cannot read {line}"),
        }
    }
    table
}

fn rust_type(c: &str) -> &'static str {
    match c {
        _ if c.ends_with('*') => "Pointer",
        "void" => "()",
        "shmem_team_t" => "TeamHandle",
        "shmem_ctx_t" => "Context",
        "float" => "f32",
        "double" => "f64",
        "char" => "c_char",
        "signed char" | "int8_t" => "i8",
        "short" | "int16_t" => "i16",
        "int" | "int32_t" => "i32",
        "long" | "long long" | "int64_t" | "ptrdiff_t" => "i64",
        "unsigned char" | "uint8_t" => "u8",
        "unsigned short" | "uint16_t" => "u16",
        "unsigned int" | "uint32_t" => "u32",
        "unsigned long" | "unsigned long long" | "uint64_t" | "size_t" => "u64",
        _ => panic!("shmem.txt: {c} cannot be passed by value"),
    }
}

/// The Rust source of the constants, and of the exported functions.
pub(crate) fn exports() -> [String; 2] {
    let (table, mut constants, mut text) = (read(), String::new(), String::new());
    for Constant { name, c, value } in table.constants {
        let kind = rust_type(c);
        let value = if c.starts_with("shmem_") { format!("{kind}({value})") } else { value.into() };
        constants += &format!("pub(super) const {name}: {kind} = {value};\n");
    }
    for function in table.families.iter().flat_map(Family::functions).filter(|one| !one.is_inline())
    {
        let Function { name, result, mut parameters, body } = function;
        parameters.retain(|(c, _)| !c.is_empty());
        let declared = parameters.iter().map(|(c, name)| format!("{name}: {}, ", rust_type(c)));
        let signature = format!("({}) -> {}", String::from_iter(declared), rust_type(&result));
        let passed = String::from_iter(parameters.iter().map(|(_, name)| format!("{name}, ")));
        text += &format!(
            "#[unsafe(no_mangle)] #[inline(never)] extern \"C\" fn p{name}{signature} {{ finish(\"{name}\", {body}) }}\n\
             #[unsafe(no_mangle)] extern \"C\" fn {name}{signature} {{ p{name}({passed}) }}\n"
        );
    }
    [constants, text]
}
