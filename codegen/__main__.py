"""`python -m codegen` brings the generated package and the table of types up to date."""

from codegen.render import render, render_types_page
from codegen.snapshot import GENERATED, TYPES_PAGE, write
from codegen.types import DECLARATIONS

TYPES_PAGE.write_text(render_types_page(DECLARATIONS), newline="\n")
print("Updated:", ", ".join(write(render(DECLARATIONS), GENERATED)) or "nothing")
