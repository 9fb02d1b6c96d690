"""The network between envbuild and the cluster's API, which a test can break."""

import contextlib
import select
import socket
import socketserver
import threading


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        relay = self.server
        relay.is_moving.wait()
        with contextlib.suppress(OSError), socket.create_connection(relay.target) as target:
            other = {self.request: target, target: self.request}
            while relay.is_moving.is_set() and not relay.is_refusing:
                for ready in select.select(list(other), [], [], 0.05)[0]:
                    data = ready.recv(1 << 16)
                    if not (data and relay.is_moving.is_set()):
                        return
                    other[ready].sendall(data)


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.target, self.url = ("127.0.0.1", port), f"https://127.0.0.1:{self.server_address[1]}"
        # Either fault ends the open connections. New ones are then closed at once, or wait for `is_moving`.
        self.is_refusing, self.is_moving = False, threading.Event()
        self.is_moving.set()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
