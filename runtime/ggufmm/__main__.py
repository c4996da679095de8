"""`python -m ggufmm`."""

from ggufmm.cli.main import main

raise SystemExit(main())
