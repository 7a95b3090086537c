"""`python -m bosquet.cli`."""

from bosquet.cli import main

raise SystemExit(main())
