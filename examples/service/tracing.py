"""Writes spans to a file. A real service would use an OTLP exporter."""

import os
from collections.abc import Sequence

from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

FILE = os.environ.get("SPANS_FILE", "spans.jsonl")


class ToFile(SpanExporter):
    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        with open(FILE, "a", encoding="utf-8") as file:
            file.writelines(f"{span.to_json(indent=None)}\n" for span in spans)
        return SpanExportResult.SUCCESS


provider = TracerProvider()
trace.set_tracer_provider(provider)


def start_exporting() -> None:
    """Call it in each process that makes spans. It starts a thread, so not at import."""
    provider.add_span_processor(BatchSpanProcessor(ToFile()))
