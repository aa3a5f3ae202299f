# shellcheck shell=bash
# Frozen: jeheap's commands, flags, exit codes and JSON fields in this release. Never edit it.
# Sourced by the CI step, with node.rs, which is $NODE_PROGRAM, serving at $PLAIN and $GUARDED.
# The layout of text, and how it is grouped without --by, are not promised.

# exits CODE ARGUMENT...: leaves what jeheap printed in the file `out`.
exits() {
    local code=0
    jeheap "${@:2}" >out 2>err || code=$?
    [ "$code" = "$1" ] || fail "jeheap ${*:2} exited with $code, not $1: $(cat err)"
}

# prints CONDITION ARGUMENT...
prints() {
    exits 0 "${@:2}"
    holds "jeheap ${*:2}" "$1" <out
}

# writes FILE PATTERN ARGUMENT...
writes() {
    rm -f "$1"
    exits 0 "${@:3}"
    grep -Eq -- "$2" <(gzip -dcf "$1" | tr -d '\0') || fail "no /$2/ in $1 from jeheap ${*:3}"
}

# This release's node wrote saved.pb.gz, and its jeheap read that as saved.json, which keeps two
# frames of each stack.
cp "$RELEASE/saved.pb.gz" .
prints ".samples |= (map(.frames |= .[:2]) | sort_by(.frames[0].function))
    | keeps($(cat "$RELEASE/saved.json"))" convert --json saved.pb.gz
git -C "$RELEASE" show "$COMMIT:profile/tests/data/v1.pb.gz" >v1.pb.gz
prints 'keeps({view: "peak", diff: true, column: "alloc_space", time: 1700000100, peak_time: 1700000090,
    sampling_since: 1700000000, seconds: 5, sample_rate: 524288, totals: {allocated: 41943040, rss: 52428800},
    notes: ["12 events dropped"], failed: [], omitted_rows: 0,
    total: {value: 134217728, error: 8388608, samples: 1, noise: false},
    rows: [{function: "load", labels: {tenant: "acme"}, value: 134217728, error: 8388608, samples: 1, noise: false}]})' \
    top --json v1.pb.gz

cat >old.heap <<'TEXT'
--- symbol
binary=/no/such/program
0x0000000000001000 malloc
0x0000000000002000 load
0x0000000000003000 fill
0x0000000000004000 std::rt::lang_start
0x0000000000005000 serve
---
--- heap
heap_v2/1
  t*: 3: 6000 [9: 18000]
  t7: 3: 6000 [0: 0] worker
@ 0x1000 0x2001 0x4001 0x5001
  t*: 1: 4000 [3: 12000]
  t7: 1: 4000 [0: 0]
@ 0x1000 0x3001 0x5001
  t*: 2: 2000 [6: 6000]
  t7: 2: 2000 [0: 0]
TEXT
sed 's/1: 4000/2: 8000/' old.heap >new.heap

both='rows("function") == {load: 4000, fill: 2000}'
prints "$both" top --json old.heap
prints "$both" top --json - <old.heap
prints "$both" top --json --by function --limit 0 --lines old.heap
prints '(.rows | length) == 1 and .omitted_rows == 1' top --json -n 1 old.heap
prints 'rows("function") == {load: 12000, fill: 4000}' top --json old.heap new.heap
prints 'rows("caller").serve == 6000' top --json --by caller old.heap
prints 'rows("thread") == {worker: 6000}' top --json --by thread old.heap
prints '.column == "inuse_space" and .total.value == 6000' top --json -c inuse_space old.heap
prints '.total.value == 3' top --json --column inuse_objects old.heap
prints '.total.value == 18000' top --json --column alloc_space old.heap
prints '.total.value == 9' top --json --column alloc_objects old.heap
prints 'rows("function") == {load: 4000}' top --json --focus '^lo' old.heap
prints 'rows("function") == {load: 4000}' top --json --function '^lo' old.heap
prints 'rows("function") == {fill: 2000}' top --json --ignore '^lo' old.heap
prints 'rows("function") == {malloc: 6000}' top --json --keep-allocator old.heap
prints '[at("load")[0].frames[].function] == ["load", "serve"]' convert --json --fold-runtime old.heap
prints 'at("load")[0].thread == {id: 7, name: "worker"}' convert --to json old.heap
for key in tenant label:tenant function,tenant label labels; do
    prints '.rows[0] | .labels.tenant == "acme" and .value == 67108864' top --json --by "$key" saved.pb.gz
