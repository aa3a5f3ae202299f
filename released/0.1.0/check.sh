# shellcheck shell=bash
# Frozen: checks that release 0.1.0 still works. Never edit it.
# Sourced by the CI step, in an empty directory.

COMMIT=005e006881c6e71ca05eb347c26c0374d5cac307
export NODE_PROGRAM=$BUILT/examples/node-0-1-0

echo '--- features'
lost=$(jq -L "$RELEASE/.." -c --slurpfile released "$RELEASE/features.json" \
    'include "helpers"; features as $now | $released[0] | with_entries(.value -= ($now[.key] // []) | select(.value != []))' "$METADATA")
[ "$lost" = '{}' ] || fail "these features are gone, or no longer turn these on: $lost"

echo '--- C'
git -C "$RELEASE" show "$COMMIT:patches/files/include/jemalloc/jemalloc_prof.h" >jemalloc_prof.h
compile=(cc -O1 -Wall -Wextra -Werror "$RELEASE/program.c" -I"$DIST/include" '-Wl,--build-id=0x12345678'
    -L"$DIST/lib" "-Wl,-rpath,$DIST/lib" -ljemalloc)
"${compile[@]}" -I. -o program
[ "$(timeout 60 ./program)" = 'dumped at exit' ] || fail 'the C program, with its own header'
# Source that names the members must also compile with today's header, which may have more of them.
"${compile[@]}" -I"$DIST/include/jemalloc" -Wno-missing-field-initializers -o program
[ "$(timeout 60 ./program)" = 'dumped at exit' ] || fail "the C program, with today's header"

# The node ends when its standard input does, and so with this shell.
coproc NODE { "$NODE_PROGRAM"; }
read -r -t 60 PLAIN GUARDED <&"${NODE[0]}"
export PLAIN GUARDED

echo '--- jeheap, and saved profiles'
# shellcheck source=released/0.1.0/jeheap.sh
. "$RELEASE/jeheap.sh"

echo '--- routes'
# shellcheck source=released/0.1.0/routes.sh
. "$RELEASE/routes.sh"
