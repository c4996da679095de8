"""`python -m codegen` brings the generated package up to date."""

from codegen.render import render
from codegen.snapshot import GENERATED, write
from codegen.types import DECLARATIONS

print("Updated:", ", ".join(write(render(DECLARATIONS), GENERATED)) or "nothing")
