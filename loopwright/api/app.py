"""The application: routes, guards and error handling put together."""

from typing import Any

from fastapi import FastAPI

import loopwright
from loopwright.api import health, jobs, libraries, metrics, problems, targets
from loopwright.api.bodies import BodyLimit
from loopwright.api.context import Context
from loopwright.api.guards import PUBLIC, AccessGuard
from loopwright.api.pages import assets, history, models, signing, submit
from loopwright.api.pages import jobs as job_pages
from loopwright.api.pages import targets as target_pages
from loopwright.api.pages.envelope import PageMiddleware

_BEARER = {
    "type": "http",
    "scheme": "bearer",
    "description": "From `loopwright token create NAME`. SQLite on loopback needs none until one is made.",
}


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds the bearer scheme. Middleware checks the tokens, so FastAPI does not know of them."""
        description = super().openapi()
        description["components"]["securitySchemes"] = {"bearer": _BEARER}
        description["components"]["schemas"]["Problem"] = problems.Problem.model_json_schema()
        for path, operations in description["paths"].items():
            for operation in operations.values():
                operation["security"] = [] if path in PUBLIC else [{"bearer": []}]
        return description


def create_app(context: Context, rate_limit: float) -> FastAPI:
    app = _Application(
        title="Loopwright",
        version=loopwright.__version__,
        summary=loopwright.__doc__,
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        # The stock documentation pages would run third-party scripts with this server's origin.
        docs_url=None,
        redoc_url=None,
    )
    app.state.context, app.state.registry = context, metrics.registry_for(context.database)
    for router in (jobs.router, targets.router, libraries.router, health.router):
        app.include_router(router)
    for pages in (submit, job_pages, target_pages, history, models, signing, assets):
        app.include_router(pages.router, include_in_schema=False)
    problems.answer_with_problems(app)
    # The middleware that is added last sees a request first.
    app.add_middleware(BodyLimit)
    app.add_middleware(AccessGuard, access=context.access, rate_limit=rate_limit)
    app.add_middleware(PageMiddleware)
    app.add_middleware(metrics.CountRequests, registry=app.state.registry)
    return app
