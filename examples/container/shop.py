"""The app in the example image. Its database comes from FUSEE_DB."""

import time

import fusee

app = fusee.App()


@app.task
def make_report(seconds: float) -> str:
    time.sleep(seconds)
    return "done"


@app.schedule(every="1m")
def fetch_orders() -> None:
    print("fetched")
