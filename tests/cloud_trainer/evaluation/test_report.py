import base64
import json
import math
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from rich.text import Text

from cloud_trainer.evaluation import Estimate
from cloud_trainer.evaluation.report import (
    Column,
    Document,
    Figure,
    Plot,
    Series,
    Table,
    print_tables,
    to_html,
    to_json,
)

NAMES = [
    "<script>alert(1)</script>",
    '"><img src=x>',
    "[bold]a[/b] :smile:",
    r"$\frac{$",
    "_x",
    "{{ 7 * 7 }}",
    "美咲 & Zoë",
]


def make_document(name):
    rows = [(name, Estimate(0.5, 0.25, 0.75)), ("unlabelled", Estimate(math.nan, math.nan, math.nan))]
    columns = Column("speaker"), Column("valence", ".2f")
    tables = [Table("short", name, columns, rows), Table("long", "Look-up", columns, rows, detail=True)]
    series = [Series(name, [0.0], [1.0], names=[name]), Series("line", [0.0], [Estimate(1, 0, 2)])]
    return Document("Title", tables, [Figure("f", name, [Plot(name, "x", "y", series)])], notes=[name], warnings=[name])


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.plot_texts = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, [name for name, _ in attrs]))
        if tag == "img":
            svg = base64.b64decode(dict(attrs)["src"].removeprefix("data:image/svg+xml;base64,"), validate=True)
            self.plot_texts += [each.text.strip() for each in ElementTree.fromstring(svg).findall(".//{*}text")]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.parametrize("name", NAMES)
def test_names_are_escaped(name, capsys):
    page = Page(to_html(make_document(name)))
    assert page.tags == Page(to_html(make_document("plain"))).tags
    assert page.texts.count(name) == 6
    assert page.plot_texts.count(name) == 3
    print_tables(make_document(name))
    assert capsys.readouterr().out.count(name) == 4


def test_control_characters_are_replaced(capsys):
    print_tables(make_document("a\x1b[2Jb"))
    assert "\x1b" not in capsys.readouterr().out
    assert "a\ufffd[2Jb" in Page(to_html(make_document("a\x1b[2Jb"))).plot_texts


def test_the_terminal_omits_detail_tables(capsys):
    print_tables(make_document("alice"))
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert lines.count(["alice", "0.50", "[0.25,0.75]"]) == lines.count(["unlabelled", "-"]) == 1


def test_a_narrow_terminal_wraps_no_cell(capsys, monkeypatch):
    for name, value in {"TTY_COMPATIBLE": "1", "COLUMNS": "40", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    columns = [Column("system"), *(Column(name, ".3f") for name in "abc")]
    print_tables(
        Document("", [Table("wide", "Wide", columns, [("neighbours-only", *[Estimate(0.5, 0.25, 0.75)] * 3)])])
    )
    lines = Text.from_ansi(capsys.readouterr().out).plain.splitlines()
    assert [line.split() for line in lines].count(["neighbours-only", "0.500", "[0.250,0.750]"]) == 3


def test_json_has_every_table_and_no_nan():
    content = json.loads(to_json(make_document("alice")))
    assert content["tables"]["long"] == [
        {"speaker": "alice", "valence": {"value": 0.5, "low": 0.25, "high": 0.75}},
        {"speaker": "unlabelled", "valence": {"value": None, "low": None, "high": None}},
    ]
    assert content["figures"]["f"][0]["series"][0]["names"] == ["alice"]
