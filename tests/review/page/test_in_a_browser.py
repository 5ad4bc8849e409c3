"""The review page, driven in a headless Chromium."""

import json
from dataclasses import replace

import pytest
import torch
from playwright.sync_api import expect

from lightning_symnoise import NoiseReport
from lightning_symnoise._report import rows_line
from lightning_symnoise._review import download_name
from lightning_symnoise.report import Action, ReportWarning
from tests.report.made import posterior_report, random_report, small_report, symmetric

NAMES = ("cat", "dog", "émeu", "catfish")


def animals():
    report, truth = posterior_report(300, class_names=NAMES)
    return report, truth, report.cut().rows.tolist()


def test_it_opens_with_the_summary_and_the_suspects(reviewer):
    report = small_report()
    page = reviewer.open(report, [None, torch.randn(3, 8, 6), "A text", None, None, {"age": 41}])
    summary = page.inner_text("#summary")
    for words in ("3 of 4 labels", "62.5%", "too_short Train for longer.", rows_line(report)):
        assert words in summary
    assert reviewer.listed() == [2, 1, 5]
    text, picture, fields = page.locator(".row").all()
    for words in ("émeu → cat", "id 12", "A text", "1.00", "drop?"):
        expect(text).to_contain_text(words)
    expect(picture.locator("img")).to_have_js_property("naturalWidth", 6)
    expect(picture.locator("progress").first).to_have_js_property("value", 75)
    expect(fields).to_contain_text("age: 41")
    expect(page.locator("#omitted, #unsaved:visible")).to_have_count(0)


def test_the_chart_shows_each_step(reviewer):
    runs = [posterior_report(100, believed=symmetric(rate))[0] for rate in (0.1, 0.4)]
    page = reviewer.open(NoiseReport.pool(runs))
    row = reviewer.current()
    for number, hint in enumerate(page.locator("#detail .trail title").all_text_contents()):
        assert hint.startswith(f"run {number}: predicted {int(runs[number].suggested[row])};")
    assert number == 1


def test_one_key_decides_and_the_download_says_so(reviewer):
    report, _, top = animals()
    page = reviewer.open(report)
    reviewer.press("a", "r", "d", "j", "2")
    other = next(k for k in (3, 2, 1) if k not in (report.labels[top[5]], report.suggested[top[5]]))
    reviewer.relabel(NAMES[other].upper())
    second = int(report.top_classes[top[4], 1])
    assert reviewer.current() == top[6]
    assert reviewer.decisions() == {
        top[0]: int(report.suggested[top[0]]),
        top[1]: "keep",
        top[2]: "drop",
        top[4]: "keep" if second == report.labels[top[4]] else second,
        top[5]: other,
    }
    assert (reviewer.folder / download_name(report)).exists()
    expect(page.locator(".row.decided")).to_have_count(5)


def test_undo_and_reopen(reviewer):
    page = reviewer.open(small_report())
    reviewer.press("a", "a", "k", "r", "Enter", "u")
    assert reviewer.current() == 1
    assert reviewer.decisions() == {2: "drop", 1: 2}
    reviewer.press("x")
    assert reviewer.decisions() == {2: "drop"}
    reviewer.press("u", "Control+z", "u", "u")
    expect(page.locator("#tally")).to_have_text("0 decisions")
    expect(page.locator("#undo")).to_be_disabled()


def test_filters(reviewer):
    page = reviewer.open(small_report(), ["", "a Dark roast", "dark", "", "", "light"])
    for name, value, rows in [
        ("label", "1", [1, 5]),
        ("suggested", "0", [2]),
        ("action", "review", [5]),
    ]:
        page.select_option(f"#{name}", value)
        assert reviewer.listed() == rows
        page.click("#clear")
    page.locator("#search").press_sequentially("dark")  # these letters must decide nothing
    assert reviewer.listed() == [2, 1]
    page.fill("#least", "0.8")
    assert reviewer.listed() == [2]
    page.select_option("#label", "1")
    expect(page.locator("#empty")).to_be_visible()
    page.get_by_role("button", name="dog → émeu").click()
    page.select_option("#state", "open")
    assert reviewer.listed() == [1, 5]
    reviewer.press("r")
    assert reviewer.listed() == [5] == [reviewer.current()]
    assert reviewer.decisions() == {1: "keep"}


def test_a_group_is_one_step_and_spares_what_was_decided(reviewer):
    report, _, top = animals()
    pair = (report.labels == report.labels[top[0]]) & (report.suggested == report.suggested[top[0]])
    group, to = pair.nonzero()[:, 0].tolist(), int(report.suggested[top[0]])
    assert len(group) > 2
    page = reviewer.open(report)
    page.select_option("#label", str(int(report.labels[top[0]])))
    page.select_option("#suggested", str(to))
    reviewer.press("r")
    for words, outcome in [("Accept", to), ("Reject", "keep"), ("Drop", "drop"), ("Relabel", to)]:
        page.get_by_role("button", name=f"{words} all").click()
        if words == "Relabel":
            page.locator("#picker").get_by_role("button", name=NAMES[to], exact=True).click()
        reviewer.agree()
        assert reviewer.decisions() == dict.fromkeys(group, outcome) | {top[0]: "keep"}
        reviewer.press("u")
    assert reviewer.decisions() == {top[0]: "keep"}


