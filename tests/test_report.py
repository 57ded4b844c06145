"""Reports are whole, self-contained pages, in which users' text stays text."""

from collections import Counter
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from margrave import report
from margrave.compare.results import Comparison, Curve, Rows
from margrave.compare.trial import Outcome
from margrave.metrics.classes import Tally

pytest.importorskip("matplotlib")

from margrave.report.comparison import comparison_page
from margrave.report.evaluation import evaluation_page
from margrave.report.tuning import tuning_page

NAMES = ["<script>x</script>", r"$\nope{$", "猫&amp;\"'"]
FILE = "<img src=x>{{ 1 }}.svm"
SECRET_URLS = "HTTPS://me:secret@a.invalid/a?key=secret/1 smb://me:se@cret@b.invalid/b-?"
PLAIN_URLS = "HTTPS://a.invalid/a smb://b.invalid/b-?"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.links, self.ids = Counter(), {}, [], []
        self.feed(html)
        assert not self.tags.keys() & {"script", "img", "link"}
        assert all(link.startswith(("#", "data:")) for link in self.links)
        assert len(set(self.ids)) == len(self.ids)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]
        self.ids += [value for name, value in attributes if name == "id"]

    def handle_data(self, data):
        self.texts.setdefault(self.lasttag, []).append(data)


def names_of(classes):
    return [*NAMES, *map(str, range(classes - len(NAMES)))]


def test_the_comparison_page():
    names, passes = names_of(53), [1, 2]
    rows = Rows(FILE, 53, 99, dict.fromkeys(names, 1))
    runs = {"online": [(1, 0.5, 0.8), (2, 1.0, 0.9)], "liblinear": [(None, 2.0, 0.95)]}
    curves = [Curve.of(method, [Outcome(run, 2**27)], passes) for method, run in runs.items()]
    settings = dict.fromkeys(("repeats", "blocks", "C", "tol", "memory", "threads", "seed"), 1)
    result = Comparison(rows, rows, settings, passes, curves, {"vw": NAMES[0]})
    page = Page(comparison_page(result))
    assert (page.tags["svg"], page.tags["table"]) == (5, 2)
    assert {*names, "128 MiB"} <= set(page.texts["text"])
    assert FILE in page.texts["dd"]
    assert {*result.verdict(), f"vw was left out: {NAMES[0]}"} <= set(page.texts["p"])


def test_the_tuning_page_marks_the_best():
    folds = [[0.7, np.nan], [0.5, 0.6], [0.8, 0.9]]
    html = tuning_page(FILE, NAMES[1], [4, 1, 2], [0.7, 0.55, 0.85], folds, 2, {NAMES[0]: "1"})
    assert Page(html).texts["td"][:4] == ["1", "0.55000", "0.50000", "0.60000"]
    assert '<td class="marked">2</td><td class="marked">0.85000</td>' in html


def test_the_tuning_page_keeps_digits_and_no_secrets():
    html = tuning_page(SECRET_URLS, "mse", [1], [2e-6], [[1e-6, 37090]], 1, {})
    assert Page(html).texts["td"][:4] == ["1", "2.0000e-06", "1.0000e-06", "37090"]
    assert "cret" not in html


@pytest.mark.parametrize(("classes", "bins"), [(3, [(0.5, 0.4, 9), (0.9, 1, 1)]), (70, [])])
def test_the_evaluation_page(classes, bins):
    names, truth = names_of(classes), np.arange(2 * classes) % classes
    tally, said = Tally(names), np.where(np.arange(len(truth)) == 1, 0, truth)
    tally.add(truth, said)
    confusion = Counter((names[a], names[b]) for a, b in zip(truth, said, strict=True))
    result = replace(tally.result(), confusion=confusion, reliability=bins, log_loss=0.4)
    page = Page(evaluation_page(FILE, f"{SECRET_URLS} {FILE}", result))
    assert f"{PLAIN_URLS} {FILE}" in page.texts["dd"]
    assert "0.4000" in page.texts["b"]
    assert ("Reliability" in page.texts["h2"]) == bool(bins)
    assert set(NAMES) <= set(page.texts["text"])
    assert page.texts["td"][:3] == [NAMES[1], NAMES[0], "1"]  # the one mistake
    assert set(names) <= set(page.texts["td"])


def test_a_missing_library_is_named_before_any_work(cli, pets, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "find_spec", lambda name: None)
    result = cli("compare", pets / "train", pets / "test", "--report", tmp_path / "r", status=1)
    assert result.stderr.startswith("Error: a report needs Margrave's extra `report`")
