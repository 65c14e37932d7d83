//! Writes the MPI constants and exported functions from the tables in `abi/`, and names the shared
//! object as programs built for the standard ABI expect.

#[path = "abi/shmem.rs"]
mod shmem;
#[path = "abi/tables.rs"]
mod tables;

use std::path::PathBuf;

use tables::{Form, Function};

const HANDLES: [&str; 8] =
    ["Comm", "Datatype", "Errhandler", "Group", "Info", "Message", "Op", "Request"];

/// The Rust type of a parameter or result.
fn rust_type(c: &str) -> String {
    let (bare, pointer) = c.strip_prefix("const ").map_or((c, "Out"), |bare| (bare, "In"));
    match (bare, bare.strip_suffix('*')) {
        ("void*", _) => "Address".into(),
        ("int(*)[3]", _) => "In<[c_int; 3]>".into(),
        (_, Some(callback)) if callback.contains("_function") => format!("Option<{callback}>"),
        (_, Some(target)) => format!("{pointer}<{}>", rust_type(target)),
        ("void", _) => "()".into(),
        ("char", _) => "u8".into(),
        ("double", _) => "f64".into(),
        ("int" | "T_cb_safety" | "T_source_order", _) => "c_int".into(),
        ("Aint", _) => "isize".into(),
        ("Count" | "Offset", _) => "i64".into(),
        ("Status", _) => bare.into(),
        _ if HANDLES.contains(&bare) => format!("Handle<{bare}>"),
        _ => "Handle<()>".into(),
    }
}

/// The constant handles of one kind, which belong to the module of their objects, or with no kind
/// all other constants.
fn constants(handles: Option<&str>) -> String {
    let mut text = String::new();
    for section in tables::constants() {
        if handles != Some(section.title).filter(|title| HANDLES.contains(title)) {
            continue;
        }
        if section.title == "Datatype" {
            let row = |(name, value): &(&str, &str)| format!("({name:?}, Handle::new({value})),");
            let rows = String::from_iter(section.rows.iter().map(row));
            text += &format!("const DATATYPES: &[(&str, Handle<Datatype>)] = &[{rows}];\n");
        }
        for (name, value) in section.rows {
            let (kind, value) = match section.title {
                kind if handles.is_some() => (rust_type(kind), format!("Handle::new({value})")),
                "int" => ("c_int".into(), value.into()),
                "void*" | "int*" | "Comm_copy_attr_function*" => ("usize".into(), value.into()),
                _ => continue,
            };
            let (_, name) = name.split_once('_').expect("a constant has a prefix");
            let guard = if name.starts_with('2') { "_" } else { "" };
            text +=
                &format!("#[allow(dead_code)] pub(crate) const {guard}{name}: {kind} = {value};\n");
        }
    }
    text
}

fn callback(Function { name, parameters, result, .. }: Function) -> String {
    let rust = |c: &String| if c == "..." { c.clone() } else { rust_type(c) };
    let parameters = Vec::from_iter(parameters.iter().map(rust)).join(", ");
    format!(
        "type {name} = extern \"C\" fn({parameters}) -> {};\n",
        rust_type(result.unwrap_or("int"))
    )
}

/// The function under both its names. Neither calls the other, so a profiler may replace one.
fn export(module: Option<&str>, function: &Function) -> String {
    let Function { name, parameters, result, body, form } = function;
    let types = Vec::from_iter(parameters.iter().filter(|c| *c != "...").map(|c| rust_type(c)));
    let names = Vec::from_iter((0..types.len()).map(|at| format!("a{at}")));
    let declared = names.iter().zip(&types).map(|(name, kind)| format!("{name}: {kind}"));
    let (declared, passed) = (Vec::from_iter(declared).join(", "), names.join(", "));
    let position = |kind| parameters.iter().position(|c| c == kind);

    // The form's own parameters follow the communicator.
    let shared = names[..position("Comm").map_or(0, |comm| comm + 1)].join(", ");
    let request = types.len().saturating_sub(1);
    let arguments = match form {
        None => passed.clone(),
        Some(Form::Blocking) => format!("{shared}, Form::Blocking"),
        Some(Form::Nonblocking) => format!("{shared}, Form::Nonblocking(a{request})"),
        Some(Form::Persistent) => format!("{shared}, Form::Persistent(a{request})"),
    };
    let comm = position("Comm").map_or("COMM_NULL".into(), |at| format!("a{at}"));
    let call = match (module, result) {
        (Some(module), Some(_)) => format!("{module}::{body}({arguments})"),
        (Some(module), None) => {
            format!(
                "guard(\"MPI_{name}\", {comm}, #[inline(always)] || {module}::{body}({arguments}))"
            )
        }
        (None, _) => format!("unsupported(\"MPI_{name}\", {comm})"),
    };
    let signature = format!("({declared}) -> {}", rust_type(result.unwrap_or("int")));
    let exported = |prefix| {
        format!(
            "#[unsafe(no_mangle)] extern \"C\" fn {prefix}{name}{signature} {{ {name}({passed}) }}\n"
        )
    };
    format!("#[inline(never)] extern \"C\" fn {name}{signature} {{ {call} }}\n")
        + &exported("MPI_")
        + &exported("PMPI_")
}

fn main() -> std::io::Result<()> {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmpi_abi.so.1");
    println!("cargo::rerun-if-changed=abi");
    let mut exports = String::from_iter(tables::callbacks().into_iter().map(callback));
    for section in tables::functions() {
        exports.extend(section.rows.iter().flatten().map(|one| export(section.module, one)));
    }
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    std::fs::write(out.join("constants.rs"), constants(None))?;
    for kind in HANDLES {
        std::fs::write(out.join(format!("{kind}.rs")), constants(Some(kind)))?;
    }
    let [shmem_constants, shmem_exports] = shmem::exports();
    std::fs::write(out.join("shmem_constants.rs"), shmem_constants)?;
    std::fs::write(out.join("shmem.rs"), shmem_exports)?;
    std::fs::write(out.join("exports.rs"), exports)
}
