"""The pages that MkDocs takes from elsewhere in the repository, or generates from the code."""

import argparse
import re
from collections.abc import Iterator
from html import unescape
from importlib import import_module
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

from lightning_gtl.report import metrics

ROOT = Path(__file__).parents[1]
BORROWED = {"index.md": "README.md", "contributing.md": "CONTRIBUTING.md"}
METRIC_TABLES = {
    "Each validation": ("`ModelCheckpoint` and `EarlyStopping` can monitor these.", metrics.METRICS),
    "Losses": ("Unweighted means over the epoch, under `train/`, `val/` and `test/`.", metrics.LOSSES),
    "By step": ("Every `log_every_n_steps`. Times and memory are the first process's.", metrics.BY_STEP),
    "GAUGE": ("Under `train/`, `val/` and `test/`, where they apply.", metrics.GAUGE_METRICS),
}


def metrics_page() -> Iterator[str]:
    yield "# Metrics\n\n[Dashboards](../guides/dashboards.md) explains how to read them."
    for title, (note, table) in METRIC_TABLES.items():
        rows = "\n".join(f"| `{name}` | {meaning} |" for name, meaning in table.items())
        yield f"## {title}\n\n{note}\n\n| Name | Meaning |\n|---|---|\n{rows}"


def commands_page() -> Iterator[str]:
    yield "# Commands\n\n`gtl fit`, `validate` and `test` take [LightningCLI's options](../guides/training.md)."
    for module in ("main", "gauge"):
        parser = vars(import_module(f"lightning_gtl.cli.{module}"))["_parser"]()
        (commands,) = (each.choices for each in vars(parser)["_actions"] if isinstance(each.choices, dict))
        for name, command in commands.items():
            if command.add_help:
                command.formatter_class = lambda prog: argparse.HelpFormatter(prog, width=88)
                yield f"## {parser.prog} {name}\n\n```text\n{command.format_help()}```"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = {"reference/metrics.md": "\n\n".join(metrics_page()), "reference/commands.md": "\n\n".join(commands_page())}
    for name, source in BORROWED.items():
        text = (ROOT / source).read_text(encoding="utf-8")
        pages[name] = text.replace("](docs/", "](").replace("](CONTRIBUTING.md", "](contributing.md")
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """Pages link to the real file, so that their links work in a checkout too."""
    return markdown.replace("](../../CONTRIBUTING.md", "](../contributing.md")


def mathml(formula: re.Match[str]) -> str:
    """Browsers draw it with no script, and so offline."""
    return convert(unescape(formula[2]), display="block" if formula[1] == "div" else "inline")


def on_page_content(html: str, page: Page, files: Files, **_: object) -> str:
    def link(path: re.Match[str]) -> str:
        """A docstring names a page by its path."""
        if (target := files.get_file_from_path(path[1])) is None:
            raise FileNotFoundError(f"{page.file.src_uri} names {path[0]}, which does not exist")
        return f'<a href="{target.url_relative_to(page.file)}">{path[0]}</a>'

    html = re.sub(r'(?s)<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', mathml, html)
    return re.sub(r"\bdocs/([\w/-]+\.md)", link, html)
