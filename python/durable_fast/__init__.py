"""Durable execution for Python, with a Rust core."""
