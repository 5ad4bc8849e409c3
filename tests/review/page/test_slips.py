"""No slip of the hand changes a decision unseen."""

from playwright.sync_api import expect

from tests.report.made import random_report, small_report


def test_a_double_click_counts_once(reviewer):
    page = reviewer.open(random_report(300), lambda row: f"Text {row}")
    page.locator("#detail .primary").dblclick(delay=40)
    reviewer.expect_decisions(1)
    reviewer.press("l")
    box = page.locator("#detail .primary").bounding_box()
    page.locator("#picker").evaluate(  # a class lies right above the row's own button
        "(node, box) => node.style.margin = `${box.y - 50}px 0 0 ${box.x - 20}px`", box
    )
    page.locator("#picker-classes button").first.dblclick()
    reviewer.expect_decisions(2)
    page.get_by_role("button", name="Drop all").dblclick()
    expect(page.locator("#ask")).to_be_visible()
    reviewer.press("Escape")
    page.locator("#undo").dblclick()
    reviewer.expect_decisions(1)

    page.click("#grid-tab")
    page.locator(".face").first.dblclick()
    expect(page.locator('.tile[data-mark="keep"]')).to_have_count(1)
    tiles = page.locator(".tile").count()
    page.locator("#grid-choices .primary").dblclick()
    reviewer.expect_decisions(1 + tiles)
    reviewer.press("u")
    page.click("#spot-tab")
    page.locator("#question .primary").dblclick()
    expect(page.locator("#spot-count")).to_contain_text("1 of 200")


def test_keys_typed_into_a_field_decide_nothing(reviewer):
    page = reviewer.open(small_report())
    for field in ("#label", "#suggested", "#action", "#state", "#least", "#search", "#reviewer"):
        page.focus(field)
        page.keyboard.type("dard1")
        reviewer.press("ArrowDown", "r", "Enter")
        page.locator("#clear").dispatch_event("click")
    reviewer.expect_decisions(0)
    reviewer.press("r")
    reviewer.expect_decisions(1)


def test_the_cursor_passes_over_decided_rows(reviewer):
    page = reviewer.open(small_report())
    reviewer.press("j", "r", "k", "k", "d")
    assert reviewer.current() == 5
    reviewer.press("a", "d", "d", "r")  # the list is done, and the hand goes on
    expect(page.locator("#ask")).to_contain_text("from “Now émeu” to “Dropped”")
    reviewer.press("Escape")
    assert reviewer.decisions() == {2: "drop", 1: "keep", 5: 2}
    reviewer.press("r", "Enter")
    expect(page.locator("#toast")).to_contain_text("Changed id 15 from “Now émeu” to “Label kept”")
    assert reviewer.decisions() == {2: "drop", 1: "keep", 5: "keep"}


def test_the_cursor_stays_on_its_row_when_the_list_changes(reviewer):
    page = reviewer.open(small_report())
    page.select_option("#state", "open")
    reviewer.press("j")
    reviewer.take(small_report().decide([2], [None]))
    assert reviewer.listed() == [1, 5] and reviewer.current() == 1


def test_a_key_does_not_decide_a_row_that_is_out_of_sight(reviewer):
    reviewer.page.set_viewport_size({"width": 390, "height": 664})
    page = reviewer.open(small_report())
    page.locator("#forget").scroll_into_view_if_needed()
    reviewer.press("d")
    reviewer.expect_decisions(0)
    reviewer.press("d")
    reviewer.expect_decisions(1)


def test_groups_and_forgetting_ask_first(reviewer):
    page = reviewer.open(small_report())
    reviewer.press("r")
    for name, question in [("Drop all", "Drop 2 open rows?"), ("Forget the", "Forget the")]:
        page.get_by_role("button", name=name).click()
        expect(page.locator("#ask")).to_contain_text(question)
        reviewer.press("Enter")  # cancels
        reviewer.expect_decisions(1)
    page.click("#forget")
    reviewer.agree()
    reviewer.expect_decisions(0)
    reviewer.press("u")
    assert reviewer.decisions() == {2: "keep"}


def test_typing_the_label_itself_does_not_take_a_longer_name(reviewer):
    reviewer.open(small_report(class_names=("bobcat", "dog", "cat")))
    reviewer.relabel("cat")
    assert reviewer.decisions() == {2: "keep"}
