"""Use the speed map as a person does, and count the colours on the screen."""

import io

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from tests.support.processes import wait_for

COLOURS = {
    "flowing": (0x3F, 0xA7, 0xBF),
    "busy": (0xF5, 0xB0, 0x2E),
    "slow": (0xE4, 0x57, 0x2E),
    "jammed": (0x6E, 0x0F, 0x3C),
    "added": (0x16, 0x68, 0xB3),
}
# Clear of the legend, the road's panel and the slider.
_OPEN_AREA = {"x": 340, "y": 0, "width": 780, "height": 720}


class SpeedMap:
    def __init__(self, page, url):
        self.page, self.problems, self.addresses = page, [], set()
        page.on("pageerror", lambda error: self.problems.append(str(error)))
        page.on("console", lambda m: m.type == "error" and self.problems.append(m.text))
        page.on("request", lambda request: self.addresses.add(request.url))
        page.goto(str(url))

    def places(self, colour):
        """The pixels, as x and y, that have one of the legend's colours."""
        shot = Image.open(io.BytesIO(self.page.screenshot(clip=_OPEN_AREA))).convert("RGB")
        y, x = np.nonzero(np.abs(np.asarray(shot, int) - COLOURS[colour]).sum(axis=2) < 20)
        return np.column_stack([x + _OPEN_AREA["x"], y])

    def wait_for(self, colour, at_least=20):
        wait_for(lambda: len(self.places(colour)) >= at_least, what=f"{colour} roads")

    def click_road(self, colour):
        """Returns the panel that opens."""
        self.wait_for(colour)
        places = self.places(colour)
        self.page.mouse.click(*places[len(places) // 2].tolist())
        expect(panel := self.page.locator("#details")).to_be_visible(timeout=60_000)
        return panel

    def drag_slider(self, share):
        box = self.page.get_by_role("slider").bounding_box()
        self.page.mouse.click(box["x"] + 8 + share * (box["width"] - 16), box["y"] + 8)
        return self.page.locator("#time").inner_text()
