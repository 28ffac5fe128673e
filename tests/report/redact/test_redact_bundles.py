"""What must not reach a bundle, tried on real ones."""

import base64
import io
import json
import random
import re
import zipfile

import pytest
from support import SITE, analyze_text, essence, section

import xlalog
from xlalog.model.dynamo import Changed, GuardMiss
from xlalog.model.run import Environment
from xlalog.report.redact import Redactor

SECRET = "plum-Otter"


def bundle_of(folder, log, **options):
    (folder / "log.txt").write_text(log)
    done = xlalog.bundle(folder / "log.txt", data := io.BytesIO(), **options)
    with zipfile.ZipFile(data) as archive:
        inside = b"\n".join(archive.read(name) for name in archive.namelist())
    return data.getvalue(), inside.decode(errors="replace"), done.removed


def crash_log(text):
    """The text as a traceback's line of source, in the error's message, and as plain output."""
    return (
        f"{text}\nTraceback (most recent call last):\n"
        f'  File "/opt/app/train.py", line 9, in <module>\n    {text.splitlines()[0]}\n'
        f'  File "{SITE}/torch_xla/torch_xla.py", line 87, in sync\n    step_marker(\n'
        f"RuntimeError: Bad StatusOr access: INTERNAL: cannot use\n{text}\n"
    )


def coloured(*tokens, escape="\x1b"):
    return "".join(f"{escape}[38;5;241m{token}{escape}[39m" for token in tokens)


@pytest.mark.parametrize(
    "template",
    [
        coloured("login", "(", "password", "=", '"', "@@", '"', ")"),
        coloured("password", " = ", "'", "@@", "'", escape="\\u001b"),
        coloured("API_KEY", "=", "@@", escape=""),
        coloured("--api-key", " ", "@@", escape="^["),
        coloured("os", ".", "getenv", "(", '"', "API_KEY", '"', ", ", '"', "@@", '"', ")"),
        'key = os.getenv("API_KEY", "@@")',
        "os.environ.setdefault('HF_TOKEN', '@@')",
        'os.environ.get("DB_PASSWORD", default="@@")',
        'os.getenv(\n    "API_KEY",\n    "@@",\n)',
        'use(os.environ.get("API_KEY") or "@@")',
        'password = os.getenv("PW", "@@")',
        'password = args.pw if args.pw else "@@"',
        'parser.add_argument("-k", "--api-key", type=str, help="a key (yours)", default="@@")',
        'monkeypatch.setenv("API_KEY", "@@")',
        "OrderedDict([('password', '@@')])",
        "run --key-file ${API_KEY:-@@}",
        "ENV API_KEY @@",
        "- name: API_KEY\n  value: @@",
        'password: str = "@@"',
        "def connect(api_key: Optional[str]='@@', port: int = 1):",
        'hub_token: str | None = "@@"',
        'password: SecretStr = SecretStr("@@")',
        'api_key: str = field(default="@@")',
        'password = (\n    "@@"\n)',
        'if password == "@@":',
        'if (secret := "@@"):',
        'get(url, auth=("bob", "@@"))',
        "get(url, auth=HTTPBasicAuth('bob', '@@'))",
        'connect(pwd="@@")',
        "L['hub_token'] == '@@7'",
        "The value of `self.api_key` changes: `'other'`, `'@@'`.",
        "| api_key | @@ |",
        "| lr | 0.1 |\n| `db_password`   |   `@@`   |",
        "│ API key │ @@ │",
        "| user | password |\n|---|---|\n| first | other |\n| second | @@ |",
        "<tr><td>api_key</td><td>@@</td></tr>",
        "<password>@@</password>",
        "api_key\t@@",
        "  wandb_api_key ................ @@",
    ],
)
def test_a_secret_reaches_no_file(tmp_path, template):
    log = crash_log(template.replace("@@", SECRET))
    assert SECRET in bundle_of(tmp_path, log, redact=False)[1]
    _, inside, removed = bundle_of(tmp_path, log)
    assert SECRET not in inside
    assert "secrets" in removed


@pytest.mark.parametrize(
    "address",
    [
        *(f"otter@example.{ending}" for ending in ("nl", "ac.nz", "technology", "com.py", "COM")),
        "otter@пример.рф",
        "otter.müller+tag@example.xn--p1ai",
        "https://example.com/?from=otter%40example.se",
        coloured("otter", "@", "example", ".", "fi"),
    ],
)
def test_an_email_under_any_domain_reaches_no_file(tmp_path, address):
    _, inside, removed = bundle_of(tmp_path, crash_log(f"mail {address} today"))
    assert "otter" not in inside
    assert "EMAIL_1 today" in inside
    assert "email addresses" in removed


def test_a_home_that_colour_codes_split_reaches_no_file(tmp_path):
    _, inside, _ = bundle_of(tmp_path, crash_log(coloured("/home/", "otter", "/a.py by otter")))
    assert "otter" not in inside


