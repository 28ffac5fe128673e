"""Which names, and which values under them, are secrets.

Language models have tokens and keys too (`pad_token`, `key = proj(x)`), and HLO has a `token[]`
type, so those two words count only with more evidence than `password` needs.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping

from xlalog.report.redact.spans import MASK, SECRET, Span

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
_NAME = re.compile(r"(?i:(?:api|access|secret|private) )?[\w-]{1,120}")

_CODE = re.compile(r"[A-Za-z_][\w.]*[(\[]|[A-Za-z_]+(\.[A-Za-z_]+)+$|[$({\[<%]|[fbr]$|str$")
_NOT_A_VALUE = frozenset({"none", "null", "true", "false", "0", "1", MASK.lower()})


def _words(name: str) -> str:
    return _CAMEL.sub("_", name.strip("-")).lower().replace("-", "_").replace(" ", "_")


@functools.lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Whether a variable or option with this name probably holds a secret."""
    if not _NAME.fullmatch(name):
        return False
    words = _words(name)
    if _SECRET_WORDS.search(words) or name == "pwd":  # In capitals it is the working directory.
        return True
    if words.endswith("token") or (name.isupper() and re.search(r"_token_(?!ids?$)", words)):
        return not _MODEL_TOKEN.search(words)
    if words == "key" or words.endswith("_key"):
        return (name.isupper() or name.startswith("-")) and not _DATA_KEY.search(words)
    return False


def is_value(text: str) -> bool:
    """Whether it could be a secret, rather than a switch or nothing."""
    return bool(text) and text.lower() not in _NOT_A_VALUE


def names_a_secret(option: str) -> bool:
    """Of an argument such as `--api-key` or `HF_TOKEN`. Hydra's `+wandb.key` counts as a flag."""
    return is_secret_name(f"--{option.lstrip('+-').replace('.', '-')}" if "." in option else option)


def secret_values(variables: Mapping[str, str]) -> set[str]:
    """The values of secret variables that are too odd to occur in a log by chance."""
    return {
        value
        for name, value in variables.items()
        if is_secret_name(name) and looks_random(value, 8) and not value.startswith("/")
    }


def by_value(text: str, secrets: Iterable[str]) -> list[Span]:
    """Known secrets. A short one must stand alone, or it would be found inside graph hashes."""
    found = []
    for secret in (secret for secret in secrets if secret in text):
        pattern = re.escape(secret)
        if len(secret) < 12:
            pattern += rf"(?<![A-Za-z0-9]{pattern})(?![A-Za-z0-9]|\.py\b)"
        found += [Span(*it.span(), SECRET, MASK) for it in re.finditer(pattern, text)]
    return sorted(found, key=lambda span: (span.start, -span.end))


def in_quotes(text: str, secrets: Iterable[str]) -> list[Span]:
    """Known secrets, only where Python has printed one as a string."""
    found = by_value(text, (f"'{secret}'" for secret in secrets))
    return [span._replace(placeholder=f"'{MASK}'") for span in found]


def is_vague(name: str) -> bool:
    """Whether the name is also an everyday word, as `token` is to a language model."""
    return not name.isupper() and last_word(name) in ("token", "pass", "pat", "auth")


def last_word(name: str) -> str:
    return _words(name).rpartition("_")[2]


def is_bare_secret(name: str, value: str, sign: str) -> bool:
    """Whether an unquoted value is a secret, rather than the code that fetches one or prose."""
    if _CODE.match(value) or _words(value) in _words(name):
        return False
    is_explicit = sign == "=" or "pass" in _words(name) or "-" in name
    if name.isupper() or (is_explicit and not is_vague(name)):
        return True
    return looks_random(value, 6) or (value.startswith("hf_") and "token" not in value)


def looks_random(value: str, least: int) -> bool:
    if len(value) < least or " " in value or _CODE.match(value):
        return False
    return any(map(str.isdigit, value)) and any(map(str.isalpha, value))
