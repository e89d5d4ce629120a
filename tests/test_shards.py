"""Batches shared among devices and hosts. JAX fixes its devices when it starts, so these fits run in new processes."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import ppl_models as ppl
from simulated_surveys import assert_same_table

SCRIPT = [sys.executable, str(Path(__file__).with_name("sharded_fits.py"))]
ISOLATED = ["unshare", "--net", "--map-root-user", "--uts", "sh", "-c"]
# Gloo binds whatever the host's name resolves to, so the two hosts get a network that has only loopback.
LOOPBACK = "ip link set lo up && hostname localhost"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    subprocess.run([*SCRIPT, folder], check=True, timeout=900)
    return folder


@pytest.fixture(scope="module")
def two_hosts(folder):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, LOOPBACK], capture_output=True).returncode:
        pytest.skip("needs `unshare` and `ip`, and leave to make a network namespace")
    command = shlex.join(["timeout", "-s", "KILL", "600", *SCRIPT, os.fspath(folder), "127.0.0.1:4711"])
    first, second = (f"PYTHONHASHSEED={1 + 5 * i} {command} {i}" for i in (0, 1))  # 1 and 6 order sets differently
    subprocess.run([*ISOLATED, f"{LOOPBACK} && {{ {first} & {second} && wait $!; }}"], check=True)


def answers(path):
    fit = ppl.load(path)
    if hasattr(fit, "items"):
        return np.concatenate([np.ravel(value) for _, value in sorted(fit.params.items())])
    words = sorted(fit.vocabulary)
    return fit.predict(words)[words].to_numpy()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["whole", "nce", "softmax"])
def test_two_devices_match_one_on_the_same_batches(folder, kind):
    np.testing.assert_allclose(*(answers(folder / f"{kind}-{name}.npz") for name in ("both", "plain")), atol=2e-3)


@pytest.mark.slow
@pytest.mark.usefixtures("two_hosts")
@pytest.mark.parametrize("kind", ["map", "svi", "margins", "nce", "softmax"])
def test_two_hosts_match_one_process(folder, kind):
    first, second, both = (answers(folder / f"{kind}-{name}.npz") for name in ("host0", "host1", "both"))
    np.testing.assert_array_equal(first, second)
    if kind == "nce":  # the hosts number the words in another order, and so draw other pairs
        assert np.abs(first - both).sum(axis=1).mean() / 2 < 0.05
    else:
        np.testing.assert_allclose(first, both, atol=2e-3)
    if kind == "map":
        assert len(ppl.load(folder / "map-host1.npz").data) == 300
    if kind == "margins":
        first, second, both = (ppl.load(folder / f"{kind}-{x}.npz").effects() for x in ("host0", "host1", "both"))
        np.testing.assert_array_equal(first, second)
        assert_same_table(first, both)


def test_one_named_device_is_the_default_one(survey_split):
    method = ppl.MAP(max_steps=40)
    fits = (ppl.ZIE(4).fit(survey_split[0], method, devices=devices) for devices in (jax.devices()[:1], None))
    np.testing.assert_allclose(*(fit.vectors.values for fit in fits), atol=1e-4)


def test_devices_must_be_devices(survey):
    with pytest.raises(TypeError, match=r"jax\.devices\(\)"):
        ppl.ZIE(2).fit(survey.data, devices=2)