done
prints '.total.value == 67108864' top --json --label tenant=acme --label tenant=other saved.pb.gz
writes out 'load' top --by function old.heap
writes out 'load' diff --by function old.heap new.heap

grown='.diff and .total.value == 4000 and (.rows[0] | keeps({function: "load", value: 4000, noise: false}))'
prints "$grown" diff --json -o change.pb.gz -n 5 -c inuse_space old.heap new.heap
prints "$grown" top --json change.pb.gz
writes change.pb.gz load diff --output change.pb.gz old.heap new.heap

prints 'keeps({name: "all", value: 6000, children: [{name: "serve", value: 6000}]})
    and .children[0].children[0] == {name: "fill", value: 2000, children: []}' flamegraph --json old.heap
prints 'any(.children[]; .name == "tenant=acme")' flamegraph --json saved.pb.gz
prints 'all(.children[]; .name != "tenant=acme")' flamegraph --json --by function saved.pb.gz
writes a.svg 'My heap' flamegraph --title 'My heap' -c alloc_space -o a.svg old.heap
for pair in folded='^serve;fill 2000$' collapsed='^serve;fill 2000$' txt='^serve;fill 2000$' \
    heap='^heap_v2/' jeprof='^heap_v2/' svg='<svg' json='"samples"' pb.gz=inuse_space; do
    writes "a.${pair%%=*}" "${pair#*=}" convert --output "a.${pair%%=*}" old.heap
done
for pair in folded='^serve;fill 2000$' jeprof='^heap_v2/' svg='<svg' json='"samples"' pprof=inuse_space; do
    writes a "${pair#*=}" convert --to "${pair%%=*}" -o a old.heap
done
writes out '^thread=worker;serve;fill 2$' convert --to folded --by thread --column inuse_objects old.heap
prints '(.samples | length) == 1' convert --json --max-samples 1 --max-bytes 100000 old.heap

session='row("load_session").value == 67108864'
echo "$PLAIN # a comment" >nodes
echo secret >token
openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout key.pem -out ca.pem 2>/dev/null
for source in "$PLAIN" "http://$PLAIN" "http://$PLAIN/debug/pprof/heap"; do
    prints "$session and row(\"load_session\").labels == {node: \"$source\", tenant: \"acme\"}" top --json "$source"
done
prints "$session" top --json --nodes nodes --node "$PLAIN" --view heap --timeout 1m --jobs 2 --ca-file ca.pem
prints "$session" top --json --nodes - -j 1 <nodes
prints "$session" top --json --token secret "$GUARDED"
prints "$session" top --json --token-file token "$GUARDED"
JEHEAP_TOKEN=secret prints "$session" top --json "$GUARDED"
prints '.rows[0].line | test("node.rs:[0-9]+")' top --json --by line --debug-file "$NODE_PROGRAM" "$PLAIN"
prints '.column == "alloc_space" and row("sort_once").value == 268435456' top --json --view allocs "$PLAIN"
prints '.view == "peak" and row("sort_once").value == 268435456' top --json --view peak "$PLAIN"
prints ".view == \"leaks\" and $session" top --json --view leaks --older-than 0s --after 0 "$PLAIN"
prints '.rows == []' top --json --view leaks --older-than 1d --after 2h "$PLAIN"
prints '.view == "churn" and (row("render_page").short_lived | type) == "number"' \
    top --json --view churn --seconds 1 "$PLAIN"
prints '.diff and .seconds > 0 and row("render_page").value > 0' diff --json -c alloc_space --seconds 1 "$PLAIN"
exits 0 collect --max-samples 1000 --max-bytes 1000000 --output fleet.pb.gz "$PLAIN"
prints "rows(\"node\")[\"$PLAIN\"] >= 96 * 1048576" top --json --by node fleet.pb.gz
writes out load_session collect -o - "$PLAIN"

exits 0 --help
exits 0 --version
exits 1 top no-such-file
exits 1 collect -o unwritten "$GUARDED"
[ ! -e unwritten ] || fail 'a command that failed wrote its file'
exits 2 top
exits 2 top --no-such-flag old.heap
exits 3 top --json "$PLAIN" "$GUARDED"
holds 'a failed source' "$session and (.failed[0] | .source == \"$GUARDED\" and (.error | type) == \"string\")" <out
