"""A small shop, which shows most of what Fusee does. Its backup pipeline is in fusee.toml."""

import time
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import fusee

app = fusee.App("shop.db")
crm = app.resource("crm", limit=2, rate="12/10s")

ORDERS = Path(__file__).with_name("orders.csv")
CUSTOMERS = ["ada", "ben", "cleo", "dev", "eve"]


@dataclass
class Order:
    number: int
    customer: str
    total: Decimal


# A schedule that feeds the queue.


@app.schedule(every="3s", description="Fetch new orders from the marketplace")
def import_orders() -> None:
    """Every third import takes longer than the interval. The next one is then skipped."""
    known = len(ORDERS.read_text().splitlines()) - 1
    pages = 10 if known % 6 == 2 else 2
    for page in range(1, pages + 1):
        fusee.current().heartbeat(f"reading page {page}")
        fusee.current().progress(page, pages)
        time.sleep(0.4)
    for number in (known + 1, known + 2):
        customer = f"{CUSTOMERS[number % len(CUSTOMERS)]}@example.com"
        total = Decimal(1200) if number % 20 == 1 else Decimal("9.90") * (number % 4 + 1)
        with ORDERS.open("a") as file:
            print(number, customer, total, sep=",", file=file)
        fulfil.enqueue(Order(number, customer, total), card=f"4111-0000-{number:04}")
        book_sales.enqueue(total)
        print(f"Imported order {number}")


# A durable function: its steps are not done twice, and it holds no worker while it waits.


def charge_card(order: Order, card: str) -> str:
    print(f"Charged {order.customer} {order.total} EUR on {card}")  # People see *** for the card.
    return f"payment-{order.number}"


@app.task(secret=["card"])
def fulfil(order: Order, card: str) -> str:
    """A large order waits for a person: `fusee signal approved:1`."""
    job = fusee.current()
    payment = job.step("charge", charge_card, order, card)
    if order.total >= 1000:
        job.wait_for(f"approved:{order.number}", timeout="7d")
    job.step("receipt", lambda: send_receipt.enqueue(order).id)
    job.run("tell the CRM", [push_contact.step(order.customer), push_deal.step(order.number)])
    return payment


# Retries, and failures that `fusee failures` groups by their cause.


@app.task(queue="mail", retry=fusee.Fibonacci(5, delay="2s"), timeout="30s", unique=True)
def send_receipt(order: Order) -> str:
    """The mail server refuses every third receipt twice, and one address for good."""
    if order.customer.startswith("eve@"):
        raise fusee.Abort(f"there is no mailbox {order.customer} for order {order.number}")
    if order.number % 3 == 0 and fusee.current().attempt <= 2:
        raise ConnectionError("the mail server is busy")
    print(f"Sent {order.customer} a receipt for {order.total} EUR")
    return f"receipt-{order.number}"


# Each sale is a job, and one call books several.


@app.batch(size=4, wait="10s")
def book_sales(totals: list[Decimal]) -> None:
    print(f"Booked {len(totals)} sales, for {sum(totals)} EUR")


# Two tasks share the CRM's limit and rate. They mostly wait, so threads will do.


@app.task(uses=[crm], threaded=True)
def push_contact(customer: str) -> None:
    time.sleep(0.5)


@app.task(uses=[crm], threaded=True)
def push_deal(order: int) -> None:
    time.sleep(0.8)
