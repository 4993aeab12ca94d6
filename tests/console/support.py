from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode


@dataclass
class Console:
    page: Any
    api: Any
    url: str

    def start(self, target, input=None, *, id="r", wait=100):
        """Start a run as another client would."""
        body = {"target": target, "input": input, "checkpoint_id": id}
        return self.api.post(f"runs?wait={wait}", json=body).raise_for_status().json()

    def open_run(self, id="r"):
        self.page.goto(f"{self.url}#/run?{urlencode({'id': id})}")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def panel(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def step(self, name):
        return self.panel("Timeline").get_by_role("listbox").get_by_role("option", name=name)

    def node(self, name):
        return self.panel("Graph").get_by_title(name, exact=True)

    @property
    def status(self):
        return self.page.locator(".run > .heading .badge")

    def tab_to(self, locator):
        """Reach something with the Tab key alone."""
        locator.wait_for()
        for _ in range(40):
            if locator.evaluate("node => node === document.activeElement"):
                return self.page.keyboard
            self.page.keyboard.press("Tab")
        raise AssertionError(f"The Tab key never reaches {locator}.")
