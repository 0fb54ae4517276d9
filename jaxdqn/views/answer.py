"""The study's question and its answer in plain sentences, for the terminal and the page alike."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

from jaxdqn.analysis import stats
from jaxdqn.analysis.results import Results
from jaxdqn.settings.combination import Settings
from jaxdqn.settings.measures import CAUSES, JUDGED
from jaxdqn.store import audits
from jaxdqn.views import search_text
from jaxdqn.views.sections import Section
from jaxdqn.views.verdicts import number, some

EFFECTS = {
    ("auc", stats.BETTER): "learned faster",
    ("auc", stats.WORSE): "learned more slowly",
    ("kept_return", stats.BETTER): "ended better",
    ("kept_return", stats.WORSE): "ended worse",
}
HELPED, MIXED, SAME, HURT = "Helped", "Mixed", "No difference", "Hurt"
OPEN, UNJUDGED = "Not settled", "No verdict"
SHAPING_NAMES = ("signal", "coef", "param")
PICKED_FROM = 20  # combinations, from which the best is flattered enough to say so

Row = dict[str, Any]  # of `verdicts.ranking`
Line = tuple[str, str]  # a lead, and its sentence


class Answer(NamedTuple):
    question: str
    method: str
    lines: list[Line]


def answers(results: Results, sections: list[Section], ranking: list[Row]) -> list[Answer]:
    by_number = {row["combination"]: row for row in ranking}
    audit, search = audits.read(results.folder), search_text.findings(results.folder)
    found = []
    for section in sections:
        rows: list[Row] = [
            by_number[c.number] | {"audit": _audit_of(c.settings, audit)} for c in section.ranked
        ]
        kinds = defaultdict(list)
        for row in (row for row in rows if row["against"] and not row["diverged"]):
            kinds[_kind(row)].append(row)
        lines = [*_divergence(rows), *search, *_effects(kinds, rows), *_audit(section, audit)]
        if rising := [row["label"] for row in rows if row["still_rising"]]:
            lines.append(("Still rising", f"{some(rising)}, at the end of training."))
        if advice := _advice(results, section, kinds, rows, searched=bool(search)):
            lines.append(("Next", " ".join(advice)))
        question = f"Which settings do best on {section.name}?" if search else ""
        found.append(Answer(question or _question(results, section), _method(rows), lines))
    return found


def as_text(found: list[Answer]) -> str:
    return "\n\n".join(
        "\n".join([f"{a.question} {a.method}", *(f"  {lead}: {text}" for lead, text in a.lines)])
        for a in found
    )


def _question(results: Results, section: Section) -> str:
    marked = [name for name in section.axes if name in results.manifest.baseline] or section.axes
    if results.manifest.baseline.get("shaping") == "none" and "shaping" in marked:
        return f"Does reward shaping help on {section.name}?"
    if marked:
        return f"Does changing {some(marked, ' or ')} help on {section.name}?"
    return f"How well does DQN learn {section.name}?"


def _method(rows: list[Row]) -> str:
    paired = [test["seeds"] for row in rows for test in row["against"].values() if test["baseline"]]
    seeds = _span(paired or [row["seeds"] for row in rows])
    seeds += " seed" if seeds == "1" else " seeds"
    bases = [row for row in rows if row["is_baseline"]]
    if not bases:
        return f"From {seeds}."
    if all(row["shaping"] == "none" for row in bases) and {r["shaping"] for r in rows} != {"none"}:
        against = "no shaping" + " at the same other settings" * (len(bases) > 1)
    else:
        against = bases[0]["label"] if len(bases) == 1 else "its own baseline"
    return f"Each is compared with {against}, on {seeds}."


def _span(counts: list[float]) -> str:
    return " to ".join(dict.fromkeys(f"{n:,.0f}" for n in (min(counts), max(counts))))


def _divergence(rows: list[Row]) -> list[Line]:
    if not (named := [f"{row['label']} {row['divergence']}" for row in rows if row["diverged"]]):
        return []
    lost, total = (sum(row[name] for row in rows) for name in ("diverged", "seeds"))
    text = f"{lost:,} of {total:,} runs diverged, and have no score: {some(named, '; ')}."
    return [("Diverged", text)]


def _kind(row: Row) -> str:
    said = {test["verdict"] for test in row["against"].values()}
    if stats.BETTER in said:
        return MIXED if stats.WORSE in said else HELPED
    if stats.WORSE in said:
        return HURT
    return SAME if said == {stats.EQUIVALENT} else OPEN if stats.UNCLEAR in said else UNJUDGED


def _size(row: Row) -> list[float]:
    """Sorts the largest effects first."""
    tests = row["against"].values()
    return [-abs(t["difference"]) if (t["measure"], t["verdict"]) in EFFECTS else 0 for t in tests]


def _effect(row: Row) -> str:
    clauses = [
        f"{EFFECTS[name, test['verdict']]} ({name} {number(test['difference'], '+')}"
        + (f" {test['note']})" if test["note"] and name == "auc" else ")")
        for name, test in row["against"].items()
        if (name, test["verdict"]) in EFFECTS
    ]
    return f"{row['label']} {(' but ' if _kind(row) == MIXED else ' and ').join(clauses)}"


def _unclear(row: Row) -> str:
    names = [name for name, test in row["against"].items() if test["verdict"] == stats.UNCLEAR]
    return row["label"] + (f" (on {names[0]})" if len(names) == 1 else "")


def _effects(kinds: dict[str, list[Row]], rows: list[Row]) -> list[Line]:
    lines = []
    for kind in (kind for kind in (HELPED, MIXED, SAME, HURT, OPEN, UNJUDGED) if kinds.get(kind)):
        own = kinds[kind]
        if kind == SAME:
            within = number(max(row["against"]["auc"]["margin"] for row in own))
            text = f"{some([row['label'] for row in own])} (equivalent within ±{within})"
        elif kind == OPEN:
            text = f"{some(list(map(_unclear, own)))} ({stats.UNCLEAR})"
        elif kind == UNJUDGED:
            text = _reasons(own)
        else:
            text = some(list(map(_effect, sorted(own, key=_size))), "; ")
        lines.append((kind, text + "."))
    if kinds.keys() <= {UNJUDGED} and (best := rows[0])["scored"]:
        scores = f"auc {best['auc']} and kept_return {best['kept_return']}."
        alone = len({(row["auc"], row["kept_return"]) for row in rows}) == 1
        lines.append(
            ("Scores", scores) if alone else ("Highest", f"{best['label']}, with {scores}")
        )
    return lines


def _reasons(rows: list[Row]) -> str:
    by_reason = defaultdict(list)
    for row in rows:
        said = (test["verdict"] for test in row["against"].values())
        by_reason[next(x for x in said if x != stats.EQUIVALENT)].append(row["label"])
    if list(by_reason) == [stats.TOO_FEW]:
        return f"there are fewer than {stats.MIN_SEEDS} seeds"
    clauses = [f"{some(x)} ({k.removeprefix('no verdict: ')})" for k, x in by_reason.items()]
    return some(clauses, "; ")


def _audit_of(s: Settings, audit: list[Row]) -> Row | None:
    """The row that judges this combination's shaping."""
    for row in audit if s.shaping != "none" else ():
        numbers = {k: x for k, x in row.items() if k.startswith("param.") and not math.isnan(x)}
        numbers |= {"coef": row["coef"], "gamma": row["gamma"]}
        same = (row["env"], row["shaping"], row["signal"]) == (s.task_label, s.shaping, s.signal)
        if same and all(math.isclose(x, s.get(k, math.nan)) for k, x in numbers.items()):
            return row
    return None


