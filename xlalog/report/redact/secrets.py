"""Secrets, known by their form or by the name they are given.

Language models have tokens and keys too (`pad_token`, `key = proj(x)`), and HLO has a `token[]`
type, so those two words count only with more evidence than `password` needs.
"""

from __future__ import annotations

import functools
import heapq
import re
from collections.abc import Iterator, Mapping, Sequence

from xlalog.report.redact.spans import MASK, SECRET, WORD, Span, run_start, starts_word

_SECRET_WORDS = re.compile(
    r"secret|passw(or)?d|passphrase|credential|cookie|authorization|(api|access|private)_?key"
    r"|(^|_)(auth|pat|pass|dsn|webhook(_url)?)$|(?<!old)_pwd$"
)
_MODEL_TOKEN = re.compile(
    r"(^|_)(pad|eos|bos|eot|eod|unk|sep|cls|mask|next|new|last|first|start|end|stop|special|per"
    r"|image|input|output|max|min|num|prev|current|to)_token$"
)
_DATA_KEY = re.compile(
    r"(^|_)(text|dict|label|data|json|input|output|image|sort|cache|graph|rng|prng|metric|past)_key$"
)
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_NAME = re.compile(r"[\w-]{1,120}")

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

_TELLING_WORDS = b"token secret pass credential cookie auth key _pat _pwd _dsn webhook"
_TELLING = tuple(map(re.compile, _TELLING_WORDS.split()))
_ASSIGNED = re.compile(
    r"""(?P<name>[\w-]{0,40})
    (?P<close>\\?["']\]?)?
    (?P<sign>[ \t]{0,40}[=:](?![=:])[ \t]{0,40} | ,\s{0,40}(?=\\?["']) | [ \t]{1,8}(?![-\s]))
    (?:(?:Bearer|Basic|Token)\ )?
    (?:[br]?(?:\'\'|\"\"(?=\"))?(?P<quote>\\?["']))?""",
    re.VERBOSE,
)
_QUOTED = {
    '"': re.compile(r'(?:[^"\\\n]|\\.){1,4096}'),
    "'": re.compile(r"""(?:[^'"\\\n]|\\.){1,4096}"""),
}
_IN_ESCAPED_QUOTES = re.compile(r"""[^"'\\\n]{1,4096}""")
_SHELL_WORD = re.compile(r"""[^\s"'\\`]{1,4096}""")
_BARE_WORD = re.compile(r"""[^\s"'\\`,;&)\]}]{1,4096}""")
_CODE = re.compile(r"[A-Za-z_][\w.]*[(\[]|[A-Za-z_]+(\.[A-Za-z_]+)+$|[$({\[<%]|[fbr]$|str$")
_NOT_A_VALUE = frozenset({"none", "null", "true", "false", "0", "1", MASK.lower()})
_GRAPH_HASH = re.compile(r"[0-9a-f]{24,32}")


def _words(name: str) -> str:
    return _CAMEL.sub("_", name.strip("-")).lower().replace("-", "_")


@functools.lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Whether a variable or option with this name probably holds a secret."""
    if not _NAME.fullmatch(name):
        return False
    words = _words(name)
    if _SECRET_WORDS.search(words):
        return True
    if words.endswith("token") or (name.isupper() and re.search(r"_token_(?!ids?$)", words)):
        return not _MODEL_TOKEN.search(words)
    if words == "key" or words.endswith("_key"):
        return (name.isupper() or name.startswith("-")) and not _DATA_KEY.search(words)
    return False


def is_value(text: str) -> bool:
    """Whether it could be a secret, rather than a switch or nothing."""
    return bool(text) and text.lower() not in _NOT_A_VALUE


def secret_arguments(command: Sequence[object]) -> Iterator[tuple[int, str]]:
    """The position and secret part of each `--api-key VALUE` and `NAME=VALUE` in a command."""
    option = ""
    for position, argument in enumerate(command):
        if not isinstance(argument, str):
            return
        name, sign, value = argument.partition("=")
        if is_secret_name(option) and not argument.startswith("--") and is_value(argument):
            yield position, argument
        elif sign and is_secret_name(_as_option(name)) and is_value(value):
            yield position, value
        option = argument if argument.startswith("-") else ""


def _as_option(name: str) -> str:
    """Hydra's `+wandb.key` says what `--wandb-key` does."""
    return f"--{name.lstrip('+-').replace('.', '-')}" if "." in name else name


