"""The built site, served on loopback and opened in a real browser. Run by `make site-test`."""

import functools
import http.server
import os
import re
import shutil
import threading
from pathlib import Path
from urllib.parse import unquote, urldefrag

import pytest
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parent.parent
SITE = ROOT / "_docs"
PAGES = sorted(str(path.relative_to(SITE)) for path in SITE.rglob("*.html") if "site_libs" not in path.parts)
DESKTOP, PHONE = {"width": 1400, "height": 900}, {"width": 390, "height": 800}
PROSE = """() => {
    const main = document.querySelector("main").cloneNode(true);
    main.querySelectorAll("pre, code, annotation, .cell-output, script, style").forEach(node => node.remove());
    return main.textContent;
}"""


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def origin():
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(QuietHandler, directory=SITE)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def context():
    name = os.environ.get("CHROMIUM", "chromium")
    assert shutil.which(name), f"{name} must be on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which(name)).new_context(viewport=DESKTOP)


@pytest.fixture
def page(context, origin):
    """A tab that fails its test on any console error, failed request, or request to another host."""
    tab, faults = context.new_page(), []
    tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
    tab.on("pageerror", lambda error: faults.append(str(error)))
    tab.on("response", lambda response: response.status >= 400 and faults.append(response.url))
    tab.route(
        lambda url: not url.startswith(origin),
        lambda route: (faults.append(route.request.url), route.abort()),
    )
    yield tab
    tab.close()
    assert faults == []


@functools.cache
def anchors(path):
    return set(re.findall(r'\bid="([^"]+)"', path.read_text(encoding="utf-8")))


def test_every_notebook_has_a_page():
    assert len(PAGES) == len([*(ROOT / "nbs").rglob("*.ipynb"), *(ROOT / "nbs").glob("*.qmd*")])


@pytest.mark.parametrize("name", PAGES)
def test_page(page, origin, name):
    page.goto(origin + name)
    assert page.locator(".sidebar-link.active").count() == 1
    assert not re.findall(r"\$\$|\$[^$\s]*[_^\\][^$]*\$|\\[a-zA-Z]{2,}|\\[(\[]", page.evaluate(PROSE))
    assert page.locator("merror, .cell-output-error, .cell-output-stderr").count() == 0
    assert (
        page.evaluate("[...document.images].filter(image => !image.naturalWidth).map(image => image.src)")
        == []
    )
    for link in set(page.evaluate("[...document.querySelectorAll('a[href]')].map(link => link.href)")):
        assert link.startswith(origin), "a link to another site cannot be checked"
        path, anchor = urldefrag(link.removeprefix(origin))
        target = SITE / (unquote(path) or "index.html")
        assert target.suffix == ".html" and target.exists(), link
        assert not anchor or unquote(anchor) in anchors(target), link
    page.set_viewport_size(PHONE)
    page.evaluate("document.querySelectorAll('details').forEach(folded => folded.open = true)")
    page.wait_for_function("document.documentElement.scrollWidth <= innerWidth", timeout=3000)


def test_search_finds_predict_weights(page, origin):
    page.goto(origin)
    page.locator(".aa-DetachedSearchButton, .aa-Input").first.click()
    page.keyboard.type("predict_weights")
    page.locator(".aa-Panel a[href*='reference.html']").first.wait_for()


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md"])
def test_generated_markdown_links_to_files_that_exist(name):
    text = (ROOT / name).read_text(encoding="utf-8")
    for target in re.findall(r"\]\(([^)#]+)", text) + re.findall(r'src="([^"]+)"', text):
        assert (ROOT / target).exists(), target
