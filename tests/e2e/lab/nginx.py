"""A real nginx that tells what reached it."""

import socket

from .client import Connection
from .waiting import wait_until

CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {{ worker_connections 1000; }}
http {{
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    log_format requests escape=none '$request_method $request_uri';
    access_log access.log requests;
    keepalive_requests 1000000;
    large_client_header_buffers 4 64k;
    client_max_body_size 0;
    server {{
        {listen}
        {server}
    }}
    server {{
        listen unix:{control};
        access_log off;
        location / {{ stub_status; }}
    }}
    {http}
}}
"""


class Nginx:
    """Answers 200 to everything, unless `server` gives other directives; `http` adds more."""

    def __init__(self, host, folder, ports=(80,), server='location / { return 200 "ok\\n"; }',
                 http=""):
        """A port may carry the parameters of `listen`: "443 ssl http2"."""
        self._host = host
        self._folder = folder
        self._control = folder / "control"
        self._own_connections = 0
        listen = " ".join(f"listen {port}; listen [::]:{port};" for port in ports)
        folder.mkdir()
        (folder / "nginx.conf").write_text(
            CONFIGURATION.format(listen=listen, server=server, http=http, control=self._control))
        self.process = host.spawn("nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf")
        wait_until((folder / "nginx.pid").exists, "nginx to listen")

    def _status(self):
        self._own_connections += 1
        with Connection(self._host.socket(socket.AF_UNIX), str(self._control)) as connection:
            return connection.request().body.decode()

    def requests(self):
        """Every request that it has finished, in order, as "GET /path"."""
        # Its one process logs each response that it has sent before it turns to this request.
        self._status()
        return (self._folder / "access.log").read_text("latin-1").splitlines()

    def connections(self):
        """How many connections it has accepted."""
        return int(self._status().splitlines()[2].split()[0]) - self._own_connections
