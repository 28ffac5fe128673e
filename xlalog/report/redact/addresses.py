"""IP and email addresses."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterator

from xlalog.report.redact.spans import (
    ADDRESS,
    EMAIL,
    MASK,
    WORD,
    Numbering,
    Span,
    before,
    run_start,
    starts_word,
)

_IPV4_TAIL = re.compile(
    r"\.(?<=[0-9]\.)[0-9]{1,3}\.[0-9]{1,3}\.[0-9]{1,3}(?![A-Za-z0-9]|\+\w|\.\d)"
)
# Global and local prefixes only: `c10::add` is a valid address too.
_IPV6_TAIL = re.compile(r":(?<=[23fF][0-9a-fA-F]{3}:)[0-9a-fA-F:]{1,34}(?<!:)(?!\w)")
_EMAIL_TAILS = tuple(
    re.compile(
        at + r"((?:(?:[^\W_]|-){1,63}\.){1,6})(xn--[a-z0-9-]{2,30}|[^\W\d_]{2,24})(?![\w(-]|\.\w)"
    )
    for at in ("@", "%40")
)
# What else follows an `@`: a file in `forward@model.py`, and a matrix in `x@layer.weight`.
_FILE_ENDINGS = "py pyi pyx ipynb cpp so txt log json yaml yml csv png jpg pb pt bin service"
_ATTRIBUTES = "weight bias data grad real imag shape kernel value values mT mH"
_NOT_DOMAINS = frozenset({*_FILE_ENDINGS.split(), *_ATTRIBUTES.split()})
_SECOND_LEVELS = (".com.", ".edu.", ".gov.", ".net.", ".org.")

_PORT = re.compile(r":\d")
_PACKAGE_FILE = re.compile(r"\.(dist-info|egg|tar|zip|post|dev|rc)|-(py|cp)\d")
_ADDRESS_LEAD = re.compile(
    r"(//|@|(\b|_)(ips?|addr\w*|host\w*|peer|server|endpoint|inet|connect\w* (to|from))\W{1,4})\Z",
    re.IGNORECASE,
)
_VERSION_LEAD = re.compile(
    r"([=<>~!]=|(version|nvidia|cuda|cudnn|nccl|torch|neuron|libtpu|jax|python)"
    r"[\w.-]{0,30}[ \t:=(\"']{0,40})\Z",
    re.IGNORECASE,
)


def ipv4(text: str, numbering: Numbering) -> Iterator[Span]:
    """Dotted quads, but for package versions and the addresses that every machine has."""
    for tail in _IPV4_TAIL.finditer(text):
        start = run_start(text, tail.start(), "0123456789")
        try:
            address = ipaddress.IPv4Address(text[start : tail.end()])
        except ValueError:
            continue
        if address.is_loopback or address.is_unspecified:
            continue
        if not _is_version(address, before(text, start)[-80:], text[tail.end() : tail.end() + 12]):
            yield Span(start, tail.end(), ADDRESS, numbering(str(address)))


def _is_version(address: ipaddress.IPv4Address, lead: str, rest: str) -> bool:
    """Judged by context, since `10.3.5.147` is both a private address and a CUDA package."""
    if not starts_word(lead, len(lead)) or (lead.endswith(".") and not lead.endswith("..")):
        return True
    if _PORT.match(rest) or _ADDRESS_LEAD.search(lead[-24:]):
        return False
    if _PACKAGE_FILE.match(rest) or _VERSION_LEAD.search(lead):
        return True
    first, *others = address.packed
    return first < 10 and sum(part > 99 for part in others) < 2


def ipv6(text: str, numbering: Numbering) -> Iterator[Span]:
    """IPv6 addresses, but not a slice such as `x[2048::2]`."""
    for tail in _IPV6_TAIL.finditer(text):
        start = tail.start() - 4
        written = text[start : tail.end()]
        try:
            address = ipaddress.IPv6Address(written)
        except ValueError:
            continue
        is_plausible = written.count(":") > 2 or address.is_private
        if is_plausible and starts_word(text, start):
            yield Span(start, tail.end(), ADDRESS, numbering(str(address)))


def emails(text: str, numbering: Numbering) -> list[Span]:
    """Addresses under any top-level domain."""
    spans = []
    for tail in sorted(
        (it for one in _EMAIL_TAILS for it in one.finditer(text)), key=re.Match.start
    ):
        domain, ending = tail.groups()
        is_code = ending in _NOT_DOMAINS and not domain.endswith(_SECOND_LEVELS)
        if is_code or domain.startswith("self.") or text.endswith(f"://{MASK}", 0, tail.start()):
            continue
        letters = "".join(filter(str.isalpha, before(text, tail.start())[-64:]))
        start = run_start(text, tail.start(), WORD + ".+-" + letters)
        if start < tail.start():
            spans.append(Span(start, tail.end(), EMAIL, numbering(text[start : tail.end()])))
    return spans
