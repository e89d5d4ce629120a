"""The explorer in a real Chromium, by clicking and typing: as a file with the network off, and in JupyterLab.

They are skipped where there is no browser, unless the environment has PPL_MODELS_BROWSER=required.
"""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait

from explorer_fits import IMAGE, MARKUP, MARKUP_COLUMN, content_of, markup_fit, speeches_fit
from ppl_models.explorer.page import assemble

pytestmark = pytest.mark.slow

PATIENCE = 60  # seconds
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1400,1100",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
LIGHT, DARK = "rgb(255, 255, 255)", "rgb(21, 24, 29)"


class Browser:
    """What a user does. Elements are named by CSS selectors."""

    def __init__(self, driver):
        self.driver = driver

    def until(self, condition):
        wait = WebDriverWait(self.driver, PATIENCE, 0.05, [StaleElementReferenceException])
        return wait.until(lambda _: condition())

    def all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def one(self, selector):
        return self.until(lambda: self.all(selector))[0]

    def texts(self, selector):
        """Waits until there are some."""
        script = "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)"
        return self.until(lambda: self.driver.execute_script(script, selector))

    def click(self, selector, text):
        self.all(selector)[self.texts(selector).index(text)].click()

    def type(self, selector, text):
        self.one(selector).clear()
        self.one(selector).send_keys(text)

    def point_at(self, selector):
        return ActionChains(self.driver, duration=0).move_to_element(self.one(selector))

    def paper(self):
        return self.driver.execute_script("return getComputedStyle(document.body).backgroundColor")

    def set_theme(self, name):
        features = [{"name": "prefers-color-scheme", "value": name}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def chosen_topic(self):
        return int(self.texts("#topic .facts b")[0])

    def listed_topics(self):
        return [int(text) for text in self.texts("#topic-list tbody td:first-child")]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    programs = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    program, driver_path = next(programs, None), shutil.which("chromedriver")
    if program is None or driver_path is None:
        give_up = pytest.fail if os.environ.get("PPL_MODELS_BROWSER") == "required" else pytest.skip
        give_up("Chromium and chromedriver are not both on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in [*FLAGS, f"--user-data-dir={tmp_path_factory.mktemp('profile')}"]:
        options.add_argument(flag)
    if os.name == "posix" and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium refuses to run as root with it
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver_path)) as driver:
        yield Browser(driver)


@pytest.fixture
def open_offline(browser, tmp_path):
    """Opens a page as a file. The test fails on any error in the console, which a refused request also is."""

    def open_page(page):
        page.save(tmp_path / "corpus.html")
        browser.driver.get((tmp_path / "corpus.html").as_uri())
        browser.one("#map .point")

    browser.driver.get("about:blank")
    browser.driver.get_log("browser")
    browser.driver.set_network_conditions(offline=True, latency=0, throughput=0)
    yield open_page
    browser.driver.delete_network_conditions()
    assert browser.driver.get_log("browser") == []


def test_topics_can_be_sorted_filtered_and_picked(browser, open_offline):
    fit = speeches_fit()
    table = fit.topic_table(12).query("share > 0")
    open_offline(fit.explore(["year", "party"], senses=0))
    assert table["share"][browser.listed_topics()].is_monotonic_decreasing
    browser.click("#topic-list th button", "Topic")
    assert browser.listed_topics() == table.index.tolist()
    browser.click("#topic-list th button", "Topic")
    assert browser.listed_topics() == table.index.tolist()[::-1]

    first, second, *_ = browser.listed_topics()
    browser.one("#topic-list tbody tr").click()
    assert browser.chosen_topic() == first
    ActionChains(browser.driver).send_keys(Keys.DOWN).perform()
    assert browser.chosen_topic() == second
    assert browser.texts("#topic .chips bdi") == table["words"][second]
    quoted = [text.strip("…") for text in browser.texts("#topic blockquote div")]
    assert quoted == fit.passages(second)["passage"].str.replace("**", "").tolist()
    assert "1940" in browser.texts("#topic .xtick")

    Select(browser.one("#topic select")).select_by_visible_text("party")
    assert browser.texts("#topic .ytick") == ["left", "right"]
    browser.one("#topic summary").click()
    shown = [float(text.partition("%")[0]) / 100 for text in browser.texts("#topic .numbers td:nth-child(2)")]
    assert shown == pytest.approx(fit.prevalence("party", topics=second)["share"].tolist(), abs=0.0051)

    browser.type("#filter", "T3W0")
    assert set(browser.listed_topics()) == {topic for topic, words in table["words"].items() if "t3w0" in words}
    assert browser.chosen_topic() == browser.listed_topics()[0] == fit.topics_of("t3w0").index[0]

    browser.type("#filter", Keys.SPACE)
    Select(browser.one("#topic select")).select_by_visible_text("year")  # so that every dot has a colour
    browser.point_at("#map .point:nth-child(3)").perform()
    hovered = int(browser.texts("#map .hovertext .line")[1].split()[1].rstrip(","))
    assert hovered == table["share"].nlargest(3).index[-1]
    browser.point_at("#map .point:nth-child(3)").click().perform()
    browser.until(lambda: browser.chosen_topic() == hovered)


