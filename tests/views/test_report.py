import csv
import os
import re

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import jaxdqn
from jaxdqn import plots, report
from jaxdqn.analysis.results import Results
from jaxdqn.store import files, parts
from jaxdqn.views import figures, page
from tests.helpers import sweep
from tests.made_up import made_up_results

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
    assert "<script>document.title" not in (hostile / "report.html").read_text("utf-8")
    for name in ("runs.csv", "summary.csv", "comparisons.csv"):
        with open(hostile / name, encoding="utf-8") as file:
            cells = [cell for row in csv.reader(file) for cell in row]
        assert any(cell.startswith("'=1+1") for cell in cells)
        assert not any(cell.startswith("=") for cell in cells)


def test_the_report_is_one_offline_file_and_gives_no_verdict_from_two_seeds(hostile):
    text = (hostile / "report.html").read_text("utf-8")
    sources = re.findall(r'(?:src|href)="([^"]*)', text[: text.index("<script")])
    assert sources and all(source.startswith("data:") for source in sources)
    assert "default-src 'none'" in text and len(text.encode()) < 3e6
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
    assert len(plots.curves(results, ax=Figure().add_subplot()).get_legend().get_texts()) == 9


def test_numbers_are_not_escaped_as_text(tmp_path):
    files.write_csv(tmp_path / "t.csv", files.as_table([{"a": -1.5, "b": "-x", "c": None}]))
    assert (tmp_path / "t.csv").read_text() == "a,b,c\n-1.5,'-x,\n"


def test_a_plot_of_an_unknown_measure_is_refused(study):
    with pytest.raises(jaxdqn.InputError, match="did you mean 'kept_return'"):
        plots.spread(study, measure="kept-return")


def test_each_figure_is_built_once(study_copy, monkeypatch):
    built, init = [], Figure.__init__
    monkeypatch.setattr(Figure, "__init__", lambda *a, **k: (built.append(1), init(*a, **k))[1])
    report.main([str(study_copy), "--figures", "svg"])
    assert len(built) == len(list((study_copy / "figures").iterdir()))


def test_the_best_policy_names_its_run(study):
    run = np.nanargmax(study.runs()["kept_return"])
    assert f"<figcaption>Run {run} (" in (study.folder / "report.html").read_text("utf-8")


def test_a_notebook_shows_the_answer_and_the_chart(study):
    shown = study._repr_html_()
    assert "Does reward shaping help on mountain_car?" in shown and "data:image/png" in shown
    assert "<script" not in shown


def test_two_tasks_have_figures_of_their_own_and_only_shaping_is_checked_for_exploits(tmp_path):
    results = made_up_results(tmp_path, env=["a", "b"], lr=[1, 2])
    assert {name[:4] for name in figures.others(results)} == {"1-a-", "2-b-"}
    assert not any("exploit" in name for name in figures.others(results))
    assert [ax.get_title() for ax in figures.curves(results).axes] == ["a", "b"]


def test_long_labels_stay_apart(tmp_path):
    names = [f"{'x' * 40}{middle}{'x' * 40}" for middle in "ab"]
    results = made_up_results(tmp_path, shaping="bonus", signal=names)
    ticks = plots.spread(results, Figure().add_subplot()).get_yticklabels()
    assert all(any(x in tick.get_text().replace("\n", "") for tick in ticks) for x in names)


def test_tables_for_a_paper_keep_text_as_text(tmp_path):
    name = r"\input{x}$_%&|<b>[a](b)"
    made_up_results(tmp_path, lambda s, t: -s.coef + 0 * t, signal=name, coef=[1, 2], env=name)
    report.main([str(tmp_path), "--tables"])
    latex, markdown = ((tmp_path / f"table.{x}").read_text("utf-8") for x in ("tex", "md"))
    assert r"\textbackslash{}input\{x\}\$\_\%\&\textbar{}\textless{}b" in latex
    assert r"coef=2 & 8 & $-$2.07" in latex and "worse" in latex and r"\input" not in latex
    assert r"\\input{x}\$\_%\&\|\<b\>[a\](b)" in markdown and "| coef=2 | 8 | -2.07" in markdown


@pytest.mark.slow
def test_the_page_of_10_000_runs_stays_under_20_mb(tmp_path):
    def curve(s, steps):
        return np.sin(steps * s.lr) * s.coef

    results = made_up_results(tmp_path, curve, coef="log:1:9:50", lr="log:0.1:1:40", seeds=5)
    assert page.write(results).stat().st_size < 20e6
