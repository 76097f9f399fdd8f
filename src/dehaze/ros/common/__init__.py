"""Settings, subscriptions, diagnostics and process setup that all nodes share."""
