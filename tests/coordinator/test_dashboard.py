"""The dashboard in headless Chromium, and the previews that it shows, on a real local cluster."""

import base64
import io
import shutil

import httpx
import numpy as np
import pytest
from PIL import Image

import shardfeed
from tests.coordinator.rig import report_job

MARKUP = "<img src=x onerror=alert(1)>"
COLOURS = {MARKUP: (200, 30, 30), "green": (30, 200, 30)}
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def feed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dashboard")
    for count, (name, colour) in enumerate(COLOURS.items(), 2):
        (folder / "pictures" / name).mkdir(parents=True)
        for number in range(count):
            Image.new("RGB", (200 + 50 * number, 150), colour).save(folder / "pictures" / name / f"{number}.png")
    np.save(folder / "scores.npy", np.arange(1000, 1064))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHARDFEED_HOME", str(folder / "home"))
        with shardfeed.local(workers=2) as feed:
            feed.register(folder / "pictures", name=MARKUP)
            feed.register(folder / "scores.npy", name="scores")
            yield feed


def get(feed, path):
    headers = {"Authorization": f"Bearer {feed.token}"}
    response = httpx.get(f"http://{feed.http_address}{path}", headers=headers, trust_env=False, timeout=120)
    return response.raise_for_status().json()


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    api.expect.set_options(timeout=60_000)
    with api.sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=QUIET) as it:
        yield it


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


def test_a_preview_shows_the_real_pixels_and_counts(feed):
    image, label = get(feed, f"/v1/datasets/{MARKUP}/preview")["fields"]
    pictures = [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in image["thumbnails"]]
    assert sorted(it.getcolors()[0][1] for it in pictures) == [COLOURS["green"]] * 3 + [COLOURS[MARKUP]] * 2
    assert {(it.height, len(it.getcolors())) for it in pictures} == {(96, 1)}
    assert {bar["label"]: bar["count"] for bar in label["histogram"]} == {MARKUP: 2, "green": 3}
    (scores,) = get(feed, "/v1/datasets/scores/preview")["fields"]
    assert scores["histogram"] == [{"label": f"{low} to {low + 1}", "count": 2} for low in range(1000, 1064, 2)]


def test_the_link_logs_in_and_the_page_names_the_waiting_rank_with_text_as_text(feed, page):
    from playwright.sync_api import expect

    trouble, urls, origin = [], [], f"http://{feed.http_address}/"
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog.message))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda request: urls.append(request.url))
    response = page.goto(f"{origin}#token={feed.token}")
    assert "default-src 'none'" in response.headers["content-security-policy"]
    expect(page.locator(".thumbnails img")).to_have_count(5)
    assert page.url == origin
    scores = get(feed, "/v1/datasets/scores")["id"]
    report_job(feed.cluster.connection, MARKUP, scores, [0, 0, 0.41, 0], samples_per_second=250)
    expect(page.locator("#headline h2")).to_have_text(f"Rank 2 of {MARKUP} waits for data 41% of the time")
    expect(page.locator("#headline p")).to_contain_text("Decoding is the limit")
    expect(page.locator("#jobs tbody tr").first.locator("td")).to_have_text(["2", "41%", "decoding", "250", "0 / 0"])
    expect(page.locator("#jobs .plot polyline")).to_have_count(1)
    expect(page.locator("#workers tbody tr")).to_have_count(2)
    expect(page.locator("#datasets h3")).to_have_text([MARKUP, "scores"])
    expect(page.locator(".histogram .each span")).to_have_text([MARKUP, "green"])
    assert page.locator("img").count() == 5
    assert trouble == []
    assert all(url.startswith((origin, "data:")) and feed.token not in url for url in urls)


def test_without_the_token_the_page_holds_no_data_and_asks_for_it(feed, page):
    from playwright.sync_api import expect

    page.goto(f"http://{feed.http_address}/#token=wrong")
    expect(page.locator("#refusal")).to_have_text("That token was refused.")
    assert "scores" not in page.content()
    page.fill("#token", feed.token)
    page.click("#login button")
    expect(page.locator("#datasets h3").last).to_have_text("scores")
    page.click("#logout")
    expect(page.locator("#login")).to_be_visible()
    assert "scores" not in page.content()
