"""The manual's examples run as they stand on its pages, and its links lead somewhere."""

import concurrent.futures
import os
import pathlib
import re

import pytest

import hlow
import manual
from manual import PAGES, ROOT
from ranks import context

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "PET_LOCAL_ADDR": "127.0.0.1"}
INSTALLED = (pathlib.Path(hlow.__file__).parent / "include").exists()


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def run(page, folder):
    with concurrent.futures.ProcessPoolExecutor(1, context) as process:
        process.submit(manual.run, page, folder, os.environ | LOOPBACK).result()


def unaccounted(page):
    """The lines of the blocks that nothing checks, and that do not say so."""
    blocks = manual.blocks(page)

    def is_fine(block):
        if block.mark == "file":
            return any(
                each.runs and block.path in each.code for each in blocks[blocks.index(block) :]
            )
        if block.mark == "from":
            source = "".join((ROOT / block.path).read_text().split())
            return all("".join(part.split()) in source for part in block.code.split("\n\n"))
        return block.runs or block.mark == "fragment" or block.language in ("text", "mlir")

    stray = re.findall(r"^ *(?:```|~~~).*", manual.prose(page), re.MULTILINE)
    return [block.line for block in blocks if not is_fine(block)] + stray


def broken(page):
    def leads_somewhere(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in manual.anchors(target))

    return [link for link in manual.links(page) if "://" not in link and not leads_somewhere(link)]


@each([page for page in PAGES if any(block.runs for block in manual.blocks(page))])
def test_the_examples_run(page, tmp_path):
    if "pkg-config" in page.read_text() and not INSTALLED:
        pytest.skip("hlow is imported from a build directory")
    run(page, tmp_path)


@each(PAGES)
def test_each_block_is_run_or_says_why_not(page):
    assert unaccounted(page) == []


@each(PAGES)
def test_links_and_paths_lead_somewhere(page):
    assert broken(page) == []
    paths = re.findall(
        r"[` ]((?:bench|examples|python|src|tests|tools)/[\w/]*\.\w+)", manual.prose(page)
    )
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in manual.links(PAGES[0])}
    assert set(PAGES[1:]) - linked == set()


def test_pages_that_the_code_names_exist():
    sources = [path for top in ("include", "python", "src") for path in ROOT.glob(f"{top}/**/*.*")]
    code = "".join(path.read_text() for path in sources if path.suffix in (".c", ".h", ".py"))
    assert {ROOT / name for name in re.findall(r"docs/[\w-]+\.md", code)} - set(PAGES) == set()


def test_faults_in_a_page_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `good` title\n[a](#a-good-title) [b](#gone) [c](gone.md)\n"
        "```c\nint unmarked;\n```\n"
        "```c file=unused.c\nint x;\n```\n"
        "```c from=include/hlow.h\nint not_there;\n```\n"
        "```sh\nhlow run model.pt2 --no-such-option\ntrue\n```\n"
    )
    assert broken(page) == ["#gone", "gone.md"]
    assert unaccounted(page) == [3, 6, 9]
    with pytest.raises(AssertionError, match=r"page\.md:12\n.*unknown option"):
        run(page, tmp_path)
