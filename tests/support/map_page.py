"""Use the map page as a person does, and count the colours on the screen."""

import io
from urllib.parse import parse_qsl, urlsplit

import numpy as np
from PIL import Image

from tests.support.processes import wait_for

COLOURS = {
    "flowing": (0x3F, 0xA7, 0xBF),
    "busy": (0xF5, 0xB0, 0x2E),
    "red": (0xE4, 0x57, 0x2E),
    "jammed": (0x6E, 0x0F, 0x3C),
    "blue": (0x16, 0x68, 0xB3),
    "grey": (0xCF, 0xD2, 0xD1),
}


class MapPage:
    def __init__(self, page, url):
        self.page, self.errors, self.addresses = page, [], set()
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", self._note_refusal)
        page.on("request", lambda request: self.addresses.add(request.url))
        self.notes, self.details, self.overview, self.time, self.date = map(
            page.locator, ["#notes", "#details", "#overview", "#time", "#date"]
        )
        page.goto(str(url))

    def _note_refusal(self, message):
        if "Content Security Policy" in message.text:
            self.errors.append(message.text)

    @property
    def chosen(self):
        """What the address holds."""
        return dict(parse_qsl(urlsplit(self.page.evaluate("location.href")).fragment))

    def settle(self):
        self.page.evaluate("new Promise(requestAnimationFrame)")
        self.page.wait_for_selector("#map[aria-busy=false]")
        return self

    def look_for_news(self):
        """As on coming back to the tab. Otherwise the page does so every few seconds."""
        self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    def press(self, name):
        self.page.get_by_role("button", name=name).first.click()
        return self

    def search(self, text):
        """Takes the first that is found."""
        self.page.get_by_role("searchbox").fill(text)
        self.page.keyboard.press("Enter")
        self.page.wait_for_function("() => !document.querySelector('#search').value")
        return self.settle()

    def pick_day(self, day):
        self.date.click()
        self.page.get_by_label("Go to").fill(day)
        self.page.locator("#leave-calendar").click()

    def slide(self, share):
        box = self.page.get_by_role("slider").bounding_box()
        before = self.chosen.get("time")
        self.page.mouse.click(box["x"] + 8 + share * (box["width"] - 16), box["y"] + 8)
        wait_for(lambda: self.chosen.get("time") != before, what="the slider")
        return self.time.inner_text()

    def places(self, colour):
        """The map's pixels, as x and y, that have one of the legend's colours."""
        box = self.page.locator("#map").bounding_box()
        shot = Image.open(io.BytesIO(self.page.screenshot(clip=box))).convert("RGB")
        y, x = np.nonzero(np.abs(np.asarray(shot, int) - COLOURS[colour]).sum(axis=2) < 12)
        return np.column_stack([x + box["x"] + 0.5, y + box["y"] + 0.5])

    def wait_for(self, colour, at_least=20):
        def found():
            return [places] if len(places := self.places(colour)) >= at_least else None

        return wait_for(found, 120, f"{colour} roads")[0]

    def click_on(self, colour):
        places = self.settle().wait_for(colour)
        self.page.mouse.click(*places[len(places) // 2].tolist())
        return self.details

    def click_at(self, across, down):
        """In shares of the map's size."""
        box = self.page.locator("#map").bounding_box()
        self.page.mouse.click(box["x"] + across * box["width"], box["y"] + down * box["height"])
        return self.details
