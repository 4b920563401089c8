"""Serves the built journal and a voicekin server, both on loopback. `make journal` runs it."""

import json
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import click

from cloud_trainer.service import serve


class Site(ThreadingHTTPServer):
    """Serves `directory`, with a generated `server.json` that contains `server_url`."""

    server_url: str | None = None

    def __init__(self, port: int, directory: Path = Path(__file__).parent / "dist") -> None:
        super().__init__(("127.0.0.1", port), partial(_Handler, directory=directory))
        self.origin = f"http://127.0.0.1:{self.server_port}"


class _Handler(SimpleHTTPRequestHandler):
    server: Site

    def do_GET(self) -> None:
        if not self.path.startswith("/server.json"):
            with suppress(ConnectionError):  # a reload aborts the page's downloads
                super().do_GET()
            return
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"url": self.server.server_url}).encode())

    def log_message(self, *_: object) -> None:
        pass


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--port", default=8052, help="The journal's port. A browser keeps a separate journal for each port.")
@click.option("--web-port", default=50052, help="The server's web port.")
def main(port: int, web_port: int) -> None:
    try:
        site = Site(port)
    except OSError as error:
        raise click.ClickException(f"cannot listen on port {port}: {error.strerror}") from error
    with site, serve(web_port=web_port, web_origins=[site.origin]) as server, suppress(KeyboardInterrupt):
        site.server_url = server.web_url
        click.echo(f"The journal is at {site.origin}. Press Ctrl-C to stop.")
        site.serve_forever()


if __name__ == "__main__":
    main()
