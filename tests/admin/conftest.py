from support.operating import cli, contained, web

__all__ = ["cli", "contained", "web"]
