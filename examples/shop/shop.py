"""A small shop: an order import, a mail queue, and a shell command."""

import time
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import fusee

app = fusee.App("shop.db")

ORDERS = Path(__file__).with_name("orders.csv")
CUSTOMERS = ["ada", "ben", "cleo", "dev", "eve"]


@dataclass
class Order:
    number: int
    customer: str
    total: Decimal


@app.task(queue="mail", retry=fusee.Fibonacci(5, delay="2s"), timeout="30s", unique=True)
def send_receipt(order: Order) -> str:
    """The mail server refuses every third receipt twice, and one address for good."""
    if order.customer.startswith("eve@"):
        raise fusee.Abort(f"there is no mailbox {order.customer}")
    if order.number % 3 == 0 and fusee.current().attempt <= 2:
        raise ConnectionError("the mail server is busy")
    print(f"Sent {order.customer} a receipt for {order.total} EUR")
    return f"receipt-{order.number}"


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
        order = Order(number, customer, Decimal("9.90") * (number % 4 + 1))
        with ORDERS.open("a") as file:
            print(order.number, order.customer, order.total, sep=",", file=file)
        send_receipt.enqueue(order)
        print(f"Imported order {number}")


app.command(
    "backup",
    "sort orders.csv > backup.csv && echo Saved the orders",
    every="5s",
    description="Keep a sorted copy of the orders",
)
