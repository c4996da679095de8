"""The project's tasks. `./run NAME [ARGUMENTS]` sets up nox and runs one."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import nox

nox.options.sessions = ["lint", "typecheck", "tests"]
nox.options.reuse_venv = "yes"
PROJECT = nox.project.load_toml("pyproject.toml")


def _group(name: str) -> tuple[str, ...]:
    return nox.project.dependency_groups(PROJECT, name)


def _cuda_extra() -> str | None:
    """The extra that suits this machine's GPU, if it has one."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--id=0", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    if answer.returncode:
        return None
    driver, capability = answer.stdout.split(",")
    return "cuda13" if int(driver.split(".")[0]) >= 580 and float(capability) >= 7.5 else "cuda12"


def _install(session: nox.Session, *extras: str) -> None:
    session.install("-e", f".[{','.join(filter(None, [*extras, _cuda_extra()]))}]".removesuffix("[]"))


@nox.session
def generate(session: nox.Session) -> None:
    """Bring generated/ up to date."""
    session.install(*_group("codegen"))
    session.run("python", "-m", "codegen")


@nox.session
def demo(session: nox.Session) -> None:
    """Run `ggufmm demo`."""
    _install(session)
    session.run("ggufmm", "demo", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """Run `ggufmm bench`."""
    _install(session, "bench")
    session.run("ggufmm", "bench", *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests: on the GPU too, if there is one."""
    _install(session)
    session.install(*_group("test"), *([] if _cuda_extra() else _group("nvrtc13")))
    session.run("pytest", "-q", "-n", "auto", "--maxprocesses", "8", *session.posargs)
    if not session.posargs:
        session.notify("volta")
        session.notify("integrations")


@nox.session
def integrations(session: nox.Session) -> None:
    """Test with PyTorch, diffusers and transformers. It downloads SmolLM2, 270 MB."""
    _install(session)
    session.install("--no-compile", *_group("test"), *_group("integrations"))
    # Even without a GPU, check that the extras can be installed together.
    session.run("python", "-m", "pip", "install", "--quiet", "--dry-run", ".[cuda13,hf,diffusers,bench]")
    session.env["HF_HUB_ETAG_TIMEOUT"] = "600"  # some mirrors ask for years, which overflows httpcore2's timer
    session.run("pytest", "-q", "-n", "auto", "--maxprocesses", "4", "tests/integrations", *session.posargs)


@nox.session
def volta(session: nox.Session) -> None:
    """Compile for sm_70, which takes NVRTC 12."""
    session.install("-e", ".", *_group("test"), *_group("nvrtc12"))
    session.run("pytest", "-q", "-n", "auto", "tests/test_compile.py", "-k", "sm_70")


@nox.session
def sanitize(session: nox.Session) -> None:
    """Run ragged shapes under compute-sanitizer, which must be on the PATH."""
    _install(session)
    session.install(*_group("test"))
    for tool in session.posargs or ["memcheck", "racecheck", "initcheck"]:
        sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        skipped = [] if tool == "memcheck" else ["dequant_blas"]  # the others report on cuBLAS's own kernels
        session.run(*sanitizer, "python", "-m", "tests.kernels.sanitized", "--skip", *skipped, external=True)


@nox.session
def fuzz(session: nox.Session) -> None:
    """Feed the GGUF reader damaged files, for ten minutes or for so many seconds."""
    session.install("-e", ".", *_group("test"))
    session.run("python", "-m", "tests.fuzz", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    session.install(*_group("lint"))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session
def typecheck(session: nox.Session) -> None:
    session.install(*PROJECT["project"]["dependencies"], *_group("typecheck"))
    session.run("mypy")


@nox.session(reuse_venv=False)
def wheel(session: nox.Session) -> None:
    """Build the wheel, install it, and run the demo away from the checkout."""
    folder = Path(session.create_tmp()).absolute()
    session.run("python", "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", str(folder), ".")
    session.install(*map(str, folder.glob("ggufmm-*.whl")))
    with tempfile.TemporaryDirectory() as elsewhere, session.chdir(elsewhere):
        session.run("ggufmm", "demo", env={"PYTHONPATH": None})
