# shellcheck shell=bash
# Starts Debian's redis, nginx and PostgreSQL on loopback, for the agent's checks and benchmarks.
# Source it from the repository's root. It works in a temporary directory.
. .ci/lib.sh

prefix=$(installed lib/libjemalloc_prof.so)

# A copy that any user can read, since some of the programs change theirs.
work=$(mktemp -d)
chmod 755 "$work"
mkdir "$work/bin" "$work/lib"
cp "$prefix/bin/jeheap" "$work/bin"
cp "$prefix"/lib/{libjeheap,libjemalloc_prof}.so "$work/lib"
jeheap=$work/bin/jeheap
export agent=$work/lib/libjemalloc_prof.so no_proxy=127.0.0.1
cd "$work" || exit

clean_up() {
    local file
    for file in "$work"/*.pid "$work"/*/postmaster.pid; do
        [ ! -f "$file" ] || kill "$(head -n 1 "$file")" 2>/dev/null || true
    done
    rm -rf "$work"
}
trap clean_up EXIT

# eventually COMMAND...: waits up to a minute for the command to succeed.
eventually() {
    local deadline=$((SECONDS + 60))
    until "$@" >/dev/null 2>&1; do
        [ $SECONDS -lt $deadline ] || fail "never succeeded: $*"
        sleep 0.05
    done
}

# stop NAME: ends the server whose pid is in NAME.pid, which it removes as it goes.
stop() {
    kill "$(cat "$1.pid")"
    eventually test ! -f "$1.pid"
}

# start_redis [LAUNCHER...]: sets redis_port.
start_redis() {
    redis_port=$(free_port)
    "$@" redis-server --bind 127.0.0.1 --port "$redis_port" --save '' --dir "$work" \
        --pidfile "$work/redis.pid" --logfile redis.log </dev/null >redis.out 2>&1 &
    eventually redis-cli -p "$redis_port" ping
}

# start_nginx WORKERS DAEMON [LAUNCHER...]: sets nginx_url. DAEMON is on or off.
start_nginx() {
    local port kind
    port=$(free_port)
    nginx_url=http://127.0.0.1:$port/
    {
        echo "worker_processes $1; daemon $2; pid $work/nginx.pid; error_log $work/nginx.log;"
        echo "events { worker_connections ${nginx_connections:-1024}; }"
        echo "http { access_log off;"
        for kind in client_body proxy fastcgi uwsgi scgi; do echo "${kind}_temp_path $work/$kind;"; done
        echo "server { listen 127.0.0.1:$port; location / { return 200 'hello'; } } }"
    } >nginx.conf
    shift 2
    "$@" /usr/sbin/nginx -c "$work/nginx.conf" -e "$work/nginx.log" </dev/null >nginx.out 2>&1 &
    eventually curl -fsS "$nginx_url"
}

# top SOURCE FILTER [FLAG...]: what jq's filter makes of `jeheap top --json`.
top() {
    "$jeheap" top --json --by owner -n 0 "$1" "${@:3}" 2>/dev/null | jq -r "$2"
}
