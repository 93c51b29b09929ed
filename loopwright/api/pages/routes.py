"""Every page's routes."""

from loopwright.api.pages import assets, history, jobs, models, signing, submit, targets

ROUTERS = [each.router for each in (submit, jobs, targets, history, models, signing, assets)]
