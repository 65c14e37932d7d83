//! Names the shared object as programs built for the MPI standard ABI expect.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmpi_abi.so.1");
}
