"""Operates the dashboard's page as a user does."""

import re

from playwright.sync_api import expect

HTML = "<img src=x onerror=alert(1)><b>bold</b>"


def follow_link(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()


def expect_text(page, *texts):
    for text in texts:
        expect(page.locator("main")).to_contain_text(text)


def confirm_action(page, label, text=None, scope=None):
    """Double-click the button `label`, and again in its dialog. Return the text of the result's toast."""
    (scope or page.locator("main")).get_by_role("button", name=label, exact=True).dblclick()
    dialog = page.get_by_role("dialog")
    if text:
        dialog.get_by_role("textbox").fill(text)
    dialog.get_by_role("button", name=label, exact=True).dblclick()
    toast = page.locator(".toast")
    expect(toast).to_have_class(re.compile("success|danger"), timeout=120_000)
    result = toast.inner_text()
    toast.get_by_role("button", name="Dismiss").click()
    return result


class DashboardInterface:
    """The interface of `review_scenario`, for the goal `goal.md`."""

    def __init__(self, page, url):
        self._page = page
        self._url = url

    def list_inbox(self):
        self._page.goto(f"{self._url}#/goals")
        expect(self._page.get_by_role("heading", name="Goals")).to_be_visible()
        items = self._page.get_by_role("region", name="Inbox").get_by_role("group").all()
        return {item.get_attribute("aria-label"): item.locator(".badge").inner_text() for item in items}

    def approve_task(self, task):
        label = "Approve" if self.list_inbox()[task] == "approval" else "Mark as done"
        self._confirm_decision(label, scope=self._page.get_by_role("group", name=task))

    def answer_task(self, task, text):
        self._open_task(task)
        self._confirm_decision("Answer", text)

    def reject_task(self, task, note):
        self._open_task(task)
        self._confirm_decision("Reject", note)

    def retry_task(self, task, note):
        self._open_task(task)
        self._confirm_decision("Request changes", note)

    def _open_task(self, task):
        self._page.goto(f"{self._url}#/goals?goal=goal&task={task}")
        expect(self._page.get_by_role("heading", name=task, exact=True)).to_be_visible()

    def _confirm_decision(self, label, text=None, scope=None):
        assert "succeeded" in confirm_action(self._page, label, text, scope)
        expect(self._page.locator("main")).to_have_attribute("aria-busy", "false")