def secret_values(variables: Mapping[str, str]) -> set[str]:
    """The values of secret variables that are too odd to occur in a log by chance."""
    return {
        value
        for name, value in variables.items()
        if is_secret_name(name) and _looks_random(value, 8) and not value.startswith("/")
    }


def by_value(text: str, secret: str) -> Iterator[Span]:
    """A known secret. A short one must stand alone, or it would be found inside graph hashes."""
    pattern = re.escape(secret)
    if len(secret) < 12:
        pattern += rf"(?<![A-Za-z0-9]{pattern})(?![A-Za-z0-9]|\.py\b)"
    return (Span(*found.span(), SECRET, MASK) for found in re.finditer(pattern, text))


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


def by_name(text: str) -> Iterator[Span]:
    """The value in `NAME=value`, `--name value`, `"name": "value"` and `"--name", "value"`."""
    # One byte for each character, so positions carry over; IGNORECASE would be much slower.
    folded = text.encode("ascii", "replace").lower()
    position = 0
    for start in heapq.merge(*(map(re.Match.start, word.finditer(folded)) for word in _TELLING)):
        if start >= position and (assigned := _ASSIGNED.match(text, start)):
            position = assigned.end("name")
            name = text[run_start(text, start, WORD + "-") : position]
            if span := _assigned_secret(name, assigned):
                position = span.end
                yield span


def _assigned_secret(name: str, assigned: re.Match[str]) -> Span | None:
    sign, quote = assigned["sign"].strip(), assigned["quote"]
    is_option = name.startswith("--")
    if sign in ("", ",") and not is_option:
        return None
    is_key = sign == "=" and _words(name).rpartition("_")[2] == "key"
    if not is_secret_name(name) and not is_key:
        return None
    in_json = sign == ":" and bool(assigned["close"])
    in_shell = not in_json and (is_option or (name.isupper() and assigned["sign"] == "="))
    if quote:
        pattern = _QUOTED.get(quote, _IN_ESCAPED_QUOTES)
    else:
        pattern = _SHELL_WORD if in_shell else _BARE_WORD
    value = pattern.match(assigned.string, assigned.end())
    if not value or not is_value(value[0]) or value[0].startswith("--"):
        return None
    if not is_secret_name(name):
        secret = _looks_random(value[0][:80], 16) and not _GRAPH_HASH.fullmatch(value[0])
    elif quote or in_shell:
        # In `["HF_TOKEN=", "x"]` the quote ends a string and does not start one.
        secret = not (quote and value[0].lstrip()[:1] in ("", ",", ":", ")", "]", "}", "+"))
    else:
        secret = value[0].isdigit() if in_json else _is_bare_secret(name, value[0][:80], sign)
    if not secret:
        return None
    # JSON must stay JSON when the secret was a number.
    mark = assigned["close"] if in_json and not quote else ""
    return Span(*value.span(), SECRET, f"{mark}{MASK}{mark}")


def _is_bare_secret(name: str, value: str, sign: str) -> bool:
    """Whether an unquoted value is a secret, rather than the code that fetches one or prose."""
    if _CODE.match(value) or _words(value) in _words(name):
        return False
    words = _words(name)
    is_vague = words.rpartition("_")[2] in ("token", "pass", "pat", "auth")
    if name.isupper() or (not is_vague and (sign == "=" or "pass" in words or "-" in name)):
        return True
    return _looks_random(value, 6) or (value.startswith("hf_") and "token" not in value)


def _looks_random(value: str, least: int) -> bool:
    if len(value) < least or " " in value or _CODE.match(value):
        return False
    return any(map(str.isdigit, value)) and any(map(str.isalpha, value))
