//! Prints `scoll_embedded.h`.

fn main() {
    print!("{}", scoll_firmware_c_generator::header());
}
