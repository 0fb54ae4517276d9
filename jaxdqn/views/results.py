"""`Results` as users get them: the tables and policies, and ways to show them."""

import warnings
from os import PathLike
from pathlib import Path

from jaxdqn.analysis import results
from jaxdqn.views import answer, tables, verdicts
from jaxdqn.views.sections import sections


class Results(results.Results):
    """A study's results. Each table is a dict of columns, which `pandas.DataFrame` takes."""

    def answer(self) -> str:
        """The study's question and its answer for each task, as a sweep ends with them."""
        return answer.as_text(answer.answers(self, sections(self), verdicts.ranking(self)))

    def to_latex(self) -> str:
        """The table of verdicts, one for each task."""
        return tables.written("tex", sections(self), verdicts.ranking(self))

    def to_markdown(self) -> str:
        """The table of verdicts, one for each task."""
        return tables.written("md", sections(self), verdicts.ranking(self))

    def _repr_html_(self) -> str:
        from jaxdqn.views import page  # matplotlib is slow to import

        return page.for_notebook(self)


def load(folder: str | PathLike[str], *, trust: bool = False) -> Results:
    """Open a results folder. Code that it names is run only with `trust=True`."""
    opened = Results(Path(folder), trust)
    if not opened.finished:
        warnings.warn(opened.status, stacklevel=2)
    return opened
