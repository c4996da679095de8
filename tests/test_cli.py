"""The commands."""

import csv

import pytest

import ggufmm
from ggufmm.bench import report
from ggufmm.bench.report import Result
from ggufmm.cli import demo
from ggufmm.cli.main import main
from tests.support import GOLDEN, activations, write_gguf

IK_FILE = str(GOLDEN / "ik-mixed.gguf")


@pytest.fixture
def no_gpu(monkeypatch):
    def refuse():
        raise ggufmm.GpuError("none here")

    monkeypatch.setattr(demo, "cupy_library", refuse)


def test_inspect(capsys):
    assert main(["inspect", IK_FILE]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].split() == ["blk.0.attn_q.weight", "IQ4_KS_R4", "12x512", "3,312", "bytes"]
    assert lines[-1].startswith("7 tensors:")


def test_a_name_cannot_steer_the_terminal(tmp_path, capsys):
    main(["inspect", str(write_gguf(tmp_path / "a.gguf", {"\x1b[2Jname": activations(4)}))])
    assert capsys.readouterr().out.startswith(r"\x1b[2Jname")


@pytest.mark.usefixtures("no_gpu")
def test_the_demo_says_when_it_has_no_gpu(capsys):
    assert main(["demo", IK_FILE, "--tokens", "1", "9"]) == 0
    out = capsys.readouterr().out
    assert out.startswith("No GPU: none here")
    assert "IQ4_KS_R4" in out
    assert "IQ5_KS_R4" in out
    assert all(float(line.split()[3]) < 1e-6 for line in out.splitlines() if "  CPU reference" in line)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspect", "none.gguf"], "none.gguf: No such file"),
        (["demo", IK_FILE, "--tensor", "nope"], "named 'nope'"),
        (["demo", "--arch", "volta"], "like 'sm_86'"),
        (["bench", "--types", "Q4_K", "--shapes", "64x100"], "multiple of 256"),
        (["bench", "--csv", "none/a.csv"], "does not exist"),
        (["bench", "--experts", "8", "128"], "the total, then"),
        (["sweep", "--context", "1000"], "too small for --pp"),
        (["sweep", "--tg", "2", "--steps", "4"], "more than the 2 tokens"),
        (["sweep", "none.gguf"], "none.gguf: No such file"),
        (["tune", "--merge", "none.json"], "cannot be read"),
    ],
)
def test_errors_take_one_line(capsys, arguments, message):
    assert main(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_the_report_weighs_a_layers_shapes(tmp_path):
    results = [
        Result(library, "Q4_K", dtype, *shape, 8, "", us)
        for shape in report.LAYER
        for library, dtype, us in [("ggufmm", "float16", 2.0), ("llama.cpp", "float32", 5.0)]
    ]
    *_, ours, theirs, ratio = report.table(results).splitlines()
    assert [line.split()[-1] for line in (ours, theirs, ratio)] == ["14.0", "35.0", "2.50"]
    report.plot(results, "a card", tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.gpu
@pytest.mark.usefixtures("gpu")
def test_bench_writes_its_files(tmp_path):
    files = ["--csv", str(tmp_path / "a.csv"), "--plot", str(tmp_path / "a.png")]
    assert main(["bench", "--types", "q4_0", "--shapes", "100x288", "--tokens", "1", "33", *files]) == 0
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert [(row["library"], row["tokens"]) for row in rows] == [
        (name, t) for name in ("ggufmm", "cuBLAS") for t in ("1", "33")
    ]
    assert all(float(row["us"]) > 0 for row in rows)
    assert (tmp_path / "a.png").exists()


@pytest.mark.gpu
@pytest.mark.usefixtures("gpu")
def test_bench_times_experts(tmp_path):
    files = ["--csv", str(tmp_path / "a.csv"), "--plot", str(tmp_path / "a.png")]
    cases = ["--types", "q4_0", "--shapes", "100x288", "--tokens", "1", "33", "--experts", "6", "2", "--skew", "1"]
    assert main(["bench", *cases, *files]) == 0
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert [(row["tokens"], row["experts"], row["used"]) for row in rows] == [("1", "6", "2"), ("33", "6", "2")]
    assert all(float(row["us"]) > 0 and float(row["error"]) < 1e-2 for row in rows)
