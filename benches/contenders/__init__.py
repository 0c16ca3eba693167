"""The same workflow on durable_fast and on DBOS, each in a process of its own."""
