"""The app behind the dump. Fusee 0.1 ran it with SHOP_IN_TROUBLE set; tests run it without.

While the shop is in trouble, some of its tasks fail and others never return.
"""

import os
import time

import fusee

IN_TROUBLE = bool(os.environ.get("SHOP_IN_TROUBLE"))
app = fusee.App()
AFTER_AN_HOUR = fusee.Fixed("1h", retries=3)


def fail_in_trouble():
    if IN_TROUBLE:
        raise ConnectionError("the bank is down")


def hang_in_trouble():
    if IN_TROUBLE:
        time.sleep(3600)


@app.task(name="page", retry=AFTER_AN_HOUR)
def page(alert):
    fail_in_trouble()
    return alert["subject"]


@app.task(name="add")
def add(a: int, b: int):
    return a + b


@app.task(name="measure")
def measure(text: str):
    print("measuring é")
    fusee.current().progress(1, 2)
    return len(text)


@app.task(name="total")
def total():
    return sum(app.inputs())


@app.task(name="charge", retry=0)
def charge(amount: int):
    fail_in_trouble()
    return amount


@app.task(name="misbehave", retry=0)
def misbehave(how: str):
    if how == "abort":
        raise fusee.Abort("the card is blocked")
    if how == "crash":
        os._exit(3)
    return object()


@app.task(name="export")
def export(name: str):
    hang_in_trouble()
    return name


@app.task(name="sync", unique=True)
def sync(name: str):
    hang_in_trouble()
    return name


@app.task(name="reindex", unique=True, unique_until="started", retry=AFTER_AN_HOUR)
def reindex(name: str):
    if name == "failing":
        fail_in_trouble()
    hang_in_trouble()
    return name


@app.task(name="render", limit=1, retry=0, key=lambda customer, number: customer)
def render(customer: str, number: int):
    if customer == "failing":
        fail_in_trouble()
    hang_in_trouble()
    return number


@app.task(name="call", rate="2/h", key=lambda host, number: host)
def call(host: str, number: int):
    return number


if not IN_TROUBLE:

    @app.task(name="newer")
    def newer():
        return "newer"


@app.schedule(every="1000h")
def edited(): ...


@app.schedule(every="1000h")
def stopped():
    hang_in_trouble()


@app.schedule(every="1000h", on_error="halt", notify=[page])
def halted():
    fail_in_trouble()


@app.schedule(every="1000h", enabled=False)
def declared_off(): ...


@app.schedule(every="1000h", enabled=False)
def switched_on(): ...


@app.schedule(fusee.daily().skip(lambda: True), enabled=False)
def skipping(): ...


@app.schedule(every="1000h", group="night", overlap="wait")
def backup():
    hang_in_trouble()
    return "backup"


@app.schedule(every="1000h", group="night", overlap="wait")
def vacuum():
    return "vacuum"


@app.loop(idle="1h")
def inbox(): ...
