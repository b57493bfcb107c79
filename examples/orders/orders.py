"""An order with a payment, an approval and a refund, as one durable function.

fusee -A orders.py run
fusee -A orders.py enqueue fulfil '{"order": 7, "cents": 250000}'
fusee -A orders.py show 1
fusee -A orders.py signal approved:7 '{"by": "ada"}'      # or: signal rejected:7

Stop or kill the node at any point, and start it again: the order goes on where it was.
"""

from dataclasses import dataclass

import fusee

app = fusee.App("orders.db")
NEEDS_APPROVAL = 100_000  # cents


@dataclass
class Payment:
    id: str
    cents: int


def charge_card(cents: int, idempotency_key: str) -> Payment:
    print(f"charging {cents} cents")
    return Payment(f"payment-{idempotency_key}", cents)


def refund_card(payment: Payment) -> None:
    print(f"refunding {payment.id}")


@app.task(name="print_label")
def print_label(order: int, box: int) -> str:
    return f"label-{order}-{box}"


@app.task(name="fulfil")
def fulfil(order: int, cents: int, boxes: int = 2) -> list[str]:
    job = fusee.current()
    # A step that is cut off runs again, and the key lets the bank see that it is the same charge.
    payment = job.step("charge", charge_card, cents, idempotency_key=str(job.id))
    if payment.cents >= NEEDS_APPROVAL:
        answer, _ = job.wait_for([f"approved:{order}", f"rejected:{order}"], timeout="7d")
        if answer.startswith("rejected"):
            raise fusee.Abort("the order was rejected")
    job.sleep("time to change one's mind", "10s")
    return job.run("labels", [print_label.step(order, box) for box in range(boxes)])


@fulfil.on_failure(name="refund", retry=20)
def refund(failed: fusee.Job) -> None:
    """After a rejection, a week without an answer, or a label that could not be printed."""
    for step in failed.steps:
        if step.name == "charge":
            fusee.current().step("refund", refund_card, Payment(**step.result))
