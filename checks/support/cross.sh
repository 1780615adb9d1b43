# Sourced by the checks that build for another platform. It installs a Rust of their own, and makes cargo use it.

rust=$PWD/.suites/cross
[ -d "$rust/lib/rustlib/src" ] ||
    micromamba create --yes --quiet --prefix "$rust" --channel conda-forge \
        rust=1.96 rust-src=1.96 rust-std-aarch64-apple-darwin=1.96
export PATH=$rust/bin:$PATH CARGO_TARGET_DIR=$rust/target CARGO_PROFILE_DEV_DEBUG=false

# Builds the standard library for the target $1, for which conda-forge has none that is recent enough.
# Only this step uses unstable features.
add_standard_library() {
    local installed=$rust/lib/rustlib/$1/lib work=$rust/standard-library
    [ -d "$installed" ] && return
    mkdir -p "$work"
    printf '[package]\nname = "empty"\nedition = "2024"\n[lib]\npath = "lib.rs"\n[workspace]\n' > "$work/Cargo.toml"
    touch "$work/lib.rs"
    RUSTC_BOOTSTRAP=1 cargo build -Z build-std=std,test --release --target "$1" \
        --manifest-path "$work/Cargo.toml" --target-dir "$work/target"
    mkdir -p "$installed"
    cp "$work/target/$1"/release/deps/lib*.{rlib,rmeta} "$installed"
}
