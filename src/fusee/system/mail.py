"""Finds the machine's own mail program."""

import os
import shutil

NO_SENDMAIL = (
    "there is no sendmail program. Install a mail transfer agent such as msmtp-mta, "
    "name one in FUSEE_SENDMAIL, or give the app the setting smtp."
)


def find_sendmail() -> str | None:
    folders = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/usr/lib"])
    return shutil.which(os.environ.get("FUSEE_SENDMAIL") or "sendmail", path=folders)
