"""Tuning tables: their file, their merging, and what dispatch makes of them."""

import json
from dataclasses import replace

import numpy as np
import pytest

import ggufmm
from ggufmm import gpu_matmul
from ggufmm.cli.main import main
from ggufmm.dispatch import candidates, choose
from ggufmm.dtypes import F16, F32
from ggufmm.families.task import Task
from ggufmm.profiles import find_profile
from ggufmm.synthetic import random_weights
from ggufmm.tuning import store
from ggufmm.tuning.selection import cell_of
from ggufmm.tuning.table import REVISION, Cell, Table, load, merge
from tests.support import GOLDEN, activations

HOPPER = find_profile(90)
TASK = Task(ggufmm.TYPES["Q4_K"], 48, 5120, 32, F16)
SMALL = [replace(TASK, tokens=tokens) for tokens in (1, 2, 3, 4, 8)]
CELL = cell_of(TASK)


def _forget_tables():
    store.tables_for.cache_clear()
    gpu_matmul._bound.cache_clear()


@pytest.fixture(autouse=True)
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("GGUFMM_TUNING_DIR", str(tmp_path))
    _forget_tables()
    yield tmp_path / "sm_90.json"
    _forget_tables()


def _last_of(family, task, profile=HOPPER):
    return [variant for variant in candidates(task, profile) if variant.family == family][-1]


def _favouring_mmvq(tasks, profile=HOPPER):
    cells = {cell_of(task): {} for task in SMALL}
    return cells | {cell_of(task): {str(_last_of("mmvq", task, profile)): 0.8} for task in tasks}


@pytest.mark.parametrize(("time", "chosen"), [(0.97, 2), (0.975, 0)])
def test_a_cell_changes_only_for_a_gain_of_3_percent(path, time, chosen):
    variants = candidates(TASK, HOPPER)
    Table("sm_90", ("a card",), {CELL: {str(variants[2]): time}}).save(path)
    plan = choose(replace(TASK, tokens=27), HOPPER)
    assert plan.variant == variants[chosen]
    assert ("tuned on a card" in plan.reason) == bool(chosen)


def test_a_cell_serves_only_its_own_width_of_activations(path):
    Table("sm_90", ("a card",), {CELL: {str(candidates(TASK, HOPPER)[2]): 0.5}}).save(path)
    assert "tuned" not in choose(replace(TASK, dtype=F32), HOPPER).reason


@pytest.mark.parametrize(("won", "family"), [(SMALL[:4], "mmq_few"), (SMALL, "mmvq")])
def test_small_batches_change_their_order_of_summation_together_or_not_at_all(path, won, family):
    Table("sm_90", ("a card",), _favouring_mmvq(won)).save(path)
    assert {choose(replace(TASK, tokens=tokens), HOPPER).kernel for tokens in range(1, 9)} == {family}


def test_a_tuned_weight_keeps_its_bits_over_small_batches(device):
    profile = device.profile
    cells = _favouring_mmvq(SMALL, profile)
    cells[cell_of(SMALL[2])][str(_last_of("mmvq_interleaved", SMALL[2], profile))] = 0.5
    Table(profile.arch, ("a card",), cells).save(store.user_path(profile.arch))
    assert choose(SMALL[2], profile).kernel == "mmvq_interleaved"
    w, x = device.put(random_weights("Q4_K", (48, 5120))), device.put(activations((8, 5120), "float16"))
    whole = device.get(ggufmm.matmul(x, w))
    for tokens in range(1, 8):
        np.testing.assert_array_equal(device.get(ggufmm.matmul(x[:tokens], w)), whole[:tokens])


def test_a_table_cannot_invent_a_variant(path):
    Table("sm_90", ("a card",), {CELL: {"mmq_wgmma(bands=9, tokens=7, teams=1, cluster=1, per_sm=1)": 0.1}}).save(path)
    assert choose(TASK, HOPPER).variant == candidates(TASK, HOPPER)[0]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:40], "cannot be read"),
        (lambda text: "[]", "cannot be read"),
        (lambda text: text.replace("0.5", "NaN"), "outside"),
        (lambda text: text.replace('"format": 1', '"format": 99'), "its format is 99"),
        (lambda text: text.replace(f'"revision": {REVISION}', '"revision": 0'), "is stale"),
        (lambda text: text.replace("sm_90", "sm_86"), "measured on sm_86"),
    ],
)
def test_a_stale_or_damaged_table_is_reported_and_ignored(path, spoil, message):
    variants = candidates(TASK, HOPPER)
    Table("sm_90", ("a card",), {CELL: {str(variants[1]): 0.5}}).save(path)
    path.write_text(spoil(path.read_text()))
    with pytest.warns(ggufmm.TuningWarning, match=message):
        assert choose(TASK, HOPPER).variant == variants[0]


def test_tables_merge_by_their_worst():
    other = CELL._replace(tokens=64)
    first = Table("sm_90", ("a",), {CELL: {"x": 0.5, "y": 0.9, "z": 0.8}, other: {"x": 0.7}})
    second = Table("sm_90", ("b",), {CELL: {"x": 0.95, "y": 0.6}})
    assert merge([first, second]) == Table("sm_90", ("a", "b"), {CELL: {"x": 0.95, "y": 0.9}, other: {"x": 0.7}})
    with pytest.raises(ggufmm.InputError, match="one architecture"):
        merge([first, replace(second, arch="sm_86")])


def test_the_command_merges_and_sets_a_damaged_table_aside(path, tmp_path):
    inputs = [tmp_path / "a.json", tmp_path / "b.json"]
    for file, time in zip(inputs, (0.5, 0.9), strict=True):
        Table("sm_90", (file.stem,), {CELL: {"x": time}}).save(file)
    path.write_text("damaged")
    assert main(["tune", "--merge", *map(str, inputs)]) == 0
    assert load(path).cells == {CELL: {"x": 0.9}}
    assert path.with_name("sm_90.json.old").read_text() == "damaged"


def test_a_file_of_format_1_opens_whole():
    cells = {Cell("Q4_K", 48, 5120, 16, 1): {}, Cell("Q8_0", 4096, 4096, 32, 64): {"some_family(size=1)": 0.9}}
    assert load(GOLDEN / "tuning-format-1.json") == Table("sm_90", ("first card", "second card"), cells, revision=1)


def test_the_shipped_table_is_current_and_names_real_candidates():
    table = store.load_current(store.SHIPPED / "sm_90.json", "sm_90")
    assert any(table.cells.values())
    for cell, faster in table.cells.items():
        task = Task(
            ggufmm.TYPES[cell.type], cell.rows, cell.cols, cell.tokens, {16: F16, 32: F32}[cell.activation_bits]
        )
        assert not faster or faster.keys() <= set(map(str, candidates(task, HOPPER)[1:]))


@pytest.mark.gpu
def test_the_command_times_a_files_matrices(gpu):
    assert main(["tune", str(GOLDEN / "ik-mixed.gguf"), "--tokens", "20", "--arch", gpu.profile.arch]) == 0
    saved = json.loads(store.user_path(gpu.profile.arch).read_text())
    assert ["IQ4_KS_R4", 12, 512, 16, 32] in [cell[:5] for cell in saved["cells"]]
