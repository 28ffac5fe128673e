"""Home directories, user names and host names.

A name can also be a word that the text needs: the user `dev`, the host `train`, the user `max`. So
a name is removed everywhere only if it is not ordinary vocabulary; otherwise it is removed where
the text says that it is a name.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator

from xlalog.report.redact import colours
from xlalog.report.redact.spans import (
    HOME,
    HOST,
    USER,
    WORD,
    Numbering,
    Span,
    before,
    follows_escape,
    run_start,
    starts_word,
)

_NOBODY = """
    admin administrator app args base batch bin box build cache call ci client cloud cluster code
    colab command compile compute config console container content core cpu cuda data dataset debian
    debug default demo desktop dev developer device docker ec2-user env error eval false file format
    forward gpu graph graphs guest head hlo home host index info input job jovyan jupyter kaggle key
    lab laptop layer lib line linux loader local localhost log login logs loss machine main manager
    master metrics ml model module name node nobody none notebook null op operator opt optimizer os
    output pod project public python pytorch rank root run runner sagemaker sandbox script self
    server service shape shared source src state status step str sync sys system task tensor test
    tester tmp torch torch_xla tpu train trainer training true ubuntu unknown user username users
    usr value var venv version vm vscode warning work worker workspace xla xlalog
"""

_CODE_WORDS = """
    abs ada adam add albert all and any aten bart bert bf16 bias bloom broadcast clip constant conv
    convert copy cos dim div dot exp f16 f32 f64 falcon for func fusion gather gemma int len llama
    map mark max mean min mul neg new norm not out pad parameter pow pred prim ray reduce reshape
    return roberta s32 s64 scope select set sign sin size slice sort sub sum tan the transpose tuple
    type u32 u64 val view will
