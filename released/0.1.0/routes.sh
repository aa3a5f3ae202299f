# shellcheck shell=bash
# Frozen: the routes of this release, with their parameters. Never edit it.
# Sourced by the CI step, with node.rs serving at $PLAIN and, with a token, at $GUARDED.

pprof=http://$PLAIN/debug/pprof

# answers STATUS TYPE CURL_ARGUMENT...: leaves the body in the file `body`, and the head in `head`.
answers() {
    local want="$1 $2" got
    shift 2
    got=$(curl -s --max-time 60 -o body -D head -w '%{http_code} %{content_type}' "$@")
    [[ $got == "$want"* ]] || fail "$* answered $got, not $want: $(head -c 500 body)"
}

# says TYPE PATTERN CURL_ARGUMENT...
says() {
    answers 200 "$1" "${@:3}"
    grep -aEq -- "$2" body || fail "no /$2/ from ${*:3}"
}

# gives ROUTE CONDITION: the answer is gzipped pprof, whose JSON form meets the condition.
gives() {
    answers 200 application/octet-stream "$pprof/$1"
    gzip -t <body
    holds "$1" "$2" < <(jeheap convert --json body 2>/dev/null)
}

session='mib("load_session"; "inuse_space") == 64'
sorted='mib("sort_once"; "alloc_space") == 256'
for route in heap allocs 'heap?gc=1&debug=0' 'heap?names=functions&labels=tags'; do
    gives "$route" "$session and $sorted"' and at("load_session")[0].labels == {tenant: "acme"}'
done
grep -qi '^content-disposition: attachment; filename="heap.pb.gz"' head || fail 'no file name'
gives delta_heap "$session"' and mib("sort_once"; "alloc_space") == 0'
gives peak '.info.view == "peak" and .info.peak_time > 0 and mib("sort_once"; "inuse_space") == 256'
gives 'leaks?older_than=0&after=0' '.info.view == "leaks" and at("load_session")[0].labels.age != null'
gives 'leaks?older_than=9999' '.samples == []'
gives 'leaks?after=9999' '.samples == []'
for route in heap allocs churn; do
    gives "$route?seconds=1" '.info.seconds > 0.5 and mib("render_page"; "alloc_space") >= 16
        and mib("load_session"; "inuse_space") == 0'
done
holds churn '.info.view == "churn" and (at("render_page")[0].labels | has("lifetime") and has("size"))' \
    < <(jeheap convert --json body)
gives delta_heap 'mib("render_page"; "alloc_space") >= 16'
gives 'leaks?seconds=1' '.info.view == "leaks" and at("load_session") == []'

for route in heap allocs delta_heap peak leaks; do
    gives "$route?labels=frames" 'any(at("load_session")[0].frames[]; .function == "tenant=acme")'
    gives "$route?max_samples=1&max_bytes=100000" \
        '(.samples | length) == 1 and .samples[0].inuse_space.value >= 96 * 1048576'
    says text/plain load_session "$pprof/$route?debug=1&column=inuse_space"
done
for route in heap allocs delta_heap; do
    gives "$route?names=lines" 'any(at("load_session")[0].frames[]; .file // "" | endswith("node.rs"))'
    answers 200 application/octet-stream "$pprof/$route?names=none"
    [ "$(gzip -d <body | grep -ac load_session)" = 0 ] || fail "$route?names=none has names"
done
for pair in heap=inuse_space allocs=alloc_space 'heap?column=inuse_objects=inuse_objects' \
    'heap?column=alloc_objects=alloc_objects' 'peak?column=inuse_objects=inuse_objects' \
    'heap?column=alloc_space=alloc_space' 'allocs?column=inuse_space=inuse_space'; do
    answers 200 application/octet-stream "$pprof/${pair%=*}"
    holds "$pair" ".column == \"${pair##*=}\"" < <(jeheap top --json body)
done

says image/svg+xml 'tenant=acme' "$pprof/flamegraph"
says image/svg+xml load_session "$pprof/flamegraph?view=heap&labels=tags&names=lines&max_samples=100000"
says image/svg+xml sort_once "$pprof/flamegraph?view=allocs&column=alloc_space&max_bytes=100000"
says image/svg+xml sort_once "$pprof/flamegraph?view=peak"
says image/svg+xml load_session "$pprof/flamegraph?view=leaks&older_than=0&after=0"
says image/svg+xml render_page "$pprof/flamegraph?view=churn&seconds=1"

says text/html flamegraph "$pprof/"
says text/html flamegraph --location "http://$PLAIN/"
says text/html flamegraph --location "$pprof"
says text/plain . "$pprof/status"
answers 200 application/json "$pprof/stats"
holds stats '[.allocated, .active, .resident, .metadata, .mapped, .retained, .rss] | all(type == "number")' <body
answers 200 application/json "$pprof/stats?full=1"
holds 'stats?full=1' '.jemalloc.stats.allocated >= 96 * 1048576' <body
answers 200 'text/plain; version=0.0.4' "$pprof/metrics"
for metric in {allocated,active,resident,metadata,mapped,retained,rss}_bytes prof_{sampling,live_samples,stacks} \
    prof_{sample_interval,record,padding}_bytes prof_{truncated,short}_backtraces_total; do
    grep -Eq "^jemalloc_$metric [0-9]+$" body || fail "no metric jemalloc_$metric"
done

says text/plain '^heap_v2/524288$' "http://$PLAIN/debug/jemalloc/pprof/heap"
addresses=$(grep -a '^@' body | grep -o '0x[0-9a-f]*' | sort -u | paste -sd +)
for directory in "$pprof" "http://$PLAIN/debug/jemalloc/pprof"; do
    says text/plain node-0-1-0 "$directory/cmdline"
    says text/plain '^num_symbols: [1-9]' "$directory/symbol"
    says text/plain '^0x[0-9a-f]+ .*load_session' --data-binary "$addresses" "$directory/symbol"
    says text/plain '^0x[0-9a-f]+ .*load_session' "$directory/symbol?$addresses"
done

answers 200 application/octet-stream --head "$pprof/heap"
answers 400 text/plain "$pprof/heap?seconds=0"
answers 400 text/plain "$pprof/heap?no_such_parameter=1"
answers 404 text/plain "$pprof/no_such_route"
answers 403 text/plain -X POST "$pprof/pause"

locked=http://$GUARDED/debug/pprof
token=(-H 'Authorization: Bearer secret')
answers 401 text/plain "$locked/heap"
answers 200 application/octet-stream "${token[@]}" "$locked/heap"
answers 200 application/octet-stream --user any:secret "$locked/heap"
answers 405 text/plain "${token[@]}" "$locked/pause"
answers 403 text/plain "${token[@]}" -H 'Origin: http://localhost' -X POST "$locked/pause"

# The rest changes the node's profile, so it comes last.
control() { answers 200 text/plain "${token[@]}" -X POST "$locked/$1"; }
control pause
says text/plain '^jemalloc_prof_sampling 0$' "$pprof/metrics"
control resume
says text/plain '^jemalloc_prof_sampling 1$' "$pprof/metrics"
control reset_peak
gives peak "$session"' and at("sort_once") == []'
control reset
gives heap 'at("load_session") == []'
control 'rate?bytes=4096'
says text/plain '^jemalloc_prof_sample_interval_bytes 4096$' "$pprof/metrics"
