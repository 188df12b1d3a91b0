"""Routes each request through the guard to its page, and turns whatever goes wrong into a page too."""

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from importlib import resources

from aiohttp import web

from bus.console.addresses import ROOT, Query, url
from bus.console.bus_view import BusView
from bus.console.guard import HEADERS, AccessGuard
from bus.console.pages import actions, activity, dead_letters, objects, overview, plan, reactors
from bus.console.trouble import Trouble, trouble_of
from bus.console.views import Download, View
from bus.remote import context

Page = Callable[[BusView, Query], Awaitable[View]]
Form = Callable[[BusView, Query], Awaitable[str | Download]]
_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

PAGES: dict[str, Page] = {
    "/": overview.show,
    "/reactors": reactors.show_all,
    "/reactors/{reactor}": reactors.show,
    "/failures": overview.show_failures,
    "/plan": plan.show,
    "/dead": dead_letters.show_all,
    "/dead/{id}": dead_letters.show,
    "/objects": objects.search,
    "/object": objects.show,
    "/activity": activity.show,
    "/actions/{id}": actions.show,
}
FORMS: dict[str, Form] = {
    "/reactors/{reactor}/pause": functools.partial(reactors.set_paused, paused=True),
    "/reactors/{reactor}/resume": functools.partial(reactors.set_paused, paused=False),
    "/reactors/{reactor}/rearm": reactors.rearm,
    "/reactors/{reactor}/trigger": reactors.trigger,
    "/reactors/{reactor}/tick": reactors.tick,
    "/plan/approve": functools.partial(plan.answer, approved=True),
    "/plan/deny": functools.partial(plan.answer, approved=False),
    "/dead/replay": dead_letters.replay,
    "/dead/purge": dead_letters.purge,
    "/dead/capture": dead_letters.download,
    "/object/capture": objects.download,
    "/object/trigger": objects.trigger,
    "/actions/{id}": actions.confirm,
}
_STATIC = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}
_LARGEST_FORM = 16 * 1024
_AWAITED_WHILE_READING = 1.0


class ConsoleServer:
    def __init__(self, bus: BusView, guard: AccessGuard) -> None:
        self._bus, self._guard = bus, guard

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guarded], client_max_size=_LARGEST_FORM)
        app.add_routes(web.get(f"/static/{name}", _static(name)) for name in _STATIC)
        app.add_routes(web.post(ROOT + path, self._form(form)) for path, form in FORMS.items())
        app.add_routes(web.get(ROOT + path, self._page(page)) for path, page in PAGES.items())
        return app

    @web.middleware
    async def _guarded(self, request: web.Request, handler: _Handler) -> web.StreamResponse:
        try:
            response = await self._admitted(request, handler)
        except Trouble as refusal:
            # A stranger gets no frame, which holds figures and the token of the forms.
            response = _html(View("refused.html", http_status=refusal.status, trouble=refusal))
        response.headers.update(HEADERS)
        return response

    async def _admitted(self, request: web.Request, handler: _Handler) -> web.StreamResponse:
        guard = self._guard
        guard.require_own_host(request)
        # They are the same for everyone, and the page that refuses needs them.
        if request.method == "GET" and request.path.removeprefix("/static/") in _STATIC:
            return await handler(request)
        if request.method == "GET" and "token" in request.query:
            wanted = request.rel_url.without_query_params("token").raw_path_qs
            onward = _redirect(f"{ROOT}/{wanted.removeprefix(ROOT).lstrip('/')}")
            guard.sign_in(request, onward)
            return onward
        guard.require_session(request)
        try:
            return await handler(request)
        except web.HTTPException as error:
            trouble = Trouble(HTTPStatus(error.status), error.reason, "The console has no such page or form.")
        except Exception as error:
            trouble = trouble_of(error)
        return self._framed(request, View("trouble.html", http_status=trouble.status, trouble=trouble))

    def _page(self, page: Page) -> _Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            try:
                async with asyncio.timeout(_AWAITED_WHILE_READING if self._bus.is_reading else None):
                    view = await page(self._bus, Query({**request.query, **request.match_info}))
            except TimeoutError:
                view = View("reading.html", outline=self._bus.outline)
            return self._framed(request, view)

        return handle

    def _form(self, form: Form) -> _Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            await self._guard.require_own_form(request)
            query = Query(
                {**await request.post(), **request.query, **request.match_info},
                request.headers.get("Referer", ""),
            )
            if isinstance(result := await form(self._bus, query), str):
                return _redirect(result)
            headers = {"Content-Disposition": f'attachment; filename="{result.name}"'}
            return web.Response(body=result.data, content_type="application/yaml", headers=headers)

        return handle

    def _framed(self, request: web.Request, view: View) -> web.Response:
        given = {name: value for name, value in request.query.items() if value and name != "done"}
        done = self._bus.actions.get_if_news(request.query.get("done", ""))
        sample, now = self._bus.sampler.if_current(), time.time()
        return _html(
            view,
            path=request.path,
            given=given,
            here=lambda **changes: url(
                request.rel_url.raw_path.removeprefix(ROOT), **(given | {"page": None} | changes)
            ),
            is_get=request.method == "GET",
            notice=done,
            sample=None if "trouble" in view.values else sample,
            now=now,
            place=context.entered,
            prefix=self._bus.store.settings.prefix,
            read_only=self._guard.read_only,
            form_token=self._guard.form_token,
        )


def _html(view: View, **frame: object) -> web.Response:
    return web.Response(text=view.html(**frame), status=view.http_status, content_type="text/html")


def _redirect(location: str) -> web.Response:
    return web.Response(status=HTTPStatus.SEE_OTHER, headers={"Location": location})


def _static(name: str) -> _Handler:
    text = (resources.files("bus.console") / "static" / name).read_text(encoding="utf-8")

    async def handle(_: web.Request) -> web.StreamResponse:
        return web.Response(text=text, content_type=_STATIC[name])

    return handle
