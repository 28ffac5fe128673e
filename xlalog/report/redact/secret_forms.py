"""Secrets that are known by their form, whatever they are called."""

from __future__ import annotations

import re

from xlalog.report.redact.spans import MASK, SECRET, Span, starts_word

# One pattern for each, since a single literal is scanned for far faster than a choice of several.
_TOKENS = tuple(
    re.compile(prefix + rest)
    for prefix, rest in (
        ("hf_", r"(?:[A-Za-z0-9]{20}|\w{0,30}?(?=[A-Za-z]{0,11}\d)[A-Za-z0-9]{12})\w{0,200}"),
        ("sk-", r"[\w-]{20,}"),
        ("gh", r"[pousr]_[A-Za-z0-9]{20,}"),
        ("github_pat_", r"\w{20,}"),
        ("glpat-", r"[\w-]{16,}"),
        ("pypi-", r"[\w-]{50,}"),
        ("wandb_v1_", r"\w{20,}"),
        ("xox", r"[abeprs]-[\w-]{10,}"),
        ("AKIA", r"[A-Z0-9]{16}"),
        ("ASIA", r"[A-Z0-9]{16}"),
        ("AIza", r"[\w-]{30,}"),
        (r"ya29\.", r"[\w.-]{20,}"),
        ("eyJ", r"[\w-]{8,400}\.[\w-]{8,}\.[\w-]*"),
    )
)
_INTRODUCED = (
    re.compile(r"://([^\s/@:\"'\\]{0,200}:[^\s/\"'\\]{1,400}|[\w-]{20,400})@"),
    re.compile(r"Bearer +((?=[A-Za-z]{0,15}[^A-Za-z\s])[\w.~+/=-]{8,}|[A-Za-z]{16,})"),
    re.compile(r"ignature=(?<=[?&-][Ss]ignature=)([\w%+/=-]{16,})"),
    re.compile(r"sig=(?<=[?&]sig=)([\w%+/=-]{16,})"),
    re.compile(r"hooks\.slack\.com/services/([\w/-]{20,})"),
    re.compile(r"\.com/api/webhooks/([\w/-]{20,})"),
    re.compile(r"curl [^\n]{0,300}?(?<= )(?:-u|--user) +[\"']?([^\s:\"']{1,99}:[^\s\"'\\]{1,400})"),
    re.compile(r"wandb login +(?:--relogin +)?([\w-]{20,})"),
)
_KEY_BLOCK = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----"
    r"((?:\\+[nr]|[\r\n ]|[A-Za-z0-9+/=]{16,})+[A-Za-z0-9+/=]*)"
)
_KEY_LINE = re.compile(r"(\\+[nr])|[A-Za-z0-9+/=]+")


def by_form(text: str) -> list[Span]:
    """Tokens of well-known services, passwords in URLs and private keys."""
    tokens = (token for pattern in _TOKENS for token in pattern.finditer(text))
    found = [
        token.span()
        for token in tokens
        if starts_word(text, token.start()) and not text.startswith(".py", token.end())
    ]
    found += [it.span(1) for pattern in _INTRODUCED for it in pattern.finditer(text)]
    for block in _KEY_BLOCK.finditer(text):
        # Line by line, so that the lines below a key keep their numbers.
        found += [it.span() for it in _KEY_LINE.finditer(text, *block.span(1)) if not it[1]]
    return [Span(start, end, SECRET, MASK) for start, end in sorted(found)]
