"""Tracing, with OpenTelemetry's own SDK and an exporter that writes to a file."""

import json

import pytest

pytest.importorskip("opentelemetry.sdk")

APP = """
    from opentelemetry import baggage, trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
    from fusee.contrib.otel import instrument

    class ToNotes(SpanExporter):
        def export(self, spans):
            for span in spans:
                note("span", span.to_json())

    provider = TracerProvider(shutdown_on_exit=False)
    # Only a flush sends anything within the test's time.
    provider.add_span_processor(BatchSpanProcessor(ToNotes(), schedule_delay_millis=3_600_000))
    tracer = provider.get_tracer("shop")
    instrument(app, tracer_provider=provider)
    instrument(app, tracer_provider=provider)

    @app.task(name="order", queue="orders")
    async def order():
        await fusee.current().arun("labels", [label.step(), label.step()])
        await mail.aenqueue("tk-9020")

    @app.task(name="label")
    def label():
        with tracer.start_as_current_span("print"):
            return baggage.get_baggage("tenant")

    @app.task(name="mail", retry=0)
    def mail(token):
        raise PermissionError(f"{token} has expired")

    @mail.on_failure(name="apologise")
    def apologise(job): ...

    @app.task(name="hang", retry=0, timeout=0.05)
    def hang():
        hold("never")
"""


def test_one_trace_runs_from_the_request_to_the_children_and_is_flushed(local):
    from opentelemetry import baggage, context

    shop = local.load(APP)
    token = context.attach(baggage.set_baggage("tenant", "north"))
    with shop.tracer.start_as_current_span("request"):
        job = shop.order.enqueue()
        shop.hang.enqueue()
    context.detach(token)
    shop.provider.shutdown()
    local.drain(workers=1)

    spans = [json.loads(note.words[1]) for note in local.notes("span")]
    by_id = {span["context"]["span_id"]: span for span in spans}

    def path(span):
        above = f"{path(by_id[span['parent_id']])} > " if span["parent_id"] else ""
        return above + span["name"]

    order = "request > send order > process order"
    label = f"{order} > send label > process label"
    assert sorted(map(path, spans)) == sorted(
        [
            *("request", "request > send order", order, order),  # It goes on after its children.
            *(f"{order} > send label", label, label, f"{label} > print", f"{label} > print"),
            *(f"{order} > send mail", f"{order} > send mail > process mail"),
            f"{order} > send mail > process apologise",
            *("request > send hang", "request > send hang > process hang"),
        ]
    )
    assert len({span["context"]["trace_id"] for span in spans}) == 1
    assert [label.result() for label in shop.app.jobs(task="label")] == ["north"] * 2

    by_name = {span["name"]: span for span in spans}
    for operation, kind in ("send", "PRODUCER"), ("process", "CONSUMER"):
        span = by_name[f"{operation} order"]
        facts = {"system": "fusee", "operation.type": operation, "destination.name": "orders"}
        facts["message.id"] = str(job.id)
        assert span["kind"] == f"SpanKind.{kind}"
        assert {name: span["attributes"][f"messaging.{name}"] for name in facts} == facts
    assert by_name["send label"]["attributes"]["messaging.batch.message_count"] == 2
    failed = [span for span in spans if span["status"]["status_code"] == "ERROR"]
    assert {span["name"]: span["attributes"]["error.type"] for span in failed} == {
        "process mail": "PermissionError",
        "process hang": "TimeoutError",
    }
    assert "*** has expired" in json.dumps(spans) and "tk-9020" not in json.dumps(spans)


def test_a_batch_s_span_leads_to_each_of_its_enqueues(local):
    shop = local.load(APP)
    index = shop.app.batch(name="index", size=3, wait="1h")(lambda items: None)
    for item in range(3):
        index.enqueue(item)
    shop.app.drain()
    shop.provider.shutdown()
    *sends, batch = [json.loads(note.words[1]) for note in local.notes("span")]
    reached = [link["context"]["span_id"] for link in batch["links"]]
    assert batch["parent_id"] is None
    assert sorted(reached) == sorted(span["context"]["span_id"] for span in sends)
    assert batch["attributes"]["messaging.batch.message_count"] == len(sends) == 3
