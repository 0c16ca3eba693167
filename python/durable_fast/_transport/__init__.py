"""Reaching a backend: the choice by URL, HTTP, and the connection that client and worker share."""
