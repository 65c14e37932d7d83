//! The manual's list of MPI functions comes from the table that the library is made from.

#[path = "../../runtime/capi/abi/tables.rs"]
mod tables;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/mpi-functions.md");

const OPENING: &str = "# MPI functions

Every function of the MPI 5 standard ABI is exported, under its `MPI_` and its `PMPI_` name. A `*`
marks one that also has a large-count form, which ends in `_c`. This page is generated from
`runtime/capi/abi/functions.txt` by `UPDATE_MANUAL=1 cargo test -p scoll-xtask --test manual`.
";

fn page() -> String {
    let mut text = String::from(OPENING);
    let parts = [
        (true, "Provided"),
        (false, "Unsupported\n\nThese return `MPI_ERR_UNSUPPORTED_OPERATION`."),
    ];
    for (is_provided, heading) in parts {
        text += &format!("\n## {heading}\n\n| Area | Functions |\n|---|---|\n");
        for section in
            tables::functions().iter().filter(|section| section.module.is_some() == is_provided)
        {
            let names =
                Vec::from_iter(section.rows.iter().flatten().map(|function| &function.name));
            let entry = |name: &&String| {
                format!(
                    "`MPI_{name}`{}",
                    if names.contains(&&format!("{name}_c")) { "\\*" } else { "" }
                )
            };
            let entries =
                Vec::from_iter(names.iter().filter(|name| !name.ends_with("_c")).map(entry));
            text += &format!("| {} | {} |\n", section.title, entries.join(", "));
        }
    }
    text
}

#[test]
fn the_list_of_functions_is_up_to_date() -> std::io::Result<()> {
    if std::env::var_os("UPDATE_MANUAL").is_some() {
        std::fs::write(PAGE, page())?;
    }
    assert!(std::fs::read_to_string(PAGE)? == page(), "{PAGE} is stale: set UPDATE_MANUAL=1");
    Ok(())
}
