# shellcheck shell=bash
# Sourced after .ci/lib.sh by the two steps that run the code blocks of README.md and docs/.
#
# A new block of Rust, C, C++, Python, Java or shell is run with no change to them; `fragment.*` here
# declare what fragments take for granted. Any other block fails CI until a step takes it. One that
# cannot be run is listed in `exceptions`, and gets a lesser check where there is one.
need curl perl

repository=$PWD
guides=$repository/.ci/guides
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work"/{blocks,checked,excepted}
own=127.0.0.1:$(free_port)
export no_proxy=127.0.0.1

# Each block becomes a file, blocks/PAGE-LINE.LANGUAGE.
awk -v folder="$work/blocks" '
    FNR == 1 { file = ""; page = FILENAME; gsub(/^docs\/|\.md$/, "", page) }
    file && $0 ~ "^[ >]*" fence " *$" { close(file); file = ""; next }
    file { print >file; next }
    match($0, /^[ >]*(```+|~~~+)/) {
        fence = substr($0, 1, RLENGTH); sub(/^[ >]*/, "", fence)
        file = folder "/" page "-" FNR "." substr($0, RLENGTH + 1); printf "" >file
    }' README.md docs/*.md

# block PAGE TEXT: the name of the one block on that page that has the text.
block() {
    local found
    mapfile -t found < <(cd "$work/blocks" && grep -lF -- "$2" "$(basename "$1" .md)"-[0-9]*)
    [ ${#found[@]} -eq 1 ] || fail "$1 has ${#found[@]} blocks with: $2"
    echo "${found[0]}"
}

# each PATTERN: the names of the blocks that match, in the order of their pages and lines.
each() {
    find "$work/blocks" -type f -name "$1" -printf '%f\n' | sort -V
}

# take NAME [ADDRESS]: a block's text, with this run's places and with short windows. It now counts
# as checked. ADDRESS stands for port 6060 of loopback.
take() {
    touch "$work/checked/$1"
    sed -E "s|/opt|$work/opt|g; s|/var/lib/app|$work|g; s|CHECKOUT|$repository|g; s|\"URL\"|\"file://$work/repo\"|
        s/(127.0.0.1|0.0.0.0):6060/${2:-$own}/g; s|https://pyroscope.example|http://$own|
        s/node1?:6060/${leaking:-}/g; s/node[0-9]+:6060/${healthy:-}/g
        s/ 7000/ $(free_port)/; s/--seconds [0-9]+/--seconds 1/" "$work/blocks/$1"
}

# shown PAGE TEXT: takes the block that has the text.
shown() {
    local name
    name=$(block "$1" "$2") && take "$name"
}

is_excepted() {
    [ -f "$work/excepted/$1" ]
}

while IFS='|' read -r page text reason; do
    [ -n "$reason" ] || fail "the exception for $page has no reason"
    name=$(block "${page% }" "${text:1:-1}")
    touch "$work/excepted/$name"
done < <(grep '^[^#]' "$guides/exceptions")

# fragment NAME: the block inside its language's `fragment` file. In C and C++, all up to the last
# #include or the end of the last function is definitions, and the rest statements.
fragment() {
    local language=${1##*.} last
    take "$1" >"$work/block"
    last=$(awk '/^(#include|}$)/ { last = NR } END { print last + 0 }' "$work/block")
    head -n "$last" "$work/block" >"$work/definitions"
    tail -n "+$((last + 1))" "$work/block" >"$work/statements"
    sed -e "\|// BLOCK$|r $work/block" -e "\|// DEFINITIONS$|r $work/definitions" \
        -e "\|// STATEMENTS$|r $work/statements" "$guides/fragment.${language/rust/rs}"
}

# answers TEXT COMMAND...: the command serves a profile with that text at the usual address, and is then stopped.
answers() {
    local deadline=$((SECONDS + 60)) text=$1 process
    shift
    exec 5> >(exec env -i "$@" 2>/dev/null)
    process=$!
    until curl -fs "$own/debug/pprof/heap?debug=1" | grep -- "$text"; do
        [ $SECONDS -lt $deadline ] || { kill $process; fail "no profile from: $*"; }
        sleep 0.1
    done
    kill $process
    exec 5>&-
    while curl -fs "$own/debug/pprof/status" >/dev/null; do sleep 0.1; done
}

# Rust and Cargo's manifests are one step's, and all other blocks the other's.
step_of() {
    if [[ $1 == *.rust ]] || { [[ $1 == *.toml ]] && grep -q '^\[' "$work/blocks/$1"; }; then
        echo rust
    else
        echo other
    fi
}

# all_checked rust|other: fails unless each of that step's blocks has been taken, or is an exception.
all_checked() {
    local name left=()
    echo '--- every block has been run, or is an exception'
    for name in $(each '*'); do
        [ "$(step_of "$name")" = "$1" ] || continue
        if is_excepted "$name"; then
            echo "excepted ${name##*.}"
        elif [ -f "$work/checked/$name" ]; then
            echo "run ${name##*.}"
        else
            left+=("$name")
        fi
    done >"$work/counts"
    sort "$work/counts" | uniq -c
    [ ${#left[@]} -eq 0 ] ||
        fail "nothing checks the blocks ${left[*]} (PAGE-LINE.LANGUAGE). Add a check, or a line to .ci/guides/exceptions"
}
