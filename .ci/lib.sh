# shellcheck shell=bash
# Sourced by every step, from the repository's root.
set -euo pipefail
repository=$PWD
# jeheap and other tools would fetch debug files from the servers that this names.
unset DEBUGINFOD_URLS

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

free_port() {
    perl -MIO::Socket::INET -e 'print IO::Socket::INET->new(LocalAddr => "127.0.0.1", Listen => 1)->sockport'
}

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

# Installs those of the named Debian packages that are missing. A step fails without its tools.
need() {
    local package missing=()
    for package; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    # Two steps can be here at once.
    as_root flock /etc/apt apt-get update -qq
    as_root flock /etc/apt env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# conda NAME PACKAGE...: installs conda-forge's packages in a folder of that name, and prints it.
conda() {
    local folder=$repository/target/ci/conda/$1
    [ -s "$folder/conda-meta/history" ] || micromamba create -q -y -p "$folder" -c conda-forge "${@:2}" >&2 || return
    echo "$folder"
}

# Installs the npm packages of .ci/javascript, and lets Node find them.
npm_tools() {
    local tools=$repository/.ci/javascript
    [ "$tools/node_modules" -nt "$tools/package-lock.json" ] || npm ci --prefix "$tools" --no-audit --no-fund
    export NODE_PATH=$tools/node_modules
}

# dist PREFIX [--no-agent]: `cargo xtask dist`, the same from any step, so that each part is built
# once. jeheap and the agent are optimised as users get them. The plain library is built for less.
# An empty PREFIX packs them.
dist() {
    env -u CFLAGS -u CXXFLAGS -u CARGO_TARGET_DIR -u CARGO_PROFILE_DEV_DEBUG \
        cargo xtask dist ${1:+--prefix "$1"} "${@:2}" -- 'CFLAGS=-Og -g0' 'CXXFLAGS=-Og -g0'
}

# installed FILE [--no-agent]: prints the prefix that the steps share. An earlier step has put that file
# there, unless this one runs alone.
installed() {
    local prefix=$repository/target/ci/dist/prefix
    [ -f "$prefix/$1" ] || dist "$prefix" "${@:2}" >&2 || return
    echo "$prefix"
}

# cargo_test ARGS... [-- FLAGS...]: `cargo test`, but it fails if a filter, a `--skip NAME` or a
# `--test` matches no test. Filters go after the `--`.
cargo_test() {
    local build=() listed word
    while [ $# -gt 0 ] && [ "$1" != -- ]; do build+=("$1") && shift; done
    [[ " $* " != *' --ignored '* ]] || local only=--ignored
    listed=$(cargo test "${build[@]}" -- --list ${only:+"$only"}) || return
    grep -q ': test$' <<<"$listed" || fail "there are no tests in: ${build[*]} $*"
    for word; do
        [[ $word == -* ]] || grep -q -- "$word.*: test$" <<<"$listed" || fail "no test's name holds '$word'"
    done
    if [[ " ${build[*]}" =~ \ --test[\ =] ]] && grep -q '^0 tests' <<<"$listed"; then
        fail "a program has no tests: ${build[*]}"
    fi
    cargo test "${build[@]}" "$@"
}

# snapshot DIR: makes a git repository of the files as they are now.
snapshot() {
    mkdir "$1"
    tar -c -C "$repository" --exclude={target,node_modules,.git,./jemalloc-src/vendor} . | tar -x -C "$1"
    git -C "$1" init --quiet
    git -C "$1" add --all
    git -C "$1" -c user.name=ci -c user.email=ci@localhost commit --quiet -m snapshot
}
