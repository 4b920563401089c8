"""Runs the `voicekin` command."""

import csv
import io
import json
import sys

from click.testing import CliRunner

from edge_sdk.cli import main

COMMAND = sys.executable, "-m", "edge_sdk.cli"


def run_command(*arguments, exit_code=0, **options):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == exit_code, result.output
    return result


def run_json(*arguments, **options):
    return json.loads(run_command(*arguments, "--json", **options).stdout)


def run_csv(*arguments, **options):
    return list(csv.DictReader(io.StringIO(run_command(*arguments, "--csv", **options).stdout)))


def convert_to_rows(segments, **fields):
    """Return the JSON that the command prints for `segments`, which has four decimals."""
    text = json.dumps([{**fields, **segment.to_dict()} for segment in segments])
    return json.loads(text, parse_float=lambda number: round(float(number), 4))
