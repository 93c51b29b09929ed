"""The application: routes, guards and error handling put together."""

from fastapi import FastAPI

import loopwright
from loopwright.api import health, jobs, problems, targets
from loopwright.api.context import Context
from loopwright.api.guards import BodyLimit, LocalOnly
from loopwright.api.responses import Problem


def create_app(context: Context) -> FastAPI:
    error = {
        "description": "A problem",
        "content": {problems.MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
    }
    app = FastAPI(
        title="Loopwright",
        version=loopwright.__version__,
        summary=loopwright.__doc__,
        responses={"4XX": error, "5XX": error},
        # The stock documentation pages would run third-party scripts with this server's origin.
        docs_url=None,
        redoc_url=None,
    )
    app.state.context = context
    for router in (jobs.router, targets.router, health.router):
        app.include_router(router)
    problems.answer_with_problems(app)
    app.add_middleware(BodyLimit)
    app.add_middleware(LocalOnly)
    return app
