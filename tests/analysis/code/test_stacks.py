import sys
from types import ModuleType

import pytest
from support import SITE, SYNC, analyze_text, block, codes, user

from xlalog.analysis.code.stacks import StackOptions, Stacks
from xlalog.capture.probe import sources
from xlalog.model.graph import Frame
from xlalog.model.paths import owner_of

LIB = "/usr/lib/python3.11"
THREAD = [f"run ({LIB}/threading.py:9)", f"_bootstrap ({LIB}/threading.py:9)"]
SPAWN = [f"__call__ ({SITE}/torch_xla/_internal/pjrt.py:176)", *THREAD]
LAUNCHERS = {
    "xmp.spawn": SPAWN,
    "nprocs=1": [SPAWN[0], f"spawn ({SITE}/torch_xla/_internal/pjrt.py:9)", user(90, "<module>")],
    "xrt": [
        f"_start_fn ({SITE}/torch_xla/distributed/xla_multiprocessing.py:9)",
        "<module> (<string>:1)",
    ],
    "fork": [f"run ({LIB}/multiprocessing/process.py:9)", user(90, "<module>")],
    "python -m": ["_run_code (<frozen runpy>:88)"],
    "accelerate": [f"__call__ ({SITE}/accelerate/utils/launch.py:9)", *SPAWN],
    "jupyter": [
        f"run_code ({SITE}/IPython/core/interactiveshell.py:9)",
        "<module> (/w/ipykernel_launcher.py:9)",
    ],
    "pytest": [
        f"pytest_pyfunc_call ({SITE}/_pytest/python.py:9)",
        "<module> (/opt/venv/bin/pytest:8)",
    ],
}
STACK = [
    SYNC,
    user(20, "step"),
    f"_call_impl ({SITE}/torch/nn/modules/module.py:9)",
    user(50, "_mp_fn"),
]


def site(tmp_path, frames, **options):
    (only,) = analyze_text(tmp_path, block("Execution", "ab", *frames), **options).sites
    return only


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_launcher_frames_are_cut(tmp_path, launcher):
    found = site(tmp_path, STACK + LAUNCHERS[launcher])
    assert (found.line, found.frames[-1].function, found.cut) == (20, "_mp_fn", True)


def test_overrides(tmp_path):
    frames = STACK + SPAWN
    assert len(site(tmp_path, frames, full_stacks=True).frames) == len(frames)
    assert site(tmp_path, frames, entry_point="step").frames[-1].function == "step"
    assert codes(analyze_text(tmp_path, block("Execution", "ab"), entry_point="x")) == {
        "no-entry-point"
    }
    frames = [f"fit ({SITE}/mine/loop.py:7)", "helper (/w/vendor/kit/a.py:3)", user(50)]
    assert site(tmp_path, frames).line == 3
    assert site(tmp_path, frames, user_code="mine").line == 7
    found = site(tmp_path, frames[1:], library=["vendor/*"])
    assert (found.line, found.library_frame.file) == (50, "kit/a.py")


@pytest.mark.parametrize(
    ("path", "is_user"),
    [
        ("train.py", True),
        ("/home/dev/torch/train.py", True),
        ("/src/pytorch/xla/test/test_train.py", True),
        ("<ipython-input-7-745984a86a90>", True),
        ("/tmp/ipykernel_1/42.py", True),
        ("C:\\Users\\dev\\Lib\\train.py", True),
        ("/src/pytorch/xla/torch_xla/core/xla_model.py", False),
        ("/src/pytorch/torch/nn/functional.py", False),
        ("/usr/local/lib/python3.7/dist-packages/a/b.py", False),
        ("C:\\Python311\\Lib\\threading.py", False),
        ("/home/vi/code/diffusers/src/diffusers/image_processor.py", False),
        ("/home/vi/code/diffusers/examples/dreambooth/train_dreambooth.py", True),
        ("/home/vi/pytorch-image-models/timm/models/resnet.py", False),
        ("/home/vi/transformers/models/mine.py", True),
        ("<eval_with_key>.3", False),
        ("/opt/venv/bin/accelerate", False),
    ],
)
def test_user_code_is_judged_by_the_path_alone(path, is_user):
    assert Stacks(StackOptions(), (), ()).is_user(Frame("f", path, 1)) is is_user


@pytest.mark.parametrize(
    ("path", "recorded", "owner"),
    [
        ("/w/torch/utils.py", (), ("user", "")),
        ("/w/torch/utils/data.py", (SITE,), ("user", "")),
        ("/w/torch/storage.py", (SITE, "/w/torch"), ("framework", "torch/storage.py")),
        ("/w/transformers/trainer.py", (SITE,), ("user", "")),
        (
            "/w/transformers/trainer.py",
            ("/w/transformers",),
            ("library", "transformers/trainer.py"),
        ),
        ("/w/transformers/modeling_utils.py", (), ("library", "transformers/modeling_utils.py")),
        ("/w/xlalog/capture/probe/follow.py", (), ("machinery", "")),
        ("/w/xlalog/examples/train.py", (), ("user", "")),
    ],
)
def test_a_copy_of_a_library_is_told_from_a_folder_of_the_same_name(path, recorded, owner):
    assert owner_of(path, recorded) == owner


@pytest.mark.parametrize(("text", "is_user"), [("__version__ = '5.0'", False), ("", True)])
def test_the_probe_and_analysis_agree_on_a_vendored_library(tmp_path, monkeypatch, text, is_user):
    package = ModuleType("transformers")
    package.__file__ = str(tmp_path / "transformers" / "__init__.py")
    exec(text, vars(package))
    monkeypatch.setitem(sys.modules, "transformers", package)
    frame = Frame("train", str(tmp_path / "transformers" / "trainer.py"), 1)
    stacks = Stacks(StackOptions(), tuple(sources.library_paths()), ())
    assert sources.is_user(frame.file) is stacks.is_user(frame) is is_user


def test_our_own_frames_are_in_no_place():
    ours, theirs = Frame("note", f"{SITE}/xlalog/capture/probe/a.py", 1), Frame("f", "train.py", 2)
    place = Stacks(StackOptions(user_code=("*",)), (), ()).place((ours, theirs))
    assert (place.inner, place.library, place.frames) == (theirs, None, (theirs,))
