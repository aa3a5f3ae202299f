# shellcheck shell=bash disable=SC2154 # The step sets $data and $port.
# What the commands of `table` can use.

# A JVM sizes its heap and compiles by the clock, unless it is told otherwise.
# shellcheck disable=SC2034 # The table uses it.
steady_jvm=(-XX:+UseSerialGC -Xms64m -Xmx64m -XX:TieredStopAtLevel=1 -Xbatch)

# make_data: writes the inputs into this folder.
make_data() {
    perl -e '
        srand 1;
        my @words = map { join "", map { chr 97 + rand 26 } 0 .. 2 + rand 7 } 1 .. 5000;
        my $phrase = sub { join " ", map { $words[rand @words] } 1 .. shift };
        open WORDS, ">words.txt"; open CSV, ">orders.csv"; open JSON, ">orders.json"; open C, ">functions.c";
        print WORDS $phrase->(8), "\n" for 1 .. 150000;
        print CSV "id,item,price,note\n";
        for my $id (1 .. 80000) {
            my ($item, $price, $note) = ($phrase->(1), int rand 1000, $phrase->(6));
            print CSV "$id,$item,$price,$note\n";
            print JSON $id == 1 ? "[" : ",", qq({"id":$id,"item":"$item","price":$price,"note":"$note"}\n);
        }
        print JSON "]\n";
        print C "int f$_(int *v, int n) { int s = $_; while (n--) s = s * $_ + v[n] / ($_ + 2); return s; }\n" for 1 .. 300;
    '
}

# eventually COMMAND...: waits up to a minute for the command to succeed.
eventually() {
    local deadline=$((SECONDS + 60))
    until "$@" >/dev/null 2>&1; do
        [ $SECONDS -lt $deadline ] || { echo "never succeeded: $*" && return 1; }
        sleep 0.05
    done
}

# serve COMMAND...: runs a server until the row ends. It is waited for, so that its RSS counts.
serve() {
    "$@" >server.log 2>&1 &
    server=$!
    trap 'kill $server; wait $server || echo "the server exits with $?"' EXIT
}

work_redis() {
    serve redis-server --bind 127.0.0.1 --port "$port" --save ''
    local ask=(redis-cli -p "$port")
    eventually "${ask[@]}" ping
    sed -E 's/^(\w+) (\w+) (.*)/HSET \1 \2 "\3"\r\nRPUSH log "&"\r/' "$data/words.txt" | "${ask[@]}" --pipe
    "${ask[@]}" eval 'return #cjson.encode(redis.call("lrange", "log", 0, -1))' 0
    "${ask[@]}" save
    "${ask[@]}" dbsize
}

work_nginx() {
    local kind
    {
        echo "daemon off; worker_processes 2; pid $PWD/nginx.pid; events {}"
        echo 'http { access_log off; gzip on; gzip_types *; sub_filter_types *; sub_filter_once off; sub_filter ab AB;'
        for kind in client_body proxy fastcgi uwsgi scgi; do echo "${kind}_temp_path $PWD/$kind;"; done
        echo "server { listen 127.0.0.1:$port; root $data; } }"
    } >nginx.conf
    serve /usr/sbin/nginx -c "$PWD/nginx.conf" -e "$PWD/nginx.log"
    eventually curl -fsSI "127.0.0.1:$port/functions.c"
    curl -fsS --compressed "127.0.0.1:$port/words.txt" "127.0.0.1:$port/functions.c?[1-300]" | cksum
}

work_memcached() {
    serve memcached -l 127.0.0.1 -p "$port" -u nobody -m 256 -t 2
    eventually bash -c ": </dev/tcp/127.0.0.1/$port"
    exec 3<>"/dev/tcp/127.0.0.1/$port"
    perl -ne 'chomp; $_ x= 4; print "set k$. 0 0 ", length, " noreply\r\n$_\r\n"' "$data/words.txt" >&3
    printf 'get k1 k70000 k150000\r\nquit\r\n' >&3
    cat <&3
}

work_postgres() {
    local bin as_user=()
    bin=$(find /usr/lib/postgresql -name initdb -printf '%h\n' | sort -V | tail -n 1)
    mkdir cluster
    if [ "$(id -u)" -eq 0 ]; then
        chown postgres cluster
        as_user=(setpriv --reuid postgres --regid postgres --clear-groups)
    fi
    "${as_user[@]}" "$bin/initdb" --no-sync -A trust -U postgres cluster >/dev/null
    serve "${as_user[@]}" "$bin/postgres" -D cluster -h 127.0.0.1 -p "$port" -k '' -F -c work_mem=256MB
    local ask=("$bin/psql" -X -h 127.0.0.1 -p "$port" -U postgres -v ON_ERROR_STOP=1)
    eventually "${ask[@]}" -c ''
    "${ask[@]}" -c 'CREATE TABLE o (id int, item text, price int, note text)' -c 'COPY o FROM STDIN CSV HEADER' \
        -c "SELECT word, count(DISTINCT note) FROM o, string_to_table(note, ' ') word GROUP BY 1 ORDER BY 2, 1 LIMIT 5" \
        <"$data/orders.csv"
}

work_tmux() {
    echo 'set -g history-limit 200000' >tmux.conf
    local tmux=(tmux -S socket -f tmux.conf)
    serve "${tmux[@]}" -D
    eventually test -S socket
    "${tmux[@]}" new-session -d -x 100 -y 30 "cat $data/words.txt; echo THE END; read line"
    eventually sh -c "${tmux[*]} capture-pane -p | grep 'THE END'"
    "${tmux[@]}" capture-pane -p -S - | cksum
}

# less keeps all that comes from a pipe. `script` gives it a terminal, and waits for it.
work_less() {
    local command="stty rows 30 cols 100; cat $data/words.txt $data/words.txt $data/orders.csv | less"
    mkfifo keys
    exec 3<>keys
    SHELL=/bin/sh TERM=xterm LESS='' LESSHISTFILE=- script -qefc "$command" screen <keys >/dev/null &
    eventually grep -F "$(head -n 1 "$data/words.txt")" screen
    printf '/^79000,\r' >&3
    eventually grep 79028, screen
    printf q >&3
    wait $!
    grep -ao '790[0-9][0-9],[a-z]*' screen
}

work_git() {
    export GIT_{AUTHOR,COMMITTER}_{NAME=ci,EMAIL=ci@localhost,DATE=2020-01-01T00:00:00Z} GIT_CONFIG_GLOBAL=/dev/null
    git init -q -b main repository
    cd repository || return
    local edit
    for edit in '' '1~50d' '1~70s/a/A/'; do
        sed "$edit" "$data/orders.csv" >orders.csv
        git add orders.csv
        git commit -q -m "Edit with $edit"
    done
    git -c pack.threads=1 gc -q
    git log --stat --format=%H
}
