"""The address from which a notebook fetches the clone. Notebooks get published, so it holds no secret."""

import re
import subprocess
from contextlib import suppress
from urllib.parse import urlsplit

from publishing import ROOT, CourseError


def choose_address(given: str | None) -> str:
    """The given address, or else the clone's remote. Empty if there is none to publish."""
    if given is None:
        return public_form(git_remote())
    if given and not public_form(given):
        raise CourseError("--repository needs an address that others can clone, as in https://HOST/NAME.git")
    return public_form(given)


def git_remote() -> str:
    if (ROOT / ".git").exists():  # or git would answer for some repository around this folder
        with suppress(OSError):
            command = ["git", "-C", str(ROOT), "remote", "get-url", "origin"]
            return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return ""


def public_form(address: str) -> str:
    """Without user, password or query, and as HTTPS in place of SSH, since Colab has nobody's keys."""
    if short_ssh := re.fullmatch(r"(?:[^@/:]+@)?([\w.-]+):(\w[^:@]*)", address):
        address = f"ssh://{short_ssh[1]}/{short_ssh[2]}"
    try:
        parts = urlsplit(address)
        host, port = parts.hostname or "", parts.port
    except ValueError:
        return ""
    # A name with a dot: not a drive letter, an SSH alias, localhost or a bare IP address.
    if not re.fullmatch(r"([\w-]+\.)+[a-z][\w-]*", host) or not re.fullmatch(r"/[\w./~%+-]+", parts.path):
        return ""
    if parts.scheme == "ssh":
        return f"https://{host}{parts.path}"
    if parts.scheme in ("https", "http", "git"):
        return f"{parts.scheme}://{host}{f':{port}' if port else ''}{parts.path}"
    return ""
