"""`voicekin-cloud serve`."""

import logging
import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Final

import click

from cloud_trainer.cli.options import device_option, print_status, whisper_option
from cloud_trainer.cli.strategy_options import pop_settings, strategy_options

_PATH: Final = click.Path(path_type=Path)
_PORT: Final = click.IntRange(0, 65535)


@click.command("serve", context_settings={"show_default": True})
@click.option("--host", default="127.0.0.1", help="A non-loopback address requires TLS and tokens, or --behind-proxy.")
@click.option("--port", type=_PORT, default=50051, help="The gRPC port. 0 selects a free one.")
@click.option("--web-port", type=_PORT, help="The port for browsers, which use the Connect protocol.")
@click.option(
    "--web-origin",
    "web_origins",
    metavar="ORIGIN",
    multiple=True,
    help="An origin that may call --web-port, such as https://app.example. Can be repeated.  [default: none]",
)
@click.option(
    "--bundle",
    "bundle_names",
    metavar="NAME|DIRECTORY",
    multiple=True,
    help="`starter`, `large` or a directory. Can be repeated, newest first.  [default: starter]",
)
@whisper_option
@strategy_options
@device_option
@click.option(
    "--store",
    metavar="URL",
    envvar="VOICEKIN_STORE",
    help="Store the profiles of users who opt in, at sqlite:///FILE or postgresql://USER@HOST/DATABASE.",
)
@click.option("--tls-certificate", type=_PATH, help="The certificate chain, in PEM format.")
@click.option("--tls-key", type=_PATH, help="Its private key, in PEM format.")
@click.option("--token-file", type=_PATH, help="A file of bearer tokens, one per line.")
@click.option("--behind-proxy", is_flag=True, help="A proxy provides TLS and tokens, and nothing else can connect.")
@click.option("--max-calls", type=click.IntRange(1), default=128, help="Concurrent calls per method.")
@click.option("--drain-seconds", "drain_s", type=click.IntRange(0), default=20, help="Grace period on SIGTERM.")
@click.option("--metrics-port", type=_PORT, help="Publish Prometheus metrics on this port.")
@click.option("--metrics-host", default="127.0.0.1", help="The address for metrics, which have no TLS or token.")
def command(
    bundle_names: tuple[str, ...],
    device: str,
    tls_certificate: Path | None,
    tls_key: Path | None,
    token_file: Path | None,
    behind_proxy: bool,
    **options: Any,
) -> None:
    """Serve the device model, and fit personal heads to uploaded profiles.

    Each option has an environment variable, which the command line overrides. Separate repeated values with spaces.
    """
    import torch

    from cloud_trainer.bundle import Bundle
    from cloud_trainer.personalization import Personalizer
    from cloud_trainer.service import Security, serve

    if (settings := pop_settings(options)).strategy == "weighting":
        raise click.UsageError(
            "weighting trains a network from scratch for each user, too slow for a call: use `batch`"
        )
    torch.set_num_threads(1)  # the tensors are too small to parallelize, and idle threads would spin
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("voicekin").setLevel(logging.INFO)
    security = Security(
        tls_certificate=tls_certificate, tls_key=tls_key, token_file=token_file, behind_proxy=behind_proxy
    )
    bundles = [Bundle.load(name) for name in bundle_names or [None]]
    personalizer = partial(Personalizer, settings=settings, device=device)
    with serve(bundles, security=security, personalizer=personalizer, on_download=print_status, **options) as server:
        with suppress(KeyboardInterrupt):
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            click.echo(f"Serving bundle {bundles[0].manifest.bundle_id} on {server.address}")
            if server.web_url:
                origins = ", ".join(options["web_origins"]) or "no origin: add one with --web-origin"
                click.echo(f"Browsers at {server.web_url} for pages of {origins}")
            if server.metrics_url:
                click.echo(f"Metrics at {server.metrics_url}")
            while True:
                time.sleep(0.5)  # a signal delivered to another thread is handled only when this one wakes
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        print_status("Draining")


def _assign_environment_variables(options: Iterable[click.Parameter]) -> None:
    """Bind --web-port to VOICEKIN_SERVE_WEB_PORT, and so on.

    The prefix is not just VOICEKIN, because Kubernetes sets VOICEKIN_PORT to a URL if a service has that name.
    """
    for option in options:
        assert isinstance(option, click.Option)
        option.envvar = option.envvar or f"VOICEKIN_SERVE{option.opts[0][1:].upper().replace('-', '_')}"
        option.show_envvar = True


_assign_environment_variables(command.params)
