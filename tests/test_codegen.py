"""The generator, and that what is committed is what it renders."""

import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from codegen import snapshot
from codegen.bits import nib32
from codegen.codes import Linear
from codegen.render import render, render_types_page
from codegen.types import DECLARATIONS
from codegen.types.k_quants import Q4_K, Q5_K


@pytest.fixture(scope="module")
def rendered():
    return render(DECLARATIONS)


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(snapshot.GENERATED, tmp_path / "kernels")


def test_the_committed_files_are_current(rendered):
    if diff := snapshot.differences(rendered, snapshot.GENERATED):
        pytest.fail(f"run `./run generate`:\n{diff}", pytrace=False)


def test_the_table_of_types_is_current():
    assert snapshot.TYPES_PAGE.read_text() == render_types_page(DECLARATIONS)


def test_the_how_to_shows_a_real_declaration():
    shown = (snapshot.ROOT / "docs" / "adding-a-type.md").read_text().split("```")[1].removeprefix("python")
    assert shown in (snapshot.ROOT / "codegen" / "types" / "k_quants.py").read_text()


def test_output_does_not_depend_on_hash_order():
    script = "from codegen import render, types; print(render.render(types.DECLARATIONS[:4]))"
    outputs = {
        subprocess.check_output([sys.executable, "-c", script], env={"PYTHONHASHSEED": seed}, cwd=snapshot.ROOT)
        for seed in "12"
    }
    assert len(outputs) == 1


def test_an_edited_file_shows_in_the_diff(rendered, copy):
    (copy / "q4_k.cu").write_text(rendered["q4_k.cu"].replace("block_bytes = 144", "block_bytes = 145"))
    assert "-    static constexpr int block_bytes = 145;" in snapshot.differences(rendered, copy)
    assert snapshot.write(rendered, copy) == ["q4_k.cu"]
    assert not snapshot.differences(rendered, copy)


def test_a_missing_file_shows_in_the_diff(rendered, copy):
    (copy / "mmvq.cuh").unlink()
    assert "+++ rendered/mmvq.cuh" in snapshot.differences(rendered, copy)


def test_orphans_show_in_the_diff_and_only_generated_ones_are_removed(rendered, copy):
    (copy / "retired.cu").write_text(rendered["q4_k.cu"])
    (copy / "notes.cu").write_text("// mine\n")
    assert "--- committed/retired.cu" in snapshot.differences(rendered, copy)
    assert snapshot.write(rendered, copy) == ["retired.cu"]
    assert (copy / "notes.cu").exists()


def test_a_declaration_that_would_lose_bits_is_refused():
    with pytest.raises(ValueError, match=r"Q5_K: 256 bits are undeclared.*byte 16"):
        render([replace(Q5_K, codes=Linear(nib32("qs")))])


def test_a_min_without_sums_is_refused():
    with pytest.raises(ValueError, match="needs the activations' sums"):
        render([replace(Q4_K, ds_layout="D4")])
