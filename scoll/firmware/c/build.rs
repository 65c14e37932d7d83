//! Writes the exports that the header declares.

use std::error::Error;
use std::path::Path;

fn main() -> Result<(), Box<dyn Error>> {
    let path = Path::new(&std::env::var("OUT_DIR")?).join("exports.rs");
    Ok(std::fs::write(path, scoll_firmware_c_generator::exports())?)
}
