import csv
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import jaxdqn
from jaxdqn import plots, report
from jaxdqn.analysis.results import Results
from jaxdqn.store import files, parts
from jaxdqn.views import page
from tests.helpers import sweep

HOSTILE = "=1+1<script>document.title='ran'<script>$_^$[red]"


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    name = HOSTILE if os.name != "nt" else "=1+1"
    (folder / f"{name}.py").write_text("def f(transition, params): return 0.0\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return sweep(folder / "out", report=True, shaping=["none", f"{name}.py:f"]).folder


def test_names_stay_text_in_the_page_and_the_tables(hostile):
    assert "<script" not in (hostile / "report.html").read_text("utf-8")
    for name in ("runs.csv", "summary.csv", "comparisons.csv"):
        with open(hostile / name, encoding="utf-8") as file:
            cells = [cell for row in csv.reader(file) for cell in row]
        assert any(cell.startswith("'=1+1") for cell in cells)
        assert not any(cell.startswith("=") for cell in cells)


@pytest.mark.parametrize("width", [1280, 500])
def test_the_report_opens_in_a_browser(hostile, tmp_path, width):
    browser = shutil.which("chromium")
    if browser is None:
        pytest.skip("chromium is not on PATH")
    # The page forbids scripts, so a frame around it does the measuring.
    (tmp_path / "frame.html").write_text(
        f"""<iframe src="{(hostile / "report.html").as_uri()}" width="{width}" onload="
        const d = this.contentDocument, root = d.documentElement, images = [...d.images];
        document.body.innerText = ['RESULT', d.title, d.scripts.length,
          d.querySelector('h2').innerText, images.length, images.every(i => i.naturalWidth > 0),
          root.scrollWidth <= root.clientWidth,
          d.body.innerText.includes('=1+1<script>'), 'END'].join('|')"></iframe>"""
    )
    options = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    options += ["--disable-component-update", "--disable-sync", "--allow-file-access-from-files"]
    options += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    options += [
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
        (tmp_path / "frame.html").as_uri(),
    ]
    dom = subprocess.run([browser, *options], capture_output=True, text=True, timeout=120).stdout
    assert "RESULT|jaxdqn: mountain_car|0|Did it help?|8|true|true|true|END" in dom


def test_the_report_is_one_offline_file_and_gives_no_verdict_from_two_seeds(hostile):
    text = (hostile / "report.html").read_text("utf-8")
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', text))
    assert "fewer than 5 seeds" in text and "python -m jaxdqn.sweep --config" in text


def test_a_report_of_an_unfinished_folder_says_so(study_copy):
    for path in parts.paths(study_copy):
        path.unlink()
        assert "This study is unfinished" in page.write(Results(study_copy)).read_text("utf-8")


@pytest.mark.parametrize("format, start", [("pdf", b"%PDF"), ("svg", b"<?xml")])
def test_the_command_writes_figures_for_a_paper(study_copy, format, start):
    report.main([str(study_copy), "--figures", format])
    assert (study_copy / "figures" / f"curves.{format}").read_bytes().startswith(start)


def test_the_command_draws_a_run(study_copy):
    report.main([str(study_copy), "--run", "6"])
    pictures = {path.name: Image.open(path) for path in (study_copy / "run-6").iterdir()}
    assert set(pictures) == {
        "evaluations.png", "episode.png", "policy.png", "value.png", "playing.gif", "stages.gif"
    }  # fmt: skip
    assert pictures["playing.gif"].n_frames > 10
    assert pictures["stages.gif"].width == 4 * pictures["playing.gif"].width


def test_plots_draw_the_data_on_the_callers_axes(study):
    ax = Figure().add_subplot()
    assert plots.curves(study, ax=ax) is ax
    *curves, optimum = ax.lines
    assert len(curves) == 3 and optimum.get_ydata()[0] == -97.66
    dots, high = plots.evaluations(study, 3, ax=Figure().add_subplot()).lines
    returns = study.curves()["return"][12:16]
    np.testing.assert_array_equal(dots.get_ydata(), returns)
    np.testing.assert_array_equal(high.get_ydata(), np.maximum.accumulate(returns))


def test_two_axes_give_a_heat_map_and_many_combinations_stay_readable(tmp_path):
    results = sweep(tmp_path, coef="log:1:100:6", lr="log:1e-3:1e-1:5", seeds=1)
    cells = plots.response(results, ax=Figure().add_subplot()).images[0].get_array()
    np.testing.assert_allclose(cells.T.ravel(), results.summary()["auc_iqm"])
    assert len(plots.curves(results, ax=Figure().add_subplot()).get_legend().get_texts()) == 10


def test_numbers_are_not_escaped_as_text(tmp_path):
    files.write_csv(tmp_path / "t.csv", files.as_table([{"a": -1.5, "b": "-x", "c": None}]))
    assert (tmp_path / "t.csv").read_text() == "a,b,c\n-1.5,'-x,\n"


def test_a_plot_of_an_unknown_measure_is_refused(study):
    with pytest.raises(jaxdqn.InputError, match="did you mean 'kept_return'"):
        plots.spread(study, measure="kept-return")
