#!/usr/bin/env bash
# The proxy example's throughput with and without the layers, on loopback. Needs nginx and wrk.
set -euo pipefail
cd "$(dirname "$0")/.."
rounds=${1:-41}
cargo build --quiet --release --example proxy

home=$(mktemp -d)
trap 'kill $(jobs -p); rm -r "$home"' EXIT
cat >"$home/nginx.conf" <<CONF
daemon off; master_process off; pid nginx.pid; events {}
http { access_log off; keepalive_requests 10000000; server { listen 127.0.0.1:18080; return 200 ok; } }
CONF
# The proxy has a core to itself, so that its own cost is what limits the rate.
taskset -c 1 nginx -e stderr -p "$home" -c nginx.conf &
taskset -c 0 target/release/examples/proxy --upstream http://127.0.0.1:18080 --listen 127.0.0.1:18081 &
taskset -c 0 target/release/examples/proxy --upstream http://127.0.0.1:18080 --listen 127.0.0.1:18082 --bare &
sleep 1

rate() { taskset -c 1 wrk --threads 1 --connections 32 --duration 1s "http://127.0.0.1:$1/" | awk '/^Requests/ { print $2 }'; }
for _ in $(seq "$rounds"); do echo "$(rate 18081) $(rate 18082)"; done |
  awk '{ print $1 / $2, $1, $2 }' | sort -n |
  awk '{ row[NR] = $0; ratio[NR] = $1 } END {
    split(row[int((NR + 1) / 2)], median)
    printf "median %.2f (%d against %d requests/s), from %.2f to %.2f\n", median[1], median[2], median[3], ratio[1], ratio[NR]
  }'
