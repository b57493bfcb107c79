"""Fusee has no models. Django tells an app of its migrations only if it has this module."""
