"""grpcio's side of the interop test: a scripted health server, and a client.

server SCRIPT           prints its port, then a line for each attempt
client PORT FILE CALLS  prints the code of each health check under a service config

SCRIPT is a list of steps, one for each attempt, and the last repeats. A step is a status
code's name, optionally with ":PUSHBACK"; or LATE, which fails after the headers; or HANG;
or STALL, which hangs after the headers.
"""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

SERVING = b"\x08\x01"


def serve(script):
    steps, lock = script.split(","), threading.Lock()

    def check(_request, context):
        with lock:
            step = steps.pop(0) if len(steps) > 1 else steps[0]
            print(step, flush=True)
        name, _, pushback = step.partition(":")
        if name == "STALL":
            context.send_initial_metadata([("committed", "yes")])
        if name in ("HANG", "STALL"):
            time.sleep(30)
        if name in ("OK", "HANG", "STALL"):
            return SERVING
        if name == "LATE":
            context.send_initial_metadata([("committed", "yes")])
            name = "UNAVAILABLE"
        if pushback:
            context.set_trailing_metadata([("grpc-retry-pushback-ms", pushback)])
        context.abort(grpc.StatusCode[name], "scripted")

    methods = {"Check": grpc.unary_unary_rpc_method_handler(check)}
    handler = grpc.method_handlers_generic_handler("grpc.health.v1.Health", methods)
    server = grpc.server(ThreadPoolExecutor(4), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    server.wait_for_termination(timeout=60)


def call(port, config, calls):
    with open(config) as file:
        options = [("grpc.service_config", file.read()), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(f"ipv4:127.0.0.1:{port}", options) as channel:
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        for _ in range(int(calls)):
            try:
                check(b"")
                print("OK")
            except grpc.RpcError as error:
                print(error.code().name)


{"server": serve, "client": call}[sys.argv[1]](*sys.argv[2:])
