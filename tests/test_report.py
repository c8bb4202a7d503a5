"""The page that `isaac report` writes."""

import json
import re
from unittest import mock

import pytest

from isaac_py.cli import run
from isaac_py.tuning.store import TimingStore
from isaac_py.tuning.tasks import Job, Timing
from tests.support import H100
from tests.toy_op import Toy

report = pytest.importorskip("isaac_py.tuning.report", reason="needs Matplotlib")
pytestmark = pytest.mark.usefixtures("home")


def test_the_share_comes_from_stored_timings():
    job = Job(Toy(), H100, "float32")
    store, timings = TimingStore(job), [Timing("double flaw=0 run=64", 4.0, 1)]
    timings.append(Timing("double flaw=0 run=4096", 3.0, 1))
    for size in range(2000, 2060):
        store.add(str(size), False, [each.kernel for each in timings], timings)
    store.flush()
    section = report.model_section(job)
    assert "reaches 0.750 of the best" in section.summary
    assert len(section.figures) == 3


def test_the_page_stands_alone_and_escapes_what_it_is_given(home, capsys):
    results = [{"ratios": {"<peer> $\\x$": ratio}} for ratio in (1.0, 4.0)]
    (bench := home / "bench.json").write_text(json.dumps(results))
    line = ["report", "--op", "toy", "--bench", str(bench), "-o", str(home / "page.html")]
    with mock.patch("isaac_py.cli.common.find_op", return_value=Toy()):
        assert run(line) == 0
        page = (home / "page.html").read_text(encoding="utf-8")
        assert "Against &lt;peer&gt; $\\x$: geometric mean 2.00×" in page
        assert "no timings" in page
        assert set(re.findall(r'(?:src|href)="(#|\w*)', page)) == {"#", "data"}
        bench.write_text("[1]")
        assert run(line) == 1
    assert "isaac bench OP --json" in capsys.readouterr().err
