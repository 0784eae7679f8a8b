"""Upwell beside a running Gorse 0.5.11, both through their HTTP APIs."""
