"""The report's page, in a real browser."""

import pytest

from tests.rig import invented
from tests.rig.browser import Browser
from tests.rig.project import Project

PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("browser")) as running:
        yield running


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("team"))
    invented.a_teams_home(project)
    return project.folder / project("report", "-o", "site")["report"]


def found(browser, question):
    browser.type("#search", question)
    names, versions = (browser.texts(f"#found td:nth-child({column})") for column in (1, 2))
    return list(zip(names, versions, strict=True))


def test_the_search_finds_who_holds_a_package_and_asks_nothing_outside(browser, page):
    browser.open(page)
    assert found(browser, "numpy") == [("numpy", "1.26.4"), ("numpy", "2.3.5")]
    assert found(browser, "Torch_Musa >= 2.9.1, <3") == [("torch-musa", "2.9.1"), ("torch-musa", "2.11.0.post1")]
    assert found(browser, "torch<2.7") == [("torch", "2.5.0")]
    assert found(browser, "ssl==3.0.*") == [("libssl3", "3.0.11-1~deb12u2")]
    assert found(browser, "zlib1g<1.2.14") == [("zlib1g", "1:1.2.13.dfsg-1")]
    assert found(browser, "numpy>3") == [] and browser.texts("#answer p") == ["No environment holds that."]
    for unread in ("libssl3<3.0.11-2", "numpy<2.*"):
        assert found(browser, unread) == [] and "envbuild list --holding" in browser.texts("#answer p")[0]

    assert found(browser, "numpy＜2") == [("numpy", "1.26.4")]
    assert browser.texts("#found .tag") == ["train:prod", "train:prod~1"]
    browser.click("#found summary")
    assert len(browser.texts("#found a")) == 56
    browser.click("#only-approved")
    assert len(browser.texts("#found a")) == 2
    browser.click("#found a")
    assert browser.texts(".panel h3") == [f"train@{invented.LIVE} passed"]
    assert (browser.requests(), browser.complaints()) == ([page.as_uri()], [])


def test_the_labels_follow_the_browser_and_the_switch(browser, page):
    browser.open(page)
    assert browser.texts("nav a") == ["Channels", "Packages", "Cells", "Evidence", "History"]
    found(browser, "libssl3")
    browser.click("#language")
    assert browser.texts("nav a") == ["通道", "软件包", "组合", "验证记录", "历史"]
    assert browser.texts("#found td:nth-child(3)") == ["系统包"]
    browser.open(page, language="zh-CN")
    assert browser.texts("#history h2") == ["历史"]
    browser.click("#language")
    assert browser.texts("#history h2") == ["History"]


def test_the_history_says_who_approved_each_release_and_what_it_changed(browser, page):
    browser.open(page)
    assert "Approver change board Reason CHG-1042: SDK 5.2 Drivers passed by then 3.3.5" in browser.texts(".release")[3]
    browser.click(".rollback summary")
    assert "numpy 2.3.5 1.26.4" in browser.texts(".changes tr")


@pytest.mark.parametrize("screen", [{"width": 1120}, PHONE], ids=str)
def test_all_of_200_cells_fit_the_screen_and_each_opens_its_reasons(browser, page, screen):
    browser.open(page, **screen)
    browser.value("document.querySelectorAll('details').forEach(one => one.open = true)")
    found(browser, "torch")
    assert len(browser.texts(".cell")) == 200
    assert browser.value("document.documentElement.scrollWidth") <= screen["width"]
    browser.click('.cell[title="gpuS5000-sdk4.3.2-torch2.11-torch_musa2.11.0.post1"]')
    assert "torch_musa 2.11 needs SDK 5.1 or later." in browser.texts(".panel")[0]
    browser.click(".panel:target .close")
    assert browser.texts(".panel") == []


def test_a_phone_shows_each_drivers_result_and_can_hide_the_rejected_cells(browser, page):
    browser.open(page, **PHONE)
    assert browser.texts(".evidence td")[:2] == ["passed 3.3.5 · stand-in A", "failed 3.4.0 · stand-in A"]
    browser.click("#hide-rejected")
    assert len(browser.texts(".cell")) == 60


def test_users_text_stays_text(browser, tmp_path):
    project = Project(tmp_path)
    invented.an_awkward_home(project)
    page = project.folder / project("report", "-o", "site", "--lang", "zh")["report"]
    browser.open(page, **PHONE)
    assert browser.texts("#history h2") == ["历史"]
    shown = tuple(invented.as_shown(invented.awkward(place)) for place in ("package", "version"))
    assert found(browser, "package") == [shown]
    text = " ".join(browser.value("document.body.textContent").split())
    for place in invented.AWKWARD_PLACES:
        assert invented.as_shown(invented.awkward(place)) in text
    assert browser.value("[document.images.length, document.scripts.length, document.title]") == [
        0,
        2,
        "train · envbuild",
    ]
    assert (browser.requests(), browser.complaints()) == ([page.as_uri()], [])
    assert browser.value("document.documentElement.scrollWidth") <= PHONE["width"]
