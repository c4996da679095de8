"""Times a whole language model while its context fills, as ik_llama.cpp's sweep-bench does."""
