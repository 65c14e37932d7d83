//! What every image has.
#![no_std]
#![no_main]

scoll_firmware_probes::measure!(|| {});
