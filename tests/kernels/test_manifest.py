"""The manifest matches the code, and `fastlle warmup` compiles everything."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fastlle
from fastlle.cli import warmup
from fastlle.gallery import curved_box
from fastlle.kernels import manifest, precompile
from fastlle.kernels.launch import Kernel

PACKAGE = Path(fastlle.__file__).parent


def read_signatures(path):
    return set().union(*manifest.read_manifest(path).values())


@pytest.fixture(scope="module")
def signatures():
    return read_signatures(manifest.MANIFEST_PATH)


def test_manifest_is_up_to_date_and_warmup_caches_all_of_it(signatures, tmp_path):
    path = tmp_path / "manifest.json"
    script = Path(__file__).with_name("record_manifest.py")
    subprocess.run([sys.executable, script, path], check=True)
    assert read_signatures(path) == signatures, "Run `make kernel-manifest`."
    assert all(manifest.create_entry(signature).is_cached() for signature in signatures)


def test_warmup_workloads_reach_every_kernel(signatures):
    defined = set()
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for node in ast.parse(path.read_text()).body:
            if Kernel.__name__ in map(ast.unparse, getattr(node, "decorator_list", [])):
                defined.add(f"{module}:{node.name}")
    assert {json.loads(signature)[0] for signature in signatures} == defined


@pytest.mark.parametrize(
    "options", [{}, {"reg": 1e-2}, {"method": "ltsa", "coordinates": "lowest", "metric": "cosine"}]
)
def test_fit_of_other_data_needs_only_manifest(options, signatures, monkeypatch):
    bind_arguments = Kernel.bind_arguments
    used = set()

    def record_and_bind(kernel, *arguments):
        used.add(manifest.encode_signature(kernel.function, arguments))
        return bind_arguments(kernel, *arguments)

    monkeypatch.setattr(Kernel, "bind_arguments", record_and_bind)
    X = curved_box(15_000, 9, 40)[0].astype(np.float32)
    fastlle.LocallyLinearEmbedding(**options).fit(X).transform(X[:50])
    assert used
    assert used - signatures == set()


def test_warmup_command_runs_workers_and_workloads(command, monkeypatch):
    events = []

    def run_workloads():
        events.append("workloads")
        yield "fit"

    monkeypatch.setattr(precompile, "request_all_entries", lambda: events.append("workers"))
    monkeypatch.setattr(warmup, "run_workloads", run_workloads)
    assert "compiled into" in command("warmup")
    assert events == ["workers", "workloads"]