"""

IMPERSONAL = frozenset(_NOBODY.split())
"""Names that identify nobody."""

ALSO_CODE = frozenset(_CODE_WORDS.split())
"""Names that may identify somebody, and are also operations, types, models or packages."""

_LONGEST_NAME = 100
# Each name learnt from a text rebuilds a pattern, so a hostile text must not add them without end.
_MOST_LEARNT = 256

_LOGIN = r"[A-Z][a-z]{1,30}(?: [A-Z][a-z]{1,30}){1,2}(?=/)|\w[\w.@-]{0,63}(?<!\.)"
_HOME_PATHS = (
    re.compile(rf"/home\d?/({_LOGIN})"),
    re.compile(rf"/[Uu]sers/({_LOGIN})"),
    re.compile(r":\\{1,2}Users\\{1,2}(\w[\w. -]{0,63}(?=\\{1,2}\w)|\w[\w.-]{0,63})"),
)
_SHARED_FOLDERS = frozenset({"", "/tmp", "/usr", "/opt", "/var", "/dev", "/home", "/usr/local"})
_FILE_NAME = re.compile(r"\.(py|ipynb|txt|log|json|sh|html|md|yaml|zip|pb)\Z")
_SOURCE_FILE = re.compile(r"[\w-]{0,100}\.(py|pyx|ipynb|cc|cpp|h)\b")
_PATH = WORD + "./\\-~"
_IN_LIBRARY = re.compile(r"-packages[/\\]|[/\\]torch(_xla)?[/\\]")

_DOMAIN = re.compile(
    r"(?:\.[a-z0-9-]{1,63}){0,8}\.(?:internal|local|lan|com|net|org|edu|gov|io|ai)(?![\w-])"
)
_CLOUD_HOSTS = (
    re.compile(r"t1v-n-[0-9a-z]{4,16}-w-\d+"),
    re.compile(r"gke-(?<![\w-]gke-)[a-z0-9-]{1,50}-[0-9a-f]{8}-[a-z0-9]{4}\b"),
    re.compile(r"ip-(?<!\wip-)\d{1,3}(?:-\d{1,3}){3}\b"),
    re.compile(r"ec2-\d{1,3}(?:-\d{1,3}){3}\b"),
)
_PRIVATE_DOMAIN = re.compile(
    r"\.(?:c\.[a-z0-9-]{1,63}\.internal|(?:ec2|compute)\.internal|svc\.cluster\.local)\b"
)
_PROMPT = re.compile(r"@([A-Za-z][\w.-]{0,63}):[~/][^\s$#]{0,200}[$#](?!\S)")
_HOST_SETTINGS = tuple(
    re.compile(rf"{name}[\"']?([A-Za-z][\w.,:-]{{0,4000}})(?![\w.,:(\[-])")
    for name in (
        r"MASTER_ADDR[\"']?(?:=|: )",
        r"HOSTNAMES?[\"']?(?:=|: )",
        r"hostname(?:=|: )",
        r"host {6}: ",  # torchrun's summary of a failure
        r"--(?:master[_-]addr|rdzv[_-]endpoint)[= ]",
    )
)
_CALLED_A_NAME = {
    kind: re.compile(
        rf"(?:{words})s?[\"']?(?:=|: ?)(?:\[\s*(?:\"[^\"]*\",\s*)*)?[\"']?(?:[\w.-]+,)*\Z",
        re.IGNORECASE,
    )
    for kind, words in ((USER, "user(?:_?name)?|logname"), (HOST, "host(?:_?name)?|addr|node"))
}
_RANK_LABEL = re.compile(r"/\d+(?![\w./])|:\d{4,5}\b")


class Names:
    """The homes, users and hosts known so far, and where a text mentions them."""

    def __init__(self, homes: Iterable[str], users: Iterable[str], hosts: Iterable[str]) -> None:
        self._numbering = {USER: Numbering("USER"), HOST: Numbering("HOST")}
        self._known: dict[str, tuple[str, str]] = {}
        self._pattern: re.Pattern[str] | None = None
        self._tildes: dict[str, str] = {}
        folders = sorted({home.rstrip("/\\") for home in homes} - _SHARED_FOLDERS)
        for user in sorted(users):
            self._add(user, USER)
        self._add_hosts(sorted(hosts))
        self._room = len(self._known) + _MOST_LEARNT
        for folder in folders:
            self._tilde(folder)
            self.learn(folder)
        spellings = {*folders, *(folder.replace("\\", "\\\\") for folder in folders), "/root"}
        self._homes = re.compile(rf"{_any_of(spellings)}(?![\w-]|\.\w)")

    def learn(self, text: str) -> None:
        """Take note of the names in home paths, shell prompts and settings such as MASTER_ADDR."""
        text = colours.removed(text)
        users = [name for pattern in _HOME_PATHS for name in pattern.findall(text)]
        hosts = [
            entry.partition(":")[0].rstrip(".")
            for pattern in _HOST_SETTINGS
            for value in pattern.findall(text)
            for entry in value.split(",")
        ]
        for prompt in _PROMPT.finditer(text):
            users.append(text[run_start(text, prompt.start(), WORD + ".-") : prompt.start()])
            hosts.append(prompt[1])
        for kind, names in ((USER, users), (HOST, hosts)):
            for name in dict.fromkeys(names):
                is_name = name[:1].isalpha() and not _FILE_NAME.search(name)
                if is_name and name.lower() not in IMPERSONAL and len(self._known) < self._room:
                    self._add(name, kind)

    def _add(self, name: str, kind: str, placeholder: str | None = None) -> None:
        if 0 < len(name) <= _LONGEST_NAME and name != "localhost" and name not in self._known:
            self._known[name] = (kind, placeholder or self._numbering[kind](name))
            self._pattern = None

    def _add_hosts(self, hosts: list[str]) -> None:
        for host in hosts:
            self._add(host, HOST)
        for host in hosts:
            short = host.partition(".")[0]
            for name in (host, short) if short[:1].isalpha() else ():
                for spelling in (name, name.lower(), name.upper()):
                    self._add(spelling, HOST, self._numbering[HOST](host))

    def _tilde(self, home: str) -> str:
        """`~` for the first home, then `~2`: files of two users must not become one file."""
        return self._tildes.setdefault(home, f"~{len(self._tildes) + 1}" if self._tildes else "~")

    def known_homes(self, text: str) -> Iterator[Span]:
        """The recorded homes and /root, where they start a path."""
        for home in self._homes.finditer(text):
            if _starts_path(text, home.start()):
                yield Span(*home.span(), HOME, self._tilde(home[0].replace("\\\\", "\\")))

    def usual_homes(self, text: str) -> list[Span]:
        """Homes in the usual places. Deeper in a path (`/nfs/home/NAME`), only the name goes."""
        spans = []
        for home in itertools.chain.from_iterable(it.finditer(text) for it in _HOME_PATHS):
            start, name = home.start(), home[1]
            if _FILE_NAME.search(name):
                continue
            if text[start] == ":":
                start = max(0, start - 1)
            if _starts_path(text, start):
                folder = text[start : home.end()].replace("\\\\", "\\")
                spans.append(Span(start, home.end(), HOME, self._tilde(folder)))
            elif name.lower() not in IMPERSONAL and not re.fullmatch(r"USER_\d+", name):
                spans.append(Span(*home.span(1), USER, self._numbering[USER](name)))
        return sorted(spans)

    def cloud_hosts(self, text: str) -> list[Span]:
        """Names that TPU VMs, GKE and EC2 give their machines."""
        found = [host.span() for pattern in _CLOUD_HOSTS for host in pattern.finditer(text)]
        found += [
            (run_start(text, domain.start(), WORD + ".-"), domain.end())
            for domain in _PRIVATE_DOMAIN.finditer(text)
        ]
        spans = []
        for start, end in sorted(found):
            name = text[start:end]
            placeholder = self._known[name][1] if name in self._known else None
            placeholder = placeholder or self._numbering[HOST](name)
            spans.append(Span(start, _past_domain(text, end), HOST, placeholder))
        return spans

    def mentions(self, text: str) -> Iterator[Span]:
        """The known users and hosts."""
        if not self._known:
            return
        if self._pattern is None:
            self._pattern = re.compile(rf"{_any_of(self._known)}(?![A-Za-z0-9]|\.py\b)")
        for found in self._pattern.finditer(text):
            start, end = found.span()
            if not starts_word(text, start):
                continue
            kind, placeholder = self._known[found[0]]
            if _is_mention(found, kind):
                yield Span(
                    start, _past_domain(text, end) if kind == HOST else end, kind, placeholder
                )


def _starts_path(text: str, start: int) -> bool:
    return start == 0 or text[start - 1] not in _PATH or follows_escape(text, start)


def _past_domain(text: str, end: int) -> int:
    domain = _DOMAIN.match(text, end)
    return domain.end() if domain else end


def _is_mention(found: re.Match[str], kind: str) -> bool:
    """Whether this occurrence of a known name stands for the user or host."""
    text, name = found.string, found[0]
    start, end = found.span()
    lead, following = before(text, start), text[end : end + 1]
    is_operation = lead.endswith(("%", "::", "hlo.", "location=")) or following == "("
    if _SOURCE_FILE.match(text, end) or (is_operation and name.isalpha()):
        return False
    word = name.lower()
    is_impersonal = word in IMPERSONAL or name.isdigit()
    is_ordinary = is_impersonal or word in ALSO_CODE or len(name) < 3
    is_joined = lead.endswith("_") or following == "_"
    if not is_ordinary and not (is_joined and name.isalpha() and len(name) < 5):
        return True
    if kind == HOST and lead.endswith("processes/"):
        return True  # A capture names each process's folder after its host.
    path = lead[len(lead.rstrip(_PATH)) :]
    if not is_impersonal and "/" in path and not _IN_LIBRARY.search(path):
        return not is_ordinary or (path.endswith("/") and following not in ("_", "-", "."))
    return not is_joined and _is_called_a_name(found, kind, lead)


def _is_called_a_name(found: re.Match[str], kind: str, lead: str) -> bool:
    """`USER=dev`, `dev@train`, `"hosts": ["train"]`, `train:8476`, or the rank `train/0`."""
    text, end = found.string, found.end()
    if kind == USER and text.startswith("@", end):
        return True
    if kind == HOST and not found[0].isdigit():
        stands_alone = not lead or lead[-1] not in _PATH or lead.endswith("//")
        if lead.endswith("@") and text.startswith(":", end):
            return True
        if stands_alone and _RANK_LABEL.match(text, end):
            return True
    return lead.endswith(tuple("=:\"', ")) and bool(_CALLED_A_NAME[kind].search(lead))


def _any_of(words: Iterable[str]) -> str:
    """A pattern for the longest of the words, as a trie: a pod has hundreds of similar hosts."""
    ordered = sorted(words)
    first, last = ordered[0], ordered[-1]
    shared = first[: next((at for at, char in enumerate(first) if char != last[at]), len(first))]
    rests = [word[len(shared) :] for word in ordered if word != shared]
    if not rests:
        return re.escape(shared)
    branches = "|".join(_any_of(group) for _, group in itertools.groupby(rests, lambda it: it[0]))
    return f"{re.escape(shared)}(?:{branches}){'?' if len(rests) < len(ordered) else ''}"
