#!/usr/bin/env bash
# The proxy example's throughput with and without the layers, on loopback.
# Needs Linux, two cores, nginx and wrk.
set -euo pipefail
cd "$(dirname "$0")/.."
rounds=${1:-9}
cargo build --quiet --release --example proxy

home=$(mktemp -d)
trap 'kill -CONT $(jobs -p) || true; kill $(jobs -p) || true; rm -rf "$home"' EXIT
cat >"$home/nginx.conf" <<CONF
daemon off; master_process off; pid nginx.pid; events {}
http { access_log off; keepalive_requests 10000000; server { listen 127.0.0.1:18080; return 200 ok; } }
CONF
taskset -c 1 nginx -e stderr -p "$home" -c nginx.conf & nginx=$!

# The proxy has a core to itself, so that its own cost is what limits the rate.
proxy=(taskset -c 0 "${CARGO_TARGET_DIR:-target}"/release/examples/proxy --upstream http://127.0.0.1:18080)
"${proxy[@]}" --listen 127.0.0.1:18081 & layered=$!
"${proxy[@]}" --listen 127.0.0.1:18082 --bare & bare=$!
sleep 1
for process in $nginx $layered $bare; do
  kill -0 "$process" || { echo "a server did not start: are the ports 18080-18082 free?" >&2; exit 1; }
done

rate() {
  taskset -c 1 wrk --threads 1 --connections 32 --duration 8s "http://127.0.0.1:$1/" |
    awk '/Non-2xx|Socket errors/ { print > "/dev/stderr"; exit 1 } /^Requests/ { print $2 * 2 }'
}
turn() { kill -STOP "$2"; kill -CONT "$1"; sleep 0.05; }

# The two take turns of 50 ms, so that both meet the same noise.
for _ in $(seq "$rounds"); do
  rate 18081 >"$home/layered" & first=$!
  rate 18082 >"$home/bare" & second=$!
  until [ -s "$home/layered" ] && [ -s "$home/bare" ] || ! kill -0 $first $second 2>/dev/null; do
    turn $layered $bare
    turn $bare $layered
  done
  wait $first && wait $second || exit 1
  paste "$home/layered" "$home/bare" >>"$home/rates"
  rm "$home/layered" "$home/bare"
done

awk '{ print $1 / $2, $1, $2 }' "$home/rates" | sort -n |
  awk '{ row[NR] = $0; ratio[NR] = $1 } END {
    split(row[int((NR + 1) / 2)], median)
    printf "median %.3f (%d against %d requests/s), from %.3f to %.3f\n", median[1], median[2], median[3], ratio[1], ratio[NR]
  }'