def test_a_word_can_be_looked_up(browser, open_offline):
    fit = speeches_fit()
    page = fit.explore(words=["bank"], senses=0)
    open_offline(page)
    browser.type("#search", "Bank.")
    neighbours = content_of(page)["words"][0]["neighbours"]
    assert browser.texts("#word h2") == ["bank"]
    assert browser.texts("#word div > .chips bdi") == neighbours
    assert browser.texts("#word .sense h4") == ["Sense 0", "Sense 1"]
    assert set(browser.texts("#word .sense mark")) == {"bank"}
    assert "1940" in browser.texts("#word .xtick")

    browser.one("#word .chips button").click()
    assert browser.texts("#word h2") == neighbours[:1]
    assert f'words=["{neighbours[0]}"]' in browser.one("#word .notice").text
    browser.one("#word .links button").click()
    assert browser.one("#topic").is_displayed()
    assert browser.chosen_topic() == fit.topics_of(neighbours[0]).index[0]

    browser.type("#search", "zebra")
    assert "does not have this word" in browser.one("#word .notice").text
    browser.click("#facts button", "What is left out")
    assert "explore(" not in browser.one("#left-out").text
    assert page.left_out[0] in browser.texts("#for-makers li")

    for theme, paper in [("dark", DARK), ("light", LIGHT)]:
        browser.set_theme(theme)
        assert browser.paper() == paper


def test_an_absent_word_is_named_and_near_ones_are_offered(browser, open_offline):
    page = speeches_fit().explore(senses=0)
    content = content_of(page) | {"stopWords": ["the"]}
    further = "foreign people receive relieve health care government spending 经济 发展 שָׁלוֹם"
    content["words"] += [content["words"][0] | {"word": word} for word in further.split()]
    content["corpus"]["words"] = len(content["words"])
    open_offline(replace(page, html=assemble(content)))
    offers = {
        "ban": "bank",
        "benk": "bank",
        "bnak": "bank",
        "bank t0w11": "bank t0w11",
        "foriegn": "foreign",
        "poeple": "people",
        "recieve": "receive relieve",
        "healthcare": "health care",
        "goverment spending": "spending government",
        "经济的发展": "经济 发展",
    }
    for typed, offered in offers.items():
        browser.type("#search", typed)
        assert "does not have this word" in browser.one("#word .notice").text
        assert browser.texts("#word .chips bdi") == offered.split()
    browser.type("#search", "שלום")
    assert browser.texts("#word h2") == further.split()[-1:]
    browser.type("#search", "The")
    assert "is a stop word" in browser.one("#word .notice").text


def test_enter_makes_a_step_for_back_and_an_arrow_key_does_not(browser, open_offline):
    open_offline(speeches_fit().explore(senses=0))
    browser.one("#topic-list tbody tr").click()
    steps = browser.driver.execute_script("return history.length")
    ActionChains(browser.driver).send_keys(Keys.DOWN, Keys.DOWN).perform()
    assert browser.driver.execute_script("return history.length") == steps
    ActionChains(browser.driver).send_keys(Keys.ENTER, Keys.UP, Keys.UP).perform()
    browser.driver.back()
    browser.until(lambda: browser.chosen_topic() == browser.listed_topics()[2])

    browser.type("#search", "bank" + Keys.ENTER)
    browser.type("#search", "t0w1" + Keys.ENTER)
    browser.driver.back()
    browser.until(lambda: browser.texts("#word h2") == ["bank"])


