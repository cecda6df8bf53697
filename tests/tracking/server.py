"""MLflow's own server on loopback. Each line on stdin, "up" or "down", opens or shuts its port."""

import sys
import threading

from mlflow.server import app
from werkzeug.serving import make_server

port, server = 0, None
for line in sys.stdin:
    if server:
        server.shutdown()
        server.server_close()
        server = None
    if line.strip() == "up":
        server = make_server("127.0.0.1", port, app)
        port = server.port
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    print(port, flush=True)
