"""Times the shapes of real models in every dtype, at batches that nothing was tuned for, and writes width.csv."""

import tempfile
from pathlib import Path

from ggufmm.cli.main import main

TOKENS = "1 4 5 8 13 16 24 32 47 64 100 128 200 256 333 512 1000 1024"
FEWER = "--tokens 1 5 13 24 47 100 200 333 1000"  # for the slowest shapes
RUNS = {
    "Llama-3-8B": "Q4_K --shapes 14336x4096 4096x14336 4096x4096 1024x4096",
    "Qwen3.5 27B": "Q4_K --shapes 17408x5120 5120x17408 10240x5120 5120x6144 48x5120 5120x1536 5120x2304",
    "Qwen3.5 27B's head": f"Q4_K --shapes 248320x5120 {FEWER}",
    "gpt-oss-20b": "MXFP4 --shapes 4096x2880 512x2880",
    "DeepSeek-V3": "Q4_K --shapes 576x7168",
    "SmolLM2-135M": "Q4_0 --shapes 576x576 192x576 1536x576 576x1536",
    "FLUX.1": f"Q4_K --shapes 3072x3072 12288x3072 3072x15360 --tokens {TOKENS} 4608",
    "FLUX.1's input": f"Q4_0 --shapes 3072x64 --tokens {TOKENS} 4608",
    "Wan 14B": "Q4_K --shapes 5120x5120 13824x5120 --tokens 32760 75600",
    "Qwen3-30B-A3B's experts": "Q4_K --shapes 768x2048 2048x768 --experts 128 8",
    "gpt-oss-20b's experts": "MXFP4 --shapes 2880x2880 --experts 32 4",
    "DeepSeek-V3's experts": f"Q4_K --shapes 2048x7168 7168x2048 --experts 256 8 {FEWER}",
}

if __name__ == "__main__":
    lines: dict[str, None] = {}  # without the repeated heads
    for options in RUNS.values():
        with tempfile.TemporaryDirectory() as folder:
            command = f"bench --dtypes float16 bfloat16 float32 --tokens {TOKENS} --types {options}".split()
            if main([*command, "--csv", f"{folder}/times.csv", "--plot", f"{folder}/times.png"]):
                raise SystemExit(1)
            lines |= dict.fromkeys(Path(folder, "times.csv").read_text().splitlines(keepends=True))
        Path("width.csv").write_text("".join(lines))