def test_decisions_survive_a_reload_but_stay_with_their_data(reviewer):
    page = reviewer.open(small_report())
    reviewer.press("r", "a")
    reviewer.reload()
    assert reviewer.current() == 5
    assert reviewer.decisions() == {2: "keep", 1: 2}
    reviewer.open(small_report(ids=torch.arange(6)))
    expect(page.locator("#tally")).to_have_text("0 decisions")
    reviewer.open(small_report(flagged=[False] * 6))  # a later report on the same data
    assert reviewer.decisions() == {2: "keep", 1: 2}
    page.click("#forget")
    reviewer.agree()
    reviewer.reload()
    expect(page.locator("#tally")).to_have_text("0 decisions")


def test_two_tabs_do_not_overwrite_each_other(reviewer):
    page = reviewer.open(small_report())
    other = page.context.new_page()
    other.goto(reviewer.url)
    other.keyboard.press("r")
    expect(page.locator("#tally")).to_have_text("1 decision")
    reviewer.press("j", "d")
    assert reviewer.decisions() == {2: "keep", 1: "drop"}


@pytest.mark.parametrize("method", ["getItem", "setItem"])
def test_it_says_when_nothing_can_be_stored(reviewer, method):
    reviewer.page.add_init_script(f"Storage.prototype.{method} = () => {{ throw new Error() }}")
    page = reviewer.open(small_report())
    expect(page.locator("#unsaved")).to_be_visible(visible=method == "getItem")
    reviewer.press("d")
    expect(page.locator("#unsaved")).to_be_visible(visible=method == "setItem")
    assert reviewer.decisions() == {2: "drop"}


def test_a_full_storage_that_still_takes_a_name_loses_nothing(reviewer):
    page = reviewer.open(small_report())
    page.evaluate("""() => {
        const store = Storage.prototype.setItem;
        Storage.prototype.setItem = function (key, text) {
            if (text.length > 60) throw new Error();
            store.call(this, key, text);
        };
    }""")
    reviewer.press("d")
    page.fill("#reviewer", "Ada")
    reviewer.press("Enter", "r")
    assert reviewer.decisions() == {2: "drop", 1: "keep"}


def test_a_rewritten_page_leaves_what_was_downloaded_in_the_browser(reviewer):
    reviewer.open(small_report())
    reviewer.press("d")
    reviewer.open(small_report().with_fixes(reviewer.download()))
    reviewer.press("r")
    reviewer.open(small_report())
    assert reviewer.decisions() == {2: "drop", 1: "keep"}


def test_a_file_is_imported_whole_or_not_at_all(reviewer, tmp_path):
    path = tmp_path / "earlier.json"
    small_report().decide([1, 5], [0, None]).save_fixes(path)
    good = json.loads(path.read_bytes())
    page = reviewer.open(small_report())
    for content, cause in [
        ("{", "not JSON"),
        ("null", "not a fixes file"),
        (good | {"version": 3}, "version 3"),
        (good | {"dataset": "0", "fingerprint": "0", "data": {}}, "other data"),
        (
            good | {"decisions": [good["decisions"][0], good["decisions"][0] | {"to": 3}]},
            "Decision 2",
        ),
    ]:
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        page.set_input_files("#file", path)
        expect(page.locator("#toast")).to_contain_text(cause)
        expect(page.locator("#tally")).to_have_text("0 decisions")
    path.write_text(json.dumps(good))
    page.set_input_files("#file", path)
    expect(page.locator(".row.decided")).to_have_count(2)
    assert reviewer.decisions() == {1: 0, 5: "drop"}


def test_the_reports_own_decisions_go_into_the_download(reviewer):
    report, truth, top = animals()
    asked = report.spot_check(20)
    fixed = report.calibrate(asked, truth[asked])
    fixed = fixed.decide([next(row for row in top if row not in asked)], [None])
    page = reviewer.open(fixed, max_rows=3)  # none of them is on this page
    assert report.with_fixes(reviewer.download()) == fixed
    reviewer.open(fixed)
    page.click("#spot-end")
    page.select_option("#state", "decided")
    expect(page.locator("#shown")).to_have_text("21 shown, 0 open")
    page.click(f'.row[data-index="{fixed.decided[0]}"]')
    reviewer.press("x")
    expect(page.locator("#shown")).to_have_text("20 shown, 0 open")
    reviewer.press("x")
    expect(page.locator("#toast")).to_contain_text("an answer of the spot check")