def test_the_peak_is_the_highest_period_even_if_that_has_one_document(browser, open_offline):
    fit = speeches_fit()
    open_offline(fit.explore("year", period=1, senses=0))
    shares = fit.prevalence("year")["share"].unstack()[browser.listed_topics()]
    peaks = [text.rstrip("%").split(" · ") for text in browser.texts("#topic-list tbody td:last-child")]
    assert [int(year) for year, _ in peaks] == shares.idxmax().tolist()
    assert [float(share) / 100 for _, share in peaks] == pytest.approx(shares.max().tolist(), abs=0.0051)


def test_the_filter_ranks_by_match_says_why_and_its_topic_stays(browser, open_offline):
    page = speeches_fit().explore([], senses=0)
    content = content_of(page)
    large, _, small = content["topics"][:3]
    large["passages"] = [["A speech", "and social ", "security", " too"]]
    small["words"] = ["social", "benefits"]
    for word, shares in (("social", [0.01, 0.6]), ("security", [0.5, 0.2])):
        own = {"word": word, "topics": [large["id"], small["id"]], "shares": shares}
        content["words"].append(content["words"][0] | own)
    open_offline(replace(page, html=assemble(content)))
    browser.type("#filter", "social security")
    assert browser.listed_topics() == [small["id"], large["id"]]
    assert browser.texts("#topic-list .why")[0] == "60% of “social” · 20% of “security”"
    assert "in 1 of its passages" in browser.texts("#topic-list .why")[1]
    assert f"topic={small['id']}" in browser.driver.current_url
    browser.one("#filter").send_keys(Keys.BACKSPACE * 15)
    assert len(browser.listed_topics()) == len(content["topics"])
    assert browser.chosen_topic() == small["id"]


def test_a_gap_has_a_direction_and_a_unit_and_an_unclear_one_says_so(browser, open_offline, tmp_path):
    page = speeches_fit().explore("party", senses=0)
    content = content_of(page)
    content["topics"] = content["topics"][:3]
    for topic, reach in zip(content["topics"], (0.01, 0.09, None), strict=True):
        bounds = {
            name: [reach and x + sign * reach for x in (0.1, 0.22)] for name, sign in (("lower", -1), ("upper", 1))
        }
        topic["prevalence"][0] |= bounds | {"share": [0.1, 0.22], "isUnfound": reach is None}
    content["topics"][2]["stability"] = 0.1
    open_offline(replace(page, html=assemble(content)))
    assert browser.texts("#topic-list tbody td:last-child") == ["right +12 pts", "right +12 pts, unclear", "\u2013"]

    browser.driver.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    browser.click("#map-key .save button", "CSV")
    table = pd.read_csv(browser.until(lambda: next(tmp_path.glob("*.csv"), None)))
    assert table.loc[0, ["higher", "lower", "gap"]].tolist() == ["right", "left", pytest.approx(0.12)]
    assert table.loc[1, "gap from"] < 0 < table.loc[0, "gap from"]
    browser.click("#map-key .save button", "SVG")
    assert "○ unstable" in browser.until(lambda: next(tmp_path.glob("*topics.svg"), None)).read_text()

    browser.one("#topic-list tbody tr:last-child").click()
    browser.one("#topic .point")
    browser.click("#topic .save button", "SVG")
    assert "○ other documents" in browser.until(lambda: next(tmp_path.glob("*party.svg"), None)).read_text()


def test_on_a_crowded_map_what_is_pointed_at_opens(browser, open_offline):
    page = speeches_fit().explore([], senses=0)
    content, rng = content_of(page), np.random.default_rng(0)
    own = ({"id": i, "share": 1 / (20 + i), "place": rng.random(2).tolist(), "words": [f"w{i}"]} for i in range(500))
    content["topics"] = [content["topics"][0] | topic for topic in own]
    open_offline(replace(page, html=assemble(content)))
    for topic in range(0, 50, 2):
        browser.point_at(f"#map .point:nth-child({topic + 1})").click().perform()
        browser.until(lambda topic=topic: browser.chosen_topic() == topic)
    label = browser.texts("#map .textpoint")[3]
    browser.point_at("#map .textpoint:nth-child(4)").click().perform()
    browser.until(lambda: browser.texts("#topic h2") == [label])

    browser.type("#filter", "w499")
    browser.point_at("#map .point").click().perform()
    assert browser.listed_topics() == [browser.chosen_topic()] == [499]


