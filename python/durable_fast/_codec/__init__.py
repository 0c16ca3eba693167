"""What `durable_fast.codec` and the extension need in Python."""
