"""Start-up stays short because heavy packages load only when they are needed."""

import subprocess
import sys

import pytest

from bus.sandbox import NatsServer, clean_environment, free_port

CLIENTS = {"nats", "kubernetes", "aiohttp", "opentelemetry", "grpc"}


def imported(*args):
    command = [sys.executable, "-X", "importtime", *args]
    done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stderr[-2000:]
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}


@pytest.mark.parametrize("args", [("--help",), ("check", "-")])
def test_help_and_check_import_no_cluster_or_bus_client(args):
    modules = imported("-m", "bus", *args)
    assert "typer" in modules
    assert not modules & CLIENTS


def test_a_reactor_starts_without_the_kubernetes_client_pydantic_or_the_tracing_sdk():
    modules = imported("-c", "import bus.api.loader, bus.replica.service")
    assert "nats" in modules
    assert not modules & {"kubernetes", "opentelemetry", "pydantic", "typer"}


def test_a_command_imports_no_http_client_unless_nats_is_reached_by_websocket(tmp_path):
    port = free_port()
    report = "import atexit, sys; atexit.register(lambda: print('aiohttp' in sys.modules))"
    command = [sys.executable, "-c", f"{report}; from bus.cli.app import main; main()", "dead", "list"]
    with NatsServer(tmp_path, f'websocket {{ listen: "127.0.0.1:{port}", no_tls: true }}') as server:
        for url, loaded in ((server.url, "False"), (f"ws://127.0.0.1:{port}", "True")):
            env = clean_environment({"NATS_URL": url})
            done = subprocess.run(command, env=env, capture_output=True, text=True)
            assert "no bridge or reactor has run on this NATS" in done.stderr
            assert done.stdout.strip() == loaded
