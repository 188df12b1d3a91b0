"""Connects spans and metrics to the OpenTelemetry SDK, which reads the standard OTEL_* variables."""

import contextlib
import functools
import importlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from opentelemetry import context, trace
from opentelemetry import metrics as otel_metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from bus.model.errors import UserError
from bus.telemetry import metrics, tracing

_FLUSH_LIMIT = 2.0
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 1, 5, 15, 60, 300, 1800)
_propagator = TraceContextTextMapPropagator()


def start(
    service: str, instance: str, *, export_traces: bool, export_metrics: bool, prometheus: bool
) -> Callable[[], None]:
    """Returns the function that flushes at exit."""
    identity = {"service.name": service, "service.instance.id": instance}
    resource = Resource.create(identity).merge(OTELResourceDetector().detect())
    providers: list[TracerProvider | MeterProvider] = []
    if export_traces:
        traces = TracerProvider(resource=resource, shutdown_on_exit=False)
        traces.add_span_processor(
            BatchSpanProcessor(_exporter("TRACES", "trace_exporter", "OTLPSpanExporter"))
        )
        trace.set_tracer_provider(traces)
        tracing.tracer = functools.partial(_span, traces.get_tracer("kubereactor"))
        providers.append(traces)
    readers: list[MetricReader] = []
    if export_metrics:
        readers.append(
            PeriodicExportingMetricReader(_exporter("METRICS", "metric_exporter", "OTLPMetricExporter"))
        )
    if prometheus:
        from opentelemetry.exporter.prometheus import PrometheusMetricReader

        readers.append(PrometheusMetricReader())
    if readers:
        with _sdk_enabled():
            meters = MeterProvider(readers, resource, shutdown_on_exit=False)
        for metric in metrics.ALL:
            _connect(metric, meters.get_meter("kubereactor"))
        # A reactor's own instruments, even those that it made at import, use the global provider.
        otel_metrics.set_meter_provider(meters)
        providers.append(meters)
    return functools.partial(_flush, providers)


@contextlib.contextmanager
def _sdk_enabled() -> Iterator[None]:
    """OTEL_SDK_DISABLED turns off our exporters, but alerts and autoscalers still need /metrics.

    A provider reads the variable when it is built, and has no argument that overrides it.
    """
    value = os.environ.pop("OTEL_SDK_DISABLED", None)
    try:
        yield
    finally:
        if value is not None:
            os.environ["OTEL_SDK_DISABLED"] = value


def _flush(providers: Iterable[TracerProvider | MeterProvider]) -> None:
    # In daemon threads, so that a dead collector cannot hold up the exit.
    threads = [threading.Thread(target=provider.shutdown, daemon=True) for provider in providers]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(_FLUSH_LIMIT / len(threads))


def _exporter(signal: str, module: str, name: str) -> Any:
    variable = f"OTEL_EXPORTER_OTLP_{signal}_PROTOCOL"
    variable = variable if os.environ.get(variable) else "OTEL_EXPORTER_OTLP_PROTOCOL"
    protocol = os.environ.get(variable) or "http/protobuf"
    if protocol not in ("grpc", "http/protobuf"):
        raise UserError(f"{variable}={protocol!r}: expected grpc or http/protobuf")
    package = f"opentelemetry.exporter.otlp.proto.{protocol.partition('/')[0]}.{module}"
    return getattr(importlib.import_module(package), name)()


def _connect(metric: metrics.Metric, meter: otel_metrics.Meter) -> None:
    name = f"kubereactor.{metric.name}"
    if metric.kind == "counter":
        metric.instrument = meter.create_counter(name, metric.unit, metric.description).add
    elif metric.kind == "histogram":
        metric.instrument = meter.create_histogram(
            name, metric.unit, metric.description, explicit_bucket_boundaries_advisory=_BUCKETS
        ).record
    else:
        meter.create_observable_gauge(
            name,
            [lambda _: [otel_metrics.Observation(value, labels) for value, labels in metric.readings]],
            metric.unit,
            metric.description,
        )


class _Span(tracing.Span):
    def __init__(self, span: trace.Span) -> None:
        self._span = span
        self.expected: Exception | None = None
        ids = span.get_span_context()
        self.trace_id = f"{ids.trace_id:032x}"
        self.traceparent = f"00-{self.trace_id}-{ids.span_id:016x}-{ids.trace_flags:02x}"

    def set(self, attributes: tracing.Attributes) -> None:
        self._span.set_attributes(attributes)

    def fail(self, error_type: str, description: str = "") -> None:
        self._span.set_attribute("error.type", error_type)
        self._span.set_status(trace.StatusCode.ERROR, description)

    def expect(self, error: Exception) -> None:
        self.expected = error


def _context_of(traceparent: str) -> context.Context:
    return _propagator.extract({"traceparent": traceparent})


@contextlib.contextmanager
def _span(
    tracer: trace.Tracer,
    name: str,
    kind: tracing.Kind,
    attributes: tracing.Attributes,
    parent: str | None,
    link: str | None,
) -> Iterator[tracing.Span]:
    if kind == "client" and not trace.get_current_span().get_span_context().is_valid:
        yield tracing.Span()
        return
    links = [trace.Link(trace.get_current_span(_context_of(link)).get_span_context())] if link else None
    span = tracer.start_span(
        name, _context_of(parent) if parent else None, trace.SpanKind[kind.upper()], attributes, links
    )
    # Exceptions are not recorded, since their text has not been masked.
    token = context.attach(trace.set_span_in_context(span))
    wrapper = _Span(span)
    try:
        yield wrapper
    except Exception as error:
        if error is not wrapper.expected:
            wrapper.fail(type(error).__name__)
        raise
    finally:
        # Its traceback holds the frame that holds the span.
        wrapper.expected = None
        context.detach(token)
        span.end()
