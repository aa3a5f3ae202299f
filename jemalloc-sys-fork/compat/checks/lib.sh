# shellcheck shell=bash
# Sourced by the CI steps that build users' projects. Those are made of the sources in this folder
# and of manifests that the steps write, so that Cargo finds no stray package in this repository.
. .ci/lib.sh

repo=$PWD
compat=$repo/jemalloc-sys-fork/compat
# shellcheck disable=SC2034 # The steps use it.
checks=$compat/checks
# Each configuration is a build of jemalloc, and none of these checks is about its speed.
export CFLAGS='-Og -g0'
export CARGO_TARGET_DIR=$repo/target/ci/target CARGO_PROFILE_DEV_DEBUG=false

# package DIR NAME: writes a manifest, whose remaining sections are read from stdin.
package() {
    mkdir -p "$1/src"
    { printf '[package]\nname = "%s"\nversion = "0.0.0"\nedition = "2024"\n' "$2" && cat; } >"$1/Cargo.toml"
}

# The [patch] section for every facade.
patch_every_line() {
    local dir
    echo '[patch.crates-io]'
    for dir in "$compat"/*-sys-0.*; do
        local line=${dir##*/}
        echo "${line//./_} = { package = \"${line%-*}\", path = \"$dir\" }"
    done
}

# registry_dir NAME VERSION: has Cargo fetch that release, and prints where it unpacked it.
registry_dir() {
    local dir=$repo/target/ci/fetch
    rm -rf "$dir"
    printf '[dependencies]\n%s = "=%s"\n[workspace]\n' "$1" "$2" | package "$dir" fetch
    touch "$dir/src/lib.rs"
    cargo metadata --quiet --format-version 1 --manifest-path "$dir/Cargo.toml" |
        grep -o "\"manifest_path\":\"[^\"]*/$1-$2[^/\"]*/Cargo.toml" | cut -d '"' -f 4 | sed 's|/Cargo.toml$||'
}

# refuses MESSAGE COMMAND...: the command must fail, and say so.
refuses() {
    local message=$1 said
    shift
    if said=$("$@" 2>&1); then fail "$* succeeded"; fi
    grep -qF -- "$message" <<<"$said" || fail "no '$message' in: $said"
}

# built_archive ARGS...: runs `cargo build ARGS`, and prints the path of the libjemalloc.a in it.
built_archive() {
    cargo build --quiet --message-format json-render-diagnostics "$@" |
        grep '"build-script-executed".*jemalloc-sys-fork[#@]' |
        sed -E 's|.*"out_dir":"([^"]*)".*|\1/lib/libjemalloc.a|'
}

# keeps_to_itself ARCHIVE PREFIX: every global symbol has the prefix, or is jemalloc's interface.
keeps_to_itself() {
    local public='(m|c|re|p?v|aligned_)alloc|(m|r|x|s|d|sd|n)allocx|(posix_)?memalign|mallctl(bymib|nametomib)?'
    public+='|free(_sized|_aligned_sized)?|malloc_(conf.*|message|stats_print|usable_size)'
    public+='|cfree|mallinfo2?|malloc_(info|stats|trim)'
    public="(_rjem_)?($public)|__(libc_.*|[a-z]+_hook)|pthread_create|_Z.*|DW[.]ref[.].*"
    local symbols stray
    symbols=$(nm --defined-only --extern-only "$1" | awk 'NF == 3 { print $3 }')
    grep -q "^$2arena_new" <<<"$symbols" || fail "$1 has no $2arena_new"
    stray=$(grep -vE "^($2.*|$public)\$" <<<"$symbols" || true)
    [ -z "$stray" ] || fail "add these to jemalloc-src/src/private_symbols.txt, or declare them as profx_*: $stray"
}