def test_the_address_holds_the_view_and_topics_sort_by_their_gap(browser, open_offline):
    fit = speeches_fit()
    open_offline(fit.explore(["year", "party"], senses=0))
    Select(browser.one("#topic select")).select_by_visible_text("party")
    browser.click("#topic-list th button", "Gap")
    gaps = fit.prevalence("party")["share"].unstack().diff().iloc[-1].abs()
    assert gaps[browser.listed_topics()].is_monotonic_decreasing
    browser.one("#topic-list tbody tr").click()
    assert f"by {100 * gaps.max():.0f} percentage points" in browser.one("#topic .finding").text
    browser.type("#search", "bank")
    browser.driver.refresh()
    assert browser.texts("#word h2") == ["bank"]
    browser.driver.back()
    browser.until(lambda: browser.one("#topic").is_displayed())
    assert browser.chosen_topic() == browser.listed_topics()[0] == gaps.idxmax()
    browser.driver.get(browser.driver.current_url.partition("#")[0] + "#word=t0w1")
    browser.until(lambda: browser.texts("#word h2") == ["t0w1"])


def test_a_zoom_is_in_the_address_and_never_hides_a_picked_topic(browser, open_offline):
    def places():
        return [point.get_attribute("transform") for point in browser.all("#map .point")]

    open_offline(speeches_fit().explore([], senses=0))
    for undo in ("double-click", "pick"):
        whole, chosen = places(), browser.chosen_topic()
        browser.point_at("#map").click_and_hold().move_by_offset(15, 10).move_by_offset(15, 10).release().perform()
        browser.until(lambda: "zoom=" in browser.driver.current_url)
        browser.until(lambda whole=whole: places() != whole)
        zoomed = places()
        browser.driver.refresh()
        browser.one("#map .nsewdrag")
        browser.until(lambda zoomed=zoomed: places() == zoomed)
        assert browser.chosen_topic() == chosen
        if undo == "pick":
            browser.one("#topic-list tbody tr").click()
        else:
            browser.point_at("#map").double_click().perform()
        browser.until(lambda whole=whole: places() == whole)
        assert browser.chosen_topic() == chosen


def test_the_filter_finds_names_and_quoted_phrases_and_the_key_follows_the_years(browser, open_offline):
    page = speeches_fit().explore("year", senses=0)
    content, years = content_of(page), [1900, 1901, 1902, 2000]
    content["columns"][0] |= {"x": years, "labels": list(map(str, years)), "periods": list(map(str, years))}
    topics = content["topics"] = content["topics"][:4]
    for topic, share in zip(topics, np.eye(4) / 2 + 0.1, strict=True):  # each peaks in a year of its own
        bounds = {"share": share, "lower": share - 0.05, "upper": share + 0.05, "tokens": np.ones(4)}
        topic |= {"stability": 1, "prevalence": [{name: values.tolist() for name, values in bounds.items()}]}
    topics[1] |= {"name": "energy", "words": ["awards", "tariff"]}
    topics[2]["passages"] = [["A speech", "After the Civil ", "War", ", peace came."]]
    open_offline(replace(page, html=assemble(content)))

    fills = [point.value_of_css_property("fill") for point in browser.all("#map .point")[:4]]
    colours = np.array([re.findall(r"\d+", fill) for fill in fills], int)
    assert np.abs(colours[:3] - [224, 130, 20]).max() < 10  # the ramp's two ends
    assert colours[3].tolist() == [63, 58, 158]
    assert re.search("1900.*2000", browser.texts("#map-key")[0])
    for typed, position in [("Energy", 1), ("civil war", 2)]:
        browser.type("#filter", typed)
        assert browser.listed_topics() == [browser.chosen_topic()] == [topics[position]["id"]]
        assert browser.one("#topic h2").text.startswith("energy") == (position == 1)
    browser.type("#filter", "war")
    assert "No topic has that" in browser.one("#topic-list tbody").text


