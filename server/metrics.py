"""What `/metrics` reports. Each server has its own registry."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 1.0)


class Metrics:
    def __init__(self) -> None:
        registry = CollectorRegistry()
        self.registry = registry
        ProcessCollector(registry=registry)
        self.streams = Gauge("tonewire_streams", "Streams now open", registry=registry)
        self.max_streams = Gauge("tonewire_max_streams", "The most allowed", registry=registry)
        self.rooms = Gauge("tonewire_rooms", "Rooms that someone is in", registry=registry)
        self.listeners = Gauge(
            "tonewire_listeners", "Listeners in all rooms and calls", registry=registry
        )
        self.calls = Gauge("tonewire_calls", "Calls that someone is in", registry=registry)
        self.members = Gauge(
            "tonewire_call_members", "Members of calls who may talk", registry=registry
        )
        self.load = Gauge("tonewire_load", "Open streams, weighed by cost", registry=registry)
        self.overloaded = Gauge(
            "tonewire_overloaded", "1 while live streams are late", registry=registry
        )
        self.sessions = Counter(
            "tonewire_sessions", "Streams that have ended", ["outcome"], registry=registry
        )
        self.refusals = Counter(
            "tonewire_refusals",
            "Clients turned away before a stream",
            ["reason"],
            registry=registry,
        )
        self.frames = Counter("tonewire_frames", "Frames coded", ["mode"], registry=registry)
        self.dropped_frames = Counter(
            "tonewire_call_dropped_frames", "Calls' frames dropped as late", registry=registry
        )
        self.datagrams = Counter(
            "tonewire_datagrams",
            "Calls' datagrams that came: taken, or why they were dropped",
            ["outcome"],
            registry=registry,
        )
        self.late_frames = Counter(
            "tonewire_late_frames",
            "Frames done over a frame's time after they were due",
            registry=registry,
        )
        self.queue_wait = Histogram(
            "tonewire_queue_wait_seconds",
            "A frame's wait for a worker",
            buckets=_SECONDS,
            registry=registry,
        )
        self.step_time = Histogram(
            "tonewire_step_seconds",
            "The time of a frame's batch",
            buckets=_SECONDS,
            registry=registry,
        )
