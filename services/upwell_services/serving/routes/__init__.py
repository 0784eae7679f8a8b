"""The routes of the API. A request tries them in this order, so the busiest come first."""

from upwell_services.serving.routes import (
    listing,
    operations,
    predictions,
    records,
    site,
    webhooks,
)

ROUTES = [
    route
    for module in (listing, records, webhooks, predictions, operations, site)
    for route in module.routes
]
