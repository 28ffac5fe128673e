"""Makes a report, or the evidence behind it, safe to post."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from xlalog.model.dynamo import GuardMiss
from xlalog.model.graph import LARGE_CONSTANT
from xlalog.model.run import Environment
from xlalog.model.terms import Term
from xlalog.report.redact import (
    addresses,
    colours,
    constants,
    kernels,
    named_secrets,
    secret_forms,
    secrets,
)
from xlalog.report.redact.names import Names
from xlalog.report.redact.spans import CONSTANT, MASK, SECRET, Finder, Numbering, splice

T = TypeVar("T")

# A shorter secret is masked where it is named, but would match by chance anywhere else.
_SHORTEST_TRACKED_SECRET = 6
# Fields that hold xlalog's own terms, which programs compare.
_OWN_TERMS = frozenset({"verdict", "kind", "severity", "reason", "cause", "state", "trend"})
_VERSION = re.compile(r"\d[\w.+-]*")


class Redactor:
    """Replaces homes, user and host names, addresses, secrets and large constants by placeholders.

    One redactor gives a value the same placeholder every time, so use one for everything that is
    posted together. It learns names as it goes: give it the report before the raw evidence.
    """

    def __init__(self, *environments: Environment) -> None:
        self._kinds: set[str] = set()
        self._names = Names(
            {home for one in environments for home in one.homes},
            {user for one in environments for user in one.users},
            {host for one in environments for host in one.hosts},
        )
        self._addresses = Numbering("IP")
        self._emails = Numbering("EMAIL")
        # A capture stores no secrets, but the shell that posts a job usually has the job's.
        self._secrets = list(secrets.secret_values(os.environ))
        for environment in environments:
            self._learn_environment(environment)

    @property
    def removed(self) -> tuple[str, ...]:
        """The kinds of thing replaced so far, such as "host names"."""
        return tuple(sorted(self._kinds, key=str.lower))

    def text(self, text: str) -> str:
        """The text, redacted. It keeps its lines, file names, hashes, versions and syntax."""
        self._names.learn(text)
        return self._replace(text)

    def leaves_out_constant(self, values: int) -> bool:
        """Whether a constant of this many values is to be left out, since it may be weights."""
        if is_large := values > LARGE_CONSTANT:
            self._kinds.add(CONSTANT)
        return is_large

    def apply(self, value: T) -> T:
        """A redacted copy of a nest of dataclasses, tuples, lists and mappings."""
        # A name is removed even from the strings that come before the path that gives it away.
        strings: dict[str, str] = {}
        _Copier(lambda text: strings.setdefault(text, text), self._learn_environment).copy(value)
        for text in strings:
            self._names.learn(text)
        copier = _Copier({text: self._replace(text) for text in strings}.__getitem__)
        redacted = copier.copy(value)
        if copier.masked:
            self._kinds.add(SECRET)
        return cast(T, redacted)

    def _learn_environment(self, environment: Environment) -> None:
        variables = [f"{name}={value}" for name, value in environment.variables.items()]
        self._names.learn("\n".join([*variables, " ".join(environment.command)]))
        found = {
            secret
            for words in (variables, environment.command)
            for _, secret in secrets.secret_arguments(words)
            if len(secret) >= _SHORTEST_TRACKED_SECRET and not secret.startswith("/")
        }
        self._secrets = sorted({*self._secrets, *found}, key=lambda it: (-len(it), it))

    def _replace(self, text: str) -> str:
        kinds, names = self._kinds, self._names
        text = splice(text, constants.large(text), kinds)
        text = kernels.with_paths_rewritten(text, self.text)
        by_name: list[Finder] = [
            lambda text: secrets.by_value(text, self._secrets),
            secret_forms.by_form,
            named_secrets.by_name,
        ]
        by_look: list[Finder] = [
            names.known_homes,
            names.usual_homes,
            lambda text: addresses.emails(text, self._emails),
            lambda text: addresses.ipv4(text, self._addresses),
            lambda text: addresses.ipv6(text, self._addresses),
            names.cloud_hosts,
            names.mentions,
        ]
        finders = [*by_name, *by_look]
        if colours.has_any(text):
            # A colour code can split a value, or be all that parts it from the word before.
            finders = [*map(colours.ignoring, finders), secret_forms.by_form, *by_look]
        for find in finders:
            text = splice(text, find(text), kinds)
        return text


def _ends_in_secret_name(expression: str) -> bool:
    """As `self.api_key` and `config['password']` do."""
    return any(map(secrets.is_secret_name, re.findall(r"\w+", expression)[-1:]))


class _Copier:
    """Copies a nest of values with its strings rewritten and its named secrets masked."""

    def __init__(
        self,
        rewrite: Callable[[str], str],
        on_environment: Callable[[Environment], None] | None = None,
    ) -> None:
        self.masked = False
        self._rewrite = rewrite
        self._on_environment = on_environment
        # Stacks are shared by many events. The original is held so that its id is not reused.
        self._tuples: dict[int, tuple[object, object]] = {}

    def copy(self, value: Any) -> Any:
        if isinstance(value, str):
            return value if isinstance(value, Term) else self._rewrite(value)
        if isinstance(value, int | float | None) or hasattr(value, "export"):
            return value  # A GraphBody is redacted as it is exported.
        if isinstance(value, Environment):
            return self._environment(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = [field.name for field in dataclasses.fields(value) if field.init]
            return dataclasses.replace(value, **self._fields(value, names))
        if isinstance(value, Mapping):
            return {self.copy(key): self._entry(key, item) for key, item in value.items()}
        if isinstance(value, list):
            return self._items(value)
        return self._tuple(value) if isinstance(value, tuple) else value

    def _tuple(self, value: Any) -> Any:
        if id(value) not in self._tuples:
            if isinstance(value, GuardMiss) and _ends_in_secret_name(value.subject):
                self.masked = True
                masked = value._replace(
                    expected=value.expected and MASK, actual=value.actual and MASK
                )
                copied: Any = masked._replace(**self._fields(masked, list(masked._fields)))
            elif hasattr(value, "_fields"):
                copied = value._replace(**self._fields(value, value._fields))
            else:
                copied = tuple(self._items(value))
            self._tuples[id(value)] = (value, copied)
        return self._tuples[id(value)][1]

    def _fields(self, value: object, names: list[str]) -> dict[str, Any]:
        fields = {name: getattr(value, name) for name in names}
        return {
            name: item if name in _OWN_TERMS and isinstance(item, str) else self.copy(item)
            for name, item in fields.items()
        }

    def _entry(self, key: object, item: object) -> object:
        is_named = isinstance(key, str) and len(key) < 200 and secrets.is_secret_name(key)
        if is_named and isinstance(item, str) and secrets.is_value(item):
            self.masked = True
            return MASK
        return self.copy(item)

    def _items(self, value: list[Any] | tuple[Any, ...]) -> list[Any]:
        items = list(value)
        for position, secret in secrets.secret_arguments(value):
            items[position] = items[position].removesuffix(secret) + MASK
            self.masked = True
        return [self.copy(item) for item in items]

    def _environment(self, environment: Environment) -> Environment:
        if self._on_environment:
            self._on_environment(environment)
        # Out of context, a four-part version cannot be told from an IP address.
        versions = {
            self.copy(name): version if _VERSION.fullmatch(version) else self.copy(version)
            for name, version in environment.versions.items()
        }
        bare = dataclasses.replace(environment, versions={}, hosts=(), users=(), homes=())
        fields = self._fields(bare, [field.name for field in dataclasses.fields(bare)])
        return Environment(**{**fields, "versions": versions})