def test_a_spot_check_hides_our_opinion_and_calibrates(reviewer):
    report, truth, _ = animals()
    rows = report.spot_check().tolist()
    page = reviewer.open(report, lambda row: f"Sample {row}")
    page.click("#spot-tab")
    opinion = page.locator(".score:visible, .rival:visible, .evidence:visible")
    expect(opinion).to_have_count(0)
    reviewer.press("s", "d", "u")
    for row in rows[1:13]:
        question = page.locator("#question")
        expect(question.locator(".text")).to_have_text(f"Sample {row}")
        assert question.locator(".name").all_inner_texts() == [NAMES[report.labels[row]]]
        assert question.locator(".score, .evidence").count() == 0
        if truth[row] == report.labels[row]:
            reviewer.press("r")
        else:
            reviewer.relabel(NAMES[truth[row]])
    assert (truth != report.labels)[rows[1:13]].any()
    expect(page.locator("#answer .score")).to_have_text(f"{report.score[rows[12]]:.2f}")
    assert report.with_fixes(reviewer.download()) == report.calibrate(rows[1:13], truth[rows[1:13]])


def test_a_spot_check_asks_about_rows_that_a_group_settled(reviewer):
    page = reviewer.open(small_report())
    reviewer.settle_all("Drop")
    page.click("#spot-tab")
    reviewer.press("s", "r", "r", "r")
    expect(page.locator("#question")).to_contain_text('report.with_fixes("fixes')
    page.get_by_role("button", name="Back to 1 skipped row").click()
    reviewer.press("r")
    fixed = small_report().with_fixes(reviewer.download())
    assert fixed.checked.tolist() == [0, 1, 2, 5]
    assert (fixed.action == Action.KEEP).all()


def test_users_text_stays_text(reviewer):
    text = "</script><!--<script>document.title='x'</script><img class=live src=x>\"'{{7*7}}&amp;"
    report = small_report(
        ids=[f"{text}{row}\udcff" for row in range(6)],
        class_names=[f"{text}{number}" for number in range(3)],
        warnings=[ReportWarning(text, text)],
        _data={"column": text, "large": 2**63 + 1},
    )
    page = reviewer.open(report, [{text: text[:50], "body": text}] * 6)
    for place in (".warning", ".confusion", ".row .id", ".row .gist", "#detail dt", "#label"):
        assert text in page.locator(place).first.text_content()
    reviewer.press("a")
    page.click("#grid-tab")
    expect(page.locator("#grid-question")).to_contain_text(text)
    page.click("#spot-tab")
    reviewer.press("r", "l")
    expect(page.locator("#picker")).to_contain_text(text)
    assert page.locator(".live").count() == 0 and page.locator("script").count() == 2
    assert page.title().startswith("Label review")
    reviewer.press("Escape")
    file = json.loads(reviewer.download().read_bytes())
    assert all(one["id"] == report.ids[one["index"]] for one in file["decisions"])
    assert file["data"]["large"] == 2**63 + 1


def test_the_policy_refuses_anything_from_outside_the_page(reviewer, tmp_path):
    (tmp_path / "beside.js").write_text("document.title = 'ran'")
    page = reviewer.open(small_report())
    refused = page.evaluate(
        """() => new Promise((resolve) => {
            document.onsecuritypolicyviolation = (event) => resolve(event.effectiveDirective);
            const script = Object.assign(document.createElement("script"), {src: "beside.js"});
            script.onload = () => resolve("nothing");
            document.body.append(script);
        })"""
    )
    assert refused == "script-src-elem"
    assert "default-src 'none'" in page.get_attribute("[http-equiv]", "content")
    page.close()
    reviewer.errors.clear()
    reviewer.requests.clear()


def test_ten_thousand_suspects_keep_few_nodes(reviewer):
    report = random_report(24_000)
    top = report.cut().rows.tolist()
    page = reviewer.open(report, lambda row: f"Text {row}")
    expect(page.locator("#omitted")).to_contain_text(f"top 10,000 of {len(top):,}")
    page.locator("#list").evaluate("list => list.scrollTop = list.scrollHeight")
    expect(page.locator(f'.row[data-index="{top[9_999]}"]')).to_be_attached()
    assert reviewer.listed() == top[10_000 - len(reviewer.listed()) : 10_000]
    reviewer.settle_all("Accept")
    reviewer.reload()
    assert page.locator("*").count() < 600
    assert reviewer.decisions() == {row: int(report.suggested[row]) for row in top[:10_000]}


def test_no_suspects_in_a_narrow_window(reviewer):
    reviewer.page.set_viewport_size({"width": 360, "height": 700})
    report = small_report(class_names=["W" * 200] * 3, ids=["W" * 200 + str(n) for n in range(6)])
    page = reviewer.open(report, ["W" * 2000] * 6)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    reviewer.open(replace(report, flagged=[False] * 6, score=torch.zeros(6), action=[0] * 6))
    expect(page.locator("#empty")).to_contain_text("No label was flagged")
    reviewer.press("a", "l", "x", "1", "j", "u")
    expect(page.locator("#tally")).to_have_text("0 decisions")


def test_a_digit_takes_the_class_of_that_name(reviewer):
    report, _ = posterior_report(300, class_names=("7", "0", "2", "1"))
    top = report.cut().rows.tolist()
    page = reviewer.open(report)
    for line in page.locator("#detail .bar").all():
        assert line.locator("kbd").inner_text() == line.locator("bdi").inner_text()
    reviewer.press("3", "7", "0", "2", "1")
    assert reviewer.decisions() == {
        row: "keep" if report.labels[row] == to else to for to, row in enumerate(top[:4])
    }
