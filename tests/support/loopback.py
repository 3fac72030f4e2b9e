"""A web server on loopback, to stand in for a data set's mirrors."""

import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


@contextmanager
def serving(bodies, drops=None):
    """Yield the address at which `bodies` are served by name. They may be changed.

    `drops` says, by name, how many times the connection is to break half way.
    """
    drops = Counter(drops)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if (body := bodies.get(self.path[1:])) is None:
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            drops[self.path[1:]] -= 1
            dropped = drops[self.path[1:]] >= 0
            self.wfile.write(body[: len(body) // 2] if dropped else body)

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
            thread.join()
