"""What `upwell demo` and serving agree on. It imports nothing, so the demo starts at once."""

DEMO_SCENARIO = "upwell-demo"  # `upwell demo` defines it, and there is no storefront without it
