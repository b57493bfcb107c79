"""Sends one plain mail, through the node's SMTP server if it has one, and else sendmail."""

import os
import smtplib
import ssl
import subprocess
from email import policy, utils
from email.message import EmailMessage

from fusee.alerts.outbox import SMTP
from fusee.errors import FuseeError, UsageError
from fusee.model.declarations import mail
from fusee.model.declarations.mail import SmtpServer
from fusee.model.environment import secrets
from fusee.model.nodes.hosts import this_host
from fusee.model.text.cleaning import printable
from fusee.system.mail import NO_SENDMAIL, find_sendmail
from fusee.system.processes.accounts import own_name

_TIMEOUT = 30.0
_OWN_MACHINE = ("localhost", "127.0.0.1", "::1")


def send(to: str, subject: str, text: str, *, sender: str = "", as_name: str = "Fusee") -> None:
    recipients = mail.recipients(to)
    server = mail.server_of(setting, os.environ) if (setting := os.environ.get(SMTP)) else None
    sender = sender or (_default_sender(server) if server else "")
    if sender:
        mail.recipients(sender)  # It too must not pass for an option.
    message = EmailMessage(policy.default.clone(cte_type="7bit") if server else policy.default)
    message["From"] = sender or f"{own_name() or 'root'} ({as_name})"
    message["To"] = ", ".join(recipients)
    message["Subject"] = printable(subject)
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(text)
    if server:
        message["Date"] = utils.formatdate(localtime=True)
        message["Message-ID"] = utils.make_msgid(domain=this_host())
        _by_smtp(server, message, sender, recipients)
    else:
        _by_sendmail(message, sender, recipients)


def _default_sender(server: SmtpServer) -> str:
    """Most providers take mail only from the address that has logged in."""
    login = server.user if server.user and "@" in server.user else None
    return server.sender or login or f"{own_name() or 'root'}@{this_host()}"


def _by_sendmail(message: EmailMessage, sender: str, recipients: list[str]) -> None:
    program = find_sendmail()
    if not program:
        raise FuseeError(f"The mail was not sent: {NO_SENDMAIL}")
    options = ["-i", "-f", sender] if sender else ["-i"]
    code = subprocess.run([program, *options, *recipients], input=bytes(message)).returncode
    if code != 0:
        raise FuseeError(f"{program} exited with code {code}.")


def _by_smtp(server: SmtpServer, message: EmailMessage, sender: str, recipients: list[str]) -> None:
    try:
        session = _connect(server)
        try:
            if server.user:
                session.login(server.user, server.password)
            refused = session.send_message(message, sender, recipients)
        except BaseException:
            session.close()
            raise
    except (OSError, ValueError) as error:
        cause = secrets.hide(str(error), secrets.spellings([server.password]))
        raise FuseeError(f"{server.host}:{server.port} did not take the mail: {cause}") from None
    try:
        session.quit()
    except OSError:  # The mail is taken, and another try would send it twice.
        session.close()
    if refused:
        raise UsageError(f"{server.host} took the mail, but not for {', '.join(refused)}.")


def _connect(server: SmtpServer) -> smtplib.SMTP:
    """A machine's own mail server mostly has a certificate that nothing would verify."""
    address, name = (server.host, server.port), this_host()
    if server.is_tls_from_start:
        context = ssl.create_default_context()
        return smtplib.SMTP_SSL(*address, name, timeout=_TIMEOUT, context=context)
    session = smtplib.SMTP(*address, name, timeout=_TIMEOUT)
    if server.may_use_tls and (server.user or server.host not in _OWN_MACHINE):
        session.ehlo()
        if session.has_extn("starttls"):
            session.starttls(context=ssl.create_default_context())
        elif server.user:
            raise OSError("it offers no TLS. To send it the password all the same, add ?tls=off.")
    return session
