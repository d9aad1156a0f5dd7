//! Gives the shared library its soname, which `scripts/install` knows too.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libtautline.so.0");
}