@pytest.mark.parametrize(
    "text",
    [
        'for name in ("HF_TOKEN", "WANDB_API_KEY"): print(name, "is set")',
        'connect(password=args.pw, name=name or "guest")',
        'api_key = os.getenv("API_KEY")\nname = name or "guest"',
        'if token == "[PAD]": pad_token: str = "<pad>"',
        "password: str\napi_key: str | None = None",
        "| token | count |\n| pad_token | [PAD] |\n| api_key | None |",
        "y = x@self.proj + q@k.mT + h@layer.weight + a@b.t() + icon@2x.png",
        "dense<[1, 2, 3]> constant({1, 2, 3}) value={1, 2}",
    ],
)
def test_code_and_tables_without_a_secret_are_left(text):
    redactor = Redactor(Environment())
    assert redactor.text(text) == text
    assert redactor.removed == ()


def weights(seed):
    numbers = random.Random(seed)
    return [f"{numbers.random():.7f}" for _ in range(200)]


def rows(values, brackets, between=", "):
    halves = (", ".join(half).join(brackets) for half in (values[:100], values[100:]))
    return between.join(halves).join(brackets)


def hlo(values):
    return (
        "HloModule IrToHlo.4\n\nENTRY %IrToHlo.4 () -> (f32[2,100]) {\n"
        f"  %constant.1 = f32[2,100]{{1,0}} constant({rows(values, '{}', ', /*i0=1*/ ')}), "
        'metadata={source_file="/opt/app/train.py" source_line=5}\n'
        "  ROOT %tuple.2 = (f32[2,100]{1,0}) tuple(f32[2,100]{1,0} %constant.1)\n}\n"
    )


def stablehlo(literal):
    return (
        "module @IrToHlo.4 {\n  func.func @main() -> tensor<2x100xf32> {\n"
        f'    %0 = stablehlo.constant dense<{literal}> : tensor<2x100xf32> loc("train.py":5:0)\n'
        "    return %0 : tensor<2x100xf32>\n  }\n}\n"
    )


def text_ir(values):
    return (
        "IR {\n  %0 = f32[2,100]{1,0} prim::Constant(), location=main@train.py:5, "
        f"value={rows(values, '{}', ',;  ')}, ROOT=0\n}}\n"
    )


FORMS = {
    "hlo": hlo,
    "text": text_ir,
    "stablehlo list": lambda values: stablehlo(rows(values, "[]")),
    "stablehlo bytes": lambda values: stablehlo(
        f'"0x{"".join(v[1:] for v in values)}"'.replace(".", "A")
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_large_constants_are_left_out_but_still_differ(tmp_path, form):
    # Only the last value changes, so that a digest of a part would not tell them apart.
    graphs = [FORMS[form]([*weights(0)[:-1], weights(step)[0]]) for step in range(8)]
    log = "".join(map(section, graphs))
    telling = weights(0)[50][2:]
    assert telling in bundle_of(tmp_path, log, redact=False)[1]
    data, inside, removed = bundle_of(tmp_path, log)
    assert telling not in inside
    assert "large constants" in removed
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        assert "large constants" in archive.read("report.md").decode()
        assert "large constants" in json.loads(archive.read("bundle.json"))["removed"]
    again = analyze_text(tmp_path, data, "bundle.zip", strict=True)
    assert essence(again) == essence(xlalog.analyze(tmp_path / "log.txt"))
    assert [(one.kind, one.reason, one.line) for one in again.problems] == [
        ("recompile", "constant", 5)
    ]


def test_a_constant_that_the_log_cuts_short_is_left_out_too():
    assert weights(0)[3] not in Redactor().text(hlo(weights(0))[:1500])


KERNEL = (
    b"ML\xefR\x01\x0fbuiltin\0func\0/home/otter/app/attention.py\0/nfs/home/ot/k.py\0main\0\x08"
)


@pytest.mark.parametrize(
    "config",
    [
        '{"custom_call_config": {"body": "@@", "needs_layout_passes": true}}',
        r'"{\"custom_call_config\": {\"body\": \"@@\"}}"',
        r'"{\22custom_call_config\22: {\22body\22: \22@@\22}}"',
        '"@@"',
    ],
)
def test_paths_in_a_kernel_are_replaced_and_keep_their_length(tmp_path, config):
    config = config.replace("@@", base64.b64encode(KERNEL).decode())
    graph = hlo(["1"]).replace("constant(", f"custom-call(), backend_config={config}, other=(")
    _, inside, removed = bundle_of(tmp_path, section(graph) + crash_log(f"backend_config={config}"))
    bodies = {base64.b64decode(body) for body in re.findall(r"TUzvU[\w+/]+=*", inside)}
    assert len(bodies) == 1
    (body,) = bodies
    assert b"otter" not in body and b"/ot/" not in body
    assert b"~/app/attention.py\0" in body
    assert list(map(len, body.split(b"\0"))) == list(map(len, KERNEL.split(b"\0")))
    assert "home directories" in removed


@pytest.mark.parametrize(("subject", "kept"), [("cfg['api_key']", False), ("api_key.size", True)])
def test_a_guard_on_a_secret_loses_its_values(subject, kept):
    miss = GuardMiss(0, Changed.VALUE, subject, expected=SECRET, actual=SECRET)
    assert (SECRET in str(Redactor().apply(miss))) is kept


def test_one_redactor_knows_several_environments():
    redactor = Redactor(Environment(hosts=("rack9",)), Environment(homes=("/data/otter",)))
    assert redactor.text("rack9 /data/otter/a.py") == "HOST_1 ~/a.py"
