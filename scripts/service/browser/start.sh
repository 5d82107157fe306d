# ChromeDriver, which starts a headless Chromium for each test that asks.
# shellcheck shell=bash disable=SC2154
need chromedriver chromium chromium-driver fonts-dejavu-core
launch chromedriver "--port=$(port driver)"
await listens "$(port driver)"
announce BROWSER "http://127.0.0.1:$(port driver)"
