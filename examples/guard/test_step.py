"""Run with `pytest examples/guard`. With PAD=0 both tests fail, and say why."""

import os

import pytest
from trainer import Trainer

import xlalog


@pytest.fixture
def trainer():
    trainer = Trainer(pad=os.environ.get("PAD") != "0")
    trainer.step([1, 2, 3])
    return trainer


def test_any_length_runs_one_graph(trainer):
    with xlalog.expect(compilations=1, reads=0, fallbacks=0):
        for length in (3, 5, 8, 13):
            trainer.step([1] * length)


@pytest.mark.xlalog(compilations=0)
def test_a_warm_step_compiles_nothing(trainer):
    trainer.step([1] * 7)
