//! Writes `shmem.h` and `pshmem.h` from the table that the library's functions are made from.

#[path = "../../runtime/capi/abi/shmem.rs"]
mod table;

use table::{Constant, Family, Function};

const OPENING: &str = r#"/* OpenSHMEM 1.5, as scoll has it. Written by `cargo xtask dist`. */
#ifndef SCOLL_SHMEM_H
#define SCOLL_SHMEM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct scoll_shmem_team *shmem_team_t;
typedef struct scoll_shmem_ctx *shmem_ctx_t;
typedef struct {
    int num_contexts;
} shmem_team_config_t;

__extension__ typedef float _Complex scoll_complexf;
__extension__ typedef double _Complex scoll_complexd;
#ifdef __SIZEOF_FLOAT128__
__extension__ typedef __float128 scoll_real16;
#else
typedef long double scoll_real16;
#endif

"#;

const GENERIC_OPENING: &str = r#"
#ifdef __cplusplus
}
#elif defined(__STDC_VERSION__) && __STDC_VERSION__ >= 201112L
/* A generic name picks this for a type that it does not have, and the call then fails to compile. */
void scoll_shmem_has_no_such_type(void);
#define SCOLL_FIRST_(first, ...) first
#define SCOLL_SECOND_(first, second, ...) second
#define shmem_sync(...) _Generic(SCOLL_FIRST_(__VA_ARGS__, 0), shmem_team_t: shmem_team_sync, default: shmem_sync)(__VA_ARGS__)
"#;

/// The constants that older programs spell with a leading underscore.
fn has_old_name(name: &str) -> bool {
    ["_VERSION", "_LEN", "_SIZE", "_VALUE", "_STRING"].iter().any(|end| name.ends_with(end))
        || name.starts_with("CMP_")
}

fn define(name: &str, value: &str) -> String {
    let old = has_old_name(name).then(|| format!("#define _SHMEM_{name} SHMEM_{name}\n"));
    format!("#define SHMEM_{name} {value}\n{}", old.unwrap_or_default())
}

/// `prefix` is `p` for the profiling names.
fn declare(function: &Function, prefix: &str) -> String {
    let Function { name, result, parameters, .. } = function;
    let join = |c: &str, name: &str| {
        format!("{c}{}{name}", if c.is_empty() || c.ends_with('*') { "" } else { " " })
    };
    let list = Vec::from_iter(parameters.iter().map(|(c, name)| join(c, name))).join(", ");
    let head = format!(
        "{}({})",
        join(result, &format!("{prefix}{name}")),
        if list.is_empty() { "void" } else { &list }
    );
    if !function.is_inline() {
        let never_returns =
            if name == "shmem_global_exit" { " __attribute__((noreturn))" } else { "" };
        return format!("{head}{never_returns};\n");
    }
    let (family, context) =
        (&name[..name.len() - 1], if name.contains("_ctx_") { "ctx, " } else { "" });
    let body = match result.as_str() {
        "void" => format!("{prefix}{family}put({context}dest, &value, 1, pe);"),
        _ => format!(
            "{result} value; {prefix}{family}get({context}&value, source, 1, pe); return value;"
        ),
    };
    format!("static __inline__ {head} {{ {body} }}\n")
}

fn declarations(families: &[Family], prefix: &str) -> String {
    let mut functions = Vec::from_iter(families.iter().flat_map(Family::functions));
    functions.sort_by_key(Function::is_inline);
    String::from_iter(functions.iter().map(|function| declare(function, prefix)))
}

/// The C11 name, which goes by the type of the first array.
fn generic(family: &Family) -> String {
    let first = family.function(family.types[0], false);
    let name = first.name.replacen(&format!("{}_", family.types[0].name), "", 1);
    let choices = |has_context| {
        let is_named = |base| family.types.iter().any(|other| other.name == base);
        let distinct =
            family.types.iter().filter(|one| one.name == one.base || !is_named(one.base));
        String::from_iter(distinct.flat_map(|&one| {
            let Function { name, parameters, .. } = family.function(one, has_context);
            let is_constant = parameters
                .iter()
                .find(|(c, _)| c.ends_with('*'))
                .is_some_and(|(c, _)| c.starts_with("const"));
            let qualifiers = ["", "const "].into_iter().take(1 + usize::from(is_constant));
            qualifiers.map(move |qualifier| format!(", \\\n    {qualifier}{} *: {name}", one.c))
        }))
    };
    let by_second = |has_context| {
        format!(
            "_Generic(SCOLL_SECOND_(__VA_ARGS__, 0), default: scoll_shmem_has_no_such_type{})",
            choices(has_context)
        )
    };
    let selection = match (first.parameters[0].0.as_str(), family.has_context) {
        ("shmem_team_t", _) => by_second(false),
        (_, true) => format!(
            "_Generic(SCOLL_FIRST_(__VA_ARGS__, 0), shmem_ctx_t: {}{})",
            by_second(true),
            choices(false)
        ),
        (_, false) => format!("_Generic(SCOLL_FIRST_(__VA_ARGS__, 0){})", choices(false)),
    };
    format!("#define {name}(...) {selection}(__VA_ARGS__)\n")
}

/// The name and the text of each header.
pub(crate) fn generate() -> [(&'static str, String); 3] {
    let table = table::read();
    let mut main = format!(
        "{OPENING}{}",
        define("VENDOR_STRING", concat!("\"scoll ", env!("CARGO_PKG_VERSION"), "\""))
    );
    main.extend(table.constants.iter().map(|&Constant { name, c, value }| match c {
        "int" => define(name, value),
        "long" => define(name, &format!("({value}L)")),
        _ => define(name, &format!("(({c}){value})")),
    }));
    main += &format!("\n{}{GENERIC_OPENING}", declarations(&table.families, ""));
    main.extend(table.families.iter().filter(|family| family.is_generic).map(generic));
    main += "#endif\n\n#endif\n";
    let profiling = format!(
        "/* The functions of shmem.h under second names, by which a profiler reaches them. */\n\
         #ifndef SCOLL_PSHMEM_H\n#define SCOLL_PSHMEM_H\n\n#include \"shmem.h\"\n\n\
         #ifdef __cplusplus\nextern \"C\" {{\n#endif\n\n{}\n#ifdef __cplusplus\n}}\n#endif\n\n#endif\n",
        declarations(&table.families, "p")
    );
    let extensions = "/* The standard requires this header. scoll declares no extensions in it. */\n#include \"shmem.h\"\n";
    [("shmem.h", main), ("pshmem.h", profiling), ("shmemx.h", extensions.into())]
}
