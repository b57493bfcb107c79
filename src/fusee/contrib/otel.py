"""OpenTelemetry spans for each enqueue and each attempt, in the trace of whoever enqueued."""

import traceback
from collections.abc import Iterator
from typing import Any
from weakref import WeakSet

from opentelemetry import context, propagate, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, Tracer, TracerProvider

import fusee
from fusee.api.app import App
from fusee.api.machinery.declaring import as_context
from fusee.api.machinery.enqueue_hooks import Enqueueing
from fusee.contrib.failures import failure_in
from fusee.worker.context import RunningJob
from fusee.worker.failures import class_path

_FLUSH_MILLISECONDS = 5000  # A worker that is let go has 10 s to exit.
_instrumented = WeakSet[App]()


def instrument(app: App, *, tracer_provider: TracerProvider | None = None) -> None:
    """Call it in the app's module. Without a provider it uses the global one, whenever set."""
    if app in _instrumented:
        return
    _instrumented.add(app)
    spans = _Spans(trace.get_tracer("fusee", fusee.__version__, tracer_provider))
    app.on_enqueue(spans.around_enqueue)
    app.registry.around.insert(0, as_context(spans.around_job))  # Other hooks run inside its span.

    @app.on_worker_stop
    def flush() -> None:
        provider = tracer_provider or trace.get_tracer_provider()
        if hasattr(provider, "force_flush"):  # Only the SDK's has spans to flush.
            provider.force_flush(_FLUSH_MILLISECONDS)


class _Spans:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    def around_enqueue(self, new: Enqueueing) -> Iterator[None]:
        """Its span is never the current one, so that those of a workflow's stages are siblings."""
        has_span = trace.get_current_span().get_span_context().is_valid
        parent = context.get_current() if has_span else _carried_by(new.meta)
        attributes = _attributes("send", new.task, new.queue)
        if new.count > 1:
            attributes["messaging.batch.message_count"] = new.count
        span = self._tracer.start_span(f"send {new.task}", parent, SpanKind.PRODUCER, attributes)
        for field in propagate.get_global_textmap().fields:
            new.meta.pop(field, None)
        propagate.inject(new.meta, trace.set_span_in_context(span, parent))
        try:
            yield
            if len(new.ids) == 1:
                span.set_attribute("messaging.message.id", str(new.ids[0]))
        except Exception as error:  # A driver's message may quote the statement's values.
            span.set_attribute("error.type", _class_name(error))
            span.set_status(StatusCode.ERROR)
            raise
        finally:
            span.end()

    def around_job(self, job: RunningJob) -> Iterator[None]:
        parent = _carried_by(job.meta, context.Context())
        attributes = _attributes("process", job.task, job.queue)
        attributes |= {"messaging.message.id": str(job.id), "fusee.attempt": job.attempt}
        links = []
        if job._batch and len(items := job.batch) > 1:
            attributes["messaging.batch.message_count"] = len(items)
            links = [_link_to(item.meta) for item in items if item.meta]
        name = f"process {job.task}"
        span = self._tracer.start_span(name, parent, SpanKind.CONSUMER, attributes, links)
        token = context.attach(trace.set_span_in_context(span, parent))
        try:
            yield
        except BaseException as error:
            if failure := failure_in(job, error):
                _record(span, job, failure)
            raise
        finally:
            context.detach(token)
            span.end()


def _carried_by(meta: dict[str, Any], base: context.Context | None = None) -> context.Context:
    texts = {name: value for name, value in meta.items() if isinstance(value, str)}
    return propagate.extract(texts, context.get_current() if base is None else base)


def _link_to(meta: dict[str, Any]) -> Link:
    return Link(trace.get_current_span(_carried_by(meta, context.Context())).get_span_context())


def _attributes(operation: str, task: str, queue: str | None) -> dict[str, Any]:
    """By the semantic conventions for messaging."""
    attributes = {
        "messaging.system": "fusee",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "fusee.task": task,
    }
    return attributes | ({"messaging.destination.name": queue} if queue else {})


def _record(span: Span, job: RunningJob, error: BaseException) -> None:
    """`record_exception` would send the job's secret arguments, if its error repeats them."""
    name, message = _class_name(error), job._hide(str(error))
    stack = job._hide("".join(traceback.format_exception(error)))
    facts = {"exception.type": name, "exception.message": message, "exception.stacktrace": stack}
    span.add_event("exception", facts)
    span.set_attribute("error.type", name)
    span.set_status(StatusCode.ERROR, message)


def _class_name(error: BaseException) -> str:
    return class_path(error).removeprefix("builtins.")
