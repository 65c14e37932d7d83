//! Generates `mpi.h` from the tables that the C library's exports are made from.

#[path = "../../runtime/capi/abi/tables.rs"]
mod tables;

use tables::Function;

const HANDLES: &str = "Comm Datatype Errhandler File Group Info Message Op Request Session Win";
const TOOL_HANDLES: &str =
    "enum cvar_handle pvar_handle pvar_session event_registration event_instance";
/// The only constants that the standard gives an enumeration as their type.
const ENUMERATIONS: [&str; 2] = ["T_cb_safety", "T_source_order"];

const OPENING: &str = "/* The MPI 5 standard ABI, as scoll provides it. This file is generated. */
#ifndef SCOLL_MPI_H
#define SCOLL_MPI_H

#include <stdint.h>

#ifdef __cplusplus
extern \"C\" {
#endif

typedef intptr_t MPI_Aint;
typedef int64_t MPI_Offset;
typedef int64_t MPI_Count;
typedef struct { int MPI_SOURCE; int MPI_TAG; int MPI_ERROR; int MPI_internal[5]; } MPI_Status;
";

/// A type of the tables, which leave the prefix out.
fn c_type(short: &str) -> String {
    let (qualifier, bare) = short.split_at(if short.starts_with("const ") { 6 } else { 0 });
    let prefix = if bare.starts_with(char::is_uppercase) { "MPI_" } else { "" };
    format!("{qualifier}{prefix}{bare}")
}

fn declare(prefix: &str, Function { name, parameters, result, .. }: &Function) -> String {
    let parameters = Vec::from_iter(parameters.iter().map(|short| c_type(short))).join(", ");
    let parameters = if parameters.is_empty() { "void" } else { &parameters };
    format!("{} {prefix}{name}({parameters});\n", c_type(result.unwrap_or("int")))
}

pub(crate) fn generate() -> String {
    let mut text = String::from(OPENING);
    text.extend(
        HANDLES.split(' ').map(|name| format!("typedef struct MPI_ABI_{name} *MPI_{name};\n")),
    );
    text.extend(
        TOOL_HANDLES
            .split(' ')
            .map(|name| format!("typedef struct MPI_T_{name}_t *MPI_T_{name};\n")),
    );
    for section in tables::constants() {
        let (kind, rows) = (c_type(section.title), section.rows.iter());
        text.push('\n');
        if ENUMERATIONS.contains(&section.title) {
            let values = Vec::from_iter(rows.map(|(name, value)| format!("    {name} = {value}")));
            text += &format!("typedef enum {kind} {{\n{}\n}} {kind};\n", values.join(",\n"));
        } else {
            text.extend(rows.map(|(name, value)| match section.title {
                "int" if !value.starts_with('-') => format!("#define {name} {value}\n"),
                "int" => format!("#define {name} ({value})\n"),
                _ => format!("#define {name} (({kind}){value})\n"),
            }));
        }
    }
    text.push('\n');
    text.extend(
        tables::callbacks().iter().map(|callback| format!("typedef {}", declare("MPI_", callback))),
    );
    for kind in ["Comm", "File", "Session", "Win"] {
        text += &format!("typedef MPI_{kind}_errhandler_function MPI_{kind}_errhandler_fn;\n");
    }
    for section in tables::functions() {
        let note = if section.module.is_some() {
            ""
        } else {
            ": these return MPI_ERR_UNSUPPORTED_OPERATION"
        };
        text += &format!("\n/* {}{note} */\n", section.title);
        for function in section.rows.iter().flatten() {
            text.extend(["MPI_", "PMPI_"].map(|prefix| declare(prefix, function)));
        }
    }
    text + "\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n"
}
