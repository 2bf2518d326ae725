"""Each link within the project leads somewhere, and the README leads to every page."""

import re

import pytest

from support.manual import PAGES


def links(path):
    prose = re.sub(r"```.*?```|`[^`]*`", "code", path.read_text(), flags=re.DOTALL)
    return [target for target in re.findall(r"\]\(([^)]+)\)", prose) if "://" not in target]


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    for link in links(PAGES[page]):
        file, _, anchor = link.partition("#")
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert {f"docs/{page}" for page in PAGES if page != "README.md"} <= set(links(PAGES["README.md"]))
