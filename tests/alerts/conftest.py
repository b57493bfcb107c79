from support.mail import sendmail, smtp
from support.operating import cli, contained, web

__all__ = ["cli", "contained", "sendmail", "smtp", "web"]
