"""What redaction takes out of a text, and what it must leave."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xlalog.model.run import Environment
from xlalog.report.redact import Redactor

FIXTURES = Path(__file__).parents[2] / "fixtures"
FILLER = "a1b2" * 9
TPU_HOST = "t1v-n-0a1b2c3d-w-"


def redact(text, **known):
    return Redactor(Environment(**known)).text(text)


@pytest.mark.parametrize(
    ("text", "expected", "kind"),
    [
        ("main (/home/someone/app/train.py:19)", "main (~/app/train.py:19)", "home directories"),
        ("cd /Users/some.one.", "cd ~.", "home directories"),
        (r"C:\Users\Some One\train.py", r"~\train.py", "home directories"),
        (r'"C:\\Users\\someone\\train.py"', r'"~\\train.py"', "home directories"),
        ("/home/Some One/train.py", "~/train.py", "home directories"),
        ("hostname=rack9; rack9 is down", "hostname=HOST_1; HOST_1 is down", "host names"),
        ("/root/.cache/x.py:3", "~/.cache/x.py:3", "home directories"),
        ("/nfs/home/someone/train.py", "/nfs/home/USER_1/train.py", "user names"),
        ("file:///home/someone/a.py", "file:///home/USER_1/a.py", "user names"),
        (f"{TPU_HOST}3 is down", "HOST_1 is down", "host names"),
        (f"{TPU_HOST}3.zone-b.c.project-1.internal:8476", "HOST_1:8476", "host names"),
        ("at box-7.zone-b.c.project-1.internal.", "at HOST_1.", "host names"),
        ("ip-192-0-2-7:12:34 [0] INFO", "HOST_1:12:34 [0] INFO", "host names"),
        ("MASTER_ADDR=rack9; rack9 is down", "MASTER_ADDR=HOST_1; HOST_1 is down", "host names"),
        ("grpc://192.0.2.7:8470", "grpc://IP_1:8470", "IP addresses"),
        ("192.0.2.7,192.0.2.8,192.0.2.7.", "IP_1,IP_2,IP_1.", "IP addresses"),
        ("connected to 3.1.2.4", "connected to IP_1", "IP addresses"),
        ("[2001:db8::1]:80 fe80::1", "[IP_1]:80 IP_2", "IP addresses"),
        ("as some.one@example.com, then", "as EMAIL_1, then", "email addresses"),
    ],
)
def test_removes_what_identifies(text, expected, kind):
    redactor = Redactor(Environment())
    assert redactor.text(text) == expected
    assert redactor.removed == (kind,)


@pytest.mark.parametrize(
    "template",
    [
        "export HF_TOKEN={} && run",
        "WANDB_API_KEY='{}'",
        "AWS_SECRET_ACCESS_KEY: {}",
        "run --api-key={} --steps 3",
        "run --hub_token {} --steps 3",
        'login(token="{}")',
        'wandb.login(key="{}")',
        'os.environ["HF_TOKEN"] = "{}"',
        '{{"apiKey": "{}", "steps": 3}}',
        '["--password",\n  "{}"]',
        r'"login(token=\"{}\")"',
        "db_password = {}",
        "secret = '''{}'''",
        "X-Api-Key: {}",
        "MYSQL_PWD={}",
        "curl -s -u name:{} example.com",
        "https://hooks.slack.com/services/{}",
        "Authorization: Bearer {}",
        "https://name:{}@example.com/repo",
        "https://example.com/data?sig={}&part=2",
    ],
)
def test_masks_a_value_that_is_called_a_secret(template):
    redactor = Redactor(Environment())
    expected = template.replace("name:", "").format("REDACTED")
    assert redactor.text(template.format(FILLER)) == expected
    assert redactor.removed == ("secrets",)


@pytest.mark.parametrize("prefix", ["hf_", "sk-", "ghp_", "glpat-", "xoxb-", "AIza", "ya29."])
def test_masks_a_token_by_its_form(prefix):
    assert redact(f"using {prefix}{FILLER} now") == "using REDACTED now"


@pytest.mark.parametrize("escape", ["\x1b[1;32m", r"\x1b[32m", r"\u001b[0m", r"\n", "%2F"])
def test_an_escape_sequence_hides_nothing(escape):
    found = (
        "/home/someone/a.py",
        "someone",
        "192.0.2.7",
        "fe80::1",
        f"hf_{FILLER}",
        "a@example.com",
    )
    left = ("~/a.py", "USER_1", "IP_1", "IP_2", "REDACTED", "EMAIL_1")
    redacted = redact(" ".join(escape + text for text in found))
    assert redacted.split() == [escape + text for text in left]


def test_masks_a_private_key_line_by_line():
    begin, end = (f"-----{word} " + "PRIVATE KEY-----" for word in ("BEGIN", "END"))
    key = f"{begin}\n{FILLER}\n{FILLER}\nab==\n{end}\nNext line"
    masked = f"{begin}\nREDACTED\nREDACTED\nREDACTED\n{end}\nNext line"
    assert redact(key) == masked
    assert json.loads(redact(json.dumps(key))) == masked


def test_a_secret_from_the_environment_is_masked_wherever_it_appears():
    known = {"variables": {"DB_PASSWORD": "open sesame"}, "command": ("x", "--api-key", "abc,def;")}
    assert (
        redact("tried open sesame and abc,def; too", **known) == "tried REDACTED and REDACTED too"
    )


@pytest.mark.parametrize(
    "text",
    [
        "torch_xla 2.9.0 with tool 1.2.3.4",
        "nvidia-curand-cu12==10.3.5.147",
        "nvidia-curand-cu12       10.3.5.147",
        "site-packages/pkg-12.4.5.8.dist-info",
        '"neuronx-cc": "2.15.128.0"',
        "%fusion.10.20.30.40 = f32[] and 127.0.0.1:80 and 0.0.0.0",
        "Graph Hash: f37af4e3b8a9b911b029b71a4b93f71e key='f37af4e3b8a9b911b029b71a4b93f71e'",
        "%3 = f32[] aten::add(%1, %2), location=forward@model.py:12",
        "%token.1 = token[] after-all(), x[2048::2], c10::add, face::add, 12:30:45",
        "next_token = logits.argmax(-1); key = self.k_proj(x); sorted(x, key=len)",
        'pad_token="[PAD]", eos_token="</s>" --max-tokens 5 --tokenizer bert --text-key body',
        "TOKENIZERS_PARALLELISM=false use_auth_token=True hf_hub_download(token=hf_token)",
        'password = getpass(); api_key = os.environ["K"]; secret=args.secret',
        "Unexpected token: foo",
        "hf_llama2_checkpoint hf_wav2vec2conformer.py:3 task-0123456789-0123456789-0123",
        "/data/root/train.py /workspace/home/train.py google.protobuf.internal",
    ],
)
def test_leaves_what_only_looks_private(text):
    redactor = Redactor(Environment())
    assert redactor.text(text) == text
    assert redactor.removed == ()


@pytest.mark.parametrize(
    "name", ["root", "dev", "user", "train", "max", "adam", "1000", "a", "f32"]
)
def test_a_name_that_is_a_word_leaves_the_word(name):
    text = (
        "user torch_xla.sync > /dev/null as root, in a train loop of 1000 steps\n"
        "%1 = f32[1000] aten::max(%0), location=train@train.py:3, xla_shape=f32[1000]\n"
        "step (/opt/lib/site-packages/torch/optim/adam.py:9) max(a, b) /opt/train.py:1000\n"
    )
    assert redact(text, users=(name,)) == text
    assert redact(text, hosts=(name,)) == text


def test_a_name_that_is_a_word_goes_where_it_is_a_name():
    text = 'dev@train:~$ USER=dev train/0 train:8476 {"hosts": ["other", "train"]}'
    assert redact(text, users=("dev",), hosts=("train",)) == (
        'USER_1@HOST_1:~$ USER=USER_1 HOST_1/0 HOST_1:8476 {"hosts": ["other", "HOST_1"]}'
    )
    assert redact("processes/train-15/hlo", hosts=("train",)) == "processes/HOST_1-15/hlo"
    assert redact("/scratch/max/run", users=("max",)) == "/scratch/USER_1/run"


def test_a_name_learnt_from_a_home_goes_everywhere_but_from_file_names():
    text = "/tmp/cache_someone/x by someone, not someones: /home/someone/someone_train.py:3"
    assert redact(text) == "/tmp/cache_USER_1/x by USER_1, not someones: ~/someone_train.py:3"


def test_homes_are_matched_whole_and_stay_distinct():
    text = "/data/me/a.py /data/meg/a.py /home/other/a.py /tmp/a.py /usr/lib/a.py"
    assert redact(text, homes=("/data/me/", "/", "/tmp")) == (
        "~/a.py /data/meg/a.py ~2/a.py /tmp/a.py /usr/lib/a.py"
    )


def test_hosts_stay_distinct_and_lose_their_domain():
    hosts = (*(f"rack-{n}" for n in range(300)), "hostA.example.com", "hostA.example.org")
    redactor = Redactor(Environment(hosts=hosts))
    labels = {redactor.text(f"{host}/0") for host in hosts}
    assert labels == {f"HOST_{n + 1}/0" for n in range(len(hosts))}
    assert redactor.text("hosta rack-0.example.net") == "HOST_1 HOST_3"


def test_recorded_logs_change_only_in_their_homes():
    logs = [path for path in FIXTURES.glob("runs/*/logs/*") if path.suffix != ".gz"]
    assert logs
    for path in logs:
        text = path.read_text(errors="replace")
        redacted = redact(text, users=("dev",), hosts=("train",))
        assert redacted == text.replace("/home/dev", "~"), path


PIECES = [
    *("/home/someone", "someone", "rack9", "192.0.2.7", "--api-key", "HF_TOKEN", "password", "key"),
    *("hf_" + FILLER, FILLER, "C:\\Users\\someone", "x@example.com", "://", "Bearer ", "12"),
    *"\"'\\\n =:,@/.[]{}",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.dictionaries(TEXTS, TEXTS | st.integers() | st.lists(TEXTS, max_size=3), max_size=3))
def test_json_stays_json_and_lines_stay_lines(document):
    text = json.dumps(document, indent=1)
    redacted = redact(text, hosts=("rack9",))
    assert isinstance(json.loads(redacted), dict)
    assert redacted.count("\n") == text.count("\n")
    assert redacted == redact(text, hosts=("rack9",))


@pytest.mark.parametrize(
    "piece", ["a", "1.", "key", "eyJ-", "://a:", "@a.", "/home/", "dev ", "gke-"]
)
def test_a_megabyte_of_near_misses_is_survived(piece):
    text = piece * (1_000_000 // len(piece))
    redacted = redact(f"{text} 192.0.2.7", users=("dev",))
    assert redacted.endswith(" IP_1")