def _how(audited: Row) -> str:
    return audited["verdict"].split(" (")[0].split(";")[0]


def _audit(section: Section, audit: list[Row]) -> list[Line]:
    """A shaping goes by its name in the study, if the study has it."""
    tasks, names = {c.settings.task_label for c in section.ranked}, {}
    axes = [name for name in section.axes if name.split(".")[0] in SHAPING_NAMES]
    for c in section.ranked if axes else ():
        names[id(_audit_of(c.settings, audit))] = c.settings.label(["shaping", *axes])
    rows = [row for row in audit if row["env"] in tasks and row["shaping"] != "none"]
    found: dict[str, list[str]] = {"Changed the task": [], "Kept the task": [], "Inconclusive": []}
    for row in sorted(rows, key=lambda row: -row["regret"] if audits.changes(row) else 0):
        name = names.get(id(row)) or audits.label(row)
        if audits.changes(row):
            found["Changed the task"].append(f"{name} ({_how(row)})")
        else:
            kept = row["verdict"].startswith(audits.PRESERVES)
            found["Kept the task" if kept else "Inconclusive"].append(name)
    endings = {"Inconclusive": "; the audit could not tell."}
    return [(lead, some(x) + endings.get(lead, ".")) for lead, x in found.items() if x]


def _choice(helped: list[Row], rows: list[Row]) -> str:
    def safe(row: Row) -> bool:
        audited = row["audit"] and row["audit"]["verdict"].startswith(audits.PRESERVES)
        base = next(x for x in rows if x["label"] == row["against"]["auc"]["baseline"])
        alike = all(
            row[k] == base.get(k) for k in row if k.split(".")[0] in ("shaping", *SHAPING_NAMES)
        )
        return bool(audited or alike or row["shaping"] in ("none", "potential"))

    best, fallback = helped[0], next(filter(safe, helped), None)
    for other in (row for row in rows if row["is_baseline"] and not row["diverged"]):
        if all(other[f"{name}_iqm"] > best[f"{name}_iqm"] for name in JUDGED):
            return f"{best['label']} beat its own baseline, but {other['label']} scored higher."
    if safe(best):
        return f"Use {best['label']}."
    if not (best["audit"] and audits.changes(best["audit"])):
        return f"{best['label']} did best. See whether it keeps the task: python -m jaxdqn.audit."
    return (
        f"{best['label']} did best, but its optimal policy is not the task's "
        f"({_how(best['audit'])}). If that matters, "
        + (f"use {fallback['label']}." if fallback else "try a weaker shaping.")
    )


