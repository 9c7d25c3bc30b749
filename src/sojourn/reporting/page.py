"""The report: one HTML file that loads nothing and runs no script."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from sojourn.core.files import replacing
from sojourn.reporting.comparison import compared
from sojourn.reporting.markup import document, tag
from sojourn.reporting.records import Record
from sojourn.reporting.sections import sections

REPORT = "report.html"
ALLOWED = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
MOST_IN_FULL = 40


def write_report(records: Sequence[Record], path: Path) -> None:
    first = records[0]
    if len(records) == 1:
        title = f"{first.method} on {first.task}"
        body = [tag("p", first.path.absolute().name, class_="quiet"), *sections(first)]
    else:
        title, body = f"{len(records)} runs", [*compared(records), tag("h2", "Each run")]
        for record in records[:MOST_IN_FULL]:
            name = record.path.absolute().name
            if record.result.get("failed"):
                name += " (failed)"
            body.append(tag("details", tag("summary", name), *sections(record)))
        if len(records) > MOST_IN_FULL:
            body.append(tag("p", f"The others have their own {REPORT}, in their folders."))
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=ALLOWED),
        tag("meta", name_="viewport", content="width=device-width"),
        tag("title", title),
        tag("style", (files("sojourn") / "assets" / "report.css").read_text()),
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(document(tag("html", head, tag("body", tag("h1", title), *body), lang="en")))