def test_printing_cuts_nothing_off(browser, open_offline):
    open_offline(speeches_fit().explore(senses=0))
    browser.one("#topic .point")
    browser.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    clipped = """
        dispatchEvent(new Event("beforeprint"));
        document.body.style = "width: 700px; max-height: none";
        const isCut = (node) => node.scrollHeight > node.clientHeight + 1 || node.scrollWidth > node.clientWidth + 1;
        return [...document.querySelectorAll("body, main, .detail, .list, td")].filter(isCut).length"""
    try:
        browser.driver.set_window_size(1400, 400)
        assert browser.driver.execute_script(clipped) == 0
    finally:
        browser.driver.set_window_size(1400, 1100)
        browser.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})


def test_a_chart_is_saved_and_users_text_stays_text(browser, open_offline, tmp_path):
    fit, by = speeches_fit(), np.resize(["=1+1", 'a "b", c'], 80)
    open_offline(fit.explore(by, senses=0))
    browser.driver.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    browser.one("#topic .point")
    saved = {}
    for kind in ("CSV", "SVG", "PNG"):
        browser.click("#topic .save button", kind)
        saved[kind] = browser.until(lambda kind=kind: next(tmp_path.glob(f"*.{kind.lower()}"), None))
    table = pd.read_csv(saved["CSV"])
    assert table["group"].tolist() == ["'=1+1", 'a "b", c']
    np.testing.assert_allclose(table["share"], fit.prevalence(by, topics=browser.chosen_topic())["share"], rtol=1e-3)
    assert f"Topic {browser.chosen_topic()} (" in saved["SVG"].read_text()
    assert saved["PNG"].read_bytes().startswith(b"\x89PNG")


