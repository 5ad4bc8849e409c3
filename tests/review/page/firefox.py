"""Stock Firefox, which Playwright cannot drive, through Mozilla's Marionette protocol."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from marionette_driver import By
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

PROGRAMS = ("firefox-esr", "firefox")
PATIENCE = 60

SWITCHED_OFF = """
    app.normandy.enabled app.shield.optoutstudies.enabled app.update.auto
    browser.newtabpage.enabled browser.newtab.preload browser.region.update.enabled
    browser.aboutwelcome.enabled browser.preonboarding.enabled browser.ml.enable
    browser.safebrowsing.blockedURIs.enabled browser.safebrowsing.downloads.enabled
    browser.safebrowsing.malware.enabled browser.safebrowsing.phishing.enabled
    browser.search.update browser.shell.checkDefaultBrowser browser.topsites.contile.enabled
    datareporting.healthreport.uploadEnabled datareporting.policy.dataSubmissionEnabled
    datareporting.usage.uploadEnabled dom.push.connection.enabled extensions.blocklist.enabled
    extensions.getAddons.cache.enabled extensions.systemAddon.update.enabled
    extensions.update.enabled media.gmp-manager.updateEnabled network.captive-portal-service.enabled
    network.connectivity-service.enabled network.prefetch-next toolkit.telemetry.enabled
    toolkit.telemetry.unified
""".split()  # noqa: SIM905

PREFERENCES = {
    **dict.fromkeys(SWITCHED_OFF, False),
    "app.update.disabledForTesting": True,
    "browser.region.network.url": "",
    "browser.startup.homepage_override.mstone": "ignore",
    "browser.startup.page": 0,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "browser.download.alwaysOpenPanel": False,  # it would take the keyboard
    "browser.download.folderList": 2,  # use browser.download.dir
    "termsofuse.bypassNotification": True,
    # Marionette's own settings would give all file:// pages one storage, which no user has.
    "remote.prefs.recommended": False,
    "marionette.port": 0,  # any free one, which Firefox then writes into the profile
}


def wait_for(find: Callable[[], Any], what: str) -> Any:
    deadline = time.monotonic() + PATIENCE
    while not (found := find()):
        if time.monotonic() > deadline:
            pytest.fail(f"Waited {PATIENCE} s for {what}.")
        time.sleep(0.02)
    return found


class Firefox:
    """A headless browser that keeps its profile, its log and its downloads in ``folder``."""

    def __init__(self, folder: Path):
        self.folder, self.profile = folder, folder / "profile"
        self.downloads = folder / "downloads"
        self.profile.mkdir()
        self.downloads.mkdir()
        preferences = {**PREFERENCES, "browser.download.dir": str(self.downloads)}
        lines = [
            f'user_pref("{key}", {json.dumps(value)});\n' for key, value in preferences.items()
        ]
        (self.profile / "user.js").write_text("".join(lines))

    def __enter__(self) -> "Firefox":
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self._quit()

    def open(self, path: Path) -> None:
        self.session.navigate(path.as_uri())

    def reload(self) -> None:
        self.session.refresh()

    def restart(self) -> None:
        """Quit as a person would, and open the same page with the same profile."""
        url = self.session.get_url()
        self._quit()
        self._start()
        self.session.navigate(url)

    def press(self, *keys: str) -> None:
        """Characters, or names in Marionette's `Keys`, such as ``ENTER`` and ``ARROW_DOWN``."""
        actions = self.session.actions.sequence("key", "keyboard")
        for key in keys:
            code = key if len(key) == 1 else getattr(Keys, key.upper())
            actions.key_down(code).key_up(code)
        actions.perform()

    def click(self, selector: str) -> None:
        self.session.find_element(By.CSS_SELECTOR, selector).click()

    def text(self, selector: str) -> str:
        return self.session.find_element(By.CSS_SELECTOR, selector).text

    def evaluate(self, expression: str) -> Any:
        return self.session.execute_script(f"return ({expression});", sandbox=None)

    def download(self, selector: str = "#download") -> Path:
        """Click, and wait for a new JSON file."""
        before = set(self.downloads.glob("*.json"))
        self.click(selector)

        def finished() -> Path | None:
            # Firefox holds the name with an empty file, and then moves the whole one onto it.
            new = set(self.downloads.glob("*.json")) - before
            try:
                return next((path for path in new if path.stat().st_size), None)
            except FileNotFoundError:
                return None

        return wait_for(finished, "a download")

    def _start(self) -> None:
        program = next(filter(None, map(shutil.which, PROGRAMS)), None)
        if program is None:
            pytest.fail(f"The review page's tests need {' or '.join(PROGRAMS)} on PATH.")
        port, log = self.profile / "MarionetteActivePort", self.folder / "firefox.log"
        port.unlink(missing_ok=True)
        environment = {
            **os.environ,
            "HOME": str(self.folder),
            "MOZ_CRASHREPORTER_DISABLE": "1",
            # Also makes a release build obey services.settings.server.
            "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1",
        }
        command = [program, "--headless", "--marionette", "--no-remote", "--profile", self.profile]
        with log.open("ab") as file:
            self.process = subprocess.Popen(command, env=environment, stdout=file, stderr=file)

        def listening() -> str:
            if self.process.poll() is not None:
                pytest.fail(f"Firefox did not start:\n{log.read_text(errors='replace')}")
            return port.read_text() if port.exists() else ""

        try:
            number = int(wait_for(listening, "Firefox to start"))
            self.session = Marionette(port=number, socket_timeout=PATIENCE)
            self.session.start_session()
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise

    def _quit(self) -> None:
        try:
            if self.process.poll() is None:
                # The public `quit` serves only a browser that Marionette itself launched.
                self.session._request_in_app_shutdown()
                self.session.delete_session(send_request=False)
                self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            self.process.wait()
