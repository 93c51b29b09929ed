"""Routes for probes."""

from fastapi import APIRouter, HTTPException

from loopwright.api.context import Services

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def alive() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz")
def ready(services: Services) -> dict[str, str]:
    """The database answers, and jobs are being taken."""
    services.history.targets()
    if services.stopping.is_set() or not services.worker_is_alive():
        raise HTTPException(503, "the worker is not taking jobs")
    return {"status": "ok"}
