"""Clicks through an HTML report. Needs playwright, and chromium on PATH."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).resolve().parents[2]
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


def click_through(page):
    expect(page.locator("h1")).to_have_text("It fits")
    expect(page.locator("#device")).to_contain_text("Poplar may need more")

    tensors = page.locator("#copies td:first-child")
    names = ["</script><img src=x>", r'say "hi" &amp; \\N', r"two\\nlines", r"two\nlines"]
    for order in (names, names[::-1]):
        page.get_by_role("button", name="Tensor").click()
        expect(tensors).to_have_text(order)
    expect(page.locator("img")).to_have_count(0)
    page.fill("#search", "</SCRIPT>")
    expect(tensors).to_have_text(names[:1])
    expect(page.locator("#count")).to_have_text("1 of 4, 32 B")

    page.select_option("#ipu", "IPU 0")
    expect(page.locator("#largest")).not_to_contain_text("two")
    page.click("#heat", position={"x": 100, "y": 55})
    expect(page.locator("#ipu")).to_have_value("IPU 2")
    expect(page.locator("#heat-tip")).to_contain_text("IPU 2, tile 0")
    expect(page.locator("#largest")).to_contain_text("two")

    page.hover("#timeline", position={"x": 100, "y": 55})
    expect(page.locator("#timeline-tip")).to_have_text("IPU 2, pipeline cycle 0: bubble")


def main():
    chromium = shutil.which("chromium") or sys.exit("chromium is not on PATH")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        report = Path(folder) / "report.html"
        lower = "cargo run --quiet --locked -- lower tests/data/odd-names.tw --emit html"
        options = ["--tiles-per-ipu", "4", "--micro-batches", "4", "-o", report]
        subprocess.run([*lower.split(), *options], cwd=ROOT, check=True)

        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        errors, requests = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        click_through(page)
        assert not errors, errors
        assert requests == [report.as_uri()], requests
    print("The report works in Chromium.")


if __name__ == "__main__":
    main()
