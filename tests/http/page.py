"""The dashboard as a user handles it, in either browser."""

from selenium.webdriver import Keys

from tests.processes import wait_until

WIDE, PHONE = (1400, 900), (360, 740)


class Page:
    def __init__(self, browser):
        self.browser = browser

    def visit(self, url, size=WIDE):
        self.browser.resize(*size)
        self.point_at(0, 0)
        self.browser.get(url)

    def each(self, selector, expression="e.textContent"):
        """Read in one step, as the page changes by itself."""
        script = f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})"
        return self.browser.execute_script(script, selector)

    def boxes(self, selector):
        return self.each(selector, "e.getBoundingClientRect().toJSON()")

    def wait_for(self, selector, text=""):
        visible = "e.checkVisibility() && e.textContent"
        wait_until(lambda: any(t is not False and text in t for t in self.each(selector, visible)))

    def press(self, *keys):
        steps = [{"type": way, "value": key} for key in keys for way in ("keyDown", "keyUp")]
        self.browser.perform({"type": "key", "id": "keyboard", "actions": steps})

    def paste(self, selector, text):
        self.wait_for(selector)
        script = "const e = document.querySelector(arguments[0]); e.focus(); e.value = arguments[1]"
        self.browser.execute_script(script, selector, text)

    def enter(self, selector, text):
        self.paste(selector, text)
        self.press(Keys.ENTER)

    def point_at(self, x, y):
        self._mouse({"type": "pointerMove", "x": round(x), "y": round(y), "duration": 0})

    def hover(self, selector):
        self.wait_for(selector)
        self.each(selector, "e.scrollIntoView({block: 'nearest'})")
        box = self.boxes(selector)[0]
        self.point_at(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    def click(self, selector=None):
        """With no selector, wherever the pointer is."""
        if selector:
            self.hover(selector)
        self._mouse({"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0})

    def drag(self, start, end):
        self.point_at(*start)
        move = {"type": "pointerMove", "x": end[0], "y": end[1], "duration": 0}
        self._mouse({"type": "pointerDown", "button": 0}, move, {"type": "pointerUp", "button": 0})

    def choose(self, label):
        selector = f'#map [aria-label^="{label}"]'
        wait_until(lambda: self.each(selector, "true"))
        self.each(selector, "e.focus()")
        self.press(Keys.ENTER)

    def _mouse(self, *steps):
        self.browser.perform({"type": "pointer", "id": "mouse", "actions": steps})
