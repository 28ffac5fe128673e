"""Makes a report, or the evidence behind it, safe to post."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast

from xlalog.model.crash import Crash
from xlalog.model.dynamo import GuardMiss
from xlalog.model.finding import Finding
from xlalog.model.graph import LARGE_CONSTANT
from xlalog.model.run import Environment
from xlalog.model.terms import Kind
from xlalog.report.copier import Copier, Survey, Text, replaced
from xlalog.report.redact import (
    addresses,
    colours,
    command,
    constants,
    kernels,
    named_secrets,
    secret_forms,
    secrets,
)
from xlalog.report.redact.names import Names
from xlalog.report.redact.spans import ARGUMENT, CONSTANT, MASK, SECRET, Numbering, Search, splice

T = TypeVar("T")

# A shorter secret is masked where it is named, but would match by chance anywhere else.
_SHORTEST_TRACKED_SECRET = 6
_SHORTEST_ECHO = 4
_SURELY_RANDOM = 16
_WORD = re.compile(r"[A-Za-z][a-z]*")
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
        self._arguments: set[str] = set()
        self._quoted_arguments: set[str] = set()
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

    def output(self, text: str) -> str:
        """What the job printed, redacted."""
        return self.text(self._without_arguments(text))

    def _without_arguments(self, text: str) -> str:
        """A job's output and errors often repeat its arguments, so even plain words go there."""
        echoed = colours.ignoring(lambda text: secrets.by_value(text, self._arguments))
        return splice(text, echoed(text), self._kinds)

    def apply(self, value: T) -> T:
        """A redacted copy of a nest of dataclasses, tuples, lists and mappings."""
        # A name is removed even from the strings that come before the path that gives it away.
        survey = _Survey(value)
        for record in survey.records:
            if isinstance(record, Environment):
                self._learn_environment(record)
        # Outside the job's own words, an argument that the code holds too is no secret, and a
        # plain word is the argument only where it is quoted, as an option's value is.
        code = "\n".join(text for text, is_code in survey.texts.items() if is_code)
        private = {one for one in self._arguments if one not in code}
        self._track(one for one in private if _is_traceable(one) and not _WORD.fullmatch(one))
        self._quoted_arguments |= private
        for text in survey.texts:
            self._names.learn(text)
        redacted = {text: self._replace(text) for text in survey.texts}
        return cast(T, _Redacting(redacted, self._without_arguments, self._kinds).copy(value))

    def _learn_environment(self, environment: Environment) -> None:
        variables = [f"{name}={value}" for name, value in environment.variables.items()]
        self._names.learn("\n".join([*variables, " ".join(environment.command)]))
        named = [one for name, one in environment.variables.items() if secrets.is_secret_name(name)]
        self._track(filter(_is_traceable, [*named, *command.named_secrets(environment.command)]))
        hidden = command.hidden_values(environment.command)
        self._arguments.update(one for one in hidden if _is_traceable(one, _SHORTEST_ECHO))
        self._track(one for one in self._arguments if secrets.looks_random(one, _SURELY_RANDOM))

    def _track(self, values: Iterable[str]) -> None:
        self._secrets = sorted({*self._secrets, *values}, key=lambda it: (-len(it), it))

    def _replace(self, text: str) -> str:
        kinds, names = self._kinds, self._names
        text = splice(text, constants.large(text), kinds)
        text = kernels.with_paths_rewritten(text, self.text)
        by_name: list[Search] = [
            lambda text: secrets.by_value(text, self._secrets),
            lambda text: secrets.in_quotes(text, self._quoted_arguments),
            secret_forms.by_form,
            named_secrets.by_name,
        ]
        by_look: list[Search] = [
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


def _is_traceable(value: str, shortest: int = _SHORTEST_TRACKED_SECRET) -> bool:
    """A short secret would match by chance, and a path leads to files that the report names."""
    return len(value) >= shortest and not value.startswith(("/", "~", "."))


def _bare(environment: Environment) -> Environment:
    """What is left to redact. A plain version is not, since it may look like an IP address."""
    odd = {name: one for name, one in environment.versions.items() if not _VERSION.fullmatch(one)}
    masked = command.with_masked_command(environment)
    return dataclasses.replace(masked, versions=odd, hosts=(), users=(), homes=())


def _ends_in_secret_name(expression: str) -> bool:
    """As `self.api_key` and `config['password']` do."""
    return any(map(secrets.is_secret_name, re.findall(r"\w+", expression)[-1:]))


def _quotes_an_error(record: object) -> bool:
    """Whether its `message` is in the job's words and not in ours."""
    if isinstance(record, Finding):
        return record.kind in (Kind.CRASH, Kind.OUT_OF_MEMORY)
    return isinstance(record, Crash)


class _Survey(Survey):
    def record(self, value: Any) -> Any:
        if isinstance(value, Environment):
            self.records.append(value)
            value = _bare(value)
        return super().record(value)


class _Redacting(Copier):
    """Swaps each text for its redacted form, and masks the values whose names call them secrets."""

    def __init__(
        self, redacted: Mapping[str, str], without_arguments: Callable[[str], str], kinds: set[str]
    ) -> None:
        super().__init__()
        self._redacted, self._without_arguments, self._kinds = redacted, without_arguments, kinds

    def text(self, text: str, kind: Text) -> str:
        return self._redacted.get(text, text)

    def record(self, value: Any) -> Any:
        if isinstance(value, Environment):
            return self._environment(value)
        if isinstance(value, GuardMiss) and _ends_in_secret_name(value.subject):
            self._kinds.add(SECRET)
            value = value._replace(expected=value.expected and MASK, actual=value.actual and MASK)
        copied = super().record(value)
        if _quotes_an_error(value):
            return replaced(copied, {"message": self._without_arguments(copied.message)})
        return copied

    def entry(self, key: object, item: object, kind: Text) -> object:
        is_named = isinstance(key, str) and len(key) < 200 and secrets.is_secret_name(key)
        if is_named and isinstance(item, str) and secrets.is_value(item):
            self._kinds.add(SECRET)
            return MASK
        return self.copy(item, kind)

    def _environment(self, environment: Environment) -> Environment:
        bare = _bare(environment)
        if bare.command != environment.command:
            self._kinds.add(SECRET if command.named_secrets(environment.command) else ARGUMENT)
        copied: Environment = super().record(bare)
        return dataclasses.replace(copied, versions={**environment.versions, **copied.versions})
