"""An SMTP server on loopback, and a stand-in for sendmail."""

import contextlib
import email
import email.policy
import os
import socket

import pytest


@contextlib.contextmanager
def mail_server(**options):
    from aiosmtpd.controller import Controller

    class Inbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    controller = Controller(Inbox(), hostname="127.0.0.1", port=port, ready_timeout=30, **options)
    controller.start()
    yield controller
    controller.stop()


@pytest.fixture
def smtp():
    with mail_server() as server:
        yield server


@pytest.fixture
def sendmail(tmp_path, monkeypatch):
    """A stand-in that keeps each mail with its arguments."""
    if os.name != "posix":
        pytest.skip("sendmail is a Unix program")
    (box := tmp_path / "mail").mkdir()
    program = tmp_path / "sendmail"
    program.write_text(f'#!/bin/sh\n{{ echo "X-Argv: $*"; cat; }} > "{box}/$$"\n')
    program.chmod(0o755)
    monkeypatch.setenv("FUSEE_SENDMAIL", str(program))
    return lambda: [
        email.message_from_bytes(path.read_bytes(), policy=email.policy.default)
        for path in box.iterdir()
    ]
