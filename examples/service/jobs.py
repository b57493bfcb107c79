"""The service's jobs. `fusee -A jobs.py run` runs them."""

import logging
from typing import Any

import tracing
from models import Changes, Customer, Session, SignUp, Synced, engine, fusee_address

import fusee
from fusee.contrib import otel

log = logging.getLogger("service")

app = fusee.App(fusee_address())
otel.instrument(app)
app.on_worker_start(tracing.start_exporting)
app.on_worker_stop(engine.dispose)


async def send_to_crm(customer: int, fields: dict[str, Any]) -> None:
    """It stands for an HTTP call."""
    log.info("sent to the CRM", extra={"customer": customer, "fields": sorted(fields)})


@app.task(retry=fusee.Exponential(8), timeout="30s")
async def register(customer: int, form: SignUp) -> None:
    await send_to_crm(customer, {"email": form.email, "pin": form.crm_pin.get_secret_value()})
    await welcome.aenqueue(customer)


@app.task(retry=fusee.Exponential(8), timeout="30s")
async def update(customer: int, changes: Changes) -> Synced:
    fields = changes.model_dump(exclude_unset=True)
    await send_to_crm(customer, fields)
    return Synced(fields=sorted(fields))


@app.task(queue="mail", unique=True)
async def welcome(customer: int) -> str:
    async with Session() as session:
        found = await session.get_one(Customer, customer)
    return f"Welcome, {found.email}"
