"""An evaluation as Markdown and as LaTeX."""

import re
from collections.abc import Callable, Sequence

from llmmt.report import wording
from llmmt.report.evaluation import Evaluation, Result, Table

_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "[": "{[}",  # after a row's \\, a bare [ or * would be its argument
        "*": "{*}",
        "±": r"$\pm$",
        "†": r"$^\dagger$",
        "▲": r"$\blacktriangle$",
        "△": r"$\vartriangle$",
        "▼": r"$\blacktriangledown$",
        "▽": r"$\triangledown$",
    }
)


def markdown(evaluation: Evaluation) -> str:
    parts = ["# Evaluation", _plain(" ".join(wording.legend(evaluation)))]
    for table in evaluation.tables():
        summaries = [f"{name}: {summary}" for name, summary in table.summaries.items()]
        parts += [f"## {wording.title(table)}", _pipe_table(_grid(table, _plain, "**{}**"))]
        parts += [_plain(" ".join(wording.optimised_notes(table))), _bullets(summaries)]
        if rows := wording.curve_rows(evaluation, table):
            parts += [f"### {wording.title(table)} {wording.CURVE_TITLE}"]
            parts.append(_pipe_table(_escaped(rows)))
    parts += ["## Output checks", _pipe_table(_escaped(wording.check_rows(evaluation)))]
    for heading, lines in wording.remarks(evaluation).items():
        parts += [f"## {heading}", _bullets(lines)]
    parts.append("## Every figure")
    for table in evaluation.tables():
        parts += [f"### {wording.title(table)}", _pipe_table(_escaped(wording.figure_rows(table)))]
    return "\n\n".join(filter(None, parts)) + "\n"


def latex(evaluation: Evaluation) -> str:
    comments = [r"Needs \usepackage{adjustbox,amssymb,booktabs}."]
    comments += [f"{k}: {x}" for k, lines in wording.remarks(evaluation).items() for x in lines]
    parts = ["\n".join(f"% {line}" for comment in comments for line in comment.splitlines())]
    for table in evaluation.tables():
        legend = [*wording.legend(evaluation), *wording.optimised_notes(table)]
        parts.append(_latex_scores(table, legend))
        if rows := wording.curve_rows(evaluation, table):
            caption = [f"{wording.title(table)} {wording.CURVE_TITLE}.", *legend]
            parts.append(_latex_table([list(map(_tex, row)) for row in rows], caption))
    return "\n\n".join(parts) + "\n"


def _latex_scores(table: Table, legend: Sequence[str]) -> str:
    header, *body = _grid(table, _tex, r"\textbf{{{}}}")
    if table.summaries:
        is_one_set = len(table.columns) == 1
        header.append("against the baseline" if is_one_set else "wins (Holm)")
        for row, system in zip(body, table.systems, strict=True):
            if (x := table.summaries.get(system)) and x.sets:
                row.append(str(x) if is_one_set else f"{x.wins} ({x.holm_wins}) of {x.sets}")
            else:
                row.append("")
    caption = [f"{wording.title(table)}.", "The best score is bold.", *legend]
    if len(table.results) < len(table.systems) * len(table.columns):
        caption.append("A dash marks a missing set or output.")
    return _latex_table([header, *body], caption)


def _latex_table(rows: Sequence[Sequence[str]], caption: Sequence[str]) -> str:
    header, *body = rows
    lines = [
        r"\begin{table*}",
        r"\centering",
        r"\begin{adjustbox}{max width=\linewidth}",
        rf"\begin{{tabular}}{{{'l' * len(header)}}}",
        r"\toprule",
        " & ".join(header) + r" \\",
        r"\midrule",
        *(" & ".join(row) + r" \\" for row in body),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{adjustbox}",
        rf"\caption{{{_tex(' '.join(caption))}}}",
        r"\end{table*}",
    ]
    return "\n".join(lines)


def _grid(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    """Systems by sets, with each set's best score in the format `bold`."""

    def cell(own: Table, result: Result | None) -> str:
        if result is None:
            return wording.ABSENT
        number = escape(wording.number(result))
        shown = bold.format(number) if own.is_best(result) else number
        return f"{shown} {escape(wording.mark(result))}".strip()

    rows = [["system", *map(escape, wording.score_titles(table))]]
    for system in table.systems:
        cells = (cell(own, own.results.get((system, name))) for own, name in table.score_columns)
        rows.append([escape(wording.label(table, system)), *cells])
    return rows


def _tex(text: str) -> str:
    return text.translate(_LATEX)


def _plain(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))


def _escaped(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    return [list(map(_plain, row)) for row in rows]


def _pipe_table(rows: Sequence[Sequence[str]]) -> str:
    ruled = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(row)} |" for row in ruled)


def _bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {_plain(line)}" for line in lines)
