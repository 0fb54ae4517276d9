"""The report in headless Chromium, with the network off."""

import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from jaxdqn.settings.measures import CAUSES
from jaxdqn.store import audits, files, searches
from jaxdqn.views import page
from tests.made_up import made_up_results

expect.set_options(timeout=15_000)
HOSTILE = """</script><img src=x onerror="document.title='ran'">\\"'${1}{{7*7}}]"""


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@contextmanager
def opened(browser, results, width=1280, **options):
    """Fails on any error in the console, and on any request."""
    page.write(results)
    size, trouble = {"width": width, "height": 900}, []
    with browser.new_context(offline=True, viewport=size, **options) as context:
        tab, address = context.new_page(), (results.folder / "report.html").as_uri()
        tab.on("console", lambda x: x.type in ("error", "warning") and trouble.append(x.text))
        tab.on("pageerror", trouble.append)
        tab.on("request", lambda x: x.url == address or trouble.append(x.url))
        tab.goto(address)
        drawn(tab)
        yield tab
        drawn(tab)
    assert not trouble


def drawn(tab):
    expect(tab.locator(".plot:not(:has(svg, p))")).to_have_count(0)


def hover_values(tab, plot, height):
    """The tooltip at the right edge of a chart."""
    drawn(tab)
    size = plot.bounding_box()
    plot.hover(position={"x": size["width"] - 45, "y": 12 + height * (size["height"] - 70)})
    expect(tip := tab.locator("#vg-tooltip-element.visible")).to_be_visible()
    cells = tip.locator("td").all_text_contents()
    return dict(zip(cells[::2], cells[1::2], strict=True))


def test_one_combination_of_200_is_found_with_its_curve_and_its_own_baseline(browser, tmp_path):
    def curve(s, steps):
        return np.full(len(steps), 100.0 * s.lr + (s.coef or 0))

    results = made_up_results(
        tmp_path, curve, shaping=["none", "bonus"], coef="lin:1:49:49", lr=[1, 2, 3, 4], seeds=5
    )
    with opened(browser, results) as tab:
        rows = tab.locator(".ranking tbody tr")
        expect(tab.locator(".count")).to_contain_text("50 of 200 rows")
        expect(tab.locator("caption")).to_contain_text("Sorted by auc")
        tab.get_by_label("Filter the rows").fill("coef=17 lr=2")
        expect(rows).to_have_count(1)
        rows.click()
        pair = tab.locator(".main figure").nth(1)
        expect(pair.locator("li")).to_have_text(["━none lr=2 (baseline)", "━bonus coef=17 lr=2"])
        top, bottom = (hover_values(tab, pair.locator(".plot"), height) for height in (0, 1))
        assert (top["combination"], top["IQM"]) == ("bonus coef=17 lr=2", "221.34")
        assert (bottom["combination"], bottom["IQM"]) == ("none lr=2 (baseline)", "204")
        assert all("lr=2" in x for x in tab.locator(".main li").all_inner_texts())
        expect(tab.locator(".overview .plot").first).to_contain_text("221.3")

        tab.get_by_label("Filter the rows").fill("")
        for first in ("bonus coef=49 lr=4", "none lr=1"):
            tab.get_by_role("button", name="How well it learned").click()
            expect(rows.first.locator("th")).to_have_text(first)


def test_two_tasks_are_read_apart_on_a_dark_phone(browser, tmp_path):
    def curve(s, steps):
        return (1000.0 * s.lr if s.env == "big" else 0.01 / s.lr) * steps / steps[-1]

    results = made_up_results(tmp_path, curve, env=["big", "small"], lr=[1, 2])
    with opened(browser, results, 390, color_scheme="dark") as tab:
        expect(tab.locator(".answer").nth(0)).to_contain_text("Helped: big lr=2")
        expect(tab.locator(".answer").nth(1)).to_contain_text("Hurt: small lr=2")
        big, small = (tab.locator(".task").nth(i).locator(".plot").first for i in (0, 1))
        expect(big).to_contain_text("2,000")
        expect(small).to_contain_text("0.010")
        assert small.locator("svg text").first.bounding_box()["height"] >= 12
        assert tab.evaluate("document.documentElement.scrollWidth") <= 390
        assert tab.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(21, 24, 27)"


def test_why_a_run_diverged_is_found(browser, tmp_path):
    def diverges(s, seed):
        return s.lr == 3 or (s.lr, seed) == (2, 5)

    with opened(
        browser, made_up_results(tmp_path, diverges=diverges, lr=[1, 2, 3], evals=4)
    ) as tab:
        lost = tab.locator(".lost")
        lost.get_by_label("Filter the rows").fill("lr=2")
        expect(lost.locator("tbody td")).to_have_text(["13", "5", "16,800", CAUSES[2]])
        tab.locator(".ranking tbody tr").last.click()
        expect(tab.locator(".detail h3")).to_contain_text("lr=3")


def test_users_text_stays_text_in_every_section(browser, tmp_path):
    results = made_up_results(tmp_path, env=HOSTILE, signal=[HOSTILE, "b"], coef=[1, 2])
    row = dict.fromkeys(audits.NUMBERS, 1.0) | {"discounted_regret": 1.0, "discounted_error": 0.1}
    row |= {"env": results.combinations[0].settings.task_label, "signal": HOSTILE}
    score = {"label": HOSTILE, "score": 1.0, "low": 0.0, "high": 2.0, "seeds": 6, "measure": "auc"}
    tables = {
        audits.TABLE: [
            row | {"shaping": "bonus", "verdict": HOSTILE, "coef": c} for c in (1, 2, 3)
        ],
        searches.BEST: [score],
        searches.TRIALS: [{HOSTILE: HOSTILE, "seeds": 1, "score": x} for x in (1.0, None)],
        searches.EVALUATION: [{"agent": "0", "label": HOSTILE, f"env.{HOSTILE}": 1, "return": 1}],
    }
    for name, rows in tables.items():
        files.write_csv(tmp_path / name, files.as_table(rows))
    with opened(browser, results) as tab:
        assert tab.title() == f"jaxdqn: {HOSTILE}" and tab.locator("img").count() == 0
        places = [".answer", ".ranking", ".main .legend", ".overview svg", "#search svg"]
        for place in (*places, "#evaluation svg", "#regret .legend"):
            expect(tab.locator(place).first).to_contain_text(HOSTILE)
        hover = hover_values(tab, tab.locator(".main .plot").nth(1), 0)
        assert HOSTILE in hover["combination"]