def test_on_a_phone_a_swipe_scrolls_and_a_tap_shows_the_topic(browser, open_offline):
    command, phone = (
        browser.driver.execute_cdp_cmd,
        {"width": 390, "height": 700, "deviceScaleFactor": 1, "mobile": True},
    )
    command("Emulation.setDeviceMetricsOverride", phone)
    command("Emulation.setTouchEmulationEnabled", {"enabled": True})
    try:
        open_offline(speeches_fit().explore(senses=0))
        for kind, y in [("touchStart", 300), *(("touchMove", y) for y in range(290, 200, -10)), ("touchEnd", 0)]:
            command("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": 200, "y": y}] if y else []})
        browser.until(lambda: browser.driver.execute_script("return scrollY") > 40)
        browser.driver.execute_script("scrollTo(0, 0)")
        browser.point_at("#map").click_and_hold().move_by_offset(15, 10).move_by_offset(15, 10).release().perform()
        browser.until(lambda: "zoom=" in browser.driver.current_url)  # with a mouse beside the touch screen

        open_offline(speeches_fit().explore(senses=0))
        dot = browser.one("#map .point:nth-child(2)").rect
        finger = {"x": dot["x"] + dot["width"] / 2, "y": dot["y"] + dot["height"] / 2}
        for kind, points in (("touchStart", [finger]), ("touchEnd", [])):
            command("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        top = "return document.getElementById('topic').getBoundingClientRect().top"
        browser.until(lambda: browser.driver.execute_script(top) < 50)
        assert browser.all("#map .hovertext") == []
    finally:
        command("Emulation.setTouchEmulationEnabled", {"enabled": False})
        command("Emulation.clearDeviceMetricsOverride", {})


def test_users_text_stays_text(browser, open_offline):
    def foreign_elements():
        return browser.all("img, i, u, s, blockquote b, .chips b, td b, h2 b, svg tspan[style]")

    fit = markup_fit()
    open_offline(fit.explore(words=["<u>bank</u>", "__proto__"], senses=0, title=IMAGE))
    assert browser.driver.title == browser.one("h1").text == IMAGE
    assert f"Prevalence by {MARKUP_COLUMN}" in browser.texts("#topic h3")
    assert browser.texts("#topic cite")[0].startswith("<s>")
    assert {"</script>", "<b>x</b>", "$x$", "&amp;", "%{x}"} <= set(browser.texts("#topic .ytick"))
    first_words = {words[0] for words in fit.topic_table()["words"]}
    assert set(browser.texts("#map .textpoint")) <= first_words
    assert set(browser.texts("#map .textpoint")) & set(MARKUP)

    browser.point_at("#map .point").perform()
    assert browser.texts("#map .hovertext .line")[0].startswith(browser.one("#topic h2").text[:40])
    browser.point_at(f"#topic .point:nth-child({sorted(MARKUP).index('<b>x</b>') + 1})").perform()
    assert browser.texts("#topic .hovertext .line")[0] == "<b>x</b>"
    assert foreign_elements() == []

    for word in ["__proto__", "constructor", "</script>", IMAGE, "<u>bank</u>"]:
        browser.type("#search", word)
        assert browser.texts("#word h2") == [word]
        assert browser.texts("#word .facts b")[0] == str(fit.corpus.counts[word])
        assert foreign_elements() == []
    assert set(browser.texts("#word .sense mark")) == {"<u>bank</u>"}
    assert browser.driver.title == IMAGE


def test_a_search_of_the_manual_leads_to_an_arguments_definition(browser):
    search = Path(__file__).parents[1] / "build" / "docs" / "search.html"
    assert search.exists(), "run `make docs` first"
    browser.driver.get(f"{search.as_uri()}?q=min_count")
    browser.until(lambda: "MMSGFit.changes.min_count" in browser.texts("ul.search a"))
    browser.one("ul.search a").click()
    assert "min_count" in browser.one("dt.sig:target").text


@pytest.fixture
def lab(tmp_path):
    """The address of a notebook in a JupyterLab of its own, on loopback."""
    speeches_fit().save(tmp_path / "fit.npz")
    code = "import ppl_models as ppl\nppl.load('fit.npz').explore(words=['bank'], senses=0)"
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)], metadata=kernel)
    nbformat.write(notebook, tmp_path / "study.ipynb")

    folders = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"]
    token = secrets.token_hex()
    environment = os.environ | {name: str(tmp_path / name) for name in folders} | {"JUPYTER_TOKEN": token}
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"]
    offline = [
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    command = [sys.executable, "-m", "jupyterlab", *options, *offline]
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as server:
        try:
            yield f"{address_of(server, tmp_path / 'JUPYTER_RUNTIME_DIR')}lab/tree/study.ipynb?token={token}"
        finally:
            server.terminate()


def address_of(server, folder):
    """A server writes its address once it listens."""
    deadline = time.monotonic() + PATIENCE
    while server.poll() is None and time.monotonic() < deadline:
        for path in folder.glob("jpserver-*.json"):
            if (text := path.read_text()).endswith("}"):
                return json.loads(text)["url"]
        time.sleep(0.1)
    pytest.fail("JupyterLab did not start")


def test_the_page_works_in_jupyterlab_and_takes_its_theme(browser, lab, tmp_path):
    driver = browser.driver
    driver.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    driver.get(lab)
    browser.until(lambda: "Idle" in browser.texts("#jp-main-statusbar")[0])
    browser.until(lambda: not browser.all("#jupyterlab-splash"))
    browser.one(".jp-CodeCell .cm-content").click()
    ActionChains(driver).key_down(Keys.CONTROL).send_keys(Keys.ENTER).key_up(Keys.CONTROL).perform()
    frame = browser.one("iframe.ppl-explorer")
    assert "trust this notebook" not in browser.one(".jp-OutputArea").text
    assert "%|" not in browser.one(".jp-OutputArea").text  # of a progress bar

    driver.switch_to.frame(frame)
    browser.one("#map .point")
    browser.one("#topic-list tbody tr:nth-child(2)").click()
    assert browser.chosen_topic() == browser.listed_topics()[1]
    browser.type("#search", "bank")  # "b" and "a" are also the notebook's keys for a new cell
    assert browser.texts("#word .sense h4") == ["Sense 0", "Sense 1"]
    assert "1940" in browser.texts("#word .xtick")
    assert browser.paper() == LIGHT
    browser.one("#back").click()
    assert browser.one("#topic").is_displayed()
    for kind in ("CSV", "SVG", "PNG"):
        browser.click("#topic .save button", kind)
        assert browser.until(lambda kind=kind: next(tmp_path.glob(f"*.{kind.lower()}"), None)).stat().st_size

    driver.switch_to.default_content()
    assert len(browser.all(".jp-Cell")) == 1
    driver.execute_script("jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})")
    driver.switch_to.frame(frame)
    browser.until(lambda: browser.paper() == DARK)
