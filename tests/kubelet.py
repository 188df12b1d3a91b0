"""A stand-in kubelet. It runs nothing, but serves the real API server's `log`, `exec` and `portforward`."""

import asyncio
import contextlib
import io
import json
import secrets
import ssl
import threading

from aiohttp import web

from bus.process.tasks import first_to_end


class Kubelet:
    """A context manager. Give a pod `nodeName: kubelet.node`. `queries` lists the options of each request."""

    def __init__(self, box):
        self.node = f"node-{secrets.token_hex(4)}"
        self.queries = []
        self.commands = []
        """The pod's name, the container and the command of each exec."""
        self.answer_exec = lambda pod, container, command: (0, "", "")
        """Gives the exit code, stdout and stderr, None to hang up, or ... to never end. It takes no stdin."""
        self._box = box
        self._logs, self._ports = {}, {}

    def set_log(self, pod, container, text, previous=False):
        """`text` is str or bytes. A container without a log is waiting to start."""
        key = (pod["metadata"]["namespace"], pod["metadata"]["name"], container, previous)
        self._logs[key] = text.encode() if isinstance(text, str) else text

    def set_port(self, pod, port, local_port):
        """A forward to the pod's port leads to that one of 127.0.0.1. Others are refused."""
        self._ports[pod["metadata"]["namespace"], pod["metadata"]["name"], port] = local_port

    def __enter__(self):
        # The API server checks no kubelet's certificate, so its own will do.
        certificate = self._box.apiserver.certificate
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
        app = web.Application()
        app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", self._log)
        app.router.add_get("/portForward/{namespace}/{pod}", self._forward)
        app.router.add_get("/exec/{namespace}/{pod}/{container}", self._exec)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._runner.setup())
        self._run(web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls).start())
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._runner.addresses[0][1]}},
        }
        node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": self.node}, "status": status}
        self._node = self._box.api.create(node)
        return self

    def _run(self, coroutine):
        """In its own thread, since Playwright keeps a loop running in that of the test."""
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def __exit__(self, *_):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._box.api.delete(self._node)

    async def _log(self, request):
        status, body = self._answer(**request.match_info, query=dict(request.query))
        return web.Response(status=status, body=body, content_type="text/plain")

    def _answer(self, namespace, pod, container, query):
        self.queries.append(query)
        if unknown := query.keys() - {"tailLines", "limitBytes", "previous"}:
            return 400, f"the stand-in kubelet does not know {', '.join(sorted(unknown))}".encode()
        previous = query.get("previous") == "true"
        log = self._logs.get((namespace, pod, container, previous))
        if log is None:
            which = f'container "{container}" in pod "{pod}"'
            waiting = f"{which} is waiting to start: ContainerCreating"
            return 400, (f"previous terminated {which} not found" if previous else waiting).encode()
        if "tailLines" in query:
            lines = io.BytesIO(log).readlines()
            log = b"".join(lines[max(0, len(lines) - int(query["tailLines"])) :])
        # The limit cuts off the end of the tail, even within a character.
        return 200, log[: int(query.get("limitBytes", len(log)))]

    async def _exec(self, request):
        asked = (request.match_info["pod"], request.match_info["container"], request.query.getall("command"))
        self.commands.append(asked)
        websocket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await websocket.prepare(request)
        if (answer := self.answer_exec(*asked)) is ...:
            await websocket.receive()
        elif answer:
            code, stdout, stderr = answer
            failure = {
                "status": "Failure",
                "details": {"causes": [{"reason": "ExitCode", "message": str(code)}]},
            }
            status = json.dumps(failure if code else {"status": "Success"})
            for message in (f"\1{stdout}", f"\2{stderr}", f"\3{status}"):
                await websocket.send_bytes(message.encode())
        await websocket.close()
        return websocket

    async def _forward(self, request):
        """Channel 0 carries data and channel 1 errors. Each starts with the port."""
        namespace, pod, port = *request.match_info.values(), int(request.query["port"])
        websocket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await websocket.prepare(request)
        for channel in (b"\0", b"\1"):
            await websocket.send_bytes(channel + port.to_bytes(2, "little"))

        async def to_the_pod():
            async for message in websocket:
                writer.write(message.data[1:] if message.data[0] == 0 else b"")
                await writer.drain()

        async def from_the_pod():
            while data := await reader.read(2**15):
                await websocket.send_bytes(b"\0" + data)

        try:
            reader, writer = await asyncio.open_connection("127.0.0.1", self._ports[namespace, pod, port])
        except (KeyError, OSError):
            await websocket.send_bytes(
                f"\1error forwarding port {port} to pod {pod}: connection refused".encode()
            )
        else:
            with contextlib.closing(writer), contextlib.suppress(OSError):
                await first_to_end(to_the_pod(), from_the_pod())
        await websocket.close()
        return websocket