def _advice(
    results: Results, section: Section, kinds: dict[str, list[Row]], rows: list[Row], searched: bool
) -> list[str]:
    advice, tests = [], [test for row in rows for test in row["against"].values()]
    if all(row["solved"] == 0 for row in rows) and any(row["scored"] for row in rows):
        advice.append("No run solved the task, so first try more --steps.")
    sound = any(not row["diverged"] for row in rows)
    if sound and any(row["is_baseline"] and row["diverged"] for row in rows):
        advice.append("A baseline diverged; python -m jaxdqn.report takes another as --baseline.")
    if helped := kinds.get(HELPED):
        advice.append(_choice(helped, rows))
        if len(rows) >= PICKED_FROM:
            advice.append("The best of so many is flattered; confirm it with a new --first-seed.")
    elif MIXED in kinds:
        advice.append("Choose by whether speed or the final score matters more.")
    elif kinds and kinds.keys() <= {SAME, HURT}:
        advice.append("Nothing helped: keep the baseline.")
    if needs := [test["seeds_needed"] for test in tests if test["seeds_needed"] > 0]:
        most = results.manifest.design.get("max_seeds", math.inf)
        spent = any(test["seeds_needed"] > 0 and test["seeds"] >= most for test in tests)
        remedy = "raise --max-seeds or --margin" if spent else "a sweep with --seeds auto adds them"
        remedy = "sweep its repeat.toml with --seeds auto" if searched else remedy
        advice.append(f"About {_span(needs)} seeds would settle what is open; {remedy}.")
    if any(test["verdict"] == stats.TOO_FEW for test in tests):
        advice.append(f"Give --seeds {stats.MIN_SEEDS} or more, or --seeds auto.")
    if not any(test["baseline"] for test in tests) and not any(row["diverged"] for row in rows):
        advice.append(
            "A comparison takes two combinations with the same env and physics, or a --baseline "
            "that names the parameter, as in env.NAME=VALUE."
        )
    causes = {why for c in section.ranked for why in c.diverged_why}
    if any("overflowed" in why for why in causes & set(CAUSES)):
        advice.append("Against overflow, lower --lr or the rewards' weights.")
    if any(row["still_rising"] for row in rows):
        advice.append("More --steps may change the result.")
    return advice
